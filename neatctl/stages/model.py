"""Inference by ONNX Runtime, which reads and writes neat's buffers by address."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from neatctl.errors import InvalidArgumentError
from neatctl.memory.mapping import MapMode
from neatctl.memory.tensor import Tensor
from neatctl.pipeline.contract import MemoryContract, StageContext
from neatctl.pipeline.errors import ModelError, PlanError
from neatctl.pipeline.input import InputContract
from neatctl.pipeline.sample import Sample
from neatctl.pipeline.spec import TensorSpec, is_dense
from neatctl.pipeline.stage import Stage
from neatctl.stages._support import check_file, check_threads, quoted, require
from neatctl.stages.signature import Port, Signature

_CPU = "CPUExecutionProvider"
_READ, _WRITE = MapMode.READ, MapMode.WRITE
_BINDINGS_MAX = 256
_FATAL_ONLY = 4  # Its errors come as exceptions; logged too, the user would read each twice.
_NOISE = re.compile(r"^\[ONNXRuntimeError\] : \d+ : \w+ : (Load model from .* failed:)?|/\S+:\d+ ")

_sessions = weakref.WeakSet[Any]()


def _pin_sessions() -> None:
    """Keep a forked child from freeing a session, which would wait for threads that it lacks."""
    for session in _sessions:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


os.register_at_fork(after_in_child=_pin_sessions)


class Model(Stage):
    """Run an ONNX model on the sample's tensors, which are its inputs in order.

    `providers` are ONNX Runtime's, by default the CPU alone; `threads` is for its operators.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        providers: Sequence[Any] | None = None,
        *,
        threads: int | None = None,
    ) -> None:
        self.path = check_file(path, "model", ModelError)
        self._name = quoted(self.path)
        # Its Linux wheels report to their maker by default, from a thread that also hangs the
        # exit of a forked child. A board must not call out because it runs a model.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        self._ort = require("onnxruntime", "running a model")
        self._threads = check_threads(threads) or 0
        self._providers = self._check_providers(providers)
        self._load()
        self._signature = Signature(self._name, self._session)
        self._tried: tuple[object, list[TensorSpec]] = None, []

    def _load(self) -> None:
        options = self._ort.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        options.intra_op_num_threads = self._threads
        # Between frames the cores belong to the decoder.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._session = self._ort.InferenceSession(
                self.path, options, self._providers, enable_fallback=False
            )
        except Exception as error:  # Its exceptions share no base class.
            raise ModelError(
                f"{self._name} is not an ONNX model that can be loaded: {_gist(error)}"
            ) from None
        _sessions.add(self._session)
        self._pid = os.getpid()

    @property
    def files(self) -> tuple[str, ...]:
        """Every file that the model was read from, its own first."""
        return (self.path,)

    def open(self) -> None:
        if self._pid != os.getpid():
            self._load()
        self._options = self._ort.RunOptions()
        self._options.log_severity_level = _FATAL_ONLY
        # The default, stated: asking for an absent entry costs a C++ exception on every run.
        self._options.add_run_config_entry("gpu_graph_id", "0")
        self._bindings: dict[object, tuple[Any, object]] = {}

    def interrupt(self) -> None:
        self._options.terminate = True

    def close(self) -> None:
        del self._bindings

    def wants(self) -> InputContract:
        return self._signature.input_contract()

    def contract(self, context: StageContext) -> MemoryContract:
        ports = self._signature.inputs
        if len(context.tensors) != len(ports):
            raise PlanError(
                f"model {self._name} takes {'; '.join(map(str, ports)) or 'no input'}, but "
                f"{len(context.tensors)} tensors reach it. Put Preprocess() before it"
            )
        # Several sizes fill the same number of tiles, so the graph's shape can't show this.
        if self._signature.is_tiled and context.tensors[0].tile:
            given, own = context.tensors[0], self.wants().spec
            if (given.shape, given.layout) != (own.shape, own.layout):
                raise self._misfit(own, given)
        shapes = [
            self._fit(port, spec.storage_shape, spec.dtype)
            for port, spec in zip(ports, context.tensors, strict=True)
        ]
        if shapes != self._tried[0]:
            self._tried = shapes, self._try(shapes)
        writes = self._tried[1]
        self._bindings.clear()
        encoded = any(spec.quant or spec.tile for spec in writes)
        return MemoryContract(
            engine="onnxruntime",
            cpu="explicit",
            reads=["tensors"],
            dense=True,
            writes=writes,
            segment="mla_output" if encoded else "model_output",
            settings={"file": self.path, "providers": ", ".join(self._session.get_providers())},
        )

    def process(self, sample: Sample, outputs: list[Any]) -> None:
        mappings, addresses, geometries = [], [], []
        try:
            for tensor in sample.tensors:
                mappings.append(mapping := tensor.map(_READ))
                addresses.append(mapping.address)
                geometries.append(tensor._geometry)
            for tensor in outputs:
                if tensor is not None:
                    mappings.append(mapping := tensor.map(_WRITE))
                    addresses.append(mapping.address)
            # Pools bring the same few buffers round again, and binding costs more than a small run.
            binding, bound = self._bindings.get(key := tuple(addresses), (None, None))
            if binding is None or bound != geometries:
                binding = self._bind(sample.tensors, outputs, iter(key))
                if all(outputs) and len(self._bindings) < _BINDINGS_MAX:
                    self._bindings[key] = binding, geometries
            try:
                self._session.run_with_iobinding(binding, self._options)
            except Exception as error:
                raise ModelError(
                    f"model {self._name} failed on frame {sample.index}: {_gist(error)}"
                ) from None
        finally:
            for mapping in mappings:
                mapping.close()
        if not all(outputs):
            for index, value in enumerate(binding.get_outputs()):
                if outputs[index] is None:
                    outputs[index] = Tensor.borrow(value.numpy())

    def _bind(self, inputs: Sequence[Tensor], outputs: list[Any], addresses: Iterator[Any]) -> Any:
        """Bind each tensor's own type and shape, since ONNX Runtime trusts an address."""
        binding = self._session.io_binding()
        for port, tensor in zip(self._signature.inputs, inputs, strict=True):
            if not is_dense(tensor):
                raise PlanError(f"a strided tensor reached {self.name}, and no contract said so")
            shape = self._fit(port, tensor.storage_shape, tensor.dtype)
            binding.bind_input(port.name, "cpu", 0, tensor.dtype.type, shape, next(addresses))
        for port, output in zip(self._signature.outputs, outputs, strict=True):
            if output is None:
                binding.bind_output(port.name, "cpu")
            else:
                layout = output.dtype.type, output.storage_shape
                binding.bind_output(port.name, "cpu", 0, *layout, next(addresses))
        return binding

    def _check_providers(self, providers: Sequence[Any] | None) -> list[Any]:
        """ONNX Runtime would only warn of one that it lacks, and then use the CPU."""
        chosen = [providers] if isinstance(providers, str) else list(providers or [_CPU])
        available = self._ort.get_available_providers()
        for provider in chosen:
            if (name := provider if isinstance(provider, str) else provider[0]) not in available:
                raise InvalidArgumentError(
                    f"this ONNX Runtime has no provider {name!r}. It has: {', '.join(available)}"
                )
        return chosen

    def _fit(self, port: Port, shape: tuple[Any, ...], dtype: Any) -> tuple[Any, ...]:
        """The shape under which the model takes such a tensor: some have no batch axis."""
        seen = shape[1:] if len(shape) == len(port.dims) + 1 and shape[0] == 1 else shape
        if dtype != port.type or not port.accepts(seen):
            raise self._misfit(port, TensorSpec(tuple(side or None for side in shape), dtype))
        return seen

    def _misfit(self, own: object, given: TensorSpec) -> PlanError:
        return PlanError(
            f"model {self._name} takes {own}, but would be given {given}. "
            "A size, layout or type that the model fixes can't be overridden"
        )

    def _try(self, shapes: list[tuple[Any, ...]]) -> list[TensorSpec]:
        """Run on zeros, to fail before the first frame, and to learn the outputs' shapes.

        A dimension is trusted if the graph fixes it or ties it to an input's, and the run agrees.
        Any other may depend on the data, so ONNX Runtime allocates that output.
        """
        signature = self._signature
        symbols: dict[Any, Any] = {}
        for port, shape in zip(signature.inputs, shapes, strict=True):
            symbols |= {d: side for d, side in zip(port.dims, shape, strict=True) if d is not None}
        varies = any(None in shape for shape in shapes)
        found = [port.dims for port in signature.outputs] if varies else self._shapes_for(shapes)

        sure: list[list[int | None]] = []
        for port, shape in zip(signature.outputs, found, strict=True):
            dims = port.dims if len(port.dims) == len(shape) else (None,) * len(shape)
            sure.append(
                [
                    side if isinstance(side, int) and side and symbols.get(d, d) == side else None
                    for d, side in zip(dims, shape, strict=True)
                ]
            )
        # Some exporters name each batch axis anew. An axis is one if it follows the input's.
        doubtful = [i for i, s in enumerate(sure) if s[:1] == [None] and found[i][0] == 1]
        if doubtful and not varies:
            with contextlib.suppress(ModelError):
                doubled = self._shapes_for([(2, *shape[1:]) for shape in shapes])
                for index in doubtful:
                    sure[index][0] = 1 if doubled[index][:1] == (2,) else None
        return list(map(signature.output_spec, signature.outputs, map(tuple, sure)))

    def _shapes_for(self, shapes: list[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
        ports = self._signature.inputs
        zeros = {p.name: np.zeros(shape, p.type) for p, shape in zip(ports, shapes, strict=True)}
        names = [port.name for port in self._signature.outputs]
        try:
            return [array.shape for array in self._session.run(names, zeros, self._options)]
        except Exception as error:
            is_open = any(not isinstance(d, int) for port in ports for d in port.dims[1:])
            given = ", ".join("x".join(map(str, shape)) for shape in shapes)
            raise ModelError(
                f"model {self._name} fails on an input of {given}: {_gist(error)}"
                + " If it needs another size, give --size." * is_open
            ) from None


def _gist(error: Exception) -> str:
    """ONNX Runtime's message in one line, without its codes and its own source paths."""
    return " ".join(_NOISE.sub("", str(error)).split())[:400]
