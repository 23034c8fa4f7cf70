"""ONNX Runtime, which reads and writes neat's buffers by address."""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import functools
import math
import mmap
import os
import re
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

import neatctl as neat
from neatctl._libraries import require
from neatctl.pipeline import fork
from neatctl.runtimes.runtime import ModelPort, Runtime, Shape, count_bytes

# ONNX Runtime's Linux wheels send telemetry by default, from a thread that also hangs the exit of
# a forked child. The variable is read at import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

_CPU = "CPUExecutionProvider"
# The providers that compute in this process's memory. Every other one has memory of its own.
_IN_PLACE = {f"{name}ExecutionProvider" for name in ("CPU", "Xnnpack", "Dnnl", "ACL", "Azure")}
_READ, _WRITE = neat.MapMode.READ, neat.MapMode.WRITE
# ONNX Runtime refuses to shrink an arena that it was built without.
_HAS_ARENA = os.uname().machine in ("x86_64", "aarch64") and sys.maxsize > 2**32
_BINDINGS_MAX = 256
_FATAL_ONLY = 4  # Errors come as exceptions. Logged too, each would be printed twice.
_NOISE = re.compile(r"^\[ONNXRuntimeError\] : \d+ : \w+ : (Load model from .* failed:)?|/\S+:\d+ ")
_NUMPY_NAMES = {"float": "float32", "double": "float64"}
_BFLOAT16 = 16  # In onnx.TensorProto.DataType. numpy has no such type.


