"""Frames to any GStreamer sink: an encoder, a server, a display."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

import neatctl as neat
from neatctl._native import SLICE_SECONDS, integer, nanoseconds
from neatctl.memory.image import positive_number
from neatctl.pipeline.contract import HOLDS_MAX
from neatctl.stages._support import Pace, check_fps
from neatctl.stages.gst import loader
from neatctl.stages.gst.bridge import BridgeFailure, Launch
from neatctl.stages.gst.cameras import can_export
from neatctl.stages.gst.description import Properties, Wording, check_description
from neatctl.stages.gst.feed import Copy, Feed

_USUAL_FPS = 30
_COPIES = {
    Copy.REPACK: (
        neat.ConversionKind.PACK,
        "The element takes no GstVideoMeta, and the frame's rows do not lie as GStreamer's do",
        "Use a width that is a multiple of 8, or an element that takes GstVideoMeta",
    ),
    Copy.DRIVER: (
        neat.ConversionKind.TRANSFER,
        "The element copies each frame into a buffer of its driver's",
        "Load neat's module or open a DMA-BUF heap to this user, leave the element's I/O mode "
        "unset, and use a size that the driver does not pad",
    ),
}


class GstSink(neat.Stage):
    """Hand each frame to a description as for gst-launch, without its source.

    Frames go where they lie, and stay held until GStreamer lets go: `holds` is the most that its
    elements keep at once. `properties` are as for `GstSource`. `fps` is the rate in the caps, and
    paces frames that have no time: by default the first sample's, or else 30. It fails if a frame,
    or the end, waits for `timeout` seconds.
    """

    def __init__(
        self,
        description: str,
        *,
        properties: Properties | None = None,
        fps: float | None = None,
        holds: int = 6,
        timeout: float | None = 30.0,
    ) -> None:
        properties = check_description(description, properties, 'a description such as "kmssink"')
        nanoseconds(timeout)
        self._given_fps, self._timeout = None if fps is None else check_fps(fps), timeout
        self._holds = integer(holds, "holds", 1, HOLDS_MAX)
        self._launch = Launch(description.strip(), {k: dict(v) for k, v in properties.items()})
        self._wording = Wording(description, self._launch)
        loader.load()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._wording.label!r})"

    def open(self) -> None:
        """Parse the description. No element starts before the first frame."""
        self._interrupted = self._started = self._failed = False
        with self._explaining():
            self._feed = Feed(self._launch)
            try:
                self._feed.has_ended()
            except BaseException:
                self._feed.close()
                raise

    def contract(self, context: neat.StageContext) -> neat.MemoryContract:
        frame = context.frame
        if frame is None or frame.image is None:
            raise neat.PlanError(f"{self.name} needs a frame, but the stages before it give none")
        readers = self._feed.readers()
        to_device = readers.have_device and can_export()
        copies = self._feed.predict(frame.image, to_device, frame.nbytes or 0)
        return neat.MemoryContract(
            engine="gstreamer",
            kind="external" if to_device else "software",
            cpu="none" if to_device and not (copies or readers.have_software) else "explicit",
            in_segment=True,
            dense=not readers.take_any_layout,
            reads=["frame"],
            holds=self._holds,
            conversions=[self._conversion(copy, frame.image) for copy in copies],
            settings={"sink": self._wording.shown},
        )

    def process(self, sample: neat.Sample, outputs: list[Any]) -> None:
        frame, feed = sample.frame, self._feed
        assert frame is not None
        assert frame.image is not None
        with self._explaining():
            if not self._started:
                self._fps = self._given_fps or positive_number(
                    sample.fps or _USUAL_FPS, "sample.fps"
                )
                self._started = True
                self._pace = Pace(self._fps)
                feed.start()
            if not self._await_room():
                return
            feed.prepare(frame, self._fps)
            if not self._await_room():
                return
            with contextlib.ExitStack() as stack:
                for copy in feed.copies():
                    stack.enter_context(self.copying(self._conversion(copy, frame.image)))
                feed.push(self._pace.place(sample.pts), 1 / self._fps)
            feed.has_ended()

    def interrupt(self) -> None:
        self._interrupted = True

    def close(self) -> None:
        """End the stream and wait for the sinks, so that a file is whole."""
        with contextlib.closing(self._feed) as feed, self._explaining():
            if self._started and not self._failed:
                feed.end()
                if not self._wait(lambda: feed.has_ended(SLICE_SECONDS)):
                    raise BridgeFailure(f"it did not finish in {self._timeout:g} s", "timeout")

    def _await_room(self) -> bool:
        """Return False if the run was stopped first."""
        feed = self._feed
        if not self._wait(lambda: self._interrupted or feed.has_room(SLICE_SECONDS)):
            raise BridgeFailure(f"it has taken no frame for {self._timeout:g} s", "timeout")
        has_room = feed.has_room(0)
        feed.has_ended()  # After the wait, which a failure also ends.
        return has_room

    def _wait(self, is_done: Callable[[], bool]) -> bool:
        start = time.monotonic()
        while not is_done():
            if self._timeout is not None and time.monotonic() - start > self._timeout:
                return False
        return True

    def _conversion(self, copy: Copy, image: neat.ImageFormat) -> neat.Conversion:
        kind, reason, remedy = _COPIES[copy]
        return neat.Conversion(
            kind=kind,
            src="the frame",
            dst=self._wording.shown,
            bytes_copied=sum(plane.shape[0] * plane.row_bytes for plane in image.planes),
            reason=reason,
            remedy=remedy,
        )

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except BridgeFailure as failure:
            self._failed, wording = True, self._wording
            raise wording.setup_error(failure) or neat.NeatError(
                f"{wording.shown}: {wording.quote(failure)}"
            ) from None
