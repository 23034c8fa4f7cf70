"""Asks a V4L2 device what it is and what it can give. This needs no GStreamer."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import functools
import itertools
import os
import stat
import struct
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

from neatctl.stages.gst.modes import JPEG_CAPS, Mode, names

_MAJOR = 81
_CAP_CAPTURE, _CAP_CAPTURE_MPLANE, _CAP_STREAMING, _CAP_IO_MC = 1, 1 << 12, 1 << 26, 1 << 29
_CAP_M2M = 1 << 14 | 1 << 15
_TYPE_CAPTURE, _TYPE_CAPTURE_MPLANE = 1, 9
_MEMORY_DMABUF = 4
_DISCRETE = 1
_INPUT_HAS_SIGNAL = 0x2 | 0x4  # V4L2_IN_CAP_DV_TIMINGS and V4L2_IN_CAP_STD
_ANY_SIDE = range(1, 32769)
# A driver that never says "no more" must not hang the listing.
_ENTRIES_MAX = 256

# GStreamer's name for each fourcc. Those after the bar have a buffer for each plane.
_FORMATS = {
    "NV12": "NV12|NM12",
    "NV21": "NV21|NM21",
    "NV16": "NV16|NM16",
    "NV24": "NV24|",
    "P010_10LE": "P010|",
    "I420": "YU12|YM12",
    "YV12": "YV12|YM21",
    "Y42B": "422P|YM16",
    "Y444": "|YM24",
    "YUY2": "YUYV|",
    "UYVY": "UYVY|",
    "YVYU": "YVYU|",
    "GRAY8": "GREY|",
    "RGB": "RGB3|",
    "BGR": "BGR3|",
    "RGBx": "XB24 AB24|",
    "BGRx": "XR24 AR24 BGR4|",
    "xRGB": "BX24 BA24 RGB4|",
    "xBGR": "RX24 RA24|",
    JPEG_CAPS: "MJPG JPEG|",
}
_FOURCCS = {
    fourcc: (native, bool(separate))
    for native, both in _FORMATS.items()
    for separate, fourccs in enumerate(both.split("|"))
    for fourcc in fourccs.split()
}


class _Ioctl(NamedTuple):
    number: int
    layout: str
    """Of its struct in <linux/videodev2.h>."""
    direction: int = 3

    def __call__(self, fd: int, *first_words: int) -> tuple[Any, ...]:
        size = struct.calcsize(self.layout)
        data = bytearray(struct.pack(f"{len(first_words)}I", *first_words).ljust(size, b"\0"))
        fcntl.ioctl(fd, self.direction << 30 | size << 16 | ord("V") << 8 | self.number, data)
        return struct.unpack(self.layout, data)

    def entries(self, fd: int, *words: int) -> Iterator[list[int]]:
        """What an enumeration gives, after the index and the `words` that select it."""
        for index in range(_ENTRIES_MAX):
            try:
                fields = self(fd, index, *words)
            except OSError as error:
                if error.errno in (errno.EINVAL, errno.ENOTTY, errno.ENODATA):
                    return
                raise
            yield list(fields[1 + len(words) :])


_QUERYCAP = _Ioctl(0, "16s32s32s3I12x", direction=2)
_ENUM_FMT = _Ioctl(2, "3I32xI16x")
# The union in struct v4l2_format holds a pointer, so on 64 bits a word of padding precedes it.
_PADDING = (0,) * (struct.calcsize("P") // 4 - 1)
_G_FMT = _Ioctl(4, "I0P3I188x")
_TRY_FMT = _Ioctl(64, _G_FMT.layout)
_G_INPUT = _Ioctl(38, "I", direction=2)
_S_DV_TIMINGS = _Ioctl(87, "33I")
_QUERY_DV_TIMINGS = _Ioctl(99, "33I", direction=2)
_REQBUFS = _Ioctl(8, "5I")
_ENUMINPUT = _Ioctl(26, "I56xI16x")
_ENUM_FRAMESIZES = _Ioctl(74, "9I8x")
_ENUM_FRAMEINTERVALS = _Ioctl(75, "11I8x")


class Node(NamedTuple):
    name: str
    driver: str
    modes: tuple[Mode, ...]
    takes_dmabufs: bool
    has_input: bool
    """An ISP's output has none."""
    needs_graph: bool
    """It is one end of a media graph, which something such as libcamera must set up."""
    has_signal: bool
    """Its input is HDMI, SDI or analogue video, whose sender decides the size."""


def paths() -> list[str]:
    found = [name for name in os.listdir("/dev") if name[:5] == "video" and name[5:].isdigit()]
    return [f"/dev/{name}" for name in sorted(found, key=lambda name: int(name[5:]))]


