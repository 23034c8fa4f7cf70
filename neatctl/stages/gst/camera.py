"""Frames from a camera, which writes them where the stages read them."""

from __future__ import annotations

import dataclasses
import errno
import numbers
import os
from collections.abc import Iterator

from neatctl._native import integer, lib
from neatctl._text import printable
from neatctl.errors import InvalidArgumentError, NeatError, UnsupportedError
from neatctl.memory.image import pixel_format
from neatctl.pipeline.contract import MemoryContract, StageContext
from neatctl.pipeline.errors import SourceError
from neatctl.stages.gst import cameras, loader
from neatctl.stages.gst import modes as _modes
from neatctl.stages.gst.bridge import BridgeFailure, Launch
from neatctl.stages.gst.bridged import BridgedSource

_FPS_RANGE = 0.01, 10_000
# GstResourceError, and GstStreamError's code for a stream that stopped.
_RESOURCE_ERRNOS = {3: errno.ENODEV, 4: errno.EBUSY}
_STREAM_FAILED = 1
_FINAL_ERRNOS = errno.EBUSY, errno.ENODEV, errno.ENOENT, errno.EACCES, errno.ENOLINK


class CameraInput(BridgedSource):
    """Capture from a V4L2 or a libcamera camera, with no copy.

    `device` is a path such as "/dev/video0" or its number, "libcamera:0" or "libcamera:NAME", or
    None for the first camera. What is given of `width`, `height`, `fps` and `format` must be met;
    the rest is as near to 1920x1080 NV12 at 30 fps as the camera allows, or is that of an HDMI
    input's signal. Frames in the format "MJPG" are decoded. A camera that can't deliver without a
    copy is refused, unless `allow_cpu_fallback` is set. After `timeout` seconds with no frame the
    run ends in a `SourceError`.
    """

    live = True

    def __init__(
        self,
        device: str | os.PathLike[str] | int | None = None,
        width: int | None = None,
        height: int | None = None,
        fps: float | None = None,
        format: str | None = None,
        allow_cpu_fallback: bool = False,
        *,
        timeout: float | None = 10.0,
    ) -> None:
        super().__init__(allow_cpu_fallback=allow_cpu_fallback, timeout=timeout)
        self._device = _check_device(device)
        self._wish = _modes.Wish(
            None if width is None else integer(width, "width", 1, lib.NEAT_DIMENSION_MAX),
            None if height is None else integer(height, "height", 1, lib.NEAT_DIMENSION_MAX),
            None if fps is None else _check_fps(fps),
            None if format is None else _check_format(format),
        )
        loader.require()

    def open(self) -> None:
        """Find the camera, and choose its mode."""
        self._camera = camera = cameras.find(self._device)
        self._label = camera.device
        self._engine = "libcamera" if camera.is_libcamera else "v4l2"
        choice = camera.choose(self._wish)
        if choice is None:
            raise self._unsupported(str(self._wish))
        self._choice = choice
        is_jpeg = choice.mode.format == _modes.JPEG
        self._writer = MemoryContract(kind="software" if is_jpeg else "external", cpu="explicit")
        if is_jpeg and not loader.has_element("jpegdec"):
            raise UnsupportedError(
                f"the JPEG frames of the camera {self._shown} need GStreamer's jpegdec. "
                f"On Debian or Ubuntu, run: {cameras.GET_JPEG_DECODER}"
            )
        super().open()

    def contract(self, context: StageContext) -> MemoryContract:
        """Tell the plan where the frames lie, by which path they came, and why."""
        contract = super().contract(context)
        if self._wish.fps is not None:
            return contract
        return dataclasses.replace(contract, assumed=[*contract.assumed, "fps"])

    def _settings(self) -> dict[str, str]:
        camera = f"{self._shown} ({printable(self._camera.name)})"
        settings = {"camera": camera, "fps": f"{float(self._choice.rate):.4g}"}
        return settings | ({"decoder": self._decoder} if self._decoder else {})

    def _launches(self) -> Iterator[Launch]:
        camera, choice = self._camera, self._choice
        if choice.mode.format == _modes.JPEG:
            element = "libcamerasrc" if camera.is_libcamera else "v4l2src"
            name = (
                {"camera-name": camera.name} if camera.is_libcamera else {"device": camera.device}
            )
            mode = choice.caps(rate=bool(choice.mode.rates))
            yield Launch(f"{element} ! {mode} ! jpegdec", {element: name})
            return
        if camera.is_libcamera:
            # libcamerasrc takes the first structure, and adjusts it to what the camera can do.
            # The second lets that result pass, unless it changes a size that the user gave.
            sized = bool(self._wish.width or self._wish.height)
            caps = f"{choice.caps()}; {choice.caps(size=sized, rate=False)}"
            element = "libcamerasrc"
            given: dict[str, object] = {"camera-name": camera.name}
            pooled = {**given, cameras.POOL_PROPERTY: "required"}
        else:
            element, caps = "neatv4l2src", None
            given = {"device": camera.device, "fourcc": choice.mode.fourcc, "mode": choice.caps()}
            pooled = given
        if camera.path == "pool":
            yield Launch(element, {element: pooled}, caps, may_copy=False)
        else:
            self._passed_over.append(camera.why)
        yield Launch(element, {element: given}, caps, pool=False)

    def _is_final(self, failure: BridgeFailure) -> bool:
        return _errno_of(failure) in _FINAL_ERRNOS or failure.domain == "timeout"

    def _summarise(self, failure: BridgeFailure) -> str:
        if failure.domain != "errno":
            return super()._summarise(failure)
        return f"its driver can't {failure.message} ({os.strerror(failure.code).lower()})"

    def _explain(self, failure: BridgeFailure) -> NeatError:
        code, choice = _errno_of(failure), self._choice
        camera = f"the camera {self._shown}"
        if code == errno.ERANGE:
            return self._unsupported(f"{choice.width}x{choice.height} {choice.mode.format}")
        if code == errno.EBUSY:
            who = "" if self._camera.is_libcamera else f" See which: fuser -v {self._shown}"
            text = f"{camera} is busy: another program or pipeline captures from it.{who}"
        elif code in (errno.ENODEV, errno.ENOENT, errno.ENXIO):
            text = f"{camera} was unplugged. Plug it in, and run the pipeline again"
        elif code == errno.ENOLINK:
            text = f"the signal at {camera} has changed or gone. Run the pipeline again"
        elif failure.domain == "frame":
            text = f"{camera} gave a frame that can't be read: {failure.message}"
        else:
            text = f"{camera} failed: {self._summarise(failure)}"
            if self._camera.needs_graph:
                text += ". It is one end of a media graph: use libcamera:0, or set the graph up"
        error = SourceError(text)
        error.errno = code
        return error

    def _unsupported(self, wanted: str) -> SourceError:
        modes = _modes.listing(self._camera.modes)
        return SourceError(f"the camera {self._shown} can't give {wanted}. It has:\n{modes}")


