"""One run of a GStreamer pipeline that neat feeds, through libneat/gst/bridge."""

from __future__ import annotations

import enum
from typing import Any

from neatctl._native import address_of, encode, ffi
from neatctl.memory.image import ImageFormat, image_fields
from neatctl.memory.tensor import Tensor
from neatctl.stages.gst.bridge import Bridge, Idle, Launch


class Copy(enum.Enum):
    """A copy that GStreamer makes of a frame."""

    REPACK = enum.auto()
    DRIVER = enum.auto()


class Feed(Bridge):
    """For one thread at a time. Call `has_ended` before all else, to learn of a bad description."""

    def _create(self, launch: Launch) -> Any:
        return self._lib.bridge_create_feed(encode(launch.description))

    def has_ended(self, timeout: float = 0) -> bool:
        """Whether every sink has finished. Raises `BridgeFailure` if an element has failed."""
        return self.pull(timeout) is Idle.END

    def readers(self) -> Any:
        """The `struct bridge_readers`."""
        return self._lib.bridge_feed_get_readers(self._handle)

    def predict(self, image: ImageFormat, is_dmabuf: bool, nbytes: int) -> list[Copy]:
        """What `copies` is likely to return, with nothing started."""
        return _listed(
            self._lib.bridge_feed_predict(self._handle, self._image(image), is_dmabuf, nbytes)
        )

    def has_room(self, timeout: float) -> bool:
        """Wait until the elements have taken the frame before and any new format, or fail."""
        return bool(self._lib.bridge_feed_wait(self._handle, int(timeout * 1e9)))

    def prepare(self, frame: Tensor, rate: float) -> None:
        """Hold the frame for the next `push`. Wait for `has_room` both before and after."""
        assert frame.buffer is not None
        assert frame.image is not None
        buffer = self._ffi.cast("void *", address_of(frame.buffer._live()))
        self._lib.bridge_feed_prepare(self._handle, buffer, self._image(frame.image), rate)

    def copies(self) -> list[Copy]:
        """Those that the next `push` leads to."""
        return _listed(self._lib.bridge_feed_get_copies(self._handle))

    def push(self, pts: float, duration: float) -> None:
        self._lib.bridge_feed_push(self._handle, round(pts * 1e9), round(duration * 1e9))

    def end(self) -> None:
        self._lib.bridge_feed_end(self._handle)

    def _image(self, image: ImageFormat) -> Any:
        fields = {"size": ffi.sizeof("struct neat_image"), "offsets": image.offsets}
        return ffi.new("struct neat_image *", fields | image_fields(image))


def _listed(copies: Any) -> list[Copy]:
    return [Copy.REPACK] * int(copies.repacks) + [Copy.DRIVER] * int(copies.drivers)
