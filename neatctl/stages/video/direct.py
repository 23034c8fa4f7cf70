"""Direct rendering: FFmpeg decodes into neat buffers, which a device then reads where they lie."""

from __future__ import annotations

import dataclasses
import itertools
import os
import weakref
from typing import Any

from neatctl.errors import InvalidArgumentError, NeatError
from neatctl.memory.buffer import TensorBuffer
from neatctl.memory.geometry import Geometry
from neatctl.memory.image import plane_shapes
from neatctl.memory.mapping import MapMode
from neatctl.memory.process import layouts
from neatctl.memory.sizes import whole_pages
from neatctl.memory.tensor import Tensor
from neatctl.pipeline.request import BufferRequest
from neatctl.pipeline.runtime.pools import GrowingPool
from neatctl.pipeline.spec import TensorSpec
from neatctl.pipeline.stage import Source
from neatctl.stages.video.ffmpeg import Allocator, Grant, Request

# The pictures that a decoder keeps to predict from and to reorder, with the one that it writes.
_USUAL_REFERENCES = 6
_MOST_REFERENCES = 34
_MOST_THREADS = 16  # Of FFmpeg's own choosing.
_OVERREAD_BYTES = 128


class _Picture:
    """A buffer that the decoder has."""

    def __init__(self, buffer: TensorBuffer) -> None:
        self.buffer = buffer
        self.mapping = buffer.map(MapMode.READ_WRITE)
        self.address = self.mapping.address
        self._view = self.mapping.array  # Keeps the address valid once the mapping is closed.


class DirectRendering:
    """Raises UnsupportedError for a decoder that takes no memory from outside."""

    def __init__(self, av: Any, decoder: Any, source: Source, spec: TensorSpec) -> None:
        self._source, self._spec = source, spec
        readers = source.reader_contracts(spec)
        self._alignment = max((max(c.stride, c.alignment) for c in readers), default=1)
        self._threads = decoder.thread_count or min((os.cpu_count() or 1) + 1, _MOST_THREADS)
        self._pictures = weakref.WeakValueDictionary[int, _Picture]()
        self._pool: GrowingPool | None = None
        self._request: Request | None = None
        self._strides: list[int] = []
        self.refusal = ""
        """Why the latest pictures are in FFmpeg's own memory."""
        self.note = ""
        self._allocator = Allocator(av, decoder, self._allocate)
        self.collect = self._allocator.collect

    def adopt(self, borrowed: Tensor) -> Tensor:
        """Return a finished frame as the neat buffer that it lies in, if it lies in one."""
        image = borrowed.image
        assert image is not None
        addresses = borrowed.map().plane_addresses
        for reference in self._pictures.valuerefs():
            if (picture := reference()) is None:
                continue
            buffer, offsets = picture.buffer, tuple(a - picture.address for a in addresses)
            if min(image.strides) > 0 and all(0 <= at < buffer.nbytes for at in offsets):
                picture.mapping.close()  # Flushes it. From here on the decoder only reads.
                image = dataclasses.replace(image, offsets=offsets)
                geometry = Geometry.of_bytes(buffer.nbytes, image)
                layouts.note_picture(buffer.buffer_id, geometry)
                return Tensor(buffer.share(readonly=True), geometry, owner=True)
        return borrowed

    def close(self) -> None:
        self._allocator.close()
        self._close_pool()

    def _close_pool(self) -> None:
        if self._pool:
            self._pool.close()
        self._pool = None

    def _allocate(self, request: Request) -> Grant | None:
        """FFmpeg's `get_buffer2`. None leaves the picture to FFmpeg's own allocator."""
        if request != self._request:
            self._close_pool()
            self._request, self.refusal = request, ""
            try:
                buffers = BufferRequest(
                    self._spec,
                    nbytes=self._lay_out(request),
                    spare=_USUAL_REFERENCES + self._threads,
                    max_spare=_MOST_REFERENCES + self._threads,
                )
                self._pool = self._source.request_buffers(buffers)
                self.note = self._pool.note
            except NeatError as error:
                self.refusal = str(error).splitlines()[0].rstrip(".")
        if not self._pool:
            return None
        picture = _Picture(self._pool.acquire())
        self._pictures[picture.address] = picture
        return Grant([picture.address + at for at in self._offsets], self._strides, picture)

    def _lay_out(self, request: Request) -> int:
        """Set the strides and offsets of the planes, and return the size of a buffer."""
        alignment = max(request.alignment, self._alignment)
        # Some decoders take the chroma's stride to be the luma's, subsampled. So widen them alike.
        for step in (1 << n for n in itertools.count()):
            width = -(-request.width // step) * step
            try:
                planes = plane_shapes(request.format, width, request.height)
            except InvalidArgumentError:
                raise NeatError(f"neat does not read {request.format} in place") from None
            if not any(plane.row_bytes % alignment for plane in planes):
                break
        self._strides = [plane.row_bytes for plane in planes]
        *self._offsets, end = itertools.accumulate(
            (plane.row_bytes * plane.shape[0] for plane in planes), initial=0
        )
        return whole_pages(end + _OVERREAD_BYTES)
