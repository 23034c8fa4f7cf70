"""Frames from any GStreamer source: a stream, a hardware decoder, a pipeline of the user's own."""

from __future__ import annotations

import dataclasses
import os
import re
import threading
import time
import urllib.parse
from collections.abc import Iterator, Mapping

from neatctl.errors import InvalidArgumentError, NeatError, UnsupportedError
from neatctl.memory.tensor import Tensor
from neatctl.pipeline.errors import SourceError
from neatctl.pipeline.sample import Sample
from neatctl.stages.gst import loader
from neatctl.stages.gst.bridge import BridgeFailure, Frame, Launch, Place, Writer
from neatctl.stages.gst.bridged import BridgedSource
from neatctl.stages.gst.description import Wording, check_description
from neatctl.stages.gst.files import FileBridge
from neatctl.stages.video.alpha import is_transparent, packed_alpha

_URL = re.compile(r"([A-Za-z][\w+.-]*)://(?:(.*)@)?(.*)", re.S)
_RTSP = "rtspsrc name=url ! application/x-rtp,media=video ! decodebin"
_ANY_URL = "uridecodebin name=url"
_JITTER_MS = 200
_RETRY_SECONDS = 0.5
# By GstResourceError.
_NOT_FOUND, _NOT_AUTHORIZED = 3, 15


