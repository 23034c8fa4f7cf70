"""From an image to a model's input in one pass, and from a model's output to plain floats."""

import contextlib
import functools
import operator
import struct
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neatctl._native import _frames, address_of, adopt, check, choice, decode, ffi, integer, lib
from neatctl.errors import InvalidArgumentError, UnsupportedError
from neatctl.imaging.affine import Affine
from neatctl.imaging.regions import batch_items, batch_size, box_array, item_stride
from neatctl.memory.borrow import Borrowed
from neatctl.memory.geometry import LAYOUTS, Geometry, guess_layout, is_packed
from neatctl.memory.image import ImageFormat, image_fields, positive_number
from neatctl.memory.mapping import MapMode
from neatctl.memory.tensor import Tensor

# In the order of libneat's enums.
FITS = ("letterbox", "stretch", "crop")
INTERPOLATIONS = ("bilinear", "bicubic")
DTYPES = ("float32", "float16", "int8", "uint8")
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
            loan = memory._live()  # This reference keeps the planes alive, as a mapping would.
            with out.map(_WRITE) as target:
                _frames.preprocess(self.address, loan.addresses, target.address + offset, pads)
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
    try:
        return _plan(pixels, out._geometry, *options)
    except TypeError:  # Lists and arrays can't be keys of the cache.
        return _plan(pixels, out._geometry, *map(_hashable, options))


def placement(image: Tensor, out: Tensor, fit: str, crop_pct: float | None = None) -> Affine:
    """Return what `preprocess` would, without touching either's memory."""
    return prepare(image, out, fit, 0, 1, 0, False, 1, False, crop_pct).affine


def detessellate(tensor: Tensor, out: Tensor | NDArray[Any]) -> None:
    """Untile and dequantise `tensor` into `out`, which is packed float32 of the same shape."""
    tensor, out = _tensor(tensor), _tensor(out)
    if out.dtype != np.float32 or out.shape != tensor.shape or out.tile or not _packed(out):
        raise InvalidArgumentError(
            f"can't detessellate into {out!r}. Give packed, untiled float32 of shape {tensor.shape}"
        )
    if tensor.dtype.kind not in "iuf":
        raise UnsupportedError(f"can't read {tensor.dtype} as float32. Give integers or floats")
    item = _item(tensor._geometry) if tensor.tile else None
    with tensor.map(MapMode.READ) as source, out.map(MapMode.WRITE) as target:
        if _overlaps(tensor, source.address, target.address, out.nbytes):
            raise InvalidArgumentError("the output overlaps the tensor. Give it memory of its own")
        if item is None:
            scale, zero_point = tensor.quant or (1, 0)
            np.subtract(source.array, zero_point, out=target.array, dtype=np.float32)
            if scale != 1:
                np.multiply(target.array, np.float32(scale), out=target.array)
            return
        for index in range(tensor.shape[0]):
            data = ffi.cast(_POINTER, source.address + index * tensor.strides[0])
            floats = ffi.cast("float *", target.address + index * out.strides[0])
            check(lib.neat_detessellate(item, data, floats))


def simd() -> str:
    """Return the kernels in use: "avx2", "neon", or "off" for plain C."""
    return decode(lib.neat_simd())


def _overlaps(tensor: Tensor, address: int, other: int, other_bytes: int) -> bool:
    """Whether other memory lies between the lowest and highest bytes of a tensor at `address`."""
    reaches = [(n - 1) * step for n, step in zip(tensor.storage_shape, tensor.strides, strict=True)]
    start = address + sum(reach for reach in reaches if reach < 0)
    span = sum(map(abs, reaches)) + tensor.dtype.itemsize
    pointers = ffi.cast(_POINTER, start), ffi.cast(_POINTER, other)
    return bool(lib.neat_overlaps(pointers[0], span, pointers[1], other_bytes))


def _tensor(value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else Tensor.borrow(value)


def _hashable(value: Any) -> Any:
    """Return a hashable form of an option, which `_plan` accepts only if the option is valid."""
    if isinstance(value, np.ndarray):
        value = value.squeeze().tolist()
    if isinstance(value, list | tuple):
        return tuple(map(_hashable, value))
    return value if isinstance(value, Hashable) else repr(value)


def _packed(tensor: Tensor) -> bool:
    return is_packed(tensor.storage_shape, tensor.strides, tensor.dtype.itemsize)


def _struct(name: str, **fields: Any) -> Any:
    return ffi.new(f"struct {name} *", {"size": ffi.sizeof(f"struct {name}"), **fields})


@functools.lru_cache(maxsize=64)
def _item(geometry: Geometry) -> Any:
    """Describe one item of a batch as a `struct neat_tensor`."""
    g = geometry
    if g.dtype not in DTYPES:
        raise UnsupportedError(f"the tensor is {g.dtype}. Use float32, float16, int8 or uint8")
    shape = (1,) * (4 - len(g.shape)) + g.shape
    layout = g.layout or guess_layout(shape)
    if layout is None or len(g.shape) < 2:
        raise InvalidArgumentError(
            f"a tensor of shape {g.shape} can't hold an image. Give (1, C, H, W) or (1, H, W, C), "
            "with 1 or 3 channels"
        )
    planar = layout == "NCHW"
    sizes = [integer(length, "a side of the tensor", 1, 2**31 - 1) for length in shape[1:]]
    channels, height, width = sizes if planar else (sizes[2], *sizes[:2])
    item = _struct(
        "neat_tensor",
        dtype=DTYPES.index(g.dtype),
        layout=LAYOUTS.index(layout),
        channels=channels,
        height=height,
        width=width,
    )
    if g.quant:
        item.scale, item.zero_point = g.quant
        if not item.scale:
            raise InvalidArgumentError(f"a scale of {g.quant.scale} is too small for float32")
    if g.tile:
        item.tile_height, item.tile_width = (
            integer(side, "a side of a tile", 1, lib.NEAT_DIMENSION_MAX) for side in g.tile
        )
        inner, outer = 1, []
    else:
        # libneat reads a stride of 0 as packed; an axis of length 1 may have any stride.
        strides = (0,) * (4 - len(g.shape)) + g.strides
        inner = -1 if planar else -2  # The axes from here on must be packed.
        axes = {"row_stride": -2, "channel_stride": -3} if planar else {"row_stride": -3}
        outer = [(field, strides[axis]) for field, axis in axes.items() if shape[axis] > 1]
    if any(stride <= 0 for _, stride in outer) or not is_packed(
        g.storage_shape[inner:], g.strides[inner:], g.dtype.itemsize
    ):
        raise InvalidArgumentError(
            f"can't use a tensor of shape {g.shape} with strides {g.strides}. The pixels of a row, "
            "or the tiles, must lie side by side, and no stride may be 0 or negative"
        )
    for field, stride in outer:
        setattr(item, field, stride)
    return item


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
    tensor = _item(geometry)
    source = _struct("neat_image", **image_fields(image))
    options = _struct(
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
