"""What `Model` needs of an inference library."""

from __future__ import annotations

import abc
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, dataclass
from types import MappingProxyType
from typing import Any

from neatctl.memory.geometry import Quant
from neatctl.memory.tensor import Tensor
from neatctl.pipeline.contract import MemoryContract
from neatctl.pipeline.spec import TensorSpec
from neatctl.pipeline.tracing.collector import Conversion

Shape = tuple[int | None, ...]


@dataclass(frozen=True)
class ModelPort:
    """An input or an output of a model, as its file declares it."""

    name: str
    shape: tuple[int | str | None, ...]
    """A dimension that the model leaves open is None, or the name that the file gives it."""
    dtype: str = "float32"
    """numpy's name of the type, or "bfloat16" for an output, which `run` gives as uint16."""
    _: KW_ONLY
    quant: Sequence[Quant] = ()
    """No scale and zero point, one for the whole tensor, or one for each index along `axis`."""
    axis: int = 0
    quant_error: str = ""
    """Why the scale can't be read from the file, if the tensor has one but `quant` is empty."""
    labels: Sequence[str] = ()
    """The names of the classes that an output scores."""
    preprocessing: Mapping[str, Any] | None = None
    """What the file says of an image input, as arguments of `InputContract`."""

    def fit(self, shape: Sequence[Any]) -> tuple[Any, ...] | None:
        """Return the shape under which this port takes a tensor of `shape`, or None if it can't.

        A batch axis of length 1 is left out for a port that has none.
        """
        if len(shape) == len(self.shape) + 1 and shape[0] == 1:
            shape = shape[1:]
        fits = len(shape) == len(self.shape) and all(
            not isinstance(own, int) or side in (own, None)
            for own, side in zip(self.shape, shape, strict=True)
        )
        return tuple(shape) if fits else None

    def __str__(self) -> str:
        sides = "x".join(str(side) if isinstance(side, int) else "?" for side in self.shape)
        return f"{self.name!r}, {sides or 'scalar'} {self.dtype}"


class Runtime(abc.ABC):
    """One model file, loaded by one inference library. `Model` makes it and calls it.

    A subclass loads the file in `__init__(path, *, threads, ...)`, sets `inputs` and `outputs`, and
    writes `run`. Its other keyword arguments are the options that `Model` passes on. An exception
    that is no `NeatError` reaches the user as a `ModelError`.
    """

    suffixes: Sequence[str] = ()
    """How the names of its files end, such as ".rknn"."""
    inputs: Sequence[ModelPort]
    """The model's inputs, in the order in which `run` takes them."""
    outputs: Sequence[ModelPort]
    """The model's outputs, likewise."""
    metadata: Mapping[str, str] = MappingProxyType({})
    """The file's own keys and values, such as `neat` and `names`."""
    padding: int = 0
    """How many bytes past the end of a tensor the library may read. Pools leave that much room."""
    copying: Callable[[Conversion], AbstractContextManager[None]]
    """Wrap each copy that `run` makes or causes in this. `Model` sets it to `Stage.copying`."""

    def __init__(self, path: str, *, threads: int | None = None) -> None:
        self.path = path
        self.threads = threads

    @property
    def files(self) -> Sequence[str]:
        """Every file that the runtime reads for this model."""
        return (self.path,)

    def open(self) -> None:
        """Take what a run of the pipeline needs. The process may have forked since `__init__`."""
        return

    def prepare(self, shapes: Sequence[Shape]) -> Sequence[Shape]:
        """Get ready for inputs of these shapes, and return the shapes of the outputs.

        In both, None is a side that may differ from one sample to the next.
        """
        return [
            tuple(side if isinstance(side, int) else None for side in port.shape)
            for port in self.outputs
        ]

    def contract(
        self, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]
    ) -> MemoryContract:
        """State the engine, its memory needs and its copies. `Model` adds what is read and written.

        Called after `prepare`. The default is that of a library that maps the tensors.
        """
        return MemoryContract(engine="cpu", cpu="explicit", dense=True)

    @abc.abstractmethod
    def run(self, inputs: Sequence[Tensor], outputs: list[Any]) -> None:
        """Run the model once, and return when the outputs are written.

        Each tensor has its port's type and a shape that fits it. Where an output is None, put a
        tensor there. That is so if `prepare` left its shape open, or if `Model` will convert it to
        float32, as it does bfloat16 and all quantisation but one scale on 8 bits.
        """

    def interrupt(self) -> None:
        """Make `run` return or raise soon. Called from another thread."""
        return

    def close(self) -> None:
        """Give back what `open` took. `open` may be called again."""
        return


def count_bytes(tensor: Any) -> int:
    """The size of a tensor, an array or a spec. A side that is not known yet counts as 1."""
    shape = getattr(tensor, "storage_shape", tensor.shape)
    return int(math.prod(1 if side is None else side for side in shape) * tensor.dtype.itemsize)
