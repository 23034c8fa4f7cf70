"""What cameras and streams share: a GStreamer source, and the best path from it to the plan."""

from __future__ import annotations

import abc
import contextlib
import dataclasses
import os
import time
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

import numpy as np

from neatctl._native import SLICE_SECONDS, nanoseconds
from neatctl._text import printable, redact
from neatctl.errors import NeatError
from neatctl.memory.mapping import MapMode
from neatctl.memory.tensor import Tensor
from neatctl.pipeline.contract import MemoryContract, StageContext
from neatctl.pipeline.errors import SourceError
from neatctl.pipeline.request import FRAMES_SEGMENT, BufferRequest
from neatctl.pipeline.runtime.pools import GrowingPool
from neatctl.pipeline.sample import Sample
from neatctl.pipeline.stage import Source
from neatctl.pipeline.tracing.collector import Conversion, ConversionKind
from neatctl.stages._support import picture_settings
from neatctl.stages.gst.bridge import (
    Bridge,
    BridgeFailure,
    BuffersNeeded,
    Frame,
    Idle,
    Launch,
    Place,
    Writer,
)

# More than any decoder predicts from, with a frame in each of its threads.
_MAX_SPARE = 64
_WHY = {
    Place.POOL: "it writes into neat's buffers",
    Place.IMPORT: "it brings DMA-BUFs of its own, which are read in place",
    Place.SEPARATE: "its planes lie in separate DMA-BUFs, and a frame must be one buffer",
    Place.PLAIN: "it gives plain memory, which is no DMA-BUF",
}
_COPIED_INTO_POOL = "the CPU copies each frame into neat's buffers"


class _Route(NamedTuple):
    """How the latest frame came, as the plan shows it."""

    path: str
    why: str
    in_buffer: bool = True
    """False if the frame has yet to be copied into a buffer of the plan's."""
    copy: Conversion | None = None
    by_device: bool = False


class _CopyNotAllowed(SourceError):
    """A launch gives frames only by a copy that the user has not allowed."""


