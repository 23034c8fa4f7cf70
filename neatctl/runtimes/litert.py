"""LiteRT: in place on the CPU, or through its interpreter with an external delegate."""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import math
import mmap
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, load_delegate

import neatctl as neat
from neatctl.pipeline import fork
from neatctl.runtimes.litert_c import CompiledModel
from neatctl.runtimes.runtime import Runtime, Shape, count_bytes
from neatctl.runtimes.tflite_file import TfliteFile

_ALIGNMENT = 64
_THREADS_MAX = 4  # By default. More seldom help, and the decoder needs cores too.
_READ, _WRITE = neat.MapMode.READ, neat.MapMode.WRITE
_WHY_DELEGATE = "With a delegate, LiteRT works only in its interpreter's own tensors"
_WHY_DYNAMIC = "LiteRT allocates the tensors of a model whose output shapes vary"


class LiteRT(Runtime):
    """`delegate` is the library of an external delegate, or that and a map of its options."""

    padding = 16  # XNN_EXTRA_BYTES: XNNPACK's vector loads reach this far past a tensor.

    def __init__(self, path: str, *, threads: int | None = None, delegate: Any = None) -> None:
        super().__init__(path, threads=threads or min(len(os.sched_getaffinity(0)), _THREADS_MAX))
        self._library, self._delegate_options = _parse_delegate(delegate)
        with open(path, "rb") as file:
            self._data = file.read()
        self._file = TfliteFile(self._data)
        self.inputs, self.outputs = self._file.inputs, self._file.outputs
        self.metadata = self._file.metadata
        self._load()

    @property
    def files(self) -> Sequence[str]:
        return (self.path, self._library) if os.path.isfile(self._library) else (self.path,)

    def open(self) -> None:
        if self._pid != os.getpid():
            self._load()

    def prepare(self, shapes: Sequence[Shape]) -> Sequence[Shape]:
        varies = any(None in shape for shape in shapes)
        batch = shapes[0][0] if shapes[0] and self.inputs[0].shape[0] is None else None
        # The file does not say what an output's open side depends on. Only a batch axis is trusted.
        planned: list[Any] = [
            tuple(
                batch if side is None and axis == 0 else side for axis, side in enumerate(p.shape)
            )
            for p in self.outputs
        ]
        if self._compiled and (varies or any(None in shape for shape in planned)):
            self._interpret()
        if varies:
            return super().prepare(shapes)
        zeros = [_aligned(shape, p.dtype) for p, shape in zip(self.inputs, shapes, strict=True)]
        if self._compiled:
            # A trial run finds outputs that LiteRT must allocate. If it fails for another reason,
            # so will the interpreter, which gives the better message.
            with contextlib.suppress(neat.ModelError):
                self._resize(shapes)
                found = self._compiled.output_shapes(len(self.outputs), update=True)
                if all(s in ((), f) for s, f in zip(planned, found, strict=True)):
                    ports = zip(self.outputs, found, strict=True)
                    self._compiled.run(zeros, [_aligned(shape, p.dtype) for p, shape in ports])
                    return found
            self._interpret()
        self._write_inputs(zeros)
        self._interpreter.invoke()
        found = [tuple(map(int, each["shape"])) for each in self._interpreter.get_output_details()]
        return [
            shape if shape == actual else self._unplanned(port, actual)
            for port, shape, actual in zip(self.outputs, planned, found, strict=True)
        ]

    def contract(
        self, inputs: Sequence[neat.TensorSpec], outputs: Sequence[neat.TensorSpec]
    ) -> neat.MemoryContract:
        if not self._compiled:
            return neat.MemoryContract(
                engine="litert",
                cpu="explicit",
                conversions=[
                    self._copy(inputs, is_input=True),
                    self._copy(outputs, is_input=False),
                ],
                dense=True,
                settings={"delegate": self._library} if self._library else {},
            )
        # The planner's copy gets the room, so a tensor that is copied anyway is not copied twice.
        expects = [
            dataclasses.replace(spec, padding=self.padding)
            if spec.nbytes and not self._has_room(spec.nbytes)
            else None
            for spec in inputs
        ]
        return neat.MemoryContract(
            engine="litert",
            cpu="explicit",
            dense=True,
            alignment=_ALIGNMENT,
            expects=expects,
        )

    def run(self, inputs: Sequence[neat.Tensor], outputs: list[Any]) -> None:
        with contextlib.ExitStack() as stack:
            arrays = [
                stack.enter_context(tensor.map(_READ)).array.reshape(port.fit(tensor.storage_shape))
                for port, tensor in zip(self.inputs, inputs, strict=True)
            ]
            results = [each and stack.enter_context(each.map(_WRITE)).array for each in outputs]
            try:
                if self._compiled:
                    self._run_in_place(self._compiled, inputs, arrays, results)
                else:
                    self._run_on_copies(arrays, results)
                for index, output in enumerate(outputs):
                    outputs[index] = output or neat.Tensor.borrow(results[index])
            finally:
                # A mapping stays open for as long as an array views it.
                arrays.clear()
                results.clear()

    def _run_in_place(
        self, compiled: CompiledModel, inputs: Sequence[Any], arrays: list[Any], results: list[Any]
    ) -> None:
        for index, (tensor, array) in enumerate(zip(inputs, arrays, strict=True)):
            spare = tensor.buffer.nbytes - tensor.offset - tensor.nbytes if tensor.buffer else 0
            if spare < self.padding and not self._has_room(array.ctypes.data + array.nbytes):
                with self.copying(self._padded_copy(array)):
                    arrays[index] = _aligned(array.shape, array.dtype)
                    arrays[index][...] = array
        self._resize([array.shape for array in arrays])
        if any(result is None for result in results):
            for index, shape in enumerate(compiled.output_shapes(len(results), update=True)):
                if results[index] is None:
                    results[index] = _aligned(shape, self.outputs[index].dtype)
        compiled.run(arrays, results)

    def _run_on_copies(self, arrays: list[Any], results: list[Any]) -> None:
        with self.copying(self._copy(arrays, is_input=True)):
            self._write_inputs(arrays)
        self._interpreter.invoke()
        # The interpreter refuses to run while a view of its tensors exists, so none may be kept.
        own = [
            self._interpreter.tensor(each["index"])()
            if each["shape"].all()
            else np.empty(each["shape"], each["dtype"])  # The interpreter can't view an empty one.
            for each in self._interpreter.get_output_details()
        ]
        try:
            with self.copying(self._copy(own, is_input=False)):
                for index in range(len(own)):
                    if results[index] is None:
                        results[index] = own[index].copy()
                    elif results[index].shape == own[index].shape:
                        results[index][...] = own[index]
                    else:
                        raise neat.ModelError(
                            f"its output {self.outputs[index]} has the shape {own[index].shape}"
                        )
        finally:
            own.clear()

    def _load(self) -> None:
        self._pid = os.getpid()
        self._compiled: CompiledModel | None = None
        self._shapes: list[Any] = [port.shape for port in self.inputs]
        if not self._library:
            # The interpreter can say what is wrong with a model that does not compile.
            with contextlib.suppress(neat.ModelError):
                self._compiled = CompiledModel(self._data, self._file.signature, self.threads or 1)
        if not self._compiled:
            self._interpret()

    def _interpret(self) -> None:
        """Use the interpreter from now on."""
        delegates = [self._load_delegate()] if self._library else []
        self._interpreter = Interpreter(
            model_content=self._data, num_threads=self.threads, experimental_delegates=delegates
        )
        fork.threaded.add(self._interpreter)
        self._interpreter.allocate_tensors()
        self._compiled, self._shapes = None, [port.shape for port in self.inputs]
        self._input_indices = [each["index"] for each in self._interpreter.get_input_details()]

    def _load_delegate(self) -> Any:
        try:
            # LiteRT's loader prints a traceback of its own for a library that is no delegate.
            library = ctypes.CDLL(self._library)
            for verb in ("create", "destroy"):
                getattr(library, f"tflite_plugin_{verb}_delegate")
            return load_delegate(self._library, self._delegate_options)
        except (OSError, AttributeError, ValueError) as error:
            raise neat.ModelError(
                f"can't run with the delegate {self._library!r}: {' '.join(str(error).split())}. "
                "Check the library, its options and its device, or leave it out to run on the CPU"
            ) from None

    def _resize(self, shapes: Sequence[Any]) -> None:
        changed = [index for index, shape in enumerate(shapes) if shape != self._shapes[index]]
        for index in changed:
            self._shapes[index] = None
            if self._compiled:
                self._compiled.resize(index, shapes[index])
            else:
                self._interpreter.resize_tensor_input(self._input_indices[index], shapes[index])
        if changed and not self._compiled:
            self._interpreter.allocate_tensors()
        self._shapes = list(shapes)

    def _write_inputs(self, arrays: Sequence[Any]) -> None:
        self._resize([array.shape for array in arrays])
        for index, array in zip(self._input_indices, arrays, strict=True):
            self._interpreter.set_tensor(index, array)

    @staticmethod
    def _unplanned(port: neat.ModelPort, actual: tuple[int, ...]) -> Shape:
        """The shape of an output that a trial run did not confirm."""
        if len(port.shape) != len(actual):  # Custom operators leave their outputs' shapes unstated.
            return (None,) * len(actual)
        return tuple(a if a == own else None for own, a in zip(port.shape, actual, strict=True))

    def _has_room(self, end: int) -> bool:
        """Whether the page on which a tensor ends also holds the bytes that XNNPACK may read."""
        return -end % mmap.PAGESIZE >= self.padding

    def _copy(self, tensors: Sequence[Any], is_input: bool) -> neat.Conversion:
        ends = ["the model's input", "LiteRT"] if is_input else ["LiteRT", "the model's output"]
        return neat.Conversion(
            kind=neat.ConversionKind.TRANSFER,
            src=ends[0],
            dst=ends[1],
            bytes_copied=sum(map(count_bytes, tensors)),
            reason=_WHY_DELEGATE if self._library else _WHY_DYNAMIC,
            remedy="" if self._library else "Export it with fixed shapes",
        )

    def _padded_copy(self, tensor: Any) -> neat.Conversion:
        return neat.Conversion(
            kind=neat.ConversionKind.PACK,
            src="the model's input",
            dst="LiteRT",
            bytes_copied=count_bytes(tensor),
            reason=f"LiteRT reads up to {self.padding} bytes past a tensor that ends with its page",
            remedy=f"Write it as a TensorSpec with padding={self.padding}",
        )


def _parse_delegate(delegate: Any) -> tuple[str, dict[str, str]]:
    if delegate is None:
        return "", {}
    is_pair = isinstance(delegate, (tuple, list)) and len(delegate) == 2
    library, options = delegate if is_pair else (delegate, {})
    if not (library and isinstance(library, (str, os.PathLike)) and isinstance(options, Mapping)):
        raise neat.InvalidArgumentError(
            f"delegate must be a library's path, or that and a map of options, not {delegate!r}"
        )
    # The loader looks for a bare name only in the system's folders.
    path = os.fsdecode(library)
    return os.path.abspath(path) if os.path.isfile(path) else path, dict(options)


def _aligned(shape: Sequence[Any], dtype: Any) -> Any:
    """Zeros that LiteRT can work on in place."""
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(_ALIGNMENT + nbytes + LiteRT.padding, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + nbytes].view(dtype).reshape(shape)
