"""PyAV's demuxer and decoder, made to tell a whole file from a damaged one."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from typing import Any

from neatctl._text import count
from neatctl.pipeline.errors import SourceError
from neatctl.pipeline.planner.source_segments import Needs
from neatctl.stages._support import check_file, quoted
from neatctl.stages.video.direct import DirectRendering

# A playlist must not reach the network, and "%d" in a name is not a pattern.
_OPTIONS = {"protocol_whitelist": "file", "pattern_type": "none"}
# These state their duration up front, and their demuxers take an early end for a normal one.
_TIMED_FORMATS = ("matroska,webm", "avi", "flv")
_SLACK_SECONDS = 0.25


class Decoder:
    def __init__(self, av: Any, path: str, threads: int | None) -> None:
        self._av = av
        self._name = quoted(check_file(path, "video", SourceError))
        status = os.stat(path)
        self._size = status.st_size if stat.S_ISREG(status.st_mode) else None
        try:
            # The prefix keeps "12:30.mp4" from being read as a protocol.
            self._container = av.open(
                f"file:{path}", container_options=_OPTIONS, metadata_errors="replace"
            )
        except (av.FFmpegError, UnicodeError) as error:
            raise SourceError(
                f"{self._name} is not a video that FFmpeg can read, or it is damaged or cut short "
                f"({getattr(error, 'strerror', error)})"
            ) from None
        try:
            self._stream = self._choose_stream()
        except BaseException:
            self._container.close()
            raise
        self.direct: DirectRendering | None = None
        self._stream.thread_type = "AUTO"
        self._stream.codec_context.thread_count = threads or 0
        self.codec: str = self._stream.codec_context.name

    @property
    def length(self) -> int | None:
        seconds = (self._container.duration or 0) / self._av.time_base
        return int(self._stream.frames or round(seconds * (self._stream.average_rate or 0))) or None

    @property
    def is_stream(self) -> bool:
        """What has been read can't be read again."""
        return self._size is None

    def render_directly(self, needs: Needs) -> None:
        """Decode into neat buffers, or raise UnsupportedError. Before the first frame only."""
        self.direct = DirectRendering(self._av, self._stream.codec_context, needs)

    def close(self) -> None:
        if self.direct:
            self.direct.close()
            self.direct = None
        self._container.close()

    def frames(self) -> Iterator[Any]:
        """Yield every frame that can be decoded. Then raise, if some could not."""
        decoded = damaged = 0
        self._problem = ""
        for packet in self._packets():
            try:
                frames = self._stream.codec_context.decode(packet)
            except self._av.FFmpegError:
                damaged += 1
                continue
            finally:
                if self.direct:
                    self.direct.collect()
            while frames:
                frame = frames.pop(0)
                if packet is None:  # The others take this from their packet.
                    frame.time_base = self._stream.time_base
                damaged += frame.is_corrupt
                decoded += 1
                yield frame
        problem = self._problem or (f"is damaged in {count(damaged, 'place')}" if damaged else "")
        if not decoded:
            raise SourceError(f"{self._name} has no frame that can be decoded as {self.codec}")
        if problem:
            raise SourceError(f"{self._name} {problem}; {count(decoded, 'frame')} could be read")

    def _choose_stream(self) -> Any:
        cover = self._av.stream.Disposition.attached_pic
        streams = self._container.streams
        videos = [stream for stream in streams.video if not stream.disposition & cover]
        # FFmpeg would gladly render a text file as a film of a terminal.
        if self._container.format.name == "tty":
            raise SourceError(f"{self._name} is text, not a video")
        if not videos:
            raise SourceError(
                f"{self._name} has {'only audio, and ' * bool(streams.audio)}no video"
            )
        best = streams.best("video")
        stream = best if best in videos else videos[0]
        if stream.codec_context is None:
            raise SourceError(f"this build of FFmpeg has no decoder for the video in {self._name}")
        return stream

    def _packets(self) -> Iterator[Any]:
        """Yield the video's packets, then None to flush. Note any sign of a missing end."""
        timed = self._container.format.name in _TIMED_FORMATS
        reached, gap = 0.0, 0.0
        try:
            # The stated duration is that of the longest stream, so look at them all.
            for packet in self._container.demux(*([] if timed else [self._stream])):
                if not packet.size:
                    continue
                if timed and (stamp := packet.dts if packet.pts is None else packet.pts):
                    end = float((stamp + (packet.duration or 0)) * packet.time_base)
                    reached, gap = max(reached, end), max(gap, end - reached)
                if packet.stream is not self._stream:
                    continue
                # Half a packet would fail the flush, and lose the good frames that wait in it.
                if packet.is_corrupt and (packet.pos or 0) + packet.size == self._size:
                    self._problem = "is cut short"
                else:
                    yield packet
        except self._av.FFmpegError as error:
            self._problem = f"can't be read to its end ({error.strerror})"
        if self._ends_early(reached + gap + _SLACK_SECONDS if timed else None):
            self._problem = "is cut short"
        yield None

    def _ends_early(self, reached: float | None) -> bool:
        if reached is not None:
            stream = self._stream
            # FFmpeg scales an AVI's duration down to the bytes that are left, but not this count.
            counted = stream.frames * stream.time_base
            return bool(
                reached < max((self._container.duration or 0) / self._av.time_base, counted)
            )
        index: Any = getattr(self._stream, "index_entries", ())
        return bool(self._size and len(index) and index[-1].pos + index[-1].size > self._size)
