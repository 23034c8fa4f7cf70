"""What travels through a pipeline: one frame, and all that the stages made of it."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, SupportsIndex, cast

from neatctl.pipeline.answers import Detection, Prediction, answers_of

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from neatctl.imaging.affine import Affine
    from neatctl.memory.tensor import Tensor
    from neatctl.pipeline.submit import Submission

# A place in a sample: a tensor's name, or the path of branches to a frame, which is () for its own.
Slot = str | tuple[str, ...]
# What a contract can say that it reads.
PARTS = ("frame", "tensors", "branches")


class Tensors(tuple["Tensor", ...]):
    """A tuple of tensors that can also be indexed by their `names`."""

    names: tuple[str, ...]

    def __new__(cls, tensors: Iterable[Tensor] = (), names: Iterable[str] = ()) -> Tensors:
        self = tuple.__new__(cls, tensors)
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
    fps: float | None = field(default=None, kw_only=True)
    """The frame rate that its file, camera or stream states."""
    index: int = field(default=0, kw_only=True)
    """The frame's number, from 0 in each stream. The pipeline sets it."""
    stream: str | None = field(default=None, kw_only=True)
    """The name of the stream of a `Merge` that it came from."""
    sequence: int | None = field(default=None, kw_only=True)
    """The number that a camera or a stream gave the frame. A gap is a frame that was lost."""
    affine: Affine | None = field(default=None, kw_only=True)
    """Maps points of the model's input back to the frame."""
    top: list[Prediction] | None = field(default=None, kw_only=True)
    """A classifier's best answers, best first."""
    detections: list[Detection] | None = field(default=None, kw_only=True)
    """A detector's objects, best first."""
    embedding: NDArray[np.float32] | None = field(default=None, kw_only=True)
    """An embedding model's vector, as the model gave it: it is not normalised."""
    meta: dict[str, Any] = field(default_factory=dict, kw_only=True)
    """For users' own stages."""
    branches: dict[str, Sample] = field(default_factory=dict, kw_only=True)
    """What each branch of a `Parallel` made. Its frame is None unless it made one."""
    # Copies on their way to the stages that they were made for, and its slots in batches.
    _spares: dict[Any, Any] | None = field(default=None, init=False, repr=False)
    # Its stream's position in the run, and `time.perf_counter_ns` when it was read.
    _origin: int = field(default=0, init=False, repr=False)
    _read_ns: int = field(default=0, init=False, repr=False)
    _submission: Submission | None = field(default=None, init=False, repr=False)

    def answers(self) -> dict[str, Any]:
        """Its answers as lists and dicts, in the form that `neatctl run --output` writes."""
        return answers_of(self)


def named_tensors(sample: Sample) -> dict[str, Tensor]:
    names = getattr(sample.tensors, "names", None) or map(str, range(len(sample.tensors)))
    return dict(zip(names, sample.tensors, strict=True))


def set_tensors(sample: Sample, tensors: Mapping[str, Tensor]) -> None:
    """Replace the tensors, in the branches too, whose old ones would hold unplanned buffers."""
    sample.tensors = Tensors(tensors.values(), tensors)
    if not sample.branches:
        return
    by_branch: dict[str, dict[str, Tensor]] = {}
    for name, tensor in tensors.items():
        prefix, dot, rest = name.partition(".")
        if dot:
            by_branch.setdefault(prefix, {})[rest] = tensor
    for name, branch in sample.branches.items():
        set_tensors(branch, by_branch.get(name, {}))


def protect(sample: Sample, parts: Sequence[str], on: bool) -> None:
    """Make those `PARTS` of the sample read-only, or lift that. What was read-only stays so."""
    if "frame" in parts and sample.frame is not None:
        sample.frame._memory._protected = on
    if "tensors" in parts:
        for tensor in sample.tensors:
            tensor._memory._protected = on
    if "branches" in parts:
        for branch in sample.branches.values():
            protect(branch, ("frame", "branches"), on)


def swap(sample: Sample, slot: Slot, tensor: Tensor | None = None) -> Tensor:
    """Return what is in a slot, and put `tensor` there if one is given."""
    old: Any
    if isinstance(slot, str):
        tensors = named_tensors(sample)
        old = tensors[slot]
        if tensor is not None:
            set_tensors(sample, tensors | {slot: tensor})
    else:
        for name in slot:
            sample = sample.branches[name]
        old, sample.frame = sample.frame, tensor or sample.frame
    return cast("Tensor", old)


def split(sample: Sample, count: int) -> list[Sample]:
    """A sample for each branch, and then the one that they came from."""
    children = [copy.copy(sample) for _ in range(count)]
    for child in children:
        child.meta, child.branches = dict(sample.meta), {}
    return [*children, sample]


def join(names: Sequence[str], samples: Sequence[Sample], made: Sequence[list[Slot]]) -> Sample:
    """Merge the branches' samples, which are followed by their parent unless they are sources'."""
    first = samples[0]
    whole = samples[-1]
    if len(samples) == len(names):
        whole = Sample(pts=first.pts, fps=first.fps, index=first.index, sequence=first.sequence)
        whole.stream, whole._origin, whole._read_ns = first.stream, first._origin, first._read_ns
    whole._spares = first._spares
    tensors: dict[str, Tensor] = {}
    results: dict[str, Any] = {}
    meta: dict[str, Any] = {}
    for name, branch, slots in zip(names, samples, made, strict=False):
        tensors |= {f"{name}.{k}": v for k, v in named_tensors(branch).items() if k in slots}
        branch.frame = branch.frame if () in slots else None
        branch._spares = branch._submission = None
        whole.frame = whole.frame or branch.frame
        for result in ("affine", "top", "detections", "embedding"):
            if getattr(branch, result) is not getattr(whole, result):
                results.setdefault(result, getattr(branch, result))
        for key, value in branch.meta.items():
            if key not in whole.meta or whole.meta[key] is not value:
                meta.setdefault(key, value)
        whole.branches[name] = branch
    for result, value in results.items():
        setattr(whole, result, value)
    whole.meta |= meta
    set_tensors(whole, tensors or named_tensors(whole))
    return whole