class GstSource(BridgedSource):
    """Frames from a URL, or from a description as for gst-launch, without its sink.

    `properties` are set by the name of an element or of its factory, as in
    `{"filesrc": {"location": path}}`: give names and passwords there, where they need no quoting.
    A source that neither takes neat's pool nor brings DMA-BUFs needs `allow_cpu_fallback`.
    After `timeout` seconds without a frame it fails. With `reconnect`, a live one is started again
    instead, for up to that many seconds each time that it is lost or can't be reached.
    """

    _bridge_type = FileBridge
    _spare = 10 + min(os.cpu_count() or 1, 16)  # A decoder's references, and one for each thread.

    def __init__(
        self,
        description: str,
        *,
        properties: Mapping[str, Mapping[str, object]] | None = None,
        allow_cpu_fallback: bool = False,
        timeout: float | None = 10.0,
        reconnect: float = 0,
    ) -> None:
        super().__init__(allow_cpu_fallback=allow_cpu_fallback, timeout=timeout)
        properties = check_description(
            description, properties, 'a URL, or a description such as "videotestsrc"'
        )
        if (
            isinstance(reconnect, bool)
            or not isinstance(reconnect, int | float)
            or not reconnect >= 0
        ):
            raise InvalidArgumentError(f"reconnect must be 0 or more seconds, not {reconnect!r}")
        self._reconnect = reconnect
        self._launch = _launch(description.strip(), properties)
        self._wording = Wording(description, self._launch)
        self._label = self._wording.label
        loader.load()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._label!r})"

    def open(self) -> None:
        """Start afresh. Nothing is connected to before the first frame is asked for."""
        super().open()
        self._woken = threading.Event()

    def interrupt(self) -> None:
        """End a wait for a frame, or for the server to come back."""
        super().interrupt()
        self._woken.set()

    def samples(self) -> Iterator[Sample]:
        """Yield the frames. After a reconnection, `pts` and `sequence` start again."""
        lost, has_played = time.monotonic(), False
        while True:
            try:
                yield from super().samples()
                return
            except SourceError as error:
                if self._delivered:
                    lost, has_played = time.monotonic(), True
                if not (self._reconnect and self._may_recover(has_played)):
                    raise
                if time.monotonic() - lost >= self._reconnect:
                    what = "come back" if has_played else "answer"
                    message = f"{error}\nIt did not {what} within {self._reconnect:g} s."
                    raise SourceError(message) from None
            if self._woken.wait(_RETRY_SECONDS):
                return

    def _may_recover(self, has_played: bool) -> bool:
        """Whether waiting can mend the latest failure. It can't mend a wrong password or format."""
        if self._delivered:
            return self.live
        if has_played:
            return True
        domain, code = (self._failure.domain, self._failure.code) if self._failure else ("", 0)
        return domain == "timeout" or (domain == "resource" and code != _NOT_AUTHORIZED)

    def _launches(self) -> Iterator[Launch]:
        """decodebin chooses a decoder by its rank, whatever memory or layout that one gives."""
        self._avoided: tuple[str, ...] = ()
        yield self._launch
        while self._may_replace_decoder and self._decoder not in self._avoided:
            self._avoided += (self._decoder,)
            yield dataclasses.replace(self._launch, avoided=self._avoided)

    def _is_final(self, failure: BridgeFailure) -> bool:
        return super()._is_final(failure) or (
            failure.domain == "resource" and failure.factory != self._decoder
        )

    def _settings(self) -> dict[str, str]:
        settings = {"source": self._shown}
        if self._decoder:
            settings["decoder"] = self._decoder
        if self._avoided:
            reasons = zip(self._avoided, self._passed_over, strict=False)
            settings["passed over"] = "; ".join(f"{name} ({why})" for name, why in reasons)
        return settings

    def _may_copy(self, frame: Frame) -> bool:
        # gst-libav copies frames of some sizes whatever the user sets, so that needs no consent.
        return (frame.place is Place.POOL and bool(self._decoder)) or super()._may_copy(frame)

    def _tensor(self, frame: Frame) -> Tensor:
        # A device's frames have no transparency, and the CPU may be unable to read them.
        is_from_cpu = frame.place is Place.PLAIN or (
            frame.place is Place.POOL and frame.writer is not Writer.DEVICE
        )
        if frame.has_alpha and is_from_cpu and is_transparent(packed_alpha(frame.tensor)):
            raise UnsupportedError(
                f"{self._shown} gives transparent frames. Read a file with VideoFile, or end the "
                'description with "! compositor background=white"; or, to ignore the alpha, with '
                '"! videoconvert ! video/x-raw,format=BGRx"'
            )
        if self._decoder and not frame.tensor.borrowed:
            return frame.tensor.share(readonly=True)
        return frame.tensor

    def _explain(self, failure: BridgeFailure) -> NeatError:
        if error := self._wording.setup_error(failure):
            return error
        said, way = self._wording.quote(failure), ""
        if "rtspsrc" in self._launch.description and (self._delivered or not self._decoder):
            resource = failure.code if failure.domain == "resource" else None
            if resource == _NOT_AUTHORIZED:
                way = "Check the user and the password, as in rtsp://USER:PASSWORD@HOST/PATH"
            elif self._delivered:
                way = "" if self._reconnect else "To wait for it, set reconnect (--reconnect)"
            elif resource == _NOT_FOUND:
                way = "Check the URL's path"
            else:
                way = "Check the host and the port, and that the server has a video stream there"
        elif re.search("not-negotiated|not-linked", said):
            way = (
                "It must end in raw video of a format that neat reads, such as NV12 or I420. If "
                'the video is transparent, end it with "! compositor background=white"'
            )
        lost = " was lost" if self._delivered and self.live else ""
        return SourceError(". ".join(filter(None, (f"{self._shown}{lost}: {said}", way))))


def _launch(description: str, given: Mapping[str, Mapping[str, object]]) -> Launch:
    own: dict[str, object] = {}
    if url := _URL.fullmatch(description):
        scheme, login, rest = url.groups()
        if scheme.lower().startswith("rtsp"):
            # Keep the login out of the location, which GStreamer repeats in its errors and log.
            own = {"location": f"{scheme.lower()}://{rest}", "latency": _JITTER_MS}
            if login is not None:
                user, _, password = map(urllib.parse.unquote, login.partition(":"))
                own |= {"user-id": user, "user-pw": password}
            description = _RTSP
        else:
            own, description = {"uri": description}, _ANY_URL
    properties = {element: dict(values) for element, values in given.items()}
    if own:  # Applied first, so that the user's properties override them.
        properties = {"url": own | properties.pop("url", {})} | properties
    return Launch(description, properties)
