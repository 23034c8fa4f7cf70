"""Preprocessing on a V4L2 mem2mem scaler, which makes plain 8-bit RGB or BGR pixels."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from neatctl.errors import NeatError, UnsupportedError
from neatctl.imaging.affine import Affine
from neatctl.memory.image import ImageFormat
from neatctl.memory.mapping import MapMode
from neatctl.memory.tensor import Tensor
from neatctl.pipeline.contract import MemoryContract
from neatctl.pipeline.errors import PlanError
from neatctl.pipeline.input import InputContract
from neatctl.pipeline.spec import TensorSpec
from neatctl.stages.engines import m2m
from neatctl.stages.engines.base import PreprocessEngine, PreprocessJob, cpu_pass
from neatctl.stages.gst.v4l2 import paths

# V4L2's codes for each format, with all planes in one buffer.
_YUV = {
    **{name: (name,) for name in ("NV12", "NV21", "NV16", "NV24", "YUYV", "UYVY", "YVYU", "YV12")},
    "I420": ("YU12",),
    "I422": ("422P",),
}
_RGB = {
    "RGB": ("RGB3",),
    "BGR": ("BGR3",),
    "RGBA": ("XB24", "AB24"),
    "BGRA": ("XR24", "AR24"),
    "ARGB": ("BX24", "BA24"),
    "ABGR": ("RX24", "RA24"),
}
# The colorspace and the ycbcr_enc. Some drivers read only the first.
_MATRICES = {"bt601": (1, 1), "bt709": (3, 2), "bt2020": (10, 6)}
_SRGB, _FULL, _LIMITED = 8, 1, 2

# What the interface does not tell, by the name of the driver.
_TAKES_SCATTERED_PAGES = ("rockchip-rga", "vim2m")
# Others may return the colour fields unchanged and yet ignore them, as rockchip-rga does.
_OBEYS_ALL_COLOUR_FIELDS = ("pxp",)
_STRIDE_IN_WORDS = ("rockchip-rga",)  # It drops the rest of the division.
_SCALE_MAX = 16  # The PXP's driver overflows a register field from here on, and reports nothing.


class Scaler(NamedTuple):
    path: str
    card: str
    driver: str
    takes: tuple[str, ...]
    makes: tuple[str, ...]

    @property
    def engine(self) -> str:
        return f"v4l2:{self.path}"

    @property
    def software(self) -> bool:
        """Whether it is the kernel's test driver, which runs on the CPU."""
        return self.driver == "vim2m"


def find_scalers() -> Iterator[Scaler]:
    """The mem2mem devices that this user may open, and that turn frames into RGB or BGR."""
    for path in paths():
        with contextlib.suppress(NeatError), contextlib.closing(m2m.Context(path)) as context:
            if (scaler := _describe(context)).takes and scaler.makes:
                yield scaler


class V4l2Engine(PreprocessEngine):
    """What `Preprocess(engine="v4l2:/dev/videoN")` uses."""

    name = "v4l2"

    def __init__(self, path: str) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._contexts: dict[tuple[ImageFormat, InputContract], m2m.Context] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._path,)

    def contract(self, frame: TensorSpec, input: InputContract) -> MemoryContract:
        assert frame.image is not None
        with contextlib.closing(self._open(frame.image, input)) as context:
            scaler = _describe(context)
        self.end_run()
        return MemoryContract(
            engine=self.name,
            kind="external",
            cpu="explicit" if _has_padding(cpu_pass(frame.image, input).affine, input) else "none",
            contiguous=scaler.driver not in _TAKES_SCATTERED_PAGES,
            dense=True,  # Drivers work out the strides and the planes' offsets for themselves.
            settings={
                "device": f"{self._path}, {scaler.card}{', software' if scaler.software else ''}",
                "interpolation": "the device's own",
            },
        )

    def fill_padding(self, out: Tensor, input: InputContract, affine: Affine) -> None:
        if _has_padding(affine, input):
            left, top, width, height = affine.content
            with out.map(MapMode.WRITE) as mapping:
                mapping.array[0, :top] = mapping.array[0, top + height :] = input.pad
                mapping.array[0, :, :left] = mapping.array[0, :, left + width :] = input.pad

    def run(self, job: PreprocessJob) -> None:
        image = job.frame.image
        assert image is not None
        assert job.src is not None
        assert job.dst is not None
        if job.frame.offset or job.out.offset:
            raise UnsupportedError(f"{self._path} takes only tensors that start their buffers")
        with self._lock:
            # A context goes back only after a job that ended well.
            kept = self._contexts.pop((image, job.input), None)
            with contextlib.ExitStack() as on_error:
                context = kept or self._open(image, job.input)
                on_error.callback(context.close)
                if not kept:
                    context.start()
                context.convert(job.src, job.dst)
                on_error.pop_all()
            self._contexts[image, job.input] = context

    def end_run(self) -> None:
        with self._lock:
            while self._contexts:
                self._contexts.popitem()[1].close()

    def _open(self, image: ImageFormat, input: InputContract) -> m2m.Context:
        context = m2m.Context(self._path)
        try:
            _check_input(input)
            _set_formats(context, image, input)
            _set_geometry(context, image, input)
        except _RefusalError as why:
            context.close()
            raise PlanError(
                f"the engine v4l2:{self._path} ({context.card}) can't {why}. Or leave the engine "
                "out, to use the CPU"
            ) from None
        except BaseException:
            context.close()
            raise
        return context


class _RefusalError(Exception):
    """Which part of a job the device can't do, and the way out."""


