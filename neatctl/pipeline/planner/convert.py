"""Views and copies that give a tensor the shape, dtype or format that a stage asks for."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from neatctl.imaging.detessellate import detessellate
from neatctl.imaging.preprocess import preprocess
from neatctl.memory.geometry import Geometry
from neatctl.memory.image import describe, image_tags
from neatctl.memory.mapping import MapMode
from neatctl.memory.tensor import Tensor
from neatctl.pipeline.errors import PlanError
from neatctl.pipeline.spec import TensorSpec
from neatctl.pipeline.tracing.collector import ConversionKind

_AXES = {"NHWC": (0, 2, 3, 1), "NCHW": (0, 3, 1, 2)}  # From the other layout to this one.
_PICTURES = ("RGB", "BGR", "GRAY8")


def wanted_tensor(
    have: TensorSpec, expected: TensorSpec | None, layout: str | None, stage: str
) -> TensorSpec | None:
    """The spec that a stage asks for, or None if the tensor matches it already."""
    want = expected or have
    if expected is None and layout and have.layout not in (None, layout) and have.nbytes:
        shape = tuple(have.shape[axis] for axis in _AXES[layout])
        want = dataclasses.replace(have, shape=shape, layout=layout)
    is_same = _storage_key(want) == _storage_key(have) and not _is_transposed(have, want)
    if is_same and want.padding <= have.padding:
        return None
    want = dataclasses.replace(want, name=have.name, labels=have.labels, dense=True)
    if not (have.nbytes and want.nbytes and (view_kind(have, want) or _is_convertible(have, want))):
        raise PlanError(
            f"{stage} expects {want}, and no conversion makes that of {have}. One can reshape, "
            "change the layout or the type, and quantise or tile; resizing is for Preprocess"
        )
    return want


def wanted_picture(have: TensorSpec, formats: Any, stage: str) -> TensorSpec | None:
    image = have.image
    assert image is not None
    if not formats or image.format in formats:
        return None
    accepted = []
    for name in (name for name in formats if name in _PICTURES):
        orientation = {tag: getattr(image, tag) for tag in ("rotation", "mirror", "pixel_aspect")}
        range_ = image.range if name == "GRAY8" and _has_luma(have) else None
        accepted.append(
            TensorSpec.picture(image.width, image.height, name, range=range_, **orientation)
        )
    if not accepted:
        raise PlanError(
            f"{stage} takes {' or '.join(formats)}, but the frame is {image.format}, and only "
            f"{', '.join(_PICTURES)} can be made of it. Ask the source for another format"
        )
    return min(accepted, key=lambda spec: view_kind(have, spec) is None)


def view_kind(have: TensorSpec, want: TensorSpec) -> ConversionKind | None:
    """How the same bytes can be read as `want`, or None if that takes a copy."""
    if want.image is not None:
        return ConversionKind.VIEW if want.image.format == "GRAY8" and _has_luma(have) else None
    same = (have.dtype, have.quant) == (want.dtype, want.quant) and not (have.tile or want.tile)
    if _is_transposed(have, want) and want.shape == _transposed_shape(have):
        if same and want.shape[1 if want.layout == "NCHW" else 3] == 1:
            return ConversionKind.REINTERPRET
        return ConversionKind.VIEW if same else None
    if _is_transposed(have, want):
        return None
    raw = any(s.dtype == "uint8" and len(s.shape) == 1 and not s.quant for s in (have, want))
    if have.nbytes == want.nbytes and (same or (raw and have.shape != want.shape)):
        return ConversionKind.REINTERPRET
    return None


def view(tensor: Tensor, want: TensorSpec, kind: ConversionKind) -> Tensor:
    """The same memory, read as `want`. Only `REINTERPRET` needs a dense tensor."""
    if tensor.image is not None:
        old = tensor.image
        tags = image_tags(old)
        image = describe("GRAY8", old.width, old.height, old.strides[:1], old.offsets[:1], **tags)
        if tensor.borrowed:
            luma = tensor.map(MapMode.READ).planes[0]
            return Tensor.borrow(luma, "GRAY8", **tags)
        return _with(tensor, dataclasses.replace(tensor._geometry, image=image))
    transposed = kind is ConversionKind.VIEW
    strides = [tensor.strides[axis] for axis in _AXES[want.layout or ""]] if transposed else None
    shape: Any = want.shape
    geometry = Geometry.of(
        shape, want.dtype, strides, tensor.offset, want.quant, want.tile, want.layout
    )
    if not tensor.borrowed:
        return _with(tensor, geometry)
    array = tensor.map(MapMode.READ).array
    if transposed:
        array = array.transpose(_AXES[want.layout or ""])
    else:
        array = array.reshape(-1).view(want.dtype).reshape(geometry.storage_shape)
    return _with(Tensor.borrow(array), geometry)


def fill(target: Tensor, source: Tensor, have: TensorSpec, want: TensorSpec) -> None:
    """Copy or convert `source`, which is a `have`, into `target`, a `want`, on the CPU."""
    kind = None if want is have else view_kind(have, want)
    if kind is ConversionKind.VIEW:
        source, want = view(source, want, kind), have
    if want is not have and source.image is not None:
        stored = dataclasses.replace(source.image, rotation=0, mirror=False)
        source = _with(source, dataclasses.replace(source._geometry, image=stored))
        assert want.image is not None
        with target.map(MapMode.WRITE) as new:
            pixels = new.planes[0].reshape(1, stored.height, stored.width, -1)
            out = Tensor.borrow(pixels)
            out = _with(out, dataclasses.replace(out._geometry, layout="NHWC"))
            preprocess(source, out, fit="stretch", bgr=want.image.format == "BGR")
            del pixels, out
    elif want is not have and kind is None:
        _convert(target, source, have, want)
    else:
        with source.map(MapMode.READ) as old, target.map(MapMode.WRITE) as new:
            if source.image is not None:
                for index in range(len(source.image.strides)):
                    new.planes[index][...] = old.planes[index]
            elif want is have:
                new.array[...] = old.array
            else:
                new.array[...] = old.array.ravel().view(want.dtype).reshape(target.storage_shape)


def _convert(target: Tensor, source: Tensor, have: TensorSpec, want: TensorSpec) -> None:
    """Keep the values that the elements stand for, rounding and saturating into integers."""
    with source.map(MapMode.READ) as old, target.map(MapMode.WRITE) as new:
        if have.tile or have.quant:
            values = np.empty(source.shape, np.float32)
            detessellate(source, values)
        else:
            values = old.array
        if _is_transposed(have, want):
            values = values.transpose(_AXES[want.layout or ""])
        values = values.reshape(target.shape)
        if want.quant:
            values = values / np.float32(want.quant.scale) + want.quant.zero_point
        if want.dtype.kind in "iu" and not np.can_cast(values.dtype, want.dtype):
            limits = np.iinfo(want.dtype)
            # The largest float that fits: 2**63 - 1 would round up, and wrap.
            highest = min(limits.max, math.floor(math.nextafter(limits.max + 1, 0)))
            values = np.nan_to_num(np.rint(values, dtype=np.float64)).clip(limits.min, highest)
        if want.tile:
            values = _tiled(values, want)
        with np.errstate(over="ignore"):
            new.array[...] = values
        del values


def _tiled(values: Any, spec: TensorSpec) -> Any:
    assert spec.tile is not None
    planar = spec.layout == "NCHW"
    values = values if planar else values.transpose(_AXES["NCHW"])
    (n, c, h, w), (th, tw) = values.shape, spec.tile
    zero = spec.quant.zero_point if spec.quant else 0
    values = np.pad(values, [(0, 0), (0, 0), (0, -h % th), (0, -w % tw)], constant_values=zero)
    tiles = values.reshape(n, c, -(-h // th), th, -1, tw)
    return tiles.transpose((0, 2, 4, 1, 3, 5) if planar else (0, 2, 4, 3, 5, 1))


def _with(tensor: Tensor, geometry: Geometry) -> Tensor:
    return Tensor(tensor._memory, geometry, False)


def _storage_key(spec: TensorSpec) -> object:
    return spec.shape, spec.dtype, spec.quant, spec.tile


def _is_transposed(have: TensorSpec, want: TensorSpec) -> bool:
    return {have.layout, want.layout} == set(_AXES)


def _transposed_shape(have: TensorSpec) -> tuple[int | None, ...]:
    return tuple(have.shape[axis] for axis in _AXES["NHWC" if have.layout == "NCHW" else "NCHW"])


def _is_convertible(have: TensorSpec, want: TensorSpec) -> bool:
    if not {have.dtype.kind, want.dtype.kind} <= set("biuf"):
        return False
    if _is_transposed(have, want):
        return want.shape == _transposed_shape(have)
    sides: Any = have.shape, want.shape
    return bool(math.prod(sides[0]) == math.prod(sides[1]))


def _has_luma(spec: TensorSpec) -> bool:
    """Whether its first plane is a GRAY8 picture."""
    assert spec.image is not None
    first, *rest = spec.image.planes
    is_srgb = (spec.image.transfer, spec.image.primaries) == ("sdr", "bt709")
    return bool(rest) and first.dtype.itemsize == 1 and is_srgb and not spec.image.is_rgb