class BridgedSource(Source):
    """A subclass says how to launch its source, and how to word that source's failures."""

    _label = "the source"
    _engine = "gstreamer"
    _bridge_type = Bridge
    _spare = 7
    """Buffers beyond those that the stages hold: for the source's queue, and the bridge's."""
    _writer = MemoryContract(cpu="explicit")

    def __init__(self, *, allow_cpu_fallback: bool, timeout: float | None) -> None:
        nanoseconds(timeout)
        self._allow_cpu_fallback = bool(allow_cpu_fallback)
        self._timeout = timeout
        self._bridge: Bridge | None = None
        self._pool: GrowingPool | None = None

    @abc.abstractmethod
    def _launches(self) -> Iterator[Launch]:
        """The ways to start it, best first. The next is asked for when one has given no frame."""

    def _is_copy(self, frame: Frame) -> bool:
        """Whether the source only copied this frame, which lies in the pool, from elsewhere."""
        return frame.writer is Writer.CPU

    def _may_copy(self, frame: Frame) -> bool:
        return self._allow_cpu_fallback

    def _tensor(self, frame: Frame) -> Tensor:
        return frame.tensor

    def _is_final(self, failure: BridgeFailure) -> bool:
        """Whether no other launch could do better."""
        return failure.domain in ("timeout", "parse")

    def _explain(self, failure: BridgeFailure) -> NeatError:
        who = f"{failure.factory}: " if failure.factory else ""
        return SourceError(f"{self._shown}: {who}{failure.message}")

    def _settings(self) -> dict[str, str]:
        """What the plan shows, beside the path and the colour."""
        return {}

    @property
    def _shown(self) -> str:
        return printable(redact(self._label))

    def open(self) -> None:
        self.dropped = 0
        self._interrupted = False
        self._passed_over: list[str] = []
        """Why each better path was not taken."""
        self._route = _Route("pool", _WHY[Place.POOL])

    def interrupt(self) -> None:
        self._interrupted = True
        if bridge := self._bridge:
            bridge.interrupt()

    def close(self) -> None:
        bridge, self._bridge = self._bridge, None
        try:
            if bridge:
                bridge.close()
        finally:
            self._close_pool()

    def samples(self) -> Iterator[Sample]:
        self._passed_over = []
        errors: list[NeatError] = []
        try:
            for launch in self._launches():
                self._delivered, self._failure = False, None
                try:
                    with contextlib.closing(self._run(launch)) as stream:
                        yield from stream
                    return
                except BridgeFailure as failure:
                    self._failure = failure.with_traceback(None)
                    errors.append(self._explain(failure))
                    self._passed_over.append(self._summarise(failure))
                except _CopyNotAllowed as why:
                    errors.append(self._refusal(str(why)))
                    self._passed_over.append(str(why))
                except NeatError as error:
                    errors.append(error)
                    self._passed_over.append(str(error).splitlines()[0].rstrip("."))
                if self._delivered or (self._failure and self._is_final(self._failure)):
                    break
                if launch.avoided:  # Its error says no more than that no decoder is left.
                    errors.pop()
            raise errors[-1]
        finally:
            errors.clear()  # A cycle through the traceback would keep the caller's samples.

    def _summarise(self, failure: BridgeFailure) -> str:
        """Why a launch failed, in a few words."""
        return failure.message.rstrip(".")

    def _run(self, launch: Launch) -> Generator[Sample, None, None]:
        self._bridge = bridge = self._bridge_type(launch)
        self._sequence: int | None = None
        self._decoder, self._may_replace_decoder = "", False
        try:
            bridge.start()
            self.live = bridge.status().live
            while not isinstance(event := self._wait(bridge), Idle):
                self._decoder = self._decoder or bridge.decoder()
                if isinstance(event, Frame):
                    # Through a list, so that this generator does not hold the frame meanwhile.
                    held = [self._sample(event, launch)]
                    del event
                    yield held.pop()
                    continue
                self._provide_buffers(bridge, event)
        except (BridgeFailure, _CopyNotAllowed):
            self._decoder = bridge.decoder()
            self._may_replace_decoder = bridge.can_replace_decoder()
            raise
        finally:
            bridge.close()
            self._close_pool()

    def _provide_buffers(self, bridge: Bridge, needed: BuffersNeeded) -> None:
        if self._pool and self._pool.pools[0].nbytes == needed.nbytes:
            self._pool.grow()
        else:
            self._close_pool()  # First, so that a segment need not hold two formats at once.
            self._pool = self.request_buffers(
                BufferRequest(
                    needed.spec,
                    nbytes=needed.nbytes,
                    writer=self._writer,
                    spare=self._spare,
                    max_spare=_MAX_SPARE,
                )
            )
        bridge.add_pool(self._pool)

    def _close_pool(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            pool.close()

    def _wait(self, bridge: Bridge) -> Frame | BuffersNeeded | Idle:
        since = time.monotonic()
        while not self._interrupted:
            if (event := bridge.pull(SLICE_SECONDS)) is not Idle.QUIET:
                return event
            status = bridge.status()
            # A source with its own buffers stops while the stages hold them, and many drivers stop
            # with one or two still free. That is no fault unless the application waits as well.
            if status.imports and status.in_flight and not self.is_awaited():
                since = time.monotonic()
            elif self._timeout is not None and time.monotonic() - since > self._timeout:
                raise self._silence(status)
        return Idle.INTERRUPTED

    def _silence(self, status: Any) -> BridgeFailure:
        message = f"no frame came for {self._timeout:g} s"
        if status.awaits_key_frame:
            message += ": the stream runs, but has had no key frame yet. Raise timeout"
        elif 0 < status.imports <= status.in_flight:
            message += (
                f": it has {status.imports} buffers, and all are held by samples that this "
                f"application (pid {os.getpid()}) has kept, or has sent to another. Keep only the "
                "results that you need, such as sample.top"
            )
        return BridgeFailure(message, "timeout")

    def _sample(self, frame: Frame, launch: Launch) -> Sample:
        in_pool = frame.place is Place.POOL
        is_copy = self._is_copy(frame) if in_pool else frame.place is not Place.IMPORT
        why = _COPIED_INTO_POOL if in_pool and is_copy else _WHY[frame.place]
        if is_copy and not (self._may_copy(frame) and (launch.may_copy or self._delivered)):
            raise _CopyNotAllowed(why)
        if not self._delivered and launch.pool and not in_pool:
            self._passed_over.append("it does not take the pool that it is offered")
        path = "copy" if is_copy else frame.place.name.lower()
        if path != self._route.path:
            self.replan()
        if is_copy or not self._delivered or path != self._route.path:
            self._route = self._route_of(frame, path, why)
        self._delivered = True
        if self.live and self._sequence is not None:
            self.dropped += max(frame.sequence - self._sequence - 1, 0)
        self._sequence = frame.sequence
        return Sample(self._tensor(frame), pts=frame.pts, fps=frame.fps, sequence=frame.sequence)

    def _route_of(self, frame: Frame, path: str, why: str) -> _Route:
        if frame.place is not Place.POOL and self._passed_over:
            why += f"; no pool, since {self._passed_over[0]}"
        if path != "copy":
            return _Route(path, why, by_device=frame.writer is Writer.DEVICE)
        image = frame.tensor.image
        assert image is not None
        copy = Conversion(
            kind=ConversionKind.TRANSFER,
            src=self._shown,
            dst=FRAMES_SEGMENT,
            bytes_copied=sum(plane.shape[0] * plane.row_bytes for plane in image.planes),
            reason=why[0].upper() + why[1:],
            remedy="Use a source that takes a pool, or that exports one DMA-BUF for each frame",
        )
        return _Route("copy", why, frame.place is Place.POOL, copy)

    def _refusal(self, why: str) -> SourceError:
        no_pool = self._passed_over[0] if self._passed_over else "it does not take the one offered"
        paths = f"pool: {why}" if why == _COPIED_INTO_POOL else f"pool: {no_pool}; import: {why}"
        return SourceError(
            f"{self._shown} can't give frames without a copy ({paths}). To copy each frame once, "
            "pass allow_cpu_fallback=True (--allow-cpu-fallback)"
        )

    def contract(self, context: StageContext) -> MemoryContract:
        assert context.frame is not None
        assert context.frame.image is not None
        image, route = context.frame.image, self._route
        settings = {**self._settings(), "path": route.path, "why": route.why}
        settings |= picture_settings(image)
        if route.path == "pool" and self._pool and self._pool.note:
            settings["note"] = self._pool.note
        contract = MemoryContract(
            engine=self._engine,
            kind="external" if route.by_device else "software",
            cpu="none" if route.by_device else "explicit",
            dense=False,
            reads=(),
            writes=[context.frame],
            conversions=[route.copy] if route.copy else [],
            settings=settings,
            assumed=[name for name in image.assumed if name in settings],
        )
        if route.in_buffer:
            return dataclasses.replace(contract, allocator=self.name)
        return dataclasses.replace(contract, segment=FRAMES_SEGMENT)

    def process(self, sample: Sample, outputs: list[Any]) -> None:
        route, frame = self._route, sample.frame
        assert frame is not None
        if route.in_buffer:
            outputs[0] = frame
        if route.copy:
            with self.copying(route.copy):
                if not route.in_buffer:
                    with frame.map(MapMode.READ) as old, outputs[0].map(MapMode.WRITE) as new:
                        for to, plane in zip(new.planes, old.planes, strict=True):
                            np.copyto(to, plane)
