"""One context of a V4L2 mem2mem device, through the ioctls of <linux/videodev2.h>.

V4L2 names the queues from the application's side: OUTPUT is the source, and CAPTURE the result.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import functools
import os
import select
import stat
from collections.abc import Iterator
from ctypes import c_char, c_int32, c_uint8, c_uint32, c_ulong, c_void_p
from typing import Any, NamedTuple

from neatctl._text import decode_text
from neatctl.errors import (
    AccessError,
    BackendError,
    NeatTimeoutError,
    NotFoundError,
    UnsupportedError,
)

HFLIP, VFLIP = 0x00980914, 0x00980915

_MAJOR = 81
_CAP_M2M_MPLANE, _CAP_M2M, _CAP_STREAMING = 1 << 14, 1 << 15, 1 << 26
_CAPTURE, _OUTPUT, _CAPTURE_MPLANE, _OUTPUT_MPLANE = 1, 2, 9, 10
_TARGET_CROP, _TARGET_COMPOSE = 0, 0x100
_MEMORY_DMABUF = 4
_FIELD_NONE = 1
_BUFFER_ERROR = 0x40
_PIX_FORMAT_MAGIC = 0xFEEDCAFE  # Without it, the kernel clears the colour fields that follow.
_FORMATS_MAX = 256
_TIMEOUT_S = 10


def _struct(words: str, *more: tuple[str, Any], base: type = ctypes.Structure) -> Any:
    """A struct that starts with 32-bit fields, whose names are in `words`."""
    fields = [*((name, c_uint32) for name in words.split()), *more]
    return type("v4l2", (base,), {"_fields_": fields})


def _words(names: str) -> list[tuple[str, Any]]:
    return [(name, c_uint32) for name in names.split()]


_Capability = _struct(
    "",
    ("driver", c_char * 16),
    ("card", c_char * 32),
    ("bus_info", c_char * 32),
    *_words("version capabilities device_caps"),
    ("reserved", c_uint32 * 3),
)
_FormatEntry = _struct(
    "index type flags", ("description", c_char * 32), *_words("pixelformat"), ("rest", c_uint32 * 4)
)
_Pix = _struct(
    "width height pixelformat field bytesperline sizeimage colorspace priv flags ycbcr_enc "
    "quantization xfer_func"
)
_PixMplane = _struct(
    "width height pixelformat field colorspace",
    ("plane_fmt", _struct("sizeimage bytesperline", ("reserved", c_uint32 * 3)) * 8),
    *((name, c_uint8) for name in ("num_planes", "flags", "ycbcr_enc", "quantization")),
)
_AnyFormat = _struct(
    "",
    ("pix", _Pix),
    ("pix_mp", _PixMplane),
    ("raw_data", c_uint8 * 200),
    ("pointer", c_void_p),
    base=ctypes.Union,
)
_Format = _struct("type", ("fmt", _AnyFormat))
_Selection = _struct("type target flags left top width height", ("reserved", c_uint32 * 9))
_Control = _struct("id value")
_Request = _struct("count type memory capabilities flags")
_Memory = _struct("", ("fd", c_int32), ("planes", c_ulong), base=ctypes.Union)
_Plane = _struct("bytesused length", ("m", _Memory), ("rest", c_uint32 * 12))
# A 32-bit kernel also takes this form, with its older timeval, from programs with 64-bit time.
_Buffer = _struct(
    "index type bytesused flags field",
    ("timestamp", c_ulong * 2),
    ("timecode", c_uint32 * 4),
    *_words("sequence memory"),
    ("m", _Memory),
    *_words("length reserved request_fd"),
)


def _code(number: int, argument: Any, direction: int = 3) -> int:
    return direction << 30 | ctypes.sizeof(argument) << 16 | ord("V") << 8 | number


QUERYCAP = _code(0, _Capability, direction=2)
ENUM_FMT = _code(2, _FormatEntry)
S_FMT = _code(5, _Format)
REQBUFS = _code(8, _Request)
QBUF = _code(15, _Buffer)
DQBUF = _code(17, _Buffer)
STREAMON = _code(18, c_uint32, direction=1)
STREAMOFF = _code(19, c_uint32, direction=1)
S_CTRL = _code(28, _Control)
S_SELECTION = _code(95, _Selection)


class Format(NamedTuple):
    """A picture whose planes all lie in one buffer."""

    fourcc: str
    width: int
    height: int
    stride: int
    colorspace: int = 0
    ycbcr_enc: int = 0
    quantization: int = 0


class Context:
    """An open device. Formats and controls belong to the context, so others are not disturbed."""

    def __init__(self, path: str) -> None:
        self.path = path
        try:
            status = os.stat(path)
            # Opening some other devices has effects of its own.
            if not stat.S_ISCHR(status.st_mode) or os.major(status.st_rdev) != _MAJOR:
                raise UnsupportedError(f"{path} is not a V4L2 device. See: neatctl engines list")
            self._file = open(os.open(path, os.O_RDWR | os.O_NONBLOCK), "r+b", buffering=0)  # noqa: SIM115
        except FileNotFoundError:
            raise NotFoundError(
                f"there is no device {path}. Load its driver, or see: neatctl engines list"
            ) from None
        except PermissionError:
            raise AccessError(f"you may not open {path}. Join the group video") from None
        except OSError as error:
            raise BackendError(f"can't open {path}: {error.strerror}. See dmesg") from None
        with self._failing("say what it is"):
            found = self._ioctl(QUERYCAP, _Capability())
        self.driver, self.card = decode_text(found.driver), decode_text(found.card)
        caps = found.device_caps
        if not (caps & (_CAP_M2M | _CAP_M2M_MPLANE) and caps & _CAP_STREAMING):
            self.close()
            raise UnsupportedError(
                f"{path} ({self.card}) is not a mem2mem device. See: neatctl engines list"
            )
        self._mplane = not caps & _CAP_M2M
        self.source, self.result = (
            (_OUTPUT_MPLANE, _CAPTURE_MPLANE) if self._mplane else (_OUTPUT, _CAPTURE)
        )
        self._sizes: dict[int, int] = {}

    def close(self) -> None:
        """Let go of the last job's DMA-BUFs, which the driver keeps attached."""
        self._file.close()

    def fourccs(self, queue: int) -> list[str]:
        found = []
        with contextlib.suppress(OSError):  # The list ends with EINVAL.
            for index in range(_FORMATS_MAX):
                found.append(_name(self._ioctl(ENUM_FMT, _FormatEntry(index, queue)).pixelformat))
        return found

    def set_format(self, queue: int, wanted: Format) -> Format:
        """Return what the driver made of it. A driver adjusts a format, and does not refuse it."""
        request = _Format(queue)
        pix = request.fmt.pix_mp if self._mplane else request.fmt.pix
        plane = pix.plane_fmt[0] if self._mplane else pix
        fourcc, pix.width, pix.height, plane.bytesperline, *colour = wanted
        pix.pixelformat, pix.field = int.from_bytes(fourcc.encode(), "little"), _FIELD_NONE
        pix.colorspace, pix.ycbcr_enc, pix.quantization = colour
        if self._mplane:
            pix.num_planes = 1
        else:
            pix.priv = _PIX_FORMAT_MAGIC
        with self._failing(f"take the format {fourcc}"):
            self._ioctl(S_FMT, request)
        self._sizes[queue] = plane.sizeimage
        colour = [pix.colorspace, pix.ycbcr_enc, pix.quantization]
        return Format(_name(pix.pixelformat), pix.width, pix.height, plane.bytesperline, *colour)

    def select(self, queue: int, rectangle: tuple[int, int, int, int]) -> bool:
        """Crop the source, or place the picture in the result. Return whether it does just that."""
        target = _TARGET_CROP if queue == self.source else _TARGET_COMPOSE
        try:
            got = self._ioctl(S_SELECTION, _Selection(queue, target, 0, *rectangle))
        except OSError:
            return False
        return (got.left, got.top, got.width, got.height) == rectangle

    def enable(self, control: int) -> bool:
        try:
            return bool(self._ioctl(S_CTRL, _Control(control, 1)).value)
        except OSError:
            return False

    def start(self) -> None:
        with self._failing("take DMA-BUFs"):
            for queue in self.source, self.result:
                self._ioctl(REQBUFS, _Request(1, queue, _MEMORY_DMABUF))
                self._ioctl(STREAMON, c_uint32(queue))

    def convert(self, source_fd: int, result_fd: int) -> None:
        """Do one job. If this raises, the device has stopped, and the context must be closed."""
        # STREAMOFF waits for a running job, and no signal ends that wait. The call is bound now,
        # so that no Python function has to start, and be interrupted, on the way to it.
        stop = functools.partial(fcntl.ioctl, self._file, STREAMOFF, bytes(c_uint32(self.result)))
        with self._failing("do the job"):
            try:
                self._queue(self.result, result_fd)
                self._queue(self.source, source_fd)
                flags = self._dequeue(self.result, select.POLLIN)
                flags |= self._dequeue(self.source, select.POLLOUT)
            except BaseException:
                stop()
                raise
        if flags & _BUFFER_ERROR:
            raise BackendError(f"{self.path} ({self.card}) says that the job failed. See dmesg")

    def _buffer_ioctl(self, code: int, queue: int, fd: int = 0, used: int = 0) -> int:
        """Return the buffer's flags."""
        buffer = _Buffer(type=queue, field=_FIELD_NONE, memory=_MEMORY_DMABUF)
        plane = _Plane() if self._mplane else buffer
        plane.m.fd, plane.bytesused = fd, used
        if self._mplane:
            buffer.m.planes, buffer.length = ctypes.addressof(plane), 1
        return int(self._ioctl(code, buffer).flags)

    def _queue(self, queue: int, fd: int) -> None:
        try:
            self._buffer_ioctl(QBUF, queue, fd, self._sizes[queue] if queue == self.source else 0)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.EFAULT, errno.EACCES, errno.EPERM):
                raise
            raise UnsupportedError(
                f"{self.path} ({self.card}) can't use the DMA-BUF of the "
                f"{'frame' if queue == self.source else 'tensor'}: {error.strerror}. It may be "
                "out of the device's reach, not contiguous, or read-only. Use another backing"
            ) from None

    def _dequeue(self, queue: int, event: int) -> int:
        poller = select.poll()
        poller.register(self._file, event)
        if not poller.poll(_TIMEOUT_S * 1000):
            raise NeatTimeoutError(
                f"{self.path} ({self.card}) did not finish a job in {_TIMEOUT_S} s. See dmesg"
            )
        return self._buffer_ioctl(DQBUF, queue)

    def _ioctl(self, code: int, argument: Any) -> Any:
        fcntl.ioctl(self._file, code, argument)
        return argument

    @contextlib.contextmanager
    def _failing(self, what: str) -> Iterator[None]:
        try:
            yield
        except NeatTimeoutError:  # It is an OSError too.
            raise
        except OSError as error:
            raise BackendError(f"{self.path} can't {what}: {error.strerror}. See dmesg") from None


def _name(fourcc: int) -> str:
    return fourcc.to_bytes(4, "little").decode("latin-1")
