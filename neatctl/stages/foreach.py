"""The stage that runs other stages on the region of each detection."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
import numbers
from collections.abc import Iterable, Sequence
from typing import Any

import neatctl as neat
from neatctl._native import integer

_BATCH = 8  # For a model that takes any number.
_PLANNED_MAX = 16  # The regions of one frame that pools have room for before they grow.
_CROWD = 64  # The regions in a frame that `max_held` allows for, if there is no limit.
_WHOLE_FRAME = "size", "its size follows a picture's shape, and regions have many shapes"


class ForEach(neat.Stage):
    """Run `stages` on each detection's box, and set its `result` to the sample that they made.

    The first stage is a `Preprocess`, which cuts the boxes from the frame where it lies. A `Model`
    straight after it takes them in batches if it can. Every later stage gets one region at a time.

    `labels` chooses detections by class name or index, and `limit` only the first so many of those.
    The application may keep the results of `max_held` frames, since each holds a buffer.
    """

    def __init__(
        self,
        *stages: neat.Stage,
        labels: str | int | Iterable[str | int] | None = None,
        limit: int | None = None,
        max_held: int = 512,
    ) -> None:
        cutters = [stage for stage in stages if isinstance(stage, neat.Preprocess)]
        if len(cutters) != 1 or cutters[0] is not stages[0]:
            raise neat.InvalidArgumentError(
                "ForEach needs one Preprocess, as its first stage, to cut the regions: "
                "ForEach(Preprocess(), Model(path), Postprocess())"
            )
        self._labels = None if labels is None else _check_labels(labels)
        self._limit = None if limit is None else integer(limit, "limit", 1)
        self._max_held = integer(max_held, "max_held")
        self._cut = _Cut(cutters[0])
        rest = list(stages[1:])
        model = rest[0] if rest and isinstance(rest[0], neat.Model) else None
        self._model = _Batch(model) if model else None
        # `_Cut` and `_Batch` only adapt their stages, which this chain opens and closes.
        self._adapted = neat.Chain(*stages[: 2 if model else 1], name=self.name)
        first = [self._model] if self._model else rest
        self._batches = neat.Chain(self._cut, *first, name=self.name)
        self._items = neat.Chain(*rest[1:], name=self.name) if model and rest[1:] else None
        self._chains = [self._adapted, self._batches, *filter(None, [self._items])]

    def open(self) -> None:
        self._size: int | None = None
        with contextlib.ExitStack() as stack:
            for chain in self._chains:
                chain.open()
                stack.callback(chain.close)
            self._close = stack.pop_all().close

    def interrupt(self) -> None:
        for chain in self._chains:
            chain.interrupt()

    def end_of_stream(self) -> None:
        for chain in self._chains:
            chain.end_of_stream()

    def close(self) -> None:
        self._close()

    def contract(self, context: neat.StageContext) -> neat.MemoryContract:
        if context.frame is None:
            raise neat.PlanError(f"{self.name} needs a frame, but the stages before it give none")
        if self._size is None:
            self._size = self._choose_batch(context)
        plans = [self._plan_batches(context, self._size)]
        if self._items:
            outputs = [placement.spec for placement in plans[0].steps[-1].outputs]
            if self._size > 1:
                outputs = [_with_length(spec, 1) for spec in outputs]
            items = neat.StageContext(frame=context.frame, tensors=tuple(outputs))
            plans.append(self._items.plan(items, **self._pool_sizes(context, 1)))
        contracts = [step.contract for plan in plans for step in plan.steps]
        is_direct = any("frame" in each.reads and each.cpu == "direct" for each in contracts)
        settings = {"batch": str(self._size), "limit": str(self._limit or "none")}
        if self._labels is not None:
            settings["labels"] = ", ".join(sorted(map(str, self._labels)))
        return neat.MemoryContract(
            cpu="direct" if is_direct else "explicit",
            reads=["frame"],
            any_frame=all(each.any_frame and not each.formats for each in contracts),
            nested=plans,
            settings=settings,
        )

    def process(self, sample: neat.Sample, outputs: list[Any]) -> None:
        assert self._size is not None
        chosen = self._choose(sample)
        for start in range(0, len(chosen), self._size):
            group = chosen[start : start + self._size]
            batch = _blank(sample, ())
            self._cut.boxes = [found.box for found in group]
            if self._model:
                self._model.count = len(group)
            self._batches.run(batch)
            for index, (found, affine) in enumerate(zip(group, self._cut.affines, strict=True)):
                result = batch
                if self._size > 1:
                    result = _blank(sample, _items_of(batch.tensors, index, 1))
                    result.affine = affine
                if self._items:
                    self._items.run(result)
                # A later stage may get a copy of the frame, and the plan then frees this one.
                result.frame, found.result = None, result

    def _choose(self, sample: neat.Sample) -> list[neat.Detection]:
        assert sample.frame is not None
        assert sample.frame.image is not None
        width, height = sample.frame.image.width, sample.frame.image.height

        def is_wanted(found: neat.Detection) -> bool:
            left, top, right, bottom = found.box
            return (
                max(left, 0) < min(right, width)
                and max(top, 0) < min(bottom, height)
                and (not self._labels or bool(self._labels & {found.index, found.label.casefold()}))
            )

        return list(itertools.islice(filter(is_wanted, sample.detections or ()), self._limit))

    def _choose_batch(self, context: neat.StageContext) -> int:
        """The model's own size; or where that is open, several if it has a row for each picture."""
        fixed = self._model.model.wants().batch if self._model else 1
        if fixed is None:
            assert self._model is not None
            most = self._model.model.batch if self._model.model.batch > 1 else _BATCH
            size = min(self._limit or most, most)
            # Some exports declare an open batch, but have a reshape that only suits one picture.
            with contextlib.suppress(neat.ModelError):
                if self._has_rows(context, 1) and self._has_rows(context, size):
                    return size
        elif fixed > 1 and not self._has_rows(context, fixed):
            raise neat.PlanError(
                f"the model in {self.name} takes {fixed} pictures at once, but not all its outputs "
                f"have a first axis of {fixed} to tell them apart. Export it with a batch size of 1"
            )
        return fixed or 1

    def _has_rows(self, context: neat.StageContext, size: int) -> bool:
        assert self._model is not None
        self._plan_batches(context, size)
        return all(spec.shape[:1] == (size,) for spec in self._model.writes)

    def _plan_batches(self, context: neat.StageContext, size: int) -> neat.Plan:
        self._cut.size = size
        frame = neat.StageContext(frame=context.frame)
        return self._batches.plan(frame, **self._pool_sizes(context, size))

    def _pool_sizes(self, context: neat.StageContext, size: int) -> dict[str, int]:
        """For buffers that hold `size` regions each."""
        return {
            "held": math.ceil(min(self._limit or _BATCH, _PLANNED_MAX) / size) * context.in_flight,
            "max_held": math.ceil((self._limit or _CROWD) / size) * self._max_held,
        }


