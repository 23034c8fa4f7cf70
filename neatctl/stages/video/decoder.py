"""PyAV's demuxer and decoder, made to tell a whole file from a damaged one."""

from __future__ import annotations

import contextlib
import io
import itertools
import os
from collections.abc import Iterator
from typing import Any

from neatctl._native import lib, libav
from neatctl._text import count
from neatctl.pipeline.errors import SourceError
from neatctl.pipeline.spec import TensorSpec
from neatctl.pipeline.stage import Source
from neatctl.stages._support import check_file, quoted
from neatctl.stages.video.container import check_dolby_vision, open_container, video_streams
from neatctl.stages.video.direct import DirectRendering
from neatctl.stages.video.timestamps import Timestamps

_UNALIGNED = 1  # AV_CODEC_FLAG_UNALIGNED. Without it, FFmpeg rounds a left crop down.
# WebM keeps alpha in a second stream, which FFmpeg's own decoders of these codecs leave out.
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
_HEAD_BYTES = 128
_TAIL_BYTES = 1024


class _Pipe(io.FileIO):
    """Remembers what can't be read again from a pipe: its first and last bytes, and its size."""

    head = tail = b""
    size = 0

    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size)
        self.head += data[: _HEAD_BYTES - len(self.head)]
        self.tail = (self.tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        self.size += len(data)
        return data


class Decoder:
    """The best video stream of a file or a pipe."""

    def __init__(self, av: Any, path: str, threads: int | None) -> None:
        self._av, self._path = av, path
        self._name = quoted(check_file(path, "video", SourceError))
        self._file_size = os.path.getsize(path)
        self.direct: DirectRendering | None = None
        with contextlib.ExitStack() as cleanup:
            try:
                self._pipe = None if os.path.isfile(path) else cleanup.enter_context(_Pipe(path))
                self._container = open_container(av, self._pipe or path)
            except (av.FFmpegError, OSError, UnicodeError) as error:
                raise SourceError(
                    f"{self._name} is not a video that FFmpeg can read, or it is damaged or cut "
                    f"short ({getattr(error, 'strerror', error)})"
                ) from None
            cleanup.callback(self._container.close)
            self._stream = self._choose_stream()
            context = self._context = self._choose_decoder()
            self.crop = libav.container_crop(context)
            """The pixels to hide at the top, bottom, left and right of each decoded frame."""
            self._cleanup = cleanup.pop_all()
        context.thread_type, context.thread_count = "AUTO", threads or 0
        context.flags |= _UNALIGNED
        if self._container.format.name == "jpeg_pipe":  # Or half a picture passes as whole.
            context.options = {"err_detect": "explode"}
        self.codec: str = context.name
        stated, limit = self._stream.sample_aspect_ratio, lib.NEAT_PIXEL_ASPECT_MAX
        overrides = (
            stated and stated != context.sample_aspect_ratio and 1 / limit <= stated <= limit
        )
        self.pixel_aspect = float(stated) if overrides else None
        """The container's sample aspect ratio, if that overrides the one in the frames."""

    @property
    def fps(self) -> float | None:
        return float(self._stream.guessed_rate or 0) or None

    @property
    def length(self) -> int | None:
        seconds = (self._container.duration or 0) / self._av.time_base
        return int(self._stream.frames or round(seconds * (self._stream.average_rate or 0))) or None

    @property
    def is_pipe(self) -> bool:
        return self._pipe is not None

    def is_picture_stream(self) -> bool:
        """Whether the file is pictures end to end, as raw MJPEG is. This uses the decoder up."""
        name = self._container.format.name
        if name != "mjpeg" and not name.endswith("_pipe"):
            return False
        packets = filter(None, itertools.islice(self._packets(), 2))
        return [bytes(packet)[:2] for packet in packets] == [self._read(0, 2)] * 2

    def render_directly(self, source: Source, spec: TensorSpec) -> None:
        """Decode into neat buffers, or raise UnsupportedError. Before the first frame only."""
        self.direct = DirectRendering(self._av, self._context, source, spec)

    def close(self) -> None:
        if self.direct:
            self.direct.close()
            self.direct = None
        self._cleanup.close()

    def frames(self) -> Iterator[tuple[Any, float | None]]:
        """Yield every frame that can be decoded, and its time. Then raise, if some could not."""
        decoded = damaged = 0
        self._problem = ""
        times = Timestamps(self._stream, self._context)
        for packet in self._packets():
            if packet is not None:
                times.note(packet)
            try:
                frames = self._context.decode(packet)
            except self._av.FFmpegError:
                damaged += 1
                continue
            finally:
                if self.direct:
                    self.direct.collect()
            while frames:
                frame = frames.pop(0)
                damaged += frame.is_corrupt
                decoded += 1
                yield frame, times.seconds(frame)
        if not decoded:
            raise SourceError(f"{self._name} has no frame that can be decoded as {self.codec}")
        problem = "is cut short" if self._is_cut_short(decoded) else self._problem
        if damaged and not problem:
            problem = f"is damaged in {count(damaged, 'place')}"
        if problem:
            raise SourceError(f"{self._name} {problem}; {count(decoded, 'frame')} could be read")

    def _choose_stream(self) -> Any:
        streams = self._container.streams
        videos = video_streams(self._av, self._container)
        # FFmpeg would render a text file as a film of a terminal.
        if self._container.format.name == "tty":
            raise SourceError(f"{self._name} is text, not a video")
        if not videos:
            content = "only audio, and no video" if streams.audio else "no video"
            raise SourceError(f"{self._name} has {content}")
        if self._pipe and self._container.metadata.get("major_brand") in ("heic", "mif1", "avif"):
            raise SourceError(
                f"{self._name} is a pipe. Save a HEIC or AVIF picture to a file first"
            )
        best = streams.best("video")
        stream = best if best in videos else videos[0]
        if stream.codec_context is None:
            raise SourceError(f"this build of FFmpeg has no decoder for the video in {self._name}")
        return stream

    def _choose_decoder(self) -> Any:
        own = self._stream.codec_context
        check_dolby_vision(own, self._name)
        metadata = {key.lower(): value for key, value in self._stream.metadata.items()}
        if metadata.get("alpha_mode") != "1" or own.name not in _ALPHA_DECODERS:
            return own
        name = _ALPHA_DECODERS[own.name]
        if name not in self._av.codecs_available:
            raise SourceError(f"{self._name} has transparency, which needs an FFmpeg with {name}")
        other = self._av.CodecContext.create(name, "r")
        libav.copy_parameters(own, other)
        return other

    def _packets(self) -> Iterator[Any]:
        """Yield the video's packets, then None to flush. Note any sign of a missing end."""
        try:
            for packet in self._container.demux(self._stream):
                # Half a packet would fail the flush, and lose the good frames that wait in it.
                if packet.is_corrupt and (packet.pos or 0) + packet.size == self._size():
                    self._problem = "is cut short"
                elif packet.size:
                    yield packet
        except self._av.FFmpegError as error:
            self._problem = f"can't be read to its end ({error.strerror})"
        yield None

    def _is_cut_short(self, decoded: int) -> bool:
        """Most demuxers take an early end for a normal one, so compare sizes in bytes.

        A stated duration is no evidence: sound or subtitles may outlast the video.
        """
        size = self._size()
        if self._stated_size() > size:
            return True
        tail = (
            self._pipe.tail if self._pipe else self._read(max(size - _TAIL_BYTES, 0), _TAIL_BYTES)
        )
        if self._container.format.name == "mpegts":
            return _ends_inside_ts_packet(tail)
        # An interrupted download leaves zeros where it had reserved room.
        return tail == bytes(_TAIL_BYTES) and self._is_framed and decoded < (self.length or 0)

    @property
    def _is_framed(self) -> bool:
        return self._container.format.name in ("matroska,webm", "avi", "flv")

    def _stated_size(self) -> int:
        """Return the least size that the file's header or index implies, or 0."""
        name = self._container.format.name
        if name == "matroska,webm":
            return _matroska_size(self._read(0, _HEAD_BYTES))
        if name == "flv":
            stated = self._container.metadata.get("filesize", "")
            return int(stated) if stated.isdecimal() else 0
        if name == "avi":  # One RIFF chunk for each GiB. A live recording leaves its size open.
            end = 0
            while (header := self._read(end, 8))[:4] == b"RIFF" and header[4:] != b"\xff" * 4:
                end += 8 + int.from_bytes(header[4:], "little")
            return end
        index: Any = getattr(self._stream, "index_entries", ())
        return int(index[-1].pos + index[-1].size) if len(index) else 0

    def _size(self) -> int:
        return self._pipe.size if self._pipe else self._file_size

    def _read(self, offset: int, size: int) -> bytes:
        if self._pipe:
            return self._pipe.head[offset : offset + size]
        with contextlib.suppress(FileNotFoundError), open(self._path, "rb") as file:
            file.seek(offset)
            return file.read(size)
        return b""  # The file was deleted while FFmpeg had it open.


def _ends_inside_ts_packet(tail: bytes) -> bool:
    """Whether a transport stream's sync bytes run to its end, and the last starts half a packet.

    A packet has 188 bytes, and may have 4 before it, as in M2TS, or 16 after it.
    """
    lengths = [
        (length, stride)
        for stride in (188, 192, 204)
        for length in range(1, stride + 1)
        if len(syncs := tail[-length::-stride]) >= 5 and set(syncs) == {0x47}
    ]
    return bool(lengths) and not any(length in (188, stride) for length, stride in lengths)


def _matroska_size(head: bytes) -> int:
    """Return where the Segment element ends, or 0 if a live recording left that open."""
    _, found, rest = head.partition(b"\x18\x53\x80\x67")
    if not found or len(rest) < 8:
        return 0
    # An EBML size starts with one 0 bit for each further byte, and a 1. All ones is "unknown".
    width = 9 - rest[0].bit_length()
    unknown = (1 << 7 * width) - 1
    size = int.from_bytes(rest[:width], "big") & unknown
    return 0 if size == unknown else len(head) - len(rest) + width + size
