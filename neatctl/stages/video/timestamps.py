"""Presentation times that rise, whatever the container states."""

from __future__ import annotations

from collections import deque
from typing import Any

_B_FRAME = 3  # AV_PICTURE_TYPE_B


class Timestamps:
    """Sees each packet that goes into a decoder, and gives the time of each frame that comes out.

    AVI, and files remuxed from it or from a raw stream, stamp packets in decoding order. Then
    the stamps are right but on the wrong frames, so they are handed out again in display order.
    """

    def __init__(self, stream: Any, decoder: Any) -> None:
        self._decoder, self._time_base = decoder, stream.time_base
        rate = stream.guessed_rate
        self._frame_ticks = max(round(1 / (rate * self._time_base)), 1) if rate else 1
        self._in_decoding_order = True
        self._unused: deque[int] = deque()
        self._last_packet: int | None = None
        self._last_frame: int | None = None

    def note(self, packet: Any) -> None:
        if packet.pts is None:
            packet.pts = packet.dts
        if packet.pts is None or not self._in_decoding_order:
            return
        if self._last_packet is not None and packet.pts < self._last_packet:
            self._in_decoding_order = False
            self._unused.clear()
        else:
            self._last_packet = packet.pts
            self._unused.append(packet.pts)

    def seconds(self, frame: Any) -> float | None:
        """Return the frame's time, or None in a raw stream, which has no times."""
        pts, last = frame.pts, self._last_frame
        if pts is not None:
            # Only a B-frame is shown before its own packet's time. For another frame, earlier
            # stamps are those of packets that gave no frame.
            if frame.pict_type != _B_FRAME or not self._decoder.has_b_frames:
                while self._unused and self._unused[0] < pts:
                    self._unused.popleft()
            if self._unused:
                pts = self._unused.popleft()
        if last is not None and pts == last:
            pts = last + 1
        elif last is not None and (pts is None or pts < last):  # Such as where files were joined.
            pts = last + self._frame_ticks
        self._last_frame = pts
        return None if pts is None else float(pts * self._time_base)
