"""MMDetection's models, as MMDeploy exports them."""

from __future__ import annotations

from collections.abc import Sequence

from neatctl.imaging.affine import Affine
from neatctl.stages.results.boxes import BoxDecoder, Candidates
from neatctl.stages.results.decoder import Array, DecoderContext, DecoderMatch


def _find(context: DecoderContext) -> tuple[int, int] | None:
    """The positions of `dets` and `labels`."""
    dets, labels = context.find("dets"), context.find("labels")
    if dets is None or labels is None:
        dets, labels = 0, 1
    match [spec.shape for spec in context.outputs[dets : dets + 1] + context.outputs[labels:]]:
        case [(1, count, 5), (1, same), *_] if count == same:
            return dets, labels
    return None


class MmDeploy(BoxDecoder):
    """`dets` of (1, N, 5), which are corners in pixels and a score, and `labels` of (1, N)."""

    name = "mmdeploy"

    @classmethod
    def match(cls, context: DecoderContext) -> DecoderMatch:
        if not (found := _find(context)):
            return DecoderMatch.NO
        stated = found == (context.find("dets"), context.find("labels"))
        return DecoderMatch.SURE if stated else DecoderMatch.SHARED

    def __init__(self, context: DecoderContext) -> None:
        super().__init__(context)
        self._dets, self._labels = _find(context) or (0, 1)

    def candidates(self, outputs: Sequence[Array], affine: Affine | None) -> Candidates:
        dets = outputs[self._dets][0]
        return self.from_corners(dets[:, :4], dets[:, 4], outputs[self._labels][0], fractions=False)