class OnnxRuntime(Runtime):
    """`providers` are execution providers, best first: each a name, or a name and its options."""

    def __init__(
        self, path: str, *, threads: int | None = None, providers: Sequence[Any] | None = None
    ) -> None:
        super().__init__(path, threads=threads)
        self._providers = [providers] if isinstance(providers, str) else list(providers or [_CPU])
        self._load()
        self._device = next((p for p in self._session.get_providers() if p not in _IN_PLACE), None)
        self.metadata = self._session.get_modelmeta().custom_metadata_map
        self.inputs = [_port(argument) for argument in self._session.get_inputs()]
        outputs = [_port(argument) for argument in self._session.get_outputs()]
        # Some exporters add the best class's name, or a map of scores. Those are left unbound.
        numeric = [port for port in outputs if not re.search(r"string|map\(", port.dtype)]
        self.outputs = numeric or outputs
        if any(port.dtype in ("int8", "uint8") for port in (*self.inputs, *self.outputs)):
            self._read_scales()

    @property
    def files(self) -> Sequence[str]:
        if not os.path.isfile(self.path):
            return (self.path,)
        # Parsing holds a second copy of the weights, so first look for the key that names a file.
        with open(self.path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as raw:
            graph = self._graph() if raw.find(b"location") >= 0 else None
        names = graph.external_files() if graph else ()
        return (self.path, *(os.path.join(os.path.dirname(self.path), name) for name in names))

    def open(self) -> None:
        if self._pid != os.getpid():
            self._load()
        self._options = self._usual = _run_options()
        # ONNX Runtime lays out its later runs in one new block, so its arena would keep the memory
        # of a trial run for nothing. The run after a trial has these options.
        self._shrinking = _run_options()
        if _HAS_ARENA and self._session.get_providers() == [_CPU]:
            self._shrinking.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        self._bindings: dict[object, Any] = {}
        # Merged streams may alternate between shapes, and each change prepares the model again.
        self._output_shapes = functools.lru_cache(maxsize=64)(self._run_on_zeros)

    def interrupt(self) -> None:
        self._usual.terminate = self._shrinking.terminate = True

    def close(self) -> None:
        del self._bindings, self._output_shapes

    def prepare(self, shapes: Sequence[Shape]) -> Sequence[Shape]:
        """Run on zeros, to fail before the first frame, and to learn the outputs' shapes.

        A dimension is trusted if the graph fixes it or ties it to an input's, and the run agrees.
        Any other may depend on the data, so ONNX Runtime allocates that output.
        """
        symbols: dict[Any, Any] = {}
        for port, shape in zip(self.inputs, shapes, strict=True):
            symbols |= {d: side for d, side in zip(port.shape, shape, strict=True) if d is not None}
        varies = any(None in shape for shape in shapes)
        found = [port.shape for port in self.outputs] if varies else self._output_shapes(*shapes)

        sure: list[list[int | None]] = []
        for port, actual in zip(self.outputs, found, strict=True):
            dims = port.shape if len(port.shape) == len(actual) else (None,) * len(actual)
            sure.append(
                [
                    side if isinstance(side, int) and side and symbols.get(d, d) == side else None
                    for d, side in zip(dims, actual, strict=True)
                ]
            )
        # Some exporters give each output's batch axis a name of its own. Recognise such an axis by
        # its length following the input's when the batch is doubled.
        is_open = all(p.shape and not isinstance(p.shape[0], int) for p in self.inputs)
        batch = shapes[0][0] if is_open and not varies else None
        doubtful = [i for i, s in enumerate(sure) if s[:1] == [None] and found[i][0] == batch]
        if doubtful and batch:
            with contextlib.suppress(neat.ModelError):
                doubled = self._output_shapes(*((2 * batch, *shape[1:]) for shape in shapes))
                for index in doubtful:
                    sure[index][0] = batch if doubled[index][:1] == (2 * batch,) else None
        return [tuple(shape) for shape in sure]

    def contract(
        self, inputs: Sequence[neat.TensorSpec], outputs: Sequence[neat.TensorSpec]
    ) -> neat.MemoryContract:
        self._bindings.clear()
        return neat.MemoryContract(
            engine="onnxruntime",
            cpu="explicit",
            dense=True,
            conversions=[self._upload(inputs), self._download(outputs)] if self._device else (),
            settings={"providers": ", ".join(self._session.get_providers())},
        )

    def run(self, inputs: Sequence[neat.Tensor], outputs: list[Any]) -> None:
        mappings, addresses = [], []
        try:
            for tensors, mode in (inputs, _READ), (outputs, _WRITE):
                for tensor in tensors:
                    if tensor is not None:
                        mappings.append(mapping := tensor.map(mode))
                        addresses.append(mapping.address)
            shapes = [tensor.storage_shape for tensor in inputs]
            if self._device:
                # Binding an input uploads it, so a binding that was kept would hold an old frame.
                with self.copying(self._upload(inputs)):
                    binding = self._bind(shapes, outputs, addresses)
            elif (binding := self._bindings.get(key := (*addresses, *shapes))) is None:
                # Pools reuse the same few buffers, and binding costs more than a small run.
                binding = self._bind(shapes, outputs, addresses)
                if all(outputs) and len(self._bindings) < _BINDINGS_MAX:
                    self._bindings[key] = binding
            self._run(binding)
        finally:
            for mapping in mappings:
                mapping.close()
        if not all(outputs):
            for index, value in enumerate(binding.get_outputs()):
                if outputs[index] is None:
                    outputs[index] = neat.Tensor.borrow(_array(self.outputs[index], value))
        if self._device:
            with self.copying(self._download(outputs)):
                pass  # The run ended with the download, which can't be timed apart from it.

    def _load(self) -> None:
        names = [each if isinstance(each, str) else each[0] for each in self._providers]
        available = onnxruntime.get_available_providers()
        for name in names:
            if name not in available:
                raise neat.InvalidArgumentError(
                    f"this ONNX Runtime has no provider {name!r}. It has: {', '.join(available)}"
                )
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        options.intra_op_num_threads = self.threads or 0
        # Between frames the cores belong to the decoder.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._session = onnxruntime.InferenceSession(
                self.path, options, self._providers, enable_fallback=False
            )
        except Exception as error:  # ONNX Runtime's exceptions share no base class.
            what = "is not an ONNX model that can be loaded"
            if names != [_CPU]:
                what = f"can't be loaded on {', '.join(names)}"
            raise neat.ModelError(f"{what}: {_gist(error)}") from None
        fork.threaded.add(self._session)
        self._pid = os.getpid()
        # When a provider's libraries or device are missing, ONNX Runtime goes on with the CPU.
        for name in names:
            if name not in self._session.get_providers():
                raise neat.ModelError(
                    f"can't run on {name}, which failed to load. Install its driver and "
                    "libraries, or leave the provider out to run on the CPU"
                )

    def _graph(self) -> Any:
        """Parse the file. None if it is a pipe, or in ONNX Runtime's own format."""
        return require("neatctl.runtimes.onnx_graph", "running this model").load_graph(self.path)

    def _read_scales(self) -> None:
        graph = self._graph()

        def with_scale(port: ModelPort, is_input: bool) -> ModelPort:
            if port.dtype not in ("int8", "uint8"):
                return port
            try:
                if graph is None:
                    raise ValueError("only a regular file in ONNX's own format can be searched")
                quant, axis = graph.quantisation(port.name, len(port.shape), is_input)
            except ValueError as error:
                return dataclasses.replace(port, quant_error=str(error))
            return dataclasses.replace(port, quant=quant, axis=axis)

        self.inputs = [with_scale(port, True) for port in self.inputs]
        self.outputs = [with_scale(port, False) for port in self.outputs]

    def _bind(self, shapes: Sequence[Any], outputs: Sequence[Any], addresses: list[int]) -> Any:
        binding, places = self._session.io_binding(), iter(addresses)
        for port, shape in zip(self.inputs, shapes, strict=True):
            binding.bind_input(port.name, "cpu", 0, _type(port), port.fit(shape), next(places))
        for port, output in zip(self.outputs, outputs, strict=True):
            if output is None:
                binding.bind_output(port.name, "cpu")
            else:
                shape = output.storage_shape
                binding.bind_output(port.name, "cpu", 0, _type(port), shape, next(places))
        return binding

    def _run(self, binding: Any) -> None:
        try:
            self._session.run_with_iobinding(binding, self._options)
        except Exception as error:
            raise neat.ModelError(_gist(error)) from None
        self._options = self._usual

    def _run_on_zeros(self, *shapes: Any) -> list[tuple[Any, ...]]:
        zeros = [np.zeros(shape, p.dtype) for p, shape in zip(self.inputs, shapes, strict=True)]
        binding = self._bind(shapes, [None] * len(self.outputs), [z.ctypes.data for z in zeros])
        self._run(binding)
        self._options = self._shrinking
        return [tuple(value.shape()) for value in binding.get_outputs()]

    def _upload(self, tensors: Sequence[Any]) -> neat.Conversion:
        return self._transfer(tensors, "the model's input", str(self._device))

    def _download(self, tensors: Sequence[Any]) -> neat.Conversion:
        return self._transfer(tensors, str(self._device), "the model's output")

    def _transfer(self, tensors: Sequence[Any], src: str, dst: str) -> neat.Conversion:
        return neat.Conversion(
            kind=neat.ConversionKind.TRANSFER,
            src=src,
            dst=dst,
            bytes_copied=sum(map(count_bytes, tensors)),
            reason=f"{self._device} works in memory of its own",
            remedy="Use the CPU, or a runtime that takes DMA-BUFs",
        )


