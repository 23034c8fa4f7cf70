"""The stage that runs a model: all that the runtimes share."""

from __future__ import annotations

import dataclasses
import inspect
import operator
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from neatctl._text import printable
from neatctl.errors import InvalidArgumentError, NeatError
from neatctl.memory.mapping import MapMode
from neatctl.memory.tensor import Tensor
from neatctl.pipeline.contract import MemoryContract, StageContext
from neatctl.pipeline.errors import ModelError, PlanError
from neatctl.pipeline.input import InputContract
from neatctl.pipeline.sample import Sample
from neatctl.pipeline.spec import TensorSpec, is_dense
from neatctl.pipeline.stage import Stage
from neatctl.pipeline.tracing.collector import Conversion, ConversionKind
from neatctl.runtimes.registry import find_runtime
from neatctl.runtimes.runtime import ModelPort, Runtime, Shape, count_bytes
from neatctl.stages._support import check_file, check_threads, quoted
from neatctl.stages.signature import Signature

_FORM = operator.attrgetter("_geometry.storage_shape", "_geometry.dtype", "_geometry.strides")


class Model(Stage):
    """Run a model on the sample's tensors, which go to its inputs by name, or else in order.

    The kind of file chooses the runtime, unless `runtime` does: "onnx", "litert", the name of an
    installed one, or a `Runtime` subclass. `providers` are ONNX Runtime's, by default the CPU
    alone. `delegate` is an external LiteRT delegate: a library, or a library and its options.
    `threads` is for the model's operators. Other `options` go to the runtime.

    Up to `batch` samples share one run, and the first of them waits at most `max_wait` seconds for
    the others. The default is the model's own batch size, or 1 if it leaves that open.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        providers: Sequence[Any] | None = None,
        *,
        threads: int | None = None,
        runtime: str | type[Runtime] | None = None,
        delegate: Any = None,
        batch: int | None = None,
        max_wait: float = 0.01,
        **options: Any,
    ) -> None:
        # This refuses a bad value before the model is loaded.
        MemoryContract(reads=["tensors"], batch=1 if batch is None else batch, max_wait=max_wait)
        self.path = check_file(path, "model", ModelError)
        self._name = quoted(self.path)
        options["threads"] = check_threads(threads)
        if providers:
            options["providers"] = providers
        if delegate is not None:
            options["delegate"] = delegate
        self._runtime = self._load(find_runtime(self.path, runtime), options)
        self._runtime.copying = self.copying
        self._signature = Signature(self.path, self._runtime)
        self._wanted: InputContract | None = None
        self.batch, self._max_wait = batch or self._signature.batch or 1, max_wait
        """The most samples that share one run."""
        # An input with fewer axes than a picture has may still have a batch axis.
        sides = [port.shape[0] if port.shape else 1 for port in self._runtime.inputs]
        self._is_fixed = any(isinstance(side, int) for side in sides)
        differs = any(isinstance(side, int) and side != batch for side in sides)
        if batch and differs and (batch, self._signature.batch) != (1, 1):
            raise ModelError(
                f"model {self._name} takes {'; '.join(map(str, self._runtime.inputs))}, not a "
                f"batch of {batch}. Leave batch out, or export it with an open first axis"
            )

    @property
    def files(self) -> tuple[str, ...]:
        """Every file that the model is read from: its own, then its weights and configuration."""
        return (*self._runtime.files, *self._signature.files)

    def open(self) -> None:
        try:
            self._runtime.open()
        except Exception as error:
            raise self._failure(error, "can't be started: ") from _cause(error)
        self._prepared: tuple[object, Sequence[Shape]] = None, ()

    def interrupt(self) -> None:
        self._runtime.interrupt()

    def close(self) -> None:
        self._runtime.close()

    def wants(self) -> InputContract:
        self._wanted = self._wanted or self._signature.input_contract()
        return self._wanted

    def contract(self, context: StageContext) -> MemoryContract:
        runtime, signature = self._runtime, self._signature
        self._order = self._match([spec.name for spec in context.tensors])
        self._checked: object = None
        inputs = [context.tensors[index] for index in self._order]
        # Several sizes fill the same number of tiles, so the graph's shape can't show this.
        if signature.is_tiled and inputs[0].tile:
            given, own = inputs[0], self.wants().batch_spec(inputs[0].shape[0] or 1)
            if (given.shape, given.layout) != (own.shape, own.layout):
                raise self._misfit(own, given)
        singles = inputs
        # An earlier stage may have made the batches itself.
        are_single = all(spec.shape[:1] == (1,) for spec in inputs)
        batch = self.batch if are_single and context.may_batch else 1
        if batch > 1:
            inputs = [_with_batch(spec, batch) for spec in inputs]
        shapes = [
            self._fit(port, spec, single)
            for port, spec, single in zip(runtime.inputs, inputs, singles, strict=True)
        ]
        if shapes != self._prepared[0]:
            self._prepared = shapes, self._prepare(shapes)

        self._stored = list(map(signature.output_spec, runtime.outputs, self._prepared[1]))
        writes = list(self._stored)
        self._widened = [i for i, port in enumerate(runtime.outputs) if _widens(port, writes[i])]
        for index in self._widened:
            writes[index] = dataclasses.replace(writes[index], dtype="float32")
        needs = runtime.contract(inputs, self._stored)
        if self._widened and needs.kind != "software":
            raise PlanError(
                f"model {self._name} writes {runtime.outputs[self._widened[0]]} on a device, but "
                "only the CPU can turn that output into floats. Export it with one scale"
            )
        conversions = [_widening(self._stored[index]) for index in self._widened]
        # The planner requantises a tensor that arrives with another scale than the model's.
        expects: list[TensorSpec | None] = [None] * len(context.tensors)
        for index, spec, asked in zip(self._order, singles, needs.expects, strict=False):
            if asked and asked.padding > spec.padding:
                expects[index] = dataclasses.replace(spec, padding=asked.padding)
        for index, port, spec in zip(self._order, runtime.inputs, singles, strict=True):
            if spec.quant and (quant := signature.input_quant(port)) not in (None, spec.quant):
                expects[index] = dataclasses.replace(expects[index] or spec, quant=quant)
        if batch > 1:
            for port, spec in zip(runtime.outputs, writes, strict=True):
                if spec.shape[:1] != (batch,):
                    raise PlanError(
                        f"model {self._name} can't be run in batches: its output {port} has no "
                        f"first axis of {batch}, to tell the samples apart. Leave batch out"
                    )
            writes = [_with_batch(spec, 1) for spec in writes]
            conversions = [
                dataclasses.replace(each, bytes_copied=each.bytes_copied // batch)
                for each in (*needs.conversions, *conversions)
            ]
            waits = {"batch": f"{batch}, or what has come in {self._max_wait:g} s"}
            needs = dataclasses.replace(needs, conversions=(), settings={**waits, **needs.settings})
        encoded = any(spec.quant or spec.tile for spec in writes)
        return dataclasses.replace(
            needs,
            reads=["tensors"],
            expects=expects,
            any_frame=True,
            batch=batch,
            fixed_batch=self._is_fixed,
            max_wait=self._max_wait,
            writes=[dataclasses.replace(spec, padding=runtime.padding) for spec in writes],
            segment=needs.segment or ("mla_output" if encoded else "model_output"),
            conversions=[*needs.conversions, *conversions],
            settings={"file": self.path, **needs.settings},
        )

    def process(self, sample: Sample, outputs: list[Any]) -> None:
        self.process_batch((sample,), sample.tensors, outputs)

    def process_batch(
        self, samples: Sequence[Sample], inputs: Sequence[Tensor], outputs: list[Any]
    ) -> None:
        inputs = list(map(list(inputs).__getitem__, self._order))
        # A runtime trusts an address, and an earlier stage may have swapped a planned tensor.
        forms = list(map(_FORM, inputs))
        if forms != self._checked:
            for port, tensor in zip(self._runtime.inputs, inputs, strict=True):
                self._fit(port, tensor)
                if not is_dense(tensor):
                    raise PlanError(
                        f"a strided tensor reached {self.name}, and no contract said so"
                    )
            self._checked = forms
        stored = outputs.copy() if self._widened else outputs
        for index in self._widened:
            stored[index] = None
        try:
            self._runtime.run(inputs, stored)
        except Exception as error:
            what = f"{'the batch from ' if samples[1:] else ''}frame {samples[0].index}"
            raise self._failure(error, f"failed on {what}: ") from _cause(error)
        if self._widened:
            for index, tensor in enumerate(stored):
                if index in self._widened:
                    tensor = self._widen(self._runtime.outputs[index], tensor, outputs[index])
                outputs[index] = tensor

    def _load(self, runtime: type[Runtime], options: dict[str, Any]) -> Runtime:
        try:
            inspect.signature(runtime).bind(self.path, **options)
        except TypeError as error:
            raise InvalidArgumentError(
                f"model {self._name} runs on {runtime.__name__}, which {error}. Leave that out"
            ) from None
        try:
            return runtime(self.path, **options)
        except Exception as error:
            what = "" if isinstance(error, ModelError) else "can't be loaded: "
            raise self._failure(error, what) from _cause(error)

    def _failure(self, error: Exception, what: str) -> Exception:
        """Name the model in a runtime's error. neat's other errors are complete as they are."""
        if isinstance(error, NeatError) and not isinstance(error, ModelError):
            return error
        text = printable(" ".join(str(error).split())) or type(error).__name__
        return ModelError(f"model {self._name} {what}{text}")

    def _match(self, names: Sequence[str]) -> list[int]:
        """For each input, the index of its tensor: the one of its name, or else the next free one.

        After a `Parallel`, a tensor is called "branch.name", and either part may be the input's.
        """
        ports = self._runtime.inputs
        named: dict[str, int] = {}
        for spell in (str, lambda n: n.partition(".")[0], lambda n: n.rpartition(".")[2]):
            free = {i: spell(name) for i, name in enumerate(names) if i not in named.values()}
            for port in ports:
                found = [index for index, name in free.items() if name == port.name]
                # The planner numbers unnamed tensors, and PyTorch numbers unnamed inputs.
                if len(found) == 1 and not port.name.isdigit():
                    named.setdefault(port.name, found[0])
        if not names or (len(named) < len(ports) and len(names) != len(ports)):
            raise PlanError(
                f"model {self._name} takes {'; '.join(map(str, ports)) or 'no input'}, but "
                f"{len(names)} tensors reach it. Put Preprocess() before it"
            )
        rest = (index for index in range(len(names)) if index not in named.values())
        return [named[port.name] if port.name in named else next(rest) for port in ports]

    def _fit(
        self, port: ModelPort, given: Tensor | TensorSpec, single: TensorSpec | None = None
    ) -> Shape:
        """`single` is one sample's part of `given`, which is what the user knows of a batch."""
        shape = port.fit(given.storage_shape)
        if shape is not None and given.dtype == port.dtype:
            return shape
        sides = tuple(side or None for side in (single or given).storage_shape)
        spec, rows = TensorSpec(sides, given.dtype), port.shape[:1]
        lacks_rows = self.batch == 1 and sides[:1] == (1,) and port.fit((*rows, *sides[1:]))
        if lacks_rows and given.dtype == port.dtype:
            raise self._misfit(port, spec, f"If its first axis is a batch, give batch={rows[0]}")
        raise self._misfit(port, spec)

    def _misfit(self, own: object, given: TensorSpec, remedy: str = "") -> PlanError:
        remedy = remedy or "A size, layout or type that the model fixes can't be overridden"
        return PlanError(f"model {self._name} takes {own}, but would be given {given}. {remedy}")

    def _prepare(self, shapes: list[Shape]) -> Sequence[Shape]:
        try:
            return [tuple(shape) for shape in self._runtime.prepare(shapes)]
        except Exception as error:
            given = ", ".join("x".join(map(str, shape)) for shape in shapes)
            failure = self._failure(error, f"fails on an input of {given}: ")
            sides = (side for port in self._runtime.inputs for side in port.shape[1:])
            if isinstance(failure, ModelError) and not all(isinstance(s, int) for s in sides):
                failure = ModelError(f"{failure} If it needs another size, give --size.")
            raise failure from _cause(error)

    def _widen(self, port: ModelPort, stored: Tensor, out: Tensor | None) -> Tensor:
        """Write the values that a runtime's output stands for, as float32."""
        out = out or Tensor.borrow(np.empty(stored.shape, np.float32))
        with (
            self.copying(_widening(stored)),
            stored.map(MapMode.READ) as source,
            out.map(MapMode.WRITE) as target,
        ):
            if port.dtype == "bfloat16":  # It is the upper half of a float32.
                np.left_shift(source.array, 16, out=target.array.view(np.uint32), dtype=np.uint32)
            else:
                shape = [-1 if axis == port.axis else 1 for axis in range(len(stored.shape))]
                scales, zero_points = (
                    np.array(values, np.float32).reshape(shape)
                    for values in zip(*port.quant, strict=True)
                )
                np.subtract(source.array, zero_points, out=target.array)
                np.multiply(target.array, scales, out=target.array)
        return out


def _cause(error: Exception) -> BaseException | None:
    """Keep the traceback of a runtime's own exception, for the author of that runtime."""
    return error.__cause__ if isinstance(error, NeatError) else error


def _with_batch(spec: TensorSpec, batch: int) -> TensorSpec:
    return dataclasses.replace(spec, shape=(batch, *spec.shape[1:]))


def _widens(port: ModelPort, spec: TensorSpec) -> bool:
    """Whether an output is in a form that a `Tensor` can't describe to later stages."""
    return port.dtype == "bfloat16" or (bool(port.quant) and not spec.quant)


def _widening(stored: Tensor | TensorSpec) -> Conversion:
    return Conversion(
        kind=ConversionKind.CONVERT,
        src="the runtime's output",
        dst="float32",
        bytes_copied=count_bytes(stored) // stored.dtype.itemsize * 4,
        reason="Later stages read floats, or 8-bit tensors of a fixed shape with one scale",
        remedy="Export the model with such an output",
    )
