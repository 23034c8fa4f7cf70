"""What cameras and streams share: a GStreamer source, and the best path from it to the plan."""

from __future__ import annotations

import abc
import contextlib
import dataclasses
import os
import time
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

from neatctl._native import SLICE_SECONDS, nanoseconds
from neatctl._text import printable, redact
from neatctl.errors import NeatError
from neatctl.memory.tensor import Tensor
from neatctl.pipeline.contract import MemoryContract, StageContext
from neatctl.pipeline.errors import SourceError
from neatctl.pipeline.planner import convert
from neatctl.pipeline.planner.board import gist
from neatctl.pipeline.planner.source_segments import FRAMES_SEGMENT, Needs, stand_in
from neatctl.pipeline.sample import Sample
from neatctl.pipeline.spec import TensorSpec
from neatctl.pipeline.stage import Source
from neatctl.pipeline.tracing.collector import Conversion, ConversionKind, publish_path
from neatctl.stages._support import picture_settings
from neatctl.stages.gst.bridge import Bridge, BridgeFailure, Frame, Hunger, Idle, Launch
from neatctl.stages.gst.buffers import Larder

_WHY = {
    "pool": "it writes into neat's buffers",
    "import": "it brings DMA-BUFs of its own, which are read in place",
    "separate": "its planes lie in separate DMA-BUFs, and a frame must be one buffer",
    "plain": "it gives plain memory, which is no DMA-BUF",
    "copied": "the CPU copies each frame into neat's buffers",
}


class _Route(NamedTuple):
    """How the latest frame came."""

    path: str
    why: str
    lent: bool = True
    """False if it has yet to be copied into a buffer of the plan's."""
    copy: Conversion | None = None
    by_device: bool = False


class _Unfit(SourceError):
    """A launch gave nothing but a copy."""