def query(path: str) -> Node | None:
    """None if it is not a device that captures video. Does not disturb one that is in use."""
    status = os.stat(path)
    # Opening some other devices has effects of its own.
    if not stat.S_ISCHR(status.st_mode) or os.major(status.st_rdev) != _MAJOR:
        return None
    fd = os.open(path, os.O_RDWR | os.O_NONBLOCK)
    try:
        driver, card, *_, caps = _QUERYCAP(fd)
        captures = caps & (_CAP_CAPTURE | _CAP_CAPTURE_MPLANE) and caps & _CAP_STREAMING
        if not captures or caps & _CAP_M2M:
            return None
        kind = _TYPE_CAPTURE if caps & _CAP_CAPTURE else _TYPE_CAPTURE_MPLANE
        fourccs = [fourcc for _, fourcc in _ENUM_FMT.entries(fd, kind)]
        modes = list(itertools.chain.from_iterable(_modes(fd, fourcc) for fourcc in fourccs))
        inputs = [flags for (flags,) in _ENUMINPUT.entries(fd)]
        has_signal = bool(inputs and inputs[_G_INPUT(fd)[0]] & _INPUT_HAS_SIGNAL)
        if has_signal or any(mode.native and mode.widths == _ANY_SIDE for mode in modes):
            modes = _from_current_format(fd, kind, modes)
        return Node(
            _text(card),
            _text(driver),
            tuple(modes),
            _takes_dmabufs(fd, kind),
            bool(inputs),
            bool(caps & _CAP_IO_MC),
            has_signal,
        )
    finally:
        os.close(fd)


def follow_signal(path: str) -> None:
    """Set a digital input to the timings of its signal, which a driver never does by itself.

    Raises OSError: ENOLINK, ENOLCK or ERANGE if there is no usable signal, EBUSY if it is in use.
    """
    with open(path, "r+b", buffering=0) as node:
        try:
            _S_DV_TIMINGS(node.fileno(), *_QUERY_DV_TIMINGS(node.fileno()))
        except OSError as error:
            if error.errno not in (errno.ENOTTY, errno.ENODATA):  # It has no such timings.
                raise


def _from_current_format(fd: int, kind: int, modes: list[Mode]) -> list[Mode]:
    """The modes of a device that may not be able to leave the format which it is in."""
    _, width, height, fourcc = _G_FMT(fd, kind)
    if not (width and height):
        return modes

    def tried(mode: Mode, end: int) -> tuple[int, ...]:
        with contextlib.suppress(OSError):
            return _TRY_FMT(fd, kind, *_PADDING, mode.widths[end], mode.heights[end], mode.fourcc)[
                1:
            ]
        return width, height, fourcc

    found = []
    for mode in modes:
        smallest, largest = tried(mode, 0), tried(mode, -1)
        if not mode.native:
            found.append(mode)
        elif smallest[2] == mode.fourcc:
            if width in mode.widths and height in mode.heights:
                sides = range(width, width + 1), range(height, height + 1)
                found.append(mode._replace(widths=sides[0], heights=sides[1], current=True))
            if not smallest[:2] == largest[:2] == (width, height):
                found.append(mode)
    return found


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode(errors="replace").strip()


def _takes_dmabufs(fd: int, kind: int) -> bool:
    try:
        _REQBUFS(fd, 0, kind, _MEMORY_DMABUF)
    except OSError as error:
        return error.errno == errno.EBUSY  # The kind of memory is checked before the owner.
    return True


def _modes(fd: int, fourcc: int) -> list[Mode]:
    code = _text(struct.pack("<I", fourcc & 0x7FFFFFFF)) + ("-BE" if fourcc >> 31 else "")
    native, separate = _FOURCCS.get(code, ("", False))
    # V4L2's RGBP is RGB565, so a fourcc that is not in the table is not looked up by name.
    name = names(native)[0] if native else "RGB565" if code == "RGBP" else code
    blank = Mode(name, native, _ANY_SIDE, _ANY_SIDE, (), fourcc, separate)
    if not native:
        return [blank]
    modes = []
    for kind, *numbers in _ENUM_FRAMESIZES.entries(fd, fourcc):
        if kind == _DISCRETE:
            width, height = numbers[:2]
            rates = _rates(fd, fourcc, width, height)
            sides = range(width, width + 1), range(height, height + 1)
        else:
            rates = ()
            sides = _sides(*numbers[:3]), _sides(*numbers[3:])
        if all(side and side[0] for side in sides):
            modes.append(blank._replace(widths=sides[0], heights=sides[1], rates=rates))
    return modes or [blank]


def _sides(least: int, most: int, step: int) -> range:
    return range(least or step, most + 1, step or 1)


def _rates(fd: int, fourcc: int, width: int, height: int) -> tuple[Fraction, ...]:
    entries = _ENUM_FRAMEINTERVALS.entries(fd, fourcc, width, height)
    return _in_order(tuple((d, n) for kind, n, d, *_ in entries if kind == _DISCRETE and n and d))


@functools.lru_cache(maxsize=64)
def _in_order(rates: tuple[tuple[int, int], ...]) -> tuple[Fraction, ...]:
    return tuple(sorted({Fraction(*rate) for rate in rates}))
