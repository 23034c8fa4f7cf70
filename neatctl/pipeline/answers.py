"""A model's answers, and their JSON form."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from neatctl.pipeline.sample import Sample

Box = tuple[float, float, float, float]


@dataclass(slots=True)
class Prediction:
    """One answer of a classifier. Without class names, `label` is the index in digits."""

    index: int
    label: str
    score: float

    def __json__(self) -> dict[str, Any]:
        return {"index": self.index, "label": self.label, "score": self.score}


@dataclass(slots=True)
class Detection(Prediction):
    """One object that a detector found."""

    box: Box
    """Left, top, right and bottom, in pixels of the frame as it is stored."""
    upright_box: Box | None = field(default=None, compare=False, repr=False)
    """The same box in the frame as a player shows it, turned and mirrored. Default: `box`."""
    mask: NDArray[np.bool_] | None = field(default=None, compare=False, repr=False, kw_only=True)
    """True for each pixel of the object. It has the height and width of the stored frame."""
    keypoints: NDArray[np.float32] | None = field(
        default=None, compare=False, repr=False, kw_only=True
    )
    """A row for each point: x and y as in `box`, then a score if the model gives one."""
    result: Sample | None = field(default=None, compare=False, repr=False, kw_only=True)
    """What later stages made of this object's region."""

    def __post_init__(self) -> None:
        if self.upright_box is None:
            self.upright_box = self.box

    def __json__(self) -> dict[str, Any]:
        fields = Prediction.__json__(self) | {"box": self.box}
        if self.upright_box is not None and tuple(self.upright_box) != tuple(self.box):
            fields["upright_box"] = self.upright_box
        if self.mask is not None:
            fields["mask"] = run_lengths(self.mask)
        if self.keypoints is not None:
            fields["keypoints"] = _numbers(self.keypoints)
        if self.result is not None:
            fields["result"] = answers_of(self.result)
        return fields


def answers_of(sample: Sample) -> dict[str, Any]:
    """A sample's answers as lists and dicts. With no answers, a description of its tensors."""
    fields: dict[str, Any] = {}
    for name, found in ("detections", sample.detections), ("top", sample.top):
        if found is not None:
            fields[name] = [answer.__json__() for answer in found]
    if sample.embedding is not None:
        fields["embedding"] = _numbers(sample.embedding)
    if not fields:
        names = getattr(sample.tensors, "names", None) or map(str, range(len(sample.tensors)))
        fields["tensors"] = [
            {"name": name, "shape": tensor.shape, "dtype": tensor.dtype.name}
            for name, tensor in zip(names, sample.tensors, strict=True)
        ]
    if sample.meta:
        fields["meta"] = sample.meta
    return fields


def run_lengths(mask: NDArray[Any]) -> dict[str, Any]:
    """A mask in COCO's compressed run-length form, which `pycocotools.mask.decode` reads."""
    mask = np.asarray(mask, bool)
    height, width = mask.shape
    # Runs go down each column in turn, and start with a run of zeros. Only the columns that have
    # some of the object need to be reordered.
    used = np.flatnonzero(mask.any(axis=0))
    first, last = (used[0], used[-1]) if len(used) else (0, -1)
    pixels = mask[:, first : last + 1].ravel(order="F")
    edges = np.flatnonzero(np.diff(pixels, prepend=False, append=False)) + first * height
    runs = np.diff(edges[edges < mask.size], prepend=0, append=mask.size).tolist()

    text = bytearray()
    for position, run in enumerate(runs):
        # From the fourth on, a run is stored as its difference from the last run of its kind.
        value = run - runs[position - 2] if position > 2 else run
        # Five bits a character, lowest first, in two's complement. 32 means that more follow.
        while not -16 <= value < 16:
            text.append(ord("0") + 32 + value % 32)
            value >>= 5
        text.append(ord("0") + value % 32)
    return {"size": [height, width], "counts": text.decode()}


def _numbers(array: NDArray[Any]) -> Any:
    """Nested lists, with None for a NaN or an infinity, which JSON can't spell."""
    numbers = np.array(array, object)
    numbers[~np.isfinite(array)] = None
    return numbers.tolist()
