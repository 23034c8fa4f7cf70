"""An embedding model: one row of features."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from neatctl.pipeline.sample import Sample
from neatctl.stages.results.decoder import Array, DecoderContext, DecoderMatch, ResultDecoder
from neatctl.stages.results.decoders.classify import find_scores, is_named_as_features, row_length


def _find(context: DecoderContext) -> int | None:
    """The position of the vector. CLIP's `image_embeds` outranks its `pooler_output`."""
    rows = [
        position
        for position, spec in enumerate(context.outputs)
        if row_length(spec) and (spec.dtype.kind == "f" or spec.quant)
    ]
    features = [position for position in rows if is_named_as_features(context.outputs[position])]
    embeds = [
        position for position in features if "embed" in context.outputs[position].name.lower()
    ]
    return next(iter(embeds or features or (rows if len(rows) == 1 else ())), None)


class Embedding(ResultDecoder):
    name = "vector"
    task = "embed"

    @classmethod
    def match(cls, context: DecoderContext) -> DecoderMatch:
        if _find(context) is None:
            return DecoderMatch.NO
        if context.task == "embed" or find_scores(context) is None:
            return DecoderMatch.SURE
        return DecoderMatch.IF_NAMED

    def __init__(self, context: DecoderContext) -> None:
        super().__init__(context)
        self._position = _find(context) or 0

    def settings(self) -> dict[str, str]:
        spec = self.context.outputs[self._position]
        return {"answer": f"an embedding of {row_length(spec)} numbers, from {spec.name!r}"}

    def decode(self, outputs: Sequence[Array], sample: Sample) -> None:
        sample.embedding = outputs[self._position].astype(np.float32).ravel()
