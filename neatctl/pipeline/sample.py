"""What travels through a pipeline: one frame, and all that the stages made of it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, SupportsIndex

if TYPE_CHECKING:
    from neatctl.memory.affine import Affine
    from neatctl.memory.tensor import Tensor


@dataclass(slots=True)
class Prediction:
    """One answer of a classifier. Without class names, `label` is the index in digits."""

    index: int
    label: str
    score: float


@dataclass(slots=True)
class Detection(Prediction):
    """One object that a detector found."""

    box: tuple[float, float, float, float]
    """Left, top, right and bottom, in pixels of the frame as it is stored."""


class Tensors(tuple["Tensor", ...]):
    """A tuple of tensors that can also be indexed by their `names`."""

    names: tuple[str, ...]

    def __new__(cls, tensors: Iterable[Tensor] = (), names: Iterable[str] = ()) -> Tensors:
        self = super().__new__(cls, tensors)
        self.names = tuple(names) or tuple(map(str, range(len(self))))
        return self

    def __getitem__(self, key: SupportsIndex | slice | str) -> Any:
        if not isinstance(key, str):
            return super().__getitem__(key)
        if key not in self.names:
            raise KeyError(f"no tensor is called {key!r}; there are {list(self.names)}")
        return super().__getitem__(self.names.index(key))


@dataclass(eq=False, slots=True)
class Sample:
    """A frame and its results. Its buffers are held for as long as anything refers to them."""

    frame: Tensor | None = None
    """The picture, as the source gave it."""
    tensors: tuple[Tensor, ...] = ()
    """What the last stage to write tensors wrote. In a pipeline, names index it too."""
    pts: float | None = field(default=None, kw_only=True)
    """When the frame is to be shown, in seconds."""
    index: int = field(default=0, kw_only=True)
    """The frame's number, from 0. The pipeline sets it."""
    affine: Affine | None = field(default=None, kw_only=True)
    """Maps points of the model's input back to the frame."""
    top: list[Prediction] | None = field(default=None, kw_only=True)
    """A classifier's best answers, best first."""
    detections: list[Detection] | None = field(default=None, kw_only=True)
    """A detector's objects, best first."""
    meta: dict[str, Any] = field(default_factory=dict, kw_only=True)
    """For users' own stages."""
