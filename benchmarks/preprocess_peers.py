"""Other ways to do what `neat.preprocess` does, each as fast as its library allows.

A peer is a list of steps, whose buffers are made beforehand. Where a step can be written in more
than one way, all are timed and the fastest is kept.
"""

import ctypes
import ctypes.util
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from benchmarks.harness import race

# Limit each peer to one thread, and EdgeFirst to the CPU. EdgeFirst reads these at import.
cv2.setNumThreads(1)
os.environ.update(RAYON_NUM_THREADS="1", EDGEFIRST_FORCE_BACKEND="cpu")
os.environ.update(EDGEFIRST_TENSOR_FORCE_MEM="1", RUST_LOG="warn")

Array = NDArray[Any]
Step = Callable[[], object]
PAD = 114
BILINEAR = 2


@dataclass(frozen=True)
class Job:
    """BT.601 planes into `out`: float32 CHW from 0 to 1, or int8 HWC, which is RGB - 128."""

    format: str
    planes: Sequence[Array]
    out: Array
    content: tuple[int, int, int, int]
    pads: bool = True  # If false, the letterbox borders are left from the previous frame.

    @property
    def size(self) -> tuple[int, int]:
        return self.content[2:]

    def small(self, *channels: int, across: int = 1, down: int = 1) -> Array:
        return np.empty((self.size[1] // down, self.size[0] // across, *channels), np.uint8)


def chain(*steps: Step) -> Step:
    def run() -> None:
        for step in steps:
            step()

    return run


def fastest(*ways: Step) -> Step:
    times = race(dict(enumerate(ways)), rounds=10, seconds=0)
    return ways[min(times, key=times.__getitem__)]


def _finish(job: Job, rgb: Array, channels: Sequence[Array] | None = None) -> Step:
    """From resized RGB, packed or as `channels`, to the tensor."""
    _, top, _, height = job.content
    floats = job.out.dtype == np.float32
    rows = job.out.swapaxes(0, 1) if floats else job.out
    borders = [part for part in (rows[:top], rows[top + height :]) if part.size and job.pads]
    fills = [partial(part.fill, PAD / 255 if floats else PAD - 128) for part in borders]
    copies = [
        partial(np.copyto, part, np.full_like(part[:1], fill.args[0]))
        for part, fill in zip(borders, fills, strict=True)
    ]
    pad = fastest(chain(*fills), chain(*copies))
    inside = rows[top : top + height]
    if not floats:
        return chain(pad, partial(np.bitwise_xor, rgb, np.uint8(128), out=inside.view(np.uint8)))

    split: list[Step] = []
    if channels is None:
        channels = [job.small() for _ in range(3)]
        split = [partial(cv2.split, rgb, channels)]
    table = np.arange(256, dtype=np.float32) / 255
    converters: list[Callable[[Array, Array], object]] = [
        lambda a, b: np.multiply(a, np.float32(1 / 255), out=b),
        lambda a, b: cv2.LUT(a, table, b),
        lambda a, b: cv2.multiply(a, (1 / 255,) * 4, b, dtype=cv2.CV_32F),
        lambda a, b: cv2.addWeighted(a, 1 / 255, a, 0, 0, b, cv2.CV_32F),
    ]
    pairs = list(zip(channels, inside.swapaxes(0, 1), strict=True))
    ways = [chain(*(partial(convert, a, b) for a, b in pairs)) for convert in converters]
    return chain(pad, *split, fastest(*ways))


def usual_opencv(job: Job, frame: Array) -> Step:
    """The OpenCV steps that detectors' sample code uses."""
    _, top, _, height = job.content
    bottom = job.out.shape[1] - top - height

    def run() -> object:
        rgb = cv2.resize(cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_NV12), job.size)
        boxed = cv2.copyMakeBorder(rgb, top, bottom, 0, 0, cv2.BORDER_CONSTANT, value=(PAD,) * 3)
        return cv2.dnn.blobFromImage(boxed, 1 / 255)

    return run


def opencv_regions(job: Job, frame: Array, boxes: Sequence[Sequence[int]]) -> Step:
    """Convert the whole frame, slice it, and resize the slices into a batch."""
    rgb = cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_NV12)

    def run() -> object:
        cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_NV12, rgb)
        slices = [rgb[y0:y1, x0:x1] for x0, y0, x1, y1 in boxes]
        return cv2.dnn.blobFromImages(slices, 1 / 255, job.size)

    return run


