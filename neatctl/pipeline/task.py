"""Carrying out one step of a plan on one sample."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from neatctl.memory.mapping import MapMode
from neatctl.memory.tensor import Tensor
from neatctl.pipeline import trace
from neatctl.pipeline.errors import PlanError
from neatctl.pipeline.plan import Copy, Placement, Step
from neatctl.pipeline.pools import Supply
from neatctl.pipeline.sample import Sample, Tensors
from neatctl.pipeline.spec import TensorSpec, is_dense
from neatctl.pipeline.stage import Source, Stage


class Task:
    """A stage, tied to the pools that the plan gave it."""

    def __init__(self, stage: Stage, step: Step, supply: Callable[[Placement], Supply]) -> None:
        self._stage = stage
        self._step = step
        self._copies = [(copy, supply(copy.placement)) for copy in step.copies]
        self._supplies = [supply(p) if p.segment else None for p in step.outputs]
        # A source that only lends its frame: the runner has just checked that against the plan.
        self._idle = getattr(stage.process, "__func__", None) is Source.process and [
            (p.segment, bool(p.spec.image)) for p in step.outputs
        ] == [(None, True)]

    def run(self, sample: Sample) -> None:
        for copy, supply in self._copies:
            self._copy(sample, copy, supply.acquire())
        if self._idle:
            return
        if not self._supplies:
            self._stage.process(sample, [])
            return
        given = [supply and supply.acquire() for supply in self._supplies]
        outputs: list[Any] = given.copy()
        self._stage.process(sample, outputs)
        if len(outputs) != len(given):
            raise PlanError(f"{self._stage.name} has {len(given)} outputs, not {len(outputs)}")

        written = {}
        for placement, pooled, tensor in zip(self._step.outputs, given, outputs, strict=True):
            if pooled is None:
                self._check_lent(placement.spec, tensor)
            elif tensor is not pooled:
                raise PlanError(
                    f"{self._stage.name} replaced an output instead of filling it. To bring its "
                    "own tensors, its contract must name an allocator."
                )
            if placement.spec.image is None:
                written[placement.spec.name] = tensor
            else:
                sample.frame = tensor
        if written:
            if self._step.contract.keeps:
                written = dict(zip(_names(sample), sample.tensors, strict=True)) | written
            sample.tensors = Tensors(written.values(), written)

    def _copy(self, sample: Sample, copy: Copy, target: Tensor) -> None:
        source = sample.frame if copy.index is None else sample.tensors[copy.index]
        assert source is not None
        with (
            trace.recording(self._stage.name, copy.conversion),
            source.map(MapMode.READ) as old,
            target.map(MapMode.WRITE) as new,
        ):
            if source.image is None:
                new.array[...] = old.array
            else:
                for to, plane in zip(new.planes, old.planes, strict=True):
                    to[...] = plane
        if copy.index is None:
            sample.frame = target
        else:
            tensors = list(sample.tensors)
            tensors[copy.index] = target
            sample.tensors = Tensors(tensors, _names(sample))

    def _check_lent(self, spec: TensorSpec, tensor: object) -> None:
        """Later stages were planned on the contract's word, and may read by raw address."""
        if not isinstance(tensor, Tensor):
            raise PlanError(
                f"{self._stage.name} must put a Tensor in outputs for its {spec}, not "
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
            f"{self._stage.name} gave {'' if found.dense else 'a strided '}{found}, but its "
            f"contract says {'a dense ' if spec.dense else ''}{spec}"
        )


def _picture(thing: Any) -> tuple[str, int, int]:
    return thing.image.format, thing.image.width, thing.image.height


def _names(sample: Sample) -> tuple[str, ...]:
    return Tensors(sample.tensors, getattr(sample.tensors, "names", ())).names
