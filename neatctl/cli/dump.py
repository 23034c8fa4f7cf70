"""neatctl buffers dump: read another process's buffer, as a PNG or as bytes."""

from __future__ import annotations

import contextlib
import struct
import time
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

import neatctl as neat
from neatctl.memory.geometry import Geometry
from neatctl.memory.image import image_tags
from neatctl.memory.process import layouts

_SETTLE_SECONDS = 0.05
_SETTLE_TRIES = 10
_ENGINE_WAIT_SECONDS = 5.0


def read_bytes(buffer_id: int) -> tuple[bytes, bool]:
    """Return the buffer's bytes, and whether they stayed the same while they were read."""
    with _opened(buffer_id) as (buffer, _):
        data, still = _read_settled(buffer)
    return data.tobytes(), still


def read_picture(
    buffer_id: int, given: tuple[int, int, str] | None
) -> tuple[NDArray[Any], str, bool]:
    """Return the buffer as upright RGB, what it holds, and whether it stayed the same."""
    with _opened(buffer_id) as (buffer, status):
        said = (layouts.find(holder.pid, buffer_id, buffer.nbytes) for holder in status.holders)
        if given:
            view = buffer.image(*given)
        elif geometry := next(filter(None, said), None):
            view = _checked(buffer, geometry)
        else:
            raise neat.UnsupportedError(
                f"no holder of buffer {buffer_id} says that it is a picture. If it is a packed "
                "one, give --resolution and --format. For its bytes, give --raw"
            )
        data, still = _read_settled(buffer)
    if image := view.image:
        planes = [
            np.ndarray(plane.shape, plane.dtype, data, offset, plane.strides(stride))
            for plane, offset, stride in zip(
                image.planes, image.offsets, image.strides, strict=True
            )
        ]
        colour: Any = image_tags(image) | {"pixel_aspect": 1}  # Show each stored pixel.
        pixels = np.empty((1, 3, *upright_size(image)[::-1]), np.uint8)
        neat.preprocess(neat.Tensor.borrow(planes, image.format, **colour), pixels)
        return pixels[0].transpose(1, 2, 0), f"{image.width}x{image.height} {image.format}", still
    return _stretched(view, data), f"{'x'.join(map(str, view.shape))} {view.dtype}", still


def upright_size(image: neat.ImageFormat) -> tuple[int, int]:
    return (image.height, image.width) if image.rotation % 180 else (image.width, image.height)


def png(pixels: NDArray[Any]) -> bytes:
    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    height, width, _ = pixels.shape
    rows = np.pad(pixels.reshape(height, -1), ((0, 0), (1, 0)))  # Each starts with its filter, 0.
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    data = b"IDAT" + zlib.compress(rows.tobytes(), 3)
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (header, data, b"IEND")))


def _checked(buffer: neat.TensorBuffer, g: Geometry) -> neat.Tensor:
    if i := g.image:
        return buffer.image(i.width, i.height, i.format, i.strides, i.offsets, **image_tags(i))
    return buffer.tensor(g.shape, g.dtype, g.strides, g.offset, g.quant, g.tile, g.layout)


@contextlib.contextmanager
def _opened(buffer_id: int) -> Iterator[tuple[neat.TensorBuffer, neat.BufferStatus]]:
    status = next((s for s in neat.buffers() if s.buffer_id == buffer_id and s.segment), None)
    if status is None:
        raise neat.NotFoundError(f"no segment has a buffer {buffer_id}. See: neatctl buffers list")
    with neat.Segment.open(status.segment) as segment, segment.buffer(buffer_id) as buffer:
        yield buffer, status


def _read_settled(buffer: neat.TensorBuffer) -> tuple[NDArray[Any], bool]:
    # No pool reuses the buffer while it is held here, so only its current write must finish.
    data = _read(buffer)
    for _ in range(_SETTLE_TRIES):
        time.sleep(_SETTLE_SECONDS)
        before, data = data, _read(buffer)
        if np.array_equal(before, data):
            return data, True
    return data, False


def _read(buffer: neat.TensorBuffer) -> NDArray[Any]:
    with buffer.map(neat.MapMode.READ, timeout=_ENGINE_WAIT_SECONDS) as mapping:
        return mapping.array.copy()


def _stretched(view: neat.Tensor, data: NDArray[Any]) -> NDArray[Any]:
    """Return a model's input as RGB. Its mean and std are unknown, so scale min..max to 0..255."""
    array: Any = np.ndarray(view.storage_shape, view.dtype, data, view.offset, view.strides)
    planar = view.layout == "NCHW"
    if view.tile:
        array = array[0].transpose((0, 3, 1, 4, 2) if planar else (0, 2, 1, 3, 4))
        down, rows, across, columns, channels = array.shape
        height, width = view.shape[2:] if planar else view.shape[1:3]
        array = array.reshape(down * rows, across * columns, channels)[:height, :width]
    elif array.ndim == 4:
        array = array[0].transpose(1, 2, 0) if planar else array[0]
    if array.ndim != 3 or array.shape[2] not in (1, 3) or array.dtype.kind not in "iuf":
        raise neat.UnsupportedError(f"{view!r} is no picture: one has 1 or 3 channels of numbers")
    if array.dtype != np.uint8:
        array = np.nan_to_num(array.astype(np.float64), posinf=0, neginf=0)
        array = np.rint((array - array.min()) * 255 / (np.ptp(array) or 1)).astype(np.uint8)
    return np.broadcast_to(array, (*array.shape[:2], 3))
