"""The definition of preprocessing, in float64. It shares no table and no code with libneat."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
from imaging import hdr

# name: (how the components are stored, their order, subsampling across and down, bits, low bits)
FORMATS = {
    "NV12": ("semiplanar", "YUV", 2, 2, 8, 0),
    "NV21": ("semiplanar", "YVU", 2, 2, 8, 0),
    "NV16": ("semiplanar", "YUV", 2, 1, 8, 0),
    "NV24": ("semiplanar", "YUV", 1, 1, 8, 0),
    "P010": ("semiplanar", "YUV", 2, 2, 10, 6),
    "I420": ("planar", "YUV", 2, 2, 8, 0),
    "YV12": ("planar", "YVU", 2, 2, 8, 0),
    "I422": ("planar", "YUV", 2, 1, 8, 0),
    "I444": ("planar", "YUV", 1, 1, 8, 0),
    "I010": ("planar", "YUV", 2, 2, 10, 0),
    "I210": ("planar", "YUV", 2, 1, 10, 0),
    "I410": ("planar", "YUV", 1, 1, 10, 0),
    "GRAY8": ("planar", "Y", 1, 1, 8, 0),
    **{name: ("pairs", name, 2, 1, 8, 0) for name in ("YUYV", "UYVY", "YVYU")},
    **{n: ("packed", n, 1, 1, 8, 0) for n in ("RGB", "BGR", "RGBA", "BGRA", "ARGB", "ABGR")},
    **{name + "P": ("planar", name, 1, 1, 8, 0) for name in ("RGB", "BGR", "GBR")},
}
RED_AND_BLUE = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}


@dataclass(frozen=True)
class Case:
    """An image, a tensor and the options. Sizes are (width, height); a tile is (height, width)."""

    format: str = "NV12"
    source: tuple[int, int] = (64, 48)
    matrix: str = "bt709"
    range: str = "limited"
    siting: str = "left"
    rotation: int = 0
    mirror: bool = False
    size: tuple[int, int] = (32, 32)
    channels: int = 3
    dtype: str = "float32"
    layout: str = "NCHW"
    tile: tuple[int, int] | None = None
    quant: tuple[float, int] | None = None
    fit: str = "letterbox"
    mean: tuple[float, ...] = (0, 0, 0)
    std: tuple[float, ...] = (1, 1, 1)
    pad: tuple[float, ...] = (114, 114, 114)
    antialias: bool = False
    bgr: bool = False
    threads: int = 1
    pixel_aspect: Fraction = Fraction(1)
    transfer: str = "sdr"
    peak_nits: int = 0
    primaries: str | None = None
    interpolation: str = "bilinear"
    crop_pct: Fraction = Fraction(0)
    box: tuple[float, float, float, float] | None = None


def noise(case, seed=0, extremes=False):
    """Return random components by letter. Extremes make the most of any error in a weight."""
    _, order, across, down, bits, _ = FORMATS[case.format]
    rng, (width, height) = np.random.default_rng(seed), case.source
    components = {}
    for letter in dict.fromkeys(order):
        shape = (-(-height // down), -(-width // across)) if letter in "UV" else (height, width)
        values = rng.integers(0, 2 if extremes else 2**bits, shape, np.uint16)
        components[letter] = values * (2**bits - 1) if extremes else values
    return components


def pack(format, components):
    """Return the planes that store the components, each as rows of samples."""
    storage, order, _, _, bits, low_bits = FORMATS[format]
    parts = [components[letter] for letter in order]
    if storage == "pairs":
        luma = np.pad(components["Y"], ((0, 0), (0, components["Y"].shape[1] % 2)))
        parts[order.index("Y")], parts[order.rindex("Y")] = luma[:, 0::2], luma[:, 1::2]
    if storage != "planar":
        alone = int(storage == "semiplanar")
        parts[alone:] = [np.stack(parts[alone:], -1).reshape(len(parts[alone]), -1)]
    if bits == 8:
        return [part.astype(np.uint8) for part in parts]
    unused = 0xFFFF ^ (2**bits - 1) << low_bits  # A reader must ignore these bits.
    return [(part << low_bits | unused).astype("<u2") for part in parts]


def _box(case):
    """Return the part of the image to use, clipped to it."""
    return np.clip(case.box or (0, 0, *case.source), 0, case.source * 2).tolist()


def placement(case):
    """Return, across and down: the upright length, its resized length, and where that starts."""
    x0, y0, x1, y1 = map(Fraction, _box(case))
    turn = -1 if case.rotation % 180 else 1
    upright = (float(x1 - x0), float(y1 - y0))[::turn]
    shown = ((x1 - x0) * case.pixel_aspect, y1 - y0)[::turn]
    targets = [math.floor(room / (case.crop_pct or 1)) for room in case.size]
    ratios = [target / length for target, length in zip(targets, shown, strict=True)]
    if case.fit != "stretch":
        ratios = [max(ratios) if case.fit == "crop" or case.crop_pct else min(ratios)] * 2
    whole = math.floor if case.crop_pct and case.size[0] == case.size[1] else round
    resized = [max(1, whole(n * ratio)) for n, ratio in zip(shown, ratios, strict=True)]
    starts = [int((room - n) / 2) for room, n in zip(case.size, resized, strict=True)]
    return list(zip(upright, resized, starts, strict=True))


def content(case):
    """Return the left, top, width and height of what is not padding."""
    (_, width, left), (_, height, top) = placement(case)
    return max(left, 0), max(top, 0), min(width, case.size[0]), min(height, case.size[1])


def to_source(case, x, y):
    """Map tensor coordinates to those of the stored image."""
    (width, new_width, left), (height, new_height, top) = placement(case)
    x, y = (x - left) * width / new_width, (y - top) * height / new_height
    if case.mirror:
        x = width - x
    for _ in range(case.rotation // 90):  # Undo one clockwise quarter turn.
        x, y, width, height = y, width - x, height, width
    x0, y0, _, _ = _box(case)
    return x0 + x, y0 + y


def _resample(plane, centres, scale, bicubic):
    """Filter the rows of `plane`. A triangle repeats the edges, and a cubic stops at them."""
    reach = int(np.ceil(2 * scale if bicubic else scale))
    taps = np.floor(centres)[:, None] + np.arange(-reach, reach + 2)
    d = abs(taps - centres[:, None]) / scale
    weights = np.maximum(0, 1 - d)
    if bicubic:
        weights = np.where(d < 1, (d - 1) * (1.5 * d * d - d - 1), (1 - d) * (d - 2) ** 2 / 2)
        weights *= (d < 2) & (taps >= 0) & (taps < len(plane))
    rows = plane[np.clip(taps, 0, len(plane) - 1).astype(int)]
    return np.einsum("ot,otx->ox", weights / weights.sum(1, keepdims=True), rows)


def _sample(case, letter, plane):
    left, top, width, height = content(case)
    xs, ys = to_source(case, left + 0.5 + np.arange(width), top + 0.5 + np.arange(height))
    scales = [length / resized for length, resized, _ in placement(case)]
    scales = scales[::-1] if case.rotation % 180 else scales
    factors = FORMATS[case.format][2:4] if letter in "UV" else (1, 1)
    shifts = {"left": (0, 0.5), "center": (0.5, 0.5), "topleft": (0, 0)}[case.siting]
    bicubic = case.interpolation == "bicubic"
    # Pillow resizes across the upright picture first, and keeps 8 bits between its passes.
    letters = FORMATS[case.format][1]
    converted = case.transfer != "sdr" or ("R" in letters and case.primaries not in (None, "bt709"))
    as_pillow = bicubic and "U" not in letters and not converted
    passes = [(1, ys - 0.5), (0, xs - 0.5)]
    for axis, centres in passes if case.rotation % 180 else passes[::-1]:
        if factors[axis] == 2:
            centres = (centres - shifts[axis]) / 2
        scale = max(1, scales[axis] / factors[axis]) if case.antialias or bicubic else 1
        plane = _resample(plane.swapaxes(0, 1 - axis), centres, scale, bicubic).swapaxes(
            0, 1 - axis
        )
        if as_pillow:
            plane = np.clip(plane, 0, 255)
    plane = np.clip(plane, 0, 2 ** FORMATS[case.format][4])
    return plane.T if case.rotation % 180 else plane


def _luma(rgb):
    return np.asarray(rgb) @ [[0.299], [0.587], [0.114]]


def _colours(case, components):
    primaries = case.primaries or ("bt709" if case.transfer == "sdr" else "bt2020")
    if (case.transfer, primaries) == ("sdr", "bt709"):
        return _signal(case, components)
    signal = np.clip(_signal(replace(case, channels=3), components) / 255, 0, 1)
    rgb = 255 * hdr.tone_map(signal, case.transfer, case.peak_nits, primaries)
    return rgb if case.channels == 3 else _luma(rgb)


def _signal(case, components):
    sampled = {letter: _sample(case, letter, plane) for letter, plane in components.items()}
    if "R" in sampled:
        rgb = np.stack([sampled[letter] for letter in "RGB"], -1)
        return rgb if case.channels == 3 else _luma(rgb)
    bits = FORMATS[case.format][4]
    unit = 2 ** (bits - 8)
    black, luma_span, chroma_span = 16 * unit, 219 * unit, 224 * unit
    if case.range == "full":
        black, luma_span, chroma_span = 0, 2**bits - 1, 2**bits - 1
    y = (sampled["Y"] - black) / luma_span
    if case.channels == 1 or "U" not in sampled:
        return 255 * np.stack([y] * case.channels, -1)
    kr, kb = RED_AND_BLUE[case.matrix]
    r = y + 2 * (1 - kr) * (sampled["V"] - 128 * unit) / chroma_span
    b = y + 2 * (1 - kb) * (sampled["U"] - 128 * unit) / chroma_span
    return 255 * np.stack([r, (y - kr * r - kb * b) / (1 - kr - kb), b], -1)


def expected(case, components):
    """Return the stored values before rounding, and the error allowed in each."""
    (width, height), (tile_height, tile_width) = case.size, case.tile or (1, 1)
    shape = height + -height % tile_height, width + -width % tile_width, case.channels
    left, top, width, height = content(case)
    inside = np.s_[top : top + height, left : left + width]
    pixels, slack = np.empty(shape), np.full(shape, 0.01)
    pixels[:] = case.pad[: case.channels]
    pixels[inside], slack[inside] = np.clip(_colours(case, components), 0, 255), 2

    mean, std = np.array(case.mean[: case.channels]), np.array(case.std[: case.channels])
    scale, zero_point = case.quant or (1, 0)
    values, slack_after = (
        (pixels / 255 - mean) / std / scale + zero_point,
        slack / 255 / std / scale,
    )
    if "int" in case.dtype:
        limits = np.iinfo(case.dtype)
        if not case.quant:
            values, slack_after = pixels + limits.min, slack
        values, slack_after = np.clip(values, limits.min, limits.max), slack_after + 0.5
    elif case.dtype == "float16":
        slack_after += np.spacing((abs(values) + slack_after).astype(np.float16)) / 2
    order = np.s_[..., :: -1 if case.bgr else 1]
    return stored(values[order], case.layout, case.tile), stored(
        slack_after[order], case.layout, case.tile
    )


def stored(pixels, layout, tile):
    """Arrange (height, width, channels), in whole tiles, as a batch of one is stored."""
    if tile:
        height, width, channels = pixels.shape
        shape = height // tile[0], tile[0], width // tile[1], tile[1], channels
        pixels = pixels.reshape(shape).swapaxes(1, 2)
    return (np.moveaxis(pixels, -1, -3) if layout == "NCHW" else pixels)[None]


def check(case, components, result):
    """Assert that `result` is what the case should give."""
    values, slack = expected(case, components)
    assert result.shape == values.shape
    wrong = np.argwhere(~(abs(result - values) <= slack))
    at = tuple(wrong[0]) if len(wrong) else None
    assert at is None, f"{len(wrong)} are wrong; at {at}: {result[at]}, not {values[at]}. {case}"
