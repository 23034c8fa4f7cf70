"""Which segments and engines the self-test tries, in what order, and with which buffers."""

import contextlib
import itertools
import mmap
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Literal, NamedTuple

from neatctl import errors
from neatctl.admin import engines, listing
from neatctl.diagnosis import cost, proof
from neatctl.diagnosis.cost import Cost
from neatctl.diagnosis.machine import MIB, scratch, tagged
from neatctl.diagnosis.proof import CopyFunction, Hop
from neatctl.memory.buffer import TensorBuffer
from neatctl.memory.creation import is_scratch
from neatctl.memory.mapping import MapMode
from neatctl.memory.segment import Segment
from neatctl.memory.sizes import format_size
from neatctl.memory.status import SegmentStatus

_PAGE = mmap.PAGESIZE
#: About a 1080p frame; then less, for a board that is short of memory.
_SIZES = (4 * MIB, MIB // 4, 2 * _PAGE)

_Proved = tuple[str, Cost]


class Outcome(NamedTuple):
    name: str
    result: Literal["ok", "failed", "skipped"]
    detail: str
    segment: str | None = None
    engines: tuple[str, ...] = ()
    seconds: float = 0
    cost: Cost = Cost()


class Case(NamedTuple):
    """One check. Its `segment` is None if it uses scratch memory."""

    name: str
    segment: str | None
    engines: tuple[str, ...]
    run: Callable[[], _Proved]


class _UntestableError(Exception):
    def __init__(self, why: object, measured: Cost | None = None) -> None:
        super().__init__(why)
        self.cost = measured or Cost()


class SelfTest:
    """The checks for the engines and segments that were asked for, or else for all.

    `copy` drives the first of those engines from userspace.
    """

    def __init__(
        self,
        engine_names: Sequence[str],
        segment_names: Sequence[str],
        copy: CopyFunction | None = None,
    ) -> None:
        self._asked_engines, self._asked_segments = engine_names, segment_names
        self._bound = {engine.name: engine for engine in engines.engines()}
        self._copies = {engine_names[0]: copy} if copy else {}
        for name in self._copies.keys() & self._bound.keys():
            self._bound[name] = self._bound[name]._replace(can_copy=True)
        self._segments = {each.name: each for each in listing.segments() if not is_scratch(each)}
        self._broken: set[str] = set()

    def cases(self) -> Iterator[Case]:
        segments = list(dict.fromkeys(self._asked_segments or self._segments))
        tags = {name: tagged(self._segments[name]) for name in segments if name in self._segments}
        names = list(dict.fromkeys(self._asked_engines))
        if not names:
            wanted = {*itertools.chain(*tags.values())} if self._asked_segments else self._bound
            names = [name for name in self._bound if name in wanted]

        yield Case("memory", None, (), self._memory)
        for name in names:
            yield Case(name, None, (name,), partial(self._engine, name))
        copiers = [name for name in names if name in self._bound and self._bound[name].can_copy]
        for pair in itertools.permutations(copiers, 2):
            yield Case("->".join(pair), None, pair, partial(self._hand_over, *pair))
        for segment in segments:
            chosen = [
                name
                for name in tags.get(segment, ())
                if name in names or not (self._asked_engines or name in engines.SOFTWARE)
            ]
            if chosen or self._asked_segments or not self._asked_engines:
                yield Case(f"{segment}/cpu", segment, (), partial(self._cpu_in, segment))
            for name in chosen:
                yield Case(f"{segment}/{name}", segment, (name,), partial(self._in, segment, name))

    def run(self, case: Case) -> Outcome:
        start = time.monotonic()
        result: Literal["ok", "failed", "skipped"]
        try:
            result, (detail, measured) = "ok", case.run()
        except _UntestableError as why:
            result, detail, measured = "skipped", f"not tested: {why}", why.cost
        except errors.NeatError as error:
            result, detail, measured = "failed", str(error), Cost()
            if case.segment is None and len(case.engines) == 1:
                self._broken.update(case.engines)
        seconds = round(time.monotonic() - start, 3)
        return Outcome(case.name, result, detail, case.segment, case.engines, seconds, measured)

    def unproved(self, outcomes: Sequence[Outcome]) -> Iterator[Outcome]:
        """Yield a failure for each named engine or segment whose checks were all skipped."""
        tried = [outcome for outcome in outcomes if outcome.result != "skipped"]
        detail = "it was named, but none of its checks could be made"
        for name in dict.fromkeys(self._asked_engines):
            if not any(name in outcome.engines for outcome in tried):
                yield Outcome(f"required:{name}", "failed", detail, None, (name,))
        for name in dict.fromkeys(self._asked_segments):
            if not any(name == outcome.segment for outcome in tried):
                yield Outcome(f"required:{name}", "failed", detail, name)

    def _memory(self) -> _Proved:
        with _scratch_buffers(1) as (buffer,):
            detail = f"{proof.prove_cpu(buffer)}, on the {listing.backend()} backend"
            return detail, cost.of_cpu(buffer)

    def _engine(self, name: str) -> _Proved:
        if name not in self._bound:
            raise errors.NotFoundError(
                f"no device engine {name!r} is bound. See: neatctl engines list"
            )
        with contextlib.ExitStack() as stack:
            try:
                source, target = stack.enter_context(_scratch_buffers(2, name))
            except (errors.SegmentFullError, errors.UnsupportedError) as error:
                # The engine's segments may fill all that it can address. Their checks then test it.
                if any(name in tagged(segment) for segment in self._segments.values()):
                    raise _UntestableError(error) from None
                raise
            return self._prove(name, source, MapMode.READ_WRITE, source, [self._hop(name, target)])

    def _hand_over(self, first: str, second: str) -> _Proved:
        self._skip_if_broken(first, second)
        with self._spare(3, 2 * _PAGE, first, second) as (source, middle, target):
            detail, _ = proof.prove_route(
                source, [self._hop(first, middle), self._hop(second, target)]
            )
        return detail, Cost()

    def _cpu_in(self, segment: str) -> _Proved:
        if self._status(segment).cpu == "none":
            raise _UntestableError("the CPU may not touch this segment")
        with self._allocate_in(segment, 1) as (buffer,):
            return proof.prove_cpu(buffer), cost.of_cpu(buffer)

    def _in(self, segment: str, name: str) -> _Proved:
        if name not in self._bound:
            host = listing.backend() == "host"
            raise _UntestableError(
                "the host backend has no device engines" if host else "no such device is bound"
            )
        self._skip_if_broken(name)
        status = self._status(segment)
        mode = MapMode.READ_WRITE if name in status.engines else MapMode.READ
        direct = status.cpu != "none"
        with self._allocate_in(segment, 2 if direct and mode != MapMode.READ else 1) as buffers:
            buffer = buffers[0]
            if buffers[1:] or not self._bound[name].can_copy:
                return self._prove(name, buffer, mode, buffer, [self._hop(name, buffers[-1])])
            buffer.paddr_for(name)  # Fail first if the engine can't map the segment.
            if direct and mode == MapMode.READ:
                with self._spare(1, buffer.nbytes, name) as (target,):
                    return self._prove(name, buffer, mode, buffer, [self._hop(name, target)])
            # The bytes come from scratch memory and go back there.
            writer = name if mode != MapMode.READ else self._writer(status)
            with self._spare(2, buffer.nbytes, *{writer, name}) as (source, target):
                hops = [self._hop(writer, buffer), self._hop(name, target)]
                return self._prove(name, buffer, mode, source, hops)

    def _prove(
        self, name: str, buffer: TensorBuffer, mode: MapMode, source: TensorBuffer, hops: list[Hop]
    ) -> _Proved:
        if not self._bound[name].can_copy:
            why = f"{self._why_no_copy(name)}. It has the address {buffer.paddr_for(name):#x}"
            raise _UntestableError(why, cost.of_engine(buffer, name, mode))
        detail, rate = proof.prove_route(source, hops)
        return detail, cost.of_engine(buffer, name, mode)._replace(copy_bytes_per_s=round(rate))

    def _hop(self, name: str, target: TensorBuffer) -> Hop:
        return Hop(name, target, self._copies.get(name))

    def _why_no_copy(self, name: str) -> str:
        if self._bound[name].driver:
            return "its driver offers no copy"
        return "userspace drives it, so give --copy MODULE:FUNCTION"

    def _skip_if_broken(self, *names: str) -> None:
        """Skip an engine that failed on scratch memory: it could corrupt another user's buffer."""
        if broken := self._broken.intersection(names):
            raise _UntestableError(f"{min(broken)} failed by itself")

    def _writer(self, status: SegmentStatus) -> str:
        for name in status.engines:
            if name in self._bound and self._bound[name].can_copy and name not in self._broken:
                return name
        raise _UntestableError("neither the CPU nor an engine can write bytes for it to read")

    def _status(self, segment: str) -> SegmentStatus:
        if segment not in self._segments:
            raise errors.NotFoundError(
                f"there is no segment {segment!r}. See: neatctl segments list"
            )
        return self._segments[segment]

    @contextlib.contextmanager
    def _spare(self, count: int, size: int, *tags: str) -> Iterator[list[TensorBuffer]]:
        """Yield scratch buffers. Without memory for them, the check is skipped and not failed."""
        with contextlib.ExitStack() as stack:
            try:
                buffers = stack.enter_context(_scratch_buffers(count, *tags, most=size))
            except (errors.SegmentFullError, errors.UnsupportedError) as error:
                raise _UntestableError(error) from None
            yield buffers

    @contextlib.contextmanager
    def _allocate_in(self, name: str, count: int) -> Iterator[list[TensorBuffer]]:
        """Yield up to `count` new buffers of a segment, taking little room if it is in use."""
        with contextlib.ExitStack() as stack:
            try:
                segment = stack.enter_context(Segment.open(name))
                status = segment.status()
                room = status.largest_free
                if status.buffers or not status.persistent:
                    room = max(room // 8, min(room // 2, 4 * _PAGE))
                if room < _PAGE:
                    raise errors.SegmentFullError(
                        f"it is in use, and has only {format_size(status.largest_free)} free"
                    )
                count = min(count, room // _PAGE)
                size = min(_SIZES[0], room // count // _PAGE * _PAGE)
                buffers = [stack.enter_context(segment.alloc(size)) for _ in range(count)]
            except (
                errors.AccessError,
                errors.NotFoundError,
                errors.ReleasedError,
                errors.SegmentFullError,
            ) as error:
                raise _UntestableError(error) from None
            yield buffers


@contextlib.contextmanager
def _scratch_buffers(count: int, *tags: str, most: int = _SIZES[0]) -> Iterator[list[TensorBuffer]]:
    sizes = [most, *(size for size in _SIZES if size < most)]
    for size in sizes:
        try:
            segment = scratch(count * size, *tags)
            break
        except (errors.SegmentFullError, errors.UnsupportedError):
            if size == sizes[-1]:
                raise
    with segment, contextlib.ExitStack() as stack:
        yield [stack.enter_context(segment.alloc(size)) for _ in range(count)]
