"""From an image to a model's input, in one pass."""

import contextlib
import functools
import operator
import struct
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neatctl._native import (
    _frames,
    address_of,
    adopt,
    check,
    choice,
    decode,
    ffi,
    integer,
    lib,
    new_struct,
)
from neatctl.errors import InvalidArgumentError
from neatctl.imaging.affine import Affine
from neatctl.imaging.regions import batch_items, batch_size, box_array, item_stride
from neatctl.imaging.tensor_struct import tensor_struct
from neatctl.memory.foreign.borrow import Borrowed
from neatctl.memory.geometry import Geometry
from neatctl.memory.image import ImageFormat, image_fields, positive_number
from neatctl.memory.mapping import MapMode
from neatctl.memory.tensor import Tensor

# In the order of libneat's enums.
FITS = ("letterbox", "stretch", "crop")
INTERPOLATIONS = ("bilinear", "bicubic")
_READ, _WRITE = MapMode.READ, MapMode.WRITE  # Enum attributes are slow before Python 3.12.
_POINTER = ffi.typeof("void *")
_AFFINE = struct.Struct("6I6d")  # struct neat_affine
_BLANK_AFFINE = _AFFINE.pack(_AFFINE.size, *[0] * 11)

_Colour = float | Sequence[float] | NDArray[Any]


@overload
def preprocess(
    image: Tensor,
    out: Tensor | NDArray[Any],
    *,
    regions: None = None,
    fit: str = ...,
    mean: _Colour = ...,
    std: _Colour = ...,
    pad: _Colour = ...,
    antialias: bool = ...,
    threads: int | None = ...,
    bgr: bool = ...,
    crop_pct: float | None = ...,
    interpolation: str = ...,
    slot: int | None = ...,
) -> Affine: ...
@overload
def preprocess(
    image: Tensor,
    out: Tensor | NDArray[Any],
    *,
    regions: ArrayLike,
    fit: str = ...,
    mean: _Colour = ...,
    std: _Colour = ...,
    pad: _Colour = ...,
    antialias: bool = ...,
    threads: int | None = ...,
    bgr: bool = ...,
    crop_pct: float | None = ...,
    interpolation: str = ...,
    slot: int | None = ...,
) -> list[Affine]: ...
def preprocess(
    image: Tensor,
    out: Tensor | NDArray[Any],
    *,
    fit: str = "letterbox",
    mean: _Colour = (0, 0, 0),
    std: _Colour = (1, 1, 1),
    pad: _Colour = 114,
    antialias: bool = False,
    threads: int | None = None,
    bgr: bool = False,
    crop_pct: float | None = None,
    interpolation: str = "bilinear",
    regions: ArrayLike | None = None,
    slot: int | None = None,
) -> Affine | list[Affine]:
    """Resize, convert, normalise, quantise and tile `image` into `out`, in one pass.

    `image` is a tensor with a pixel format, or a PyAV frame. `out` gets `(RGB / 255 - mean) / std`
    in its own size, layout, dtype, quantisation and tiles. Without quantisation, uint8 gets plain
    RGB and int8 gets RGB - 128. One channel gets the luma.

    `fit` is letterbox, stretch or crop. `mean`, `std` and `pad` (0 to 255) are one number, or
    three in the order R, G, B even with `bgr`. `threads=None` chooses by the size of the job.

    `crop_pct` resizes the shorter side to the tensor's size / `crop_pct`, or with `fit="stretch"`
    both sides, and keeps the centre. `interpolation="bicubic"` is Pillow's, always antialiased.

    `slot` chooses the item of a batch to write. `regions` are boxes (x0, y0, x1, y1) in the stored
    image: each fills one item, from `slot` or the first on, and the result is a list.
    """
    image = image if isinstance(image, Tensor) else Tensor.borrow(image)
    out = out if isinstance(out, Tensor) else Tensor.borrow(out)
    if regions is not None and not batch_size(out._geometry) and not len(box_array(regions)):
        return []  # numpy gives an empty array strides of 0, which `prepare` would refuse.
    # A frame loop passes the same objects each time, and `is` is quicker than hashing them.
    options = fit, mean, std, pad, antialias, threads, bgr, crop_pct, interpolation
    key = image._geometry, out._geometry, *options
    last, job = _latest[0]
    if job is None or not all(map(operator.is_, key, last)):
        job = prepare(image, out, *options)
        with contextlib.suppress(TypeError):  # A list or an array may change before the next call.
            hash(options)
            _latest[0] = key, job
    if regions is not None:
        return job.run_regions(image, out, box_array(regions), 0 if slot is None else slot)
    if slot is None and batch_size(out._geometry) != 1:
        raise InvalidArgumentError(
            f"the tensor is a batch of {out.shape[0]}, but there is one image. Say which item "
            "to write with slot=, or give regions="
        )
    job.run(image, out, True, slot)
    return job.affine


