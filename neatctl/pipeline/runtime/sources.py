"""The sources of a stream. They advance together, so that all can be replanned at one sample."""

from __future__ import annotations

import functools
import operator
import re
import threading
import time
from collections.abc import Callable, Mapping

from neatctl.memory.image import TAGS
from neatctl.memory.tensor import Tensor
from neatctl.pipeline.errors import SourceError
from neatctl.pipeline.graph import Graph
from neatctl.pipeline.planner.dataflow import First
from neatctl.pipeline.runtime import reuse
from neatctl.pipeline.runtime.lifecycle import OpenStage
from neatctl.pipeline.runtime.nodes import Closed, End
from neatctl.pipeline.sample import Sample, Slot, named_tensors
from neatctl.pipeline.spec import TensorSpec
from neatctl.pipeline.stage import Source

# The private segments that a source adds as its pool grows are all alike to a plan.
_SERIAL = re.compile(r"(?<=\.)\d+-\d+$")
_TAGS_OF = operator.attrgetter(*TAGS)


class Sources:
    """Reads in rounds: one sample from each source. A `key` is the index of a source's vertex."""

    def __init__(self, stages: Mapping[int, OpenStage], graph: Graph) -> None:
        self._stages = stages
        self._streams = streams = {k: s.stream for k, s in stages.items() if s.stream is not None}
        self._vertices = vertices = graph.vertices
        self._interval = 1 / graph.max_fps if graph.max_fps else 0.0
        self._due = 0.0
        self.throttled = 0
        """How many rounds were dropped to keep to the stream's rate."""
        self.takes_any_frame = False
        """Whether the plan suits every borrowed picture."""
        self._reading: set[int] = set()
        self.round: dict[int, Sample] = {}
        """The samples that were read, and that their sources' nodes have yet to take."""
        self._planned: dict[int, object] = {}
        self._usual: dict[int, object] = {}  # The last frame's geometry, if it was borrowed.
        self.reused: dict[int, set[Slot]] = {key: set() for key in streams}
        """The slots that a source has ever filled with memory that it can overwrite."""
        self._announced: dict[int, First] = {}
        self._failures: dict[int, Exception] = {}
        self._index = -1
        self._live = [k for k in streams if isinstance(s := vertices[k].stage, Source) and s.live]
        self._over = self._has_failed = self._changed = self._skipped = False
        self.make_room: Callable[[bool], bool] | None = None
        """For several sources, some live: `Scheduler.make_room` for their nodes."""
        self._is_enough: Callable[[int], bool] | None = None
        self._replan: Callable[[], bool] | None = None
        self._barrier = threading.Barrier(len(streams)) if len(streams) > 1 else None

    def read_first(self, key: int) -> None:
        """Read the sample by which a source is planned, unless that is done or under way."""
        if key in self._failures:
            raise self._failures.pop(key)
        if key in self.round or key in self._reading:
            return
        self._reading.add(key)
        try:
            if (sample := self._next(key)) is None:
                raise SourceError(f"{self._vertices[key].name} has no frames")
            self._planned[key] = _signature(sample)
        except Exception as error:
            if len(self._reading) > 1:  # It is raised inside another source, which may catch it.
                self._failures[key] = error
            raise
        finally:
            self._reading.discard(key)
        self._find_reused(key, sample)
        self.round[key] = sample

    def announce(self, key: int, specs: tuple[TensorSpec, ...]) -> dict[int, First]:
        """For a source that has yet to yield `specs`: what every source starts with.

        The stages after a join see all the sources, so the others are read from within this call.
        """
        self._announced[key] = specs
        for other in self._streams:
            self.read_first(other)
        return {**self._announced, **self.round}

    def request_replan(self) -> None:
        self._changed = self._replan is not None

    def start(self, is_enough: Callable[[int], bool], replan: Callable[[], bool]) -> None:
        """`replan` returns False if it has refused the round's sample, and the stream goes on."""
        self._is_enough, self._replan = is_enough, replan

    def pull(self, key: int) -> Sample | End:
        """The source's next sample, once every source has one and the plan suits them all."""
        try:
            while (item := self._pull(key)) is None:
                pass
            return item
        except threading.BrokenBarrierError:
            return End(is_whole=False)

    def _pull(self, key: int) -> Sample | End | None:
        """None if the round was dropped."""
        is_enough, replan = self._is_enough, self._replan
        if not (is_enough and replan):
            raise Closed
        try:
            self._read(key, is_enough(self._index + 1))
        except BaseException:
            if not self._over:  # Otherwise it failed because another's end interrupted it.
                self.end(has_failed=True)
                self._rendezvous()
                raise
        leads = self._barrier is None or self._rendezvous()
        if self._over:  # No source changes this before the second rendezvous.
            self.round.pop(key, None)
            return End(is_whole=not self._has_failed)
        try:
            if leads:
                self._index += 1
                self._skipped = False
                self._number()
                if self._changed:
                    self._changed = False
                    if not replan():
                        self._changed = True
                        self.round.clear()
                        return None
                    self._number()
                if self._interval and self._live and self._is_early():
                    self._skipped = True
                    self.throttled += 1
                elif self.make_room:
                    # A recording loses no frame: its sample waits for the next live round.
                    self._skipped = not self.make_room(len(self._live) == len(self._streams))
                for live in self._live if self._skipped else ():
                    del self.round[live]
        except BaseException:
            self.round.clear()
            raise
        finally:
            if self._barrier:
                self._rendezvous()
        # The round is empty if its leader has failed.
        return None if self._skipped else self.round.pop(key, None) or End(is_whole=False)

    def _is_early(self) -> bool:
        """Whether the round would exceed the rate. One that is a little late delays no other."""
        now = time.monotonic()
        if now < self._due:
            return True
        self._due = max(self._due, now - self._interval / 2) + self._interval
        return False

    def _number(self) -> None:
        spares: dict[object, object] = {}
        for sample in self.round.values():
            sample.index, sample._spares = self._index, spares

    def abandon(self) -> None:
        """For a source that fails on its sample: free the others, which then end."""
        if self._barrier:
            self._barrier.abort()

    def close(self) -> None:
        self._is_enough = self._replan = self.make_room = None
        self.round, self._failures = {}, {}
        self.abandon()

    def _read(self, key: int, enough: bool) -> None:
        self._reading.add(key)
        try:
            over = enough or self._over
            sample = None if over else self.round.get(key) or self._next(key)
        finally:
            self._reading.discard(key)
        if sample is None:
            self.end()
            return
        self.round[key] = sample
        frame = None if sample.tensors else sample.frame
        layout = frame._geometry if isinstance(frame, Tensor) and frame.borrowed else None
        readonly = layout is not None and frame is not None and frame.readonly
        del frame  # `_find_reused` would take it for a reference of the source's.
        usual = self._usual.get(key)
        if layout is None or not (layout is usual or layout == usual):
            self._usual[key] = layout
            if (signature := _signature(sample)) != self._planned[key]:
                self._planned[key] = signature
                if layout is None or not self.takes_any_frame:
                    self._changed = True
        if not readonly and self._find_reused(key, sample):
            self._changed = True

    def _next(self, key: int) -> Sample | None:
        """The source's next sample, or None at its end."""
        for sample in self._streams[key]:
            if not isinstance(sample, Sample):
                raise SourceError(
                    f"a source must yield Sample objects, but {self._vertices[key].name} yielded "
                    f"{'None' if sample is None else f'a {type(sample).__name__}'}. To end the "
                    "run, return; to report a failure, raise"
                )
            return sample
        return None

    def _find_reused(self, key: int, sample: Sample) -> bool:
        """Add to `reused`, and return whether that changed it."""
        known, holders = self.reused[key], [sample, sample.tensors]
        found = reuse.reused([sample.frame, *sample.tensors], holders, self._streams[key], True)
        if not found:
            return False
        slots: list[Slot] = [(), *named_tensors(sample)]
        count = len(known)
        known.update(slots[index] for index in found)
        return len(known) > count

    def end(self, has_failed: bool = False) -> None:
        """The round can't be completed, so no source need wait for its own sample."""
        if has_failed:
            self._has_failed = True
        self._over = True
        for key in self._reading.copy():
            self._stages[key].interrupt()

    def _rendezvous(self) -> bool:
        """Wait for the other sources. Return True in just one of them, which leads the round."""
        return self._barrier is None or self._barrier.wait() == 0