class _Cut(neat.Stage):
    """A `Preprocess` that fills a batch of `size` from `boxes`."""

    def __init__(self, preprocess: neat.Preprocess) -> None:
        self.name, self._preprocess = preprocess.name, preprocess
        self.size = 1
        self.boxes: Sequence[Sequence[float]] = ()
        self.affines: list[neat.Affine] = []

    def contract(self, context: neat.StageContext) -> neat.MemoryContract:
        own = self._preprocess.contract(context)
        if own.engine != "preproc":
            raise neat.PlanError(
                f"the engine {own.engine} prepares only whole frames. Inside ForEach, give "
                f"{self.name} no engine"
            )
        return dataclasses.replace(own, writes=[_with_length(own.writes[0], self.size)])

    def process(self, sample: neat.Sample, outputs: list[Any]) -> None:
        assert sample.frame is not None
        self.affines = self._preprocess.cut(sample.frame, outputs[0], self.boxes)
        sample.affine = self.affines[0]


class _Batch(neat.Stage):
    """A `Model` that runs only the first `count` items of a batch, if its batch size is open."""

    def __init__(self, model: neat.Model) -> None:
        self.name, self.model = model.name, model
        self.count = 1
        self.writes: Sequence[neat.TensorSpec] = ()

    def wants(self) -> neat.InputContract:
        wanted = self.model.wants()
        self._is_open = wanted.batch is None
        unsupported = (*wanted.unsupported, *([_WHOLE_FRAME] if wanted.size_from_frame else []))
        return dataclasses.replace(wanted, batch=1, unsupported=unsupported)

    def contract(self, context: neat.StageContext) -> neat.MemoryContract:
        own = self.model.contract(context)
        self.writes, self._size = own.writes, context.tensors[0].shape[0]
        if not self._is_open or self._size == 1:
            return own
        # What the runtime allocates has only as many rows as were run.
        writes = [spec if spec.nbytes else _with_length(spec, None) for spec in own.writes]
        return dataclasses.replace(own, writes=writes)

    def process(self, sample: neat.Sample, outputs: list[Any]) -> None:
        if not self._is_open or self.count == self._size:
            self.model.process(sample, outputs)
            return
        parts = [each and each.narrow(0, self.count) for each in outputs]
        self.model.process(_blank(sample, _items_of(sample.tensors, 0, self.count)), parts)
        outputs[:] = [whole or part for whole, part in zip(outputs, parts, strict=True)]


def _blank(sample: neat.Sample, tensors: tuple[neat.Tensor, ...]) -> neat.Sample:
    """A sample of the same frame and time, with no answers."""
    return neat.Sample(
        sample.frame,
        tensors,
        pts=sample.pts,
        fps=sample.fps,
        index=sample.index,
        stream=sample.stream,
        sequence=sample.sequence,
    )


def _items_of(batch: Any, start: int, count: int) -> tuple[neat.Tensor, ...]:
    """Narrow each of a sample's tensors, and keep their names."""
    items: tuple[neat.Tensor, ...] = type(batch)(
        [t.narrow(start, count) for t in batch], batch.names
    )
    return items


def _with_length(spec: neat.TensorSpec, length: int | None) -> neat.TensorSpec:
    return dataclasses.replace(spec, shape=(length, *spec.shape[1:]))


def _check_labels(labels: Any) -> frozenset[str | int]:
    given = (
        list(labels) if isinstance(labels, Iterable) and not isinstance(labels, str) else [labels]
    )
    if not given or not all(isinstance(each, str | numbers.Integral) for each in given):
        raise neat.InvalidArgumentError(
            f"labels are class names or indices, such as ['car', 'bus'], not {labels!r}"
        )
    return frozenset(each.casefold() if isinstance(each, str) else int(each) for each in given)
