"""One run of a GStreamer source, through libneat/gst/bridge."""

from __future__ import annotations

import enum
import os
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from neatctl._native import _frames, address_of, decode, encode, lib
from neatctl._text import printable, redact
from neatctl.memory.buffer import TensorBuffer
from neatctl.memory.foreign.borrow import Borrowed, _Foreign
from neatctl.memory.geometry import Geometry
from neatctl.memory.image import (
    MATRICES,
    PRIMARIES,
    RANGES,
    RGB_FORMATS,
    SITINGS,
    TRANSFERS,
    ImageFormat,
    describe,
    usual_matrix,
)
from neatctl.memory.process import layouts
from neatctl.memory.segment import Segment, segment_at
from neatctl.memory.tensor import Tensor
from neatctl.pipeline.errors import SourceError
from neatctl.pipeline.runtime.pools import GrowingPool
from neatctl.pipeline.spec import TensorSpec
from neatctl.stages.gst import loader


class Place(enum.Enum):
    """Where a frame lies, as `enum bridge_place`. In the last two it is only borrowed."""

    POOL = 0
    IMPORT = 1
    SEPARATE = 2
    PLAIN = 3


class Writer(enum.Enum):
    """What filled a buffer of the pool, as `enum writer`. `CPU` may have copied the frame there."""

    DEVICE = 0
    DECODER = 1
    CPU = 2


@dataclass(frozen=True)
class Launch:
    """One way to start a source."""

    description: str = field(repr=False)
    """As for gst-launch. Never put a name or a URL in it."""
    properties: Mapping[str, Mapping[str, object]] = field(default_factory=dict, repr=False)
    """By the name of an element, or of its factory."""
    caps: str | None = None
    pool: bool = True
    may_copy: bool = True
    """False if a later launch may yet find a path with no copy."""
    avoided: tuple[str, ...] = ()
    """Decoders that decodebin must not choose."""


class Frame(NamedTuple):
    tensor: Tensor
    place: Place
    writer: Writer
    sequence: int
    pts: float | None
    has_alpha: bool
    fps: float | None


class Element(NamedTuple):
    factory: str
    kind: str
    """Its class, such as "Codec/Demuxer"."""
    file: str
    """The URI of the local file that it reads, or ""."""


class BuffersNeeded(NamedTuple):
    """The source waits for a free buffer of `nbytes`, for a picture like `spec`."""

    nbytes: int
    spec: TensorSpec


class Idle(enum.Enum):
    QUIET = enum.auto()
    END = enum.auto()
    INTERRUPTED = enum.auto()


class BridgeFailure(SourceError):
    """What an element, or the bridge, said went wrong. No text in it has a password."""

    def __init__(
        self,
        message: str,
        domain: str = "",
        code: int = 0,
        element: str = "",
        factory: str = "",
        debug: str = "",
    ) -> None:
        self.message = printable(redact(message))
        self.domain, self.code, self.element, self.factory = domain, code, element, factory
        self.debug = "\n".join(printable(redact(line)) for line in debug.splitlines())
        super().__init__(self.message)