@functools.lru_cache(maxsize=64)
def _kind(name: str) -> str:
    return _SERIAL.sub("", name)


def _signature(sample: Sample) -> object:
    """All that a plan depends on, in a form that is quick to compare for each frame."""
    frame = sample.frame
    parts: list[object] = []
    for tensor in sample.tensors if frame is None else (frame, *sample.tensors):
        if not isinstance(tensor, Tensor):
            raise SourceError(
                f"a sample holds Tensor objects, not {type(tensor).__name__}. "
                "Tensor.borrow makes one from an array."
            )
        if (tensor.image is not None) != (not parts and frame is not None):
            raise SourceError(
                "a sample's frame must be a picture, and its tensors must not be. "
                'Tensor.borrow(array, format="RGB") makes a picture.'
            )
        i = tensor.image
        parts.append(
            (i.format, i.width, i.height, _TAGS_OF(i))
            if i is not None
            else (tensor.shape, tensor.dtype, tensor.strides, tensor.quant, tensor.tile)
        )
        if (segment := tensor.segment) is not None:  # Engines were planned onto it as it lies.
            where = (i.strides, i.offsets) if i is not None else tensor.offset
            parts.append((_kind(segment.name), segment.engines, tensor.readonly, where))
    return parts, getattr(sample.tensors, "names", None)
