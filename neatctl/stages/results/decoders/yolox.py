"""YOLOX's default export, which leaves its grids to the decoder."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from neatctl.errors import InvalidArgumentError
from neatctl.imaging.affine import Affine
from neatctl.stages.results.boxes import Candidates
from neatctl.stages.results.decoder import Array, DecoderContext, DecoderMatch
from neatctl.stages.results.decoders.head import grids, is_pyramid
from neatctl.stages.results.decoders.yolo import HeadShape, ScoredHead


class YoloX(ScoredHead):
    """(1, N, 5 + classes). In cells, a centre is an offset and a size a logarithm."""

    name = "yolox"
    objectness = True

    @classmethod
    def match_shape(cls, context: DecoderContext, shape: HeadShape) -> DecoderMatch:
        transposed, count, fields, _, extras = shape
        if transposed or extras or not is_pyramid(count, 1):
            return DecoderMatch.NO
        return DecoderMatch.SHARED if is_pyramid(count, fields) else DecoderMatch.IF_NAMED

    def candidates(self, outputs: Sequence[Array], affine: Affine | None) -> Candidates:
        rows = self.rows(outputs)
        if affine is None:
            raise InvalidArgumentError(
                "a yolox model's grids depend on the size of its input. Give the affine that "
                "neat.preprocess returned"
            )
        width, height = self.input_size(affine)
        if not (levels := grids((width, height), len(rows))):
            raise self.mismatch(f"an input of {width}x{height} does not have {len(rows)} cells")
        strides, widths, heights = np.transpose(levels)
        starts = np.cumsum(widths * heights) - widths * heights

        found = super().candidates(outputs, affine)
        level = np.searchsorted(starts, found.rows, side="right") - 1
        y, x = np.divmod(found.rows - starts[level], widths[level])
        near, far = found.corners[:, :2], found.corners[:, 2:]
        with np.errstate(all="ignore"):
            centres, halves = (near + far) / 2 + np.column_stack([x, y]), np.exp(far - near) / 2
            found.corners[:] = (
                np.hstack([centres - halves, centres + halves]) * strides[level, None]
            )
        found.fractions = False
        return found