class Preprocessor(NamedTuple):
    """A `struct neat_preprocessor`, which costs several frames' time to make."""

    handle: Any
    address: int
    affine: Affine

    def run(self, image: Tensor, out: Tensor, pads: bool = True, slot: int | None = None) -> None:
        """Fill `out`, or one `slot` of it. Both must be laid out as they were for `prepare`.

        Without `pads`, this job has filled the same memory before, and its borders are left alone.
        """
        out, offset = (out, 0) if slot is None else batch_items(out, slot, 1)
        if isinstance(memory := image._memory, Borrowed):
            planes = memory._live()  # This reference keeps them alive, as a mapping would.
            with out.map(_WRITE) as target:
                _frames.preprocess(self.address, planes.addresses, target.address + offset, pads)
            return
        with image.map(_READ) as source, out.map(_WRITE) as target:
            _frames.preprocess(self.address, source.plane_addresses, target.address + offset, pads)

    def run_regions(
        self, image: Tensor, out: Tensor, boxes: NDArray[np.float64], slot: int = 0
    ) -> list[Affine]:
        """Fill an item of `out` from each box, which `box_array` made."""
        items, offset = batch_items(out, slot, len(boxes))
        if not len(boxes):
            return []
        affines = bytearray(_BLANK_AFFINE * len(boxes))
        with image.map(_READ) as source, items.map(_WRITE) as target:
            check(
                lib.neat_preprocessor_run_regions(
                    self.handle,
                    [ffi.cast(_POINTER, address) for address in source.plane_addresses],
                    ffi.from_buffer("struct neat_box[]", boxes),
                    len(boxes),
                    ffi.cast(_POINTER, target.address + offset),
                    item_stride(out._geometry),
                    ffi.from_buffer("struct neat_affine[]", affines),
                )
            )
        return _unpack_affines(affines, self.affine.source_size, self.affine.tensor_size)


def _unpack_affines(
    data: bytearray, source_size: tuple[int, int], tensor_size: tuple[int, int] | None
) -> list[Affine]:
    return [
        Affine((fields[6:9], fields[9:]), fields[2:6], source_size, tensor_size)
        for fields in _AFFINE.iter_unpack(data)
    ]


# The arguments of the latest call to `preprocess`, and its job.
_latest: list[tuple[tuple[Any, ...], Preprocessor | None]] = [((), None)]


def prepare(image: Tensor, out: Tensor, *options: Any) -> Preprocessor:
    """Return the job for tensors laid out like these. `options` are in `preprocess`'s order."""
    pixels = image._geometry.image
    if pixels is None:
        raise InvalidArgumentError(
            f"{image!r} has no pixel format. Use Tensor.borrow(array, format='RGB'), or .image()"
        )
    return prepare_for(pixels, out._geometry, *options)


def prepare_for(image: ImageFormat, out: Geometry, *options: Any) -> Preprocessor:
    """The same, for tensors that do not exist yet."""
    try:
        return _plan(image, out, *options)
    except TypeError:  # Lists and arrays can't be keys of the cache.
        return _plan(image, out, *map(_hashable, options))


def placement(image: Tensor, out: Tensor, fit: str, crop_pct: float | None = None) -> Affine:
    """Return what `preprocess` would, without touching either's memory."""
    return prepare(image, out, fit, 0, 1, 0, False, 1, False, crop_pct).affine


def simd() -> str:
    """Return the kernels in use: "avx2", "neon", or "off" for plain C."""
    return decode(lib.neat_simd())


def _hashable(value: Any) -> Any:
    """Return a hashable form of an option, which `_plan` accepts only if the option is valid."""
    if isinstance(value, np.ndarray):
        value = value.squeeze().tolist()
    if isinstance(value, list | tuple):
        return tuple(map(_hashable, value))
    return value if isinstance(value, Hashable) else repr(value)


def _three(value: Any, what: str, channels: int) -> list[float]:
    try:
        numbers = np.array(value, ndmin=1)
    except ValueError:
        numbers = np.empty(0)
    if numbers.dtype.kind not in "iuf" or numbers.shape not in ((1,), (3,)):
        raise InvalidArgumentError(f"{what} is {value!r}. Give one number, or three for R, G and B")
    if channels == 1 and np.ptp(numbers) > 0:
        raise InvalidArgumentError(f"{what} is {value!r}, but the tensor is grey. Give one number")
    return [float(number) for number in np.broadcast_to(numbers, 3)]


@functools.lru_cache(maxsize=64, typed=True)
def _plan(
    image: ImageFormat,
    geometry: Geometry,
    fit: str,
    mean: Any,
    std: Any,
    pad: Any,
    antialias: bool,
    threads: int | None,
    bgr: bool,
    crop_pct: float | None = None,
    interpolation: str = "bilinear",
) -> Preprocessor:
    tensor = tensor_struct(geometry)
    source = new_struct("neat_image", **image_fields(image))
    options = new_struct(
        "neat_preprocess_options",
        fit=FITS.index(choice(fit, "fit", FITS)),
        antialias=bool(antialias),
        bgr=bool(bgr),
        threads=0 if threads is None else integer(threads, "threads", 1, lib.NEAT_THREADS_MAX),
        mean=_three(mean, "mean", tensor.channels),
        std=_three(std, "std", tensor.channels),
        pad=_three(pad, "pad", tensor.channels),
        interpolation=INTERPOLATIONS.index(choice(interpolation, "interpolation", INTERPOLATIONS)),
        crop_pct=0 if crop_pct is None else positive_number(crop_pct, "crop_pct"),
    )
    create, destroy = lib.neat_preprocessor_create, lib.neat_preprocessor_destroy
    handle = adopt("struct neat_preprocessor **", destroy, create, source, tensor, options)
    placed = bytearray(_BLANK_AFFINE)
    check(lib.neat_preprocessor_affine(handle, ffi.from_buffer("struct neat_affine *", placed)))
    [affine] = _unpack_affines(placed, (image.width, image.height), (tensor.width, tensor.height))
    return Preprocessor(handle, address_of(handle), affine)