def _run_options() -> Any:
    options = onnxruntime.RunOptions()
    options.log_severity_level = _FATAL_ONLY
    # This is the default, but looking up an absent entry costs a C++ exception on every run.
    options.add_run_config_entry("gpu_graph_id", "0")
    return options


def _port(argument: Any) -> ModelPort:
    kind = re.sub(r"^tensor\((.*)\)$", r"\1", argument.type)
    shape = (None if isinstance(d, int) and d < 0 else d for d in argument.shape or ())
    return ModelPort(argument.name, tuple(shape), _NUMPY_NAMES.get(kind, kind))


def _type(port: ModelPort) -> Any:
    return _BFLOAT16 if port.dtype == "bfloat16" else np.dtype(port.dtype).type


def _array(port: ModelPort, value: Any) -> Any:
    """View an output that ONNX Runtime allocated."""
    if port.dtype != "bfloat16":
        return value.numpy()
    if not (count := math.prod(value.shape())):
        return np.empty(value.shape(), np.uint16)
    memory: Any = (ctypes.c_uint16 * count).from_address(value.data_ptr())
    memory.owner = value  # Keeps the allocation alive for as long as the array.
    return np.frombuffer(memory, np.uint16).reshape(value.shape())


def _gist(error: Exception) -> str:
    """ONNX Runtime's message in one line, without its codes and its own source paths."""
    return " ".join(_NOISE.sub("", str(error)).split())[:400]