def tuned_opencv(job: Job, area: bool = False) -> Step:
    """Resize the planes first, chroma to half the size, and convert only what is left."""

    def resize(source: Array, target: Array) -> Step:
        ways = [cv2.INTER_AREA] if area else [cv2.INTER_LINEAR, cv2.INTER_LINEAR_EXACT]
        size = target.shape[1::-1]
        return fastest(*(partial(cv2.resize, source, size, target, 0, 0, way) for way in ways))

    (width, height), rgb = job.size, job.small(3)
    if job.format == "YUYV":
        pairs = job.planes[0].reshape(len(job.planes[0]), -1, 4)
        yuyv, chroma = job.small(2), job.small(4, across=2)
        steps = [resize(job.planes[0], yuyv), resize(pairs, chroma)]
        steps.append(partial(cv2.mixChannels, [chroma.reshape(yuyv.shape)], [yuyv], [1, 1]))
        steps.append(partial(cv2.cvtColor, yuyv, cv2.COLOR_YUV2RGB_YUY2, rgb))
        return chain(*steps, _finish(job, rgb))
    frame = np.empty((height * 3 // 2, width), np.uint8)
    if job.format == "NV12":
        code, parts = cv2.COLOR_YUV2RGB_NV12, [frame[height:].reshape(height // 2, -1, 2)]
    else:
        code, parts = cv2.COLOR_YUV2RGB_I420, list(frame[height:].reshape(2, height // 2, -1))
    steps = list(map(resize, job.planes, [frame[:height], *parts]))
    return chain(*steps, partial(cv2.cvtColor, frame, code, rgb), _finish(job, rgb))


@cache
def _libyuv() -> ctypes.CDLL:
    if (name := ctypes.util.find_library("yuv")) is None:
        raise SystemExit("libyuv is missing. Run: tools/need libyuv0")
    return ctypes.CDLL(name)


def _call(function: str, *arguments: Array | int) -> Step:
    """A function of libyuv, which takes each plane as its address and its stride."""
    values: list[object] = []
    for each in arguments:
        # The pointer that data_as returns keeps its array alive.
        values += (
            [ctypes.c_ssize_t(each)]
            if isinstance(each, int)
            else [each.ctypes.data_as(ctypes.c_void_p), each.strides[0]]
        )
    return partial(getattr(_libyuv(), function), *values)


def _scale_yuyv(job: Job, small: Sequence[Array]) -> Step:
    """libyuv can't scale YUYV. So convert it first, or pass it off as formats that it can scale."""
    height, width = job.planes[0].shape[:2]
    shapes = (height, width), (height // 2, width // 2), (height // 2, width // 2)
    whole = [np.empty(shape, np.uint8) for shape in shapes]
    converted = chain(
        _call("YUY2ToI420", *job.planes, *whole, width, height),
        _call("I420Scale", *whole, width, height, *small, *job.size, BILINEAR),
    )
    half, (y, u, v) = (job.size[0] // 2, job.size[1] // 2), small
    luma, chroma, unused = job.small(2), job.small(4, across=2, down=2), np.empty_like(u)
    disguised = chain(
        _call("UVScale", *job.planes, width, height, luma, *job.size, BILINEAR),
        _call("YUY2ToY", luma, y, *job.size),
        _call("ARGBScale", *job.planes, width // 2, height, chroma, *half, BILINEAR),
        _call("SplitARGBPlane", chroma, unused, u, unused, v, *half),
    )
    return fastest(converted, disguised)


def libyuv(job: Job) -> Step:
    """Scale the planes bilinearly, and convert what is left, straight or by way of ARGB."""
    format = "NV12" if job.format == "NV12" else "I420"
    chroma = [(2,)] if format == "NV12" else [(), ()]
    small = [job.small(), *(job.small(*each, across=2, down=2) for each in chroma)]
    if job.format == "YUYV":
        scale = _scale_yuyv(job, small)
    else:
        size = job.planes[0].shape[::-1]
        scale = _call(f"{format}Scale", *job.planes, *size, *small, *job.size, BILINEAR)
    rgb, argb, channels = job.small(3), job.small(4), [job.small() for _ in range(3)]
    to_rgb = _call(f"{format}ToRAW", *small, rgb, *job.size)
    to_argb = _call(f"{format}ToARGB", *small, argb, *job.size)
    if job.out.dtype == np.float32:
        convert = fastest(
            chain(to_rgb, _call("SplitRGBPlane", rgb, *channels, *job.size)),
            chain(to_rgb, partial(cv2.split, rgb, channels)),
            chain(to_argb, _call("SplitARGBPlane", argb, *channels, 0, 0, *job.size)),
        )
    else:
        convert = fastest(to_rgb, chain(to_argb, _call("ARGBToRAW", argb, rgb, *job.size)))
    return chain(scale, convert, _finish(job, rgb, channels))


def edgefirst(job: Job) -> Step | None:
    """EdgeFirst HAL's CPU path, which takes no I420."""
    import edgefirst_hal as hal

    if job.format == "I420":
        return None
    height, width = job.planes[0].shape[:2]
    processor, formats = hal.ImageProcessor(), hal.PixelFormat
    format = formats.Nv12 if job.format == "NV12" else formats.Yuyv
    source = processor.create_image(width, height, format, access="readwrite")
    source.from_numpy(np.concatenate([plane.ravel() for plane in job.planes]).reshape(source.shape))
    source.colorimetry = hal.Colorimetry(
        encoding=hal.ColorEncoding.Bt601, range=hal.ColorRange.Limited
    )

    def convert(format: Any) -> tuple[Step, Array]:
        """The array is valid only while the step is referenced."""
        target = processor.create_image(*job.size, format, access="readwrite")
        pixels = np.asarray(target.map().numpy()).reshape(*job.size[::-1], -1)
        return partial(processor.convert, source, target), pixels

    # Its own planar, int8 and float32 outputs take longer than these and the steps after them.
    (to_rgb, rgb), (to_rgba, rgba), narrow = (
        convert(formats.Rgb),
        convert(formats.Rgba),
        job.small(3),
    )
    drop_alpha = partial(cv2.cvtColor, rgba, cv2.COLOR_RGBA2RGB, narrow)
    return fastest(
        chain(to_rgb, _finish(job, rgb)), chain(to_rgba, drop_alpha, _finish(job, narrow))
    )


def pillow(job: Job) -> Step:
    """Resize each plane with Pillow's antialiased bilinear filter: half the work of RGB."""
    from PIL import Image

    images = [Image.fromarray(plane) for plane in job.planes]
    width, height = job.size
    sizes = job.size, (width // 2, height // 2), (width // 2, height // 2)
    rgb = job.small(3)

    def resize() -> None:
        parts = [
            image.resize(size, Image.Resampling.BILINEAR)
            for image, size in zip(images, sizes, strict=True)
        ]
        frame = np.frombuffer(b"".join(part.tobytes() for part in parts), np.uint8)
        cv2.cvtColor(frame.reshape(-1, width), cv2.COLOR_YUV2RGB_I420, rgb)

    return chain(resize, _finish(job, rgb))