def _errno_of(failure: BridgeFailure) -> int | None:
    if failure.domain == "errno":
        return failure.code
    if failure.domain == "resource":
        return _RESOURCE_ERRNOS.get(failure.code)
    stopped = (failure.domain, failure.code) == ("stream", _STREAM_FAILED)
    return errno.ERANGE if stopped and "not-negotiated" in failure.debug else None


def _check_device(device: object) -> str | None:
    if device is None:
        return None
    if isinstance(device, numbers.Integral):
        return f"/dev/video{integer(device, 'device', 0, 2**20)}"
    name = os.fsdecode(device) if isinstance(device, str | os.PathLike) else ""
    if not name or "\0" in name or "://" in name:
        # Not repeated, since a URL may hold a password.
        raise InvalidArgumentError(
            'device must be like "/dev/video0" or "libcamera:0". For a URL, use GstSource'
        )
    return name


def _check_format(format: str) -> str:
    is_jpeg = isinstance(format, str) and format.upper() in ("MJPG", "MJPEG", "JPEG")
    return _modes.JPEG if is_jpeg else pixel_format(format).name


def _check_fps(fps: object) -> float:
    low, high = _FPS_RANGE
    if isinstance(fps, bool) or not isinstance(fps, numbers.Real) or not low <= float(fps) <= high:
        raise InvalidArgumentError(f"fps is {fps!r}. Give a number from {low} to {high}")
    return float(fps)