class Bridge:
    """Only `interrupt` and `close` may be called while another thread pulls."""

    def __init__(self, launch: Launch) -> None:
        module = loader.load(to_run=True)
        self._pid = os.getpid()
        self._ffi, self._lib = module.ffi, module.lib
        self._out = self._ffi.new("struct bridge_frame **")
        self._images: dict[bytes, Geometry] = {}
        self._segments: dict[int, Segment] = {}
        self._calling, self._waking = threading.RLock(), threading.RLock()
        settings = [
            (encode(element), encode(name), _value(value))
            for element, properties in launch.properties.items()
            for name, value in properties.items()
        ]
        self._handle = self._create(launch)
        for setting in settings:
            self._lib.bridge_set(self._handle, *setting)
        for factory in launch.avoided:
            self._lib.bridge_avoid_decoder(self._handle, encode(factory))

    def _create(self, launch: Launch) -> Any:
        caps = self._ffi.NULL if launch.caps is None else encode(launch.caps)
        return self._lib.bridge_create(encode(launch.description), caps, launch.pool)

    def start(self) -> None:
        with self._calling:
            if self._handle:
                self._lib.bridge_start(self._handle)

    def status(self) -> Any:
        """A copy of the `struct bridge_status`."""
        status = self._ffi.new("struct bridge_status *")
        with self._calling:
            if self._handle:
                self._lib.bridge_get_status(self._handle, status)
        return status

    def decoder(self) -> str:
        """The factory of the video decoder, once one is in use."""
        name = self.status().decoder
        return decode(name) if name else ""

    def elements(self) -> list[Element]:
        """Those that the pipeline has now, also inside its bins."""
        with self._calling:
            text = self._ffi.gc(
                self._lib.bridge_list_elements(self._handle), self._lib.bridge_free_text
            )
        return [Element(*line.split("\t")) for line in decode(text).splitlines()]

    def can_replace_decoder(self) -> bool:
        """Whether decodebin chose the decoder, and a new start would lose none of the input."""
        with self._calling:
            return bool(self.status().autoplugged and self._lib.bridge_can_restart(self._handle))

    def pull(self, timeout: float) -> Frame | BuffersNeeded | Idle:
        """Wait for what the source does next. Raises `BridgeFailure` after its last frame."""
        c = self._lib
        with self._calling:
            if not self._handle:
                return Idle.INTERRUPTED
            try:
                event = c.bridge_pull(self._handle, int(timeout * 1e9), self._out)
            finally:
                # In `finally`, so that a KeyboardInterrupt as the call returns leaks no frame.
                frame, self._out[0] = (
                    self._ffi.gc(self._out[0], c.bridge_frame_free),
                    self._ffi.NULL,
                )
            if event == c.BRIDGE_FRAME:
                return self._frame(_frames.untrack(frame))
            if event == c.BRIDGE_FAILED:
                raise _failure(self.status())
        if event == c.BRIDGE_NEEDS_BUFFERS:
            status = self.status()
            picture = status.offered
            spec = TensorSpec.picture(picture.width, picture.height, _format(picture))
            return BuffersNeeded(status.needed_nbytes, spec)
        return {c.BRIDGE_QUIET: Idle.QUIET, c.BRIDGE_END: Idle.END}.get(event, Idle.INTERRUPTED)

    def add_pool(self, pool: GrowingPool) -> None:
        """Answer `BuffersNeeded` with the latest part of `pool`, which must then stay open.

        It may be closed after the bridge, or when buffers of another size are needed.
        """
        part = pool.pools[-1]
        self._segments[address_of(part.segment._live())] = part.segment
        with self._calling:
            if self._handle:
                handle = self._ffi.cast("void *", pool.handles[-1])
                self._lib.bridge_add_pool(self._handle, handle, part.nbytes)

    def interrupt(self) -> None:
        if self._pid != os.getpid():
            return
        with self._waking:
            if self._handle:
                self._lib.bridge_interrupt(self._handle)

    def close(self) -> None:
        """Frames stay valid. May be repeated. In a forked child, the run stays the parent's."""
        if self._pid != os.getpid():
            return
        self.interrupt()
        with self._calling:
            with self._waking:
                handle, self._handle = self._handle, None
            if handle:
                self._lib.bridge_close(handle)

    def _frame(self, frame: Any) -> Frame:
        pts = None if frame.pts_ns < 0 else frame.pts_ns / 1e9
        place, writer = Place(frame.place), Writer(frame.writer)
        return Frame(
            self._tensor(frame),
            place,
            writer,
            frame.sequence,
            pts,
            frame.picture.has_alpha,
            frame.picture.fps or None,
        )

    def _tensor(self, frame: Any) -> Tensor:
        picture = frame.picture
        if not frame.buffer:
            image = picture_format(picture, in_buffer=False)
            nbytes = sum(s * p.shape[0] for s, p in zip(image.strides, image.planes, strict=True))
            loan = _Foreign(frame, None, tuple(picture.offsets[0 : len(image.strides)]))
            return Tensor(Borrowed(loan, True), Geometry.of_bytes(nbytes, image), owner=True)
        where = address_of(lib.neat_buffer_get_segment(frame.buffer))
        segment = self._segments.get(where) if frame.place == self._lib.BRIDGE_POOL else None
        buffer = TensorBuffer._at(address_of(frame.buffer), segment or segment_at(where))
        key = bytes(self._ffi.buffer(self._ffi.addressof(picture))) + b"%d" % buffer.nbytes
        if key not in self._images:
            self._images = {
                key: Geometry.of_bytes(buffer.nbytes, picture_format(picture, in_buffer=True))
            }
        if segment:
            layouts.note_picture(buffer.buffer_id, self._images[key])
        if frame.is_shared:  # A stage that wrote to it would change its repeats too.
            with buffer:
                return Tensor(buffer.share(readonly=True), self._images[key], owner=True)
        return Tensor(buffer, self._images[key], owner=True)


def _value(value: object) -> bytes:
    """A property's value as bytes. The error never repeats it, since it may be a password."""
    if not isinstance(value, bytes | os.PathLike):
        value = str(value).lower() if isinstance(value, bool) else str(value)
    raw = os.fsencode(value)
    if b"\0" in raw:
        raise BridgeFailure("a name or a URL can't have a NUL in it", "parse")
    return raw


def _failure(status: Any) -> BridgeFailure:
    said = status.failure
    domain = decode(said.domain).removeprefix("gst").removesuffix("-error-quark")
    texts = map(decode, (said.element, said.factory, said.debug))
    return BridgeFailure(
        decode(said.message), domain.removesuffix("_error").strip("-_"), said.code, *texts
    )


def _format(picture: Any) -> str:
    return decode(lib.neat_format_name(picture.format))


def picture_format(picture: Any, in_buffer: bool) -> ImageFormat:
    name, count = _format(picture), lib.neat_format_planes(picture.format)
    matrix, range, siting, primaries = (
        None if number < 0 else names[number]
        for number, names in (
            (picture.matrix, MATRICES),
            (picture.range, RANGES),
            (picture.siting, SITINGS),
            (picture.primaries, PRIMARIES),
        )
    )
    is_rgb = name in RGB_FORMATS
    untagged = {"matrix": not (matrix or is_rgb or name == "GRAY8"), "range": not (range or is_rgb)}
    return describe(
        name,
        picture.width,
        picture.height,
        tuple(picture.strides[0:count]),
        tuple(picture.offsets[0:count]) if in_buffer else (0,) * count,
        matrix or usual_matrix(picture.width, picture.height),
        range,
        siting,
        picture.rotation,
        picture.mirror,
        tuple(field for field, missing in untagged.items() if missing),
        picture.pixel_aspect,
        TRANSFERS[picture.transfer],
        picture.peak_nits or None,
        primaries,
    )