class BridgedSource(Source):
    """A subclass says how to launch its source, and how to word that source's failures."""

    _label = "the source"
    _engine = "gstreamer"
    _spare = 7
    """Buffers beyond those that the stages hold: for the source's queue, and the bridge's."""
    _dmabuf = True

    def __init__(self, *, allow_cpu_fallback: bool, timeout: float | None) -> None:
        nanoseconds(timeout)
        self._allow_cpu_fallback = bool(allow_cpu_fallback)
        self._timeout = timeout
        self._bridge: Bridge | None = None
        self._is_starved: Callable[[], bool] | None = None

    @abc.abstractmethod
    def _launches(self) -> Iterator[Launch]:
        """The ways to start it, best first. The next is asked for when one has given no frame."""

    def _is_copy(self, frame: Frame) -> bool:
        """Whether the source only copied this frame, which lies in the pool, from elsewhere."""
        return frame.writer == "cpu"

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
        self._needs: Needs | None = None
        self._standing_in = self._interrupted = False
        self._passed_over: list[str] = []
        """Why each better path was not taken."""
        self._route = _Route("pool", _WHY["pool"])
        self._planned_as = ""
        self._larder = Larder(self._spare, self._dmabuf)

    def interrupt(self) -> None:
        self._interrupted = True
        if bridge := self._bridge:
            bridge.interrupt()

    def close(self) -> None:
        bridge, self._bridge, self._is_starved = self._bridge, None, None
        try:
            if bridge:
                bridge.close()
        finally:
            self._larder.close()

    def _watch(self, is_starved: Callable[[], bool]) -> None:
        self._is_starved = is_starved

    def _place(self, needs: Needs) -> bool:
        self._needs = needs
        return self._standing_in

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
                except _Unfit as unfit:
                    errors.append(self._refusal(str(unfit)))
                    self._passed_over.append(str(unfit))
                except NeatError as error:
                    errors.append(error)
                    self._passed_over.append(gist(error))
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
        self._bridge = bridge = Bridge(launch)
        self._sequence: int | None = None
        self._decoder, self._may_replace_decoder = "", False
        try:
            bridge.start()
            self.live = bridge.status().live
            while not isinstance(event := self._wait(bridge), Idle):
                self._decoder = self._decoder or bridge.decoder()
                if isinstance(event, Frame):
                    # No variable may keep the frame while the stages have it.
                    held = [self._sample(event, launch)]
                    del event
                    yield held.pop()
                    continue
                if self._needs is None:
                    self._standing_in = True
                    yield Sample(stand_in(event.width, event.height, event.format))
                    self._standing_in = False
                self._larder.feed(bridge, event, self._needs or Needs())
        except (BridgeFailure, _Unfit):
            self._decoder = bridge.decoder()
            self._may_replace_decoder = bridge.can_replace_decoder()
            raise
        finally:
            bridge.close()
            self._larder.close()

    def _wait(self, bridge: Bridge) -> Frame | Hunger | Idle:
        since = time.monotonic()
        while not self._interrupted:
            if (event := bridge.pull(SLICE_SECONDS)) is not Idle.QUIET:
                return event
            status, is_starved = bridge.status(), self._is_starved
            # It may lack buffers before all are held, since many drivers keep one or two back.
            # They return once a stalled consumer moves on, but not if that waits too.
            if status.imports and status.lent and is_starved and not is_starved():
                since = time.monotonic()
            elif self._timeout is not None and time.monotonic() - since > self._timeout:
                raise self._silence(status)
        return Idle.INTERRUPTED

    def _silence(self, status: Any) -> BridgeFailure:
        message = f"no frame came for {self._timeout:g} s"
        if status.awaits_key_frame:
            message += ": the stream runs, but has had no key frame yet. Raise timeout"
        elif 0 < status.imports <= status.lent:
            message += (
                f": it has {status.imports} buffers, and all are held by samples that this "
                f"application (pid {os.getpid()}) has kept, or has sent to another. Keep only the "
                "results that you need, such as sample.top"
            )
        return BridgeFailure(message, "timeout")

    def _sample(self, frame: Frame, launch: Launch) -> Sample:
        how = "copied" if frame.place == "pool" and self._is_copy(frame) else frame.place
        is_copy = how not in ("pool", "import")
        if is_copy and not (self._may_copy(frame) and (launch.may_copy or self._delivered)):
            raise _Unfit(_WHY[how])
        if not self._delivered and launch.pool and frame.place != "pool":
            self._passed_over.append("it does not take the pool that it is offered")
        if is_copy or not self._delivered or self._route.path != how:
            before, self._route = self._route, self._route_of(frame, how)
            # The plan stands while frames lie alike, so it would not tell of this.
            if self._planned_as and before.path != self._route.path:
                publish_path(self._planned_as, {"path": self._route.path, "why": self._route.why})
        self._delivered = True
        if self.live and self._sequence is not None:
            self.dropped += max(frame.sequence - self._sequence - 1, 0)
        self._sequence = frame.sequence
        return Sample(self._tensor(frame), pts=frame.pts, sequence=frame.sequence)

    def _route_of(self, frame: Frame, how: str) -> _Route:
        why = _WHY[how]
        if frame.place != "pool" and self._passed_over:
            why += f"; no pool, since {self._passed_over[0]}"
        if how in ("pool", "import"):
            return _Route(how, why, by_device=frame.writer == "device")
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
        return _Route("copy", why, how == "copied", copy)

    def _refusal(self, why: str) -> SourceError:
        no_pool = self._passed_over[0] if self._passed_over else "it does not take the one offered"
        paths = f"pool: {why}" if why == _WHY["copied"] else f"pool: {no_pool}; import: {why}"
        return SourceError(
            f"{self._shown} can't give frames without a copy ({paths}). To copy each frame once, "
            "pass allow_cpu_fallback=True (--allow-cpu-fallback)"
        )

    def contract(self, context: StageContext) -> MemoryContract:
        assert context.frame is not None
        assert context.frame.image is not None
        image, route = context.frame.image, self._route
        self._planned_as = "" if self._standing_in else context._stage
        settings = {**self._settings(), "path": route.path, "why": route.why}
        settings |= picture_settings(image)
        if route.path == "pool" and self._larder.note:
            settings["note"] = self._larder.note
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
        if route.lent:
            return dataclasses.replace(contract, allocator=self.name)
        return dataclasses.replace(contract, segment=FRAMES_SEGMENT)

    def process(self, sample: Sample, outputs: list[Any]) -> None:
        route, frame = self._route, sample.frame
        assert frame is not None
        if route.lent:
            outputs[0] = frame
        if route.copy:
            with self.copying(route.copy):
                if not route.lent:
                    spec = TensorSpec.of(frame)
                    convert.fill(outputs[0], frame, spec, spec)