def _describe(context: m2m.Context) -> Scaler:
    sources, results = context.fourccs(context.source), context.fourccs(context.result)
    takes = [name for name, codes in (_YUV | _RGB).items() if set(codes) & set(sources)]
    makes = [name for name in ("RGB", "BGR") if _RGB[name][0] in results]
    return Scaler(context.path, context.card, context.driver, tuple(takes), tuple(makes))


def _check_input(input: InputContract) -> None:
    if (input.dtype, input.layout, input.channels, input.tile) != ("uint8", "NHWC", 3, None):
        raise _RefusalError(
            f"make {input.spec} in {input.layout}: a scaler makes only untiled uint8 NHWC with 3 "
            "channels. Use a model that takes that"
        )
    if input.quant:
        scale, zero_point = input.quant
        pixels = np.arange(256)[:, None]
        wanted = (pixels / 255 - np.array(input.mean)) / np.array(input.std) / scale + zero_point
        if abs(wanted.clip(0, 255) - pixels).max() > 1:
            raise _RefusalError(
                "normalise: with this mean, std and scale the model's input is not the plain "
                "pixels that a scaler makes. Use a model that takes those"
            )
    if input.interpolation != "bilinear":
        raise _RefusalError(
            f"do {input.interpolation} interpolation: a scaler has only its own filter. "
            'Accept that with interpolation="bilinear"'
        )
    if input.antialias:
        raise _RefusalError(
            "antialias: a scaler has only its own filter. Accept that with antialias=False"
        )


def _set_formats(context: m2m.Context, image: ImageFormat, input: InputContract) -> None:
    scaler, made = _describe(context), "BGR" if input.bgr else "RGB"
    if image.transfer != "sdr":
        raise _RefusalError("tone-map an HDR frame. Ask the source for SDR")
    if image.primaries != "bt709":
        raise _RefusalError(f"convert {image.primaries} primaries. Ask the source for bt709")
    if image.format not in scaler.takes:
        raise _RefusalError(
            f"read {image.format}: it reads {', '.join(scaler.takes) or 'none of the formats'}. "
            "Ask the source for another format"
        )
    if made not in scaler.makes:
        raise _RefusalError(
            f"write {made}: it writes {' and '.join(scaler.makes) or 'neither RGB nor BGR'}. "
            "Use a model that takes what it writes"
        )
    colour = _SRGB, 0, 0
    if image.format in _YUV:
        usual = image.range == "limited" and image.matrix != "bt2020"
        if not usual and scaler.driver not in _OBEYS_ALL_COLOUR_FIELDS:
            raise _RefusalError(
                f"be relied on to convert {image.range}-range {image.matrix}. Ask the source for "
                "limited-range bt601 or bt709"
            )
        colour = *_MATRICES[image.matrix], _FULL if image.range == "full" else _LIMITED
    offered = context.fourccs(context.source)
    code = next(code for code in (_YUV | _RGB)[image.format] if code in offered)
    width, height = input.size
    source = m2m.Format(code, image.width, image.height, image.strides[0], *colour)
    result = m2m.Format(_RGB[made][0], width, height, 3 * width, colour[0], 0, _FULL)
    if image.format in _YUV and (image.width | image.height) % 2:
        raise _RefusalError(f"read {image.format} of an odd size. Ask the source for an even one")
    for queue, wanted, verb in (context.source, source, "read"), (context.result, result, "write"):
        got = context.set_format(queue, wanted)
        if got[:3] != wanted[:3]:
            raise _RefusalError(
                f"{verb} {wanted.width}x{wanted.height}: the nearest that it offers is "
                f"{got.width}x{got.height}. Use a size that it takes"
            )
        if got.stride != wanted.stride or (scaler.driver in _STRIDE_IN_WORDS and got.stride % 4):
            raise _RefusalError(
                f"{verb} packed rows of {wanted.stride} bytes. Use a width that it need not pad"
            )
        if wanted is source and image.format in _YUV and got.colorspace != wanted.colorspace:
            raise _RefusalError(f"convert {image.matrix}. Ask the source for another matrix")


def _set_geometry(context: m2m.Context, image: ImageFormat, input: InputContract) -> None:
    # V4L2 leaves open whether a driver rotates before it flips and crops, so only flips are used.
    if image.rotation % 180:
        raise _RefusalError(f"turn a frame by {image.rotation} degrees. Use an upright source")
    upside_down = image.rotation == 180
    for control, flips in (m2m.HFLIP, upside_down != image.mirror), (m2m.VFLIP, upside_down):
        if flips and not context.enable(control):
            raise _RefusalError("flip a frame. Use an upright source")

    affine = cpu_pass(image, input).affine
    left, top, width, height = affine.content
    corners = np.sort(affine.to_source([(left, top), (left + width, top + height)]), axis=0)
    unit = 2 if image.format in _YUV else 1  # A crop must not split a chroma sample.
    x0, y0, x1, y1 = (round(side / unit) * unit for side in corners.ravel().tolist())
    crop = x0, y0, x1 - x0, y1 - y0
    if not all(
        1 / _SCALE_MAX < old / new < _SCALE_MAX
        for old, new in ((x1 - x0, width), (y1 - y0, height))
    ):
        raise _RefusalError(
            f"scale {x1 - x0}x{y1 - y0} to {width}x{height}, which is {_SCALE_MAX} times or more. "
            "Ask the source for a nearer size"
        )
    if crop != (0, 0, image.width, image.height) and not context.select(context.source, crop):
        raise _RefusalError(f'crop the frame to {x1 - x0}x{y1 - y0}. Use fit="stretch"')
    if _has_padding(affine, input) and not context.select(context.result, affine.content):
        raise _RefusalError(f'letterbox the picture at {width}x{height}. Use fit="stretch"')


def _has_padding(affine: Affine, input: InputContract) -> bool:
    return affine.content[2:] != input.size
