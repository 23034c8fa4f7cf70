"""Carrying out one step of a plan on one sample."""

from __future__ import annotations

import contextlib
import dataclasses
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from neatctl.admin import engines
from neatctl.memory.foreign.borrow import Borrowed
from neatctl.memory.tensor import Tensor
from neatctl.pipeline.errors import PlanError
from neatctl.pipeline.graph import Vertex
from neatctl.pipeline.planner import convert
from neatctl.pipeline.planner.plan import Placement
from neatctl.pipeline.planner.planner import FanOut, Routing
from neatctl.pipeline.runtime import reuse
from neatctl.pipeline.runtime.batch import Batch, SlotPool, items_of
from neatctl.pipeline.runtime.pools import GrowingPool
from neatctl.pipeline.sample import (
    PARTS,
    Sample,
    Slot,
    Tensors,
    named_tensors,
    protect,
    set_tensors,
    swap,
)
from neatctl.pipeline.spec import TensorSpec, is_dense, row_strides
from neatctl.pipeline.stage import Source
from neatctl.pipeline.tracing import collector, timeline


class Task:
    """A stage, or the application, tied to the pools that the plan gave it."""

    def __init__(
        self,
        vertex: Vertex,
        routing: Routing,
        pool_of: Callable[[Placement], GrowingPool | SlotPool],
        track: object = None,
    ) -> None:
        """Tasks with the same `track` share a row of a timeline. The default is the vertex."""
        self._track = track or vertex
        self._vertex = vertex
        self._name = vertex.name
        self._routing = routing
        if (step := routing.step) is None:
            return
        self._step = step
        self._lent = weakref.WeakValueDictionary[object, Tensor]()
        self._targets = {id(copy): pool_of(copy.placement) for copy in step.copies}
        self._pools = [pool_of(p) if p.segment else None for p in step.outputs]
        self._lends = not all(self._pools)
        self._specs = [placement.spec for placement in step.outputs]
        if step.contract.batch > 1:  # It may be part-filled.
            self._specs = [
                p.spec
                if p.segment
                else dataclasses.replace(p.spec, shape=(None, *p.spec.shape[1:]))
                for p in step.outputs
            ]
        self._promises = max(step.contract.alignment, step.contract.stride) > 1
        # A source that only passes on its frame, which `Sources` has checked against the plan.
        self._idle = (
            getattr(vertex.stage and vertex.stage.process, "__func__", None) is Source.process
            and [(p.segment, bool(p.spec.image)) for p in step.outputs] == [(None, True)]
            and not self._promises
        )
        self._slots: list[Slot] = [
            p.spec.name if p.spec.image is None else () for p in step.outputs
        ]
        # The usual stage: it reads the sample as it is, and its pooled tensors replace the others.
        self._names = tuple(slot for slot in self._slots if isinstance(slot, str))
        self._plain = (
            not (
                routing.bindings
                or routing.fan_outs
                or step.contract.in_place
                or (step.contract.keeps and step.outputs)
            )
            and len(self._names) == len(self._slots)
            and not self._lends
        )

    def run(self, sample: Sample) -> None:
        if self._idle and not self._routing.fan_outs and (frame := sample.frame):
            if isinstance(memory := frame._memory, Borrowed):
                memory._protected = not self._routing.reused
                return
            if frame.readonly:
                return
        if timeline.current is not None:
            with timeline.track(self._track, self._name) as args:
                args |= {"frame": sample.index, "engine": self._step.contract.engine}
                args |= {} if sample.stream is None else {"stream": sample.stream}
                self._run(sample)
        elif not self._plain or sample.branches:
            self._run(sample)
        elif outputs := self._process(sample):
            sample.tensors = Tensors(outputs, self._names)

    def run_batch(self, batch: Batch, tasks: Sequence[Task]) -> None:
        """For a stage that takes batches. `tasks` has this stage's task in each sample's stream."""
        samples, contract = batch.samples, self._step.contract
        assert self._vertex.stage is not None
        count = contract.batch if contract.fixed_batch else len(samples)
        # A request that has failed keeps its slot, but may lack its tensors.
        intact = [(at, sample) for at, sample in enumerate(samples) if not has_failed(sample)]
        if not intact:
            return
        displaced = [tasks[at]._bind(sample) for at, sample in intact]
        inputs = [batch.first_items(tensor, count) for tensor in intact[0][1].tensors]
        given: list[Any] = [
            pool and items_of(_acquire(pool, samples[0]), 0, count) for pool in self._pools
        ]
        outputs = given.copy()
        untraced = contextlib.nullcontext[dict[str, Any]]({})
        with timeline.track(self._track, self._name) if timeline.current else untraced as args:
            args |= {"frame": samples[0].index, "batch": len(samples), "engine": contract.engine}
            self._vertex.stage.process_batch(
                samples, Tensors(inputs, named_tensors(intact[0][1])), outputs
            )
        self._accept(samples[0], given, outputs)
        for tensor in outputs:
            if tensor.shape[0] != count:
                raise PlanError(f"{self._name} gave {tensor!r} for a batch of {count}")
        for (at, sample), originals in zip(intact, displaced, strict=True):
            items = [items_of(tensor, at, 1) for tensor in outputs]
            for item in items:
                item._memory._protected = True
            tasks[at]._store(sample, items, originals)

    def deliver(self, sample: Sample) -> None:
        """Prepare a finished sample for the application."""
        if self._routing.bindings:
            self._bind(sample)
        sample._spares = None
        if self._routing.writable:
            protect(sample, PARTS, False)
        elif self._step.contract.in_place:
            protect(sample, self._step.contract.reads, False)

    def _run(self, sample: Sample) -> None:
        displaced = self._bind(sample) if self._routing.bindings else ()
        contract = self._step.contract
        if contract.in_place:  # The plan has given it buffers that no other stage is reading.
            protect(sample, contract.reads, False)
        outputs = self._process(sample)
        if contract.in_place:
            protect(sample, contract.reads, True)
        self._store(sample, outputs, displaced)

    def _store(
        self, sample: Sample, outputs: list[Any], displaced: Sequence[tuple[Slot, Tensor]]
    ) -> None:
        """Put the outputs in the sample, and make the copies that later stages need."""
        routing, contract = self._routing, self._step.contract
        written: dict[Any, Tensor] = dict(zip(self._slots, outputs, strict=False))
        for slot, tensor in displaced:
            swap(sample, slot, tensor)
        # What was changed in place is copied before an output can take its slot.
        changed = [fan_out for fan_out in routing.fan_outs if fan_out.in_place]
        for fan_out in changed:
            self._fan_out(sample, fan_out)
        if written:
            sample.frame = written.pop((), sample.frame)
        if written:
            set_tensors(sample, named_tensors(sample) | written if contract.keeps else written)
        for fan_out in routing.fan_outs[len(changed) :]:
            self._fan_out(sample, fan_out)

    def _bind(self, sample: Sample) -> list[tuple[Slot, Tensor]]:
        """Put this stage's copies and views in the sample. Return the originals to restore."""
        displaced = []
        for binding in self._routing.bindings:
            assert sample._spares is not None
            key = binding.key
            tensor = swap(sample, binding.slots[0]) if key is None else sample._spares.pop(key)
            if binding.view and binding.want:
                with collector.recording(self._name, binding.view):
                    tensor = convert.view(tensor, binding.want, binding.view.kind)
            old = [(slot, swap(sample, slot, tensor)) for slot in binding.slots]
            displaced += old if binding.want else []
        return displaced

    def _process(self, sample: Sample) -> list[Any]:
        """Run the stage, and return its outputs."""
        assert self._vertex.stage is not None
        given: list[Any] = []
        for pool in self._pools:
            given.append(pool and _acquire(pool, sample))
        outputs: list[Any] = given.copy()
        frame, tensors = sample.frame, sample.tensors
        self._vertex.stage.process(sample, outputs)
        if self._vertex.inputs and (sample.frame is not frame or sample.tensors is not tensors):
            raise PlanError(
                f"{self._name} replaced the sample's frame or tensors, which later stages were "
                "planned for. Declare the new ones in its contract's writes, and fill its outputs"
            )
        del frame, tensors  # `_accept_lent` would count these references.
        if not given:
            return []
        self._accept(sample, given, outputs)
        return outputs

    def _accept(self, sample: Sample, given: list[Any], outputs: list[Any]) -> None:
        """Check the outputs against those that the stage was `given`, and make them read-only."""
        if len(outputs) != len(given):
            raise PlanError(f"{self._name} has {len(given)} outputs, not {len(outputs)}")
        if self._lends:
            self._accept_lent(sample, given, outputs)
        for index, pooled in enumerate(given):
            if pooled is None:
                continue
            if outputs[index] is not pooled:
                raise PlanError(
                    f"{self._name} replaced an output instead of filling it. To bring its "
                    "own tensors, its contract must name an allocator."
                )
            pooled._memory._protected = True

    def _accept_lent(self, sample: Sample, given: list[Any], outputs: list[Any]) -> None:
        """Check the outputs that the stage allocated, and make them read-only for later stages."""
        lent = [index for index, pooled in enumerate(given) if pooled is None]
        for index in lent:
            self._check_lent(self._specs[index], outputs[index])
            if self._promises:
                self._check_promises(outputs[index])
        lent = [i for i in lent if i not in self._routing.reused and not outputs[i].readonly]
        if not lent:
            return
        # What a source yields was examined when it was read, and the plan copies it if need be.
        holders = [sample, sample.tensors, given]
        kept = self._vertex.inputs and reuse.reused(outputs, holders)
        places = {_place(outputs[i]): outputs[i] for i in lent if outputs[i].nbytes}
        earlier = (self._lent.get(place) for place in places)
        if {*(kept or ())} & {*lent} or any(_place(tensor) for tensor in earlier if tensor):
            raise PlanError(
                f"{self._name} can overwrite an output that later stages have yet to read. Give "
                "new memory for each sample, or memory that is read-only and never changes, or "
                "drop the allocator from its contract and fill the plan's buffers"
            )
        self._lent.update(places)
        for index in lent:
            outputs[index]._memory._protected = True

    def _fan_out(self, sample: Sample, fan_out: FanOut) -> None:
        source, spares = swap(sample, fan_out.slot), sample._spares
        assert spares is not None
        spares |= dict.fromkeys(fan_out.keys, source)
        for copy, form, keys in fan_out.copies:
            target = _acquire(self._targets[id(copy)], sample)
            with collector.recording(copy.reader, copy.conversion):
                if copy.engine == "cpu":
                    convert.fill(target, source, fan_out.spec, form)
                else:
                    assert target.buffer is not None
                    assert source.buffer is not None
                    length = min(target.buffer.nbytes, source.buffer.nbytes)
                    engines.copy(copy.engine, target.buffer, source.buffer, 0, length)
            target._memory._protected = True
            spares |= dict.fromkeys(keys, target)

    def _check_promises(self, tensor: Tensor) -> None:
        contract, start = self._step.contract, tensor.offset
        if tensor.borrowed:
            start = tensor.map().address
        if start % contract.alignment or any(row % contract.stride for row in row_strides(tensor)):
            raise PlanError(
                f"{self._name} gave {tensor!r}, which lacks the alignment ({contract.alignment}) "
                f"or the stride ({contract.stride}) of its contract"
            )

    def _check_lent(self, spec: TensorSpec, tensor: object) -> None:
        """Check an output against the contract, which later stages trust with raw addresses."""
        if not isinstance(tensor, Tensor):
            raise PlanError(
                f"{self._name} must put a Tensor in outputs for its {spec}, not "
                f"{type(tensor).__name__}. Tensor.borrow makes one from an array."
            )
        if spec.image is not None and tensor.image is not None:
            if _picture(spec) == _picture(tensor):
                return
        elif (
            spec.image is tensor.image
            and tensor.dtype == spec.dtype
            and len(tensor.shape) == len(spec.shape)
            and all(a in (None, b) for a, b in zip(spec.shape, tensor.shape, strict=True))
            and (not spec.dense or is_dense(tensor))
        ):
            return
        found = TensorSpec.of(tensor)
        raise PlanError(
            f"{self._name} gave {'' if found.dense else 'a strided '}{found}, but its "
            f"contract says {'a dense ' if spec.dense else ''}{spec}"
        )


def has_failed(sample: Sample) -> bool:
    """Whether it is a request that a stage has failed on, which later stages only pass along."""
    return sample._submission is not None and sample._submission.error is not None


def _acquire(pool: GrowingPool | SlotPool, sample: Sample) -> Any:
    return pool.acquire(sample) if isinstance(pool, SlotPool) else pool.acquire()


def _place(tensor: Tensor) -> object:
    """Where the tensor's memory starts, or None once it is released."""
    memory = tensor._memory
    if isinstance(memory, Borrowed):
        return memory._foreign and memory._foreign.addresses
    return (memory.buffer_id, tensor.offset) if memory._address else None


def _picture(thing: Any) -> tuple[str, int, int]:
    return thing.image.format, thing.image.width, thing.image.height
