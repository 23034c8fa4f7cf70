"""Random preprocessing jobs."""

from fractions import Fraction

from hypothesis import strategies as st
from imaging.reference import FORMATS, RED_AND_BLUE, Case

# Lengths around those of a vector, a block and a strip are where the loops end differently.
SIDES = st.integers(1, 150) | st.sampled_from([1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 33, 63, 64, 65])


def _colour(draw, channels, low, high):
    values = st.floats(low, high, width=32)
    return (draw(values),) * 3 if channels == 1 else draw(st.tuples(values, values, values))


def _box(draw, width, height):
    """Return a box that shows some of the image, in 64ths of a pixel. It may reach outside."""
    x0, y0 = (draw(st.integers(-640, 64 * side - 1)) for side in (width, height))
    x1, y1 = (
        max(low, 0) + draw(st.integers(1, 64) | st.integers(64, 80 * side))
        for low, side in ((x0, width), (y0, height))
    )
    return x0 / 64, y0 / 64, x1 / 64, y1 / 64


@st.composite
def cases(draw):
    def one_of(*options):
        return draw(st.sampled_from(options))

    channels, dtype = one_of(3, 3, 3, 1), one_of("float32", "float16", "int8", "uint8")
    quant = None
    if "int" in dtype and draw(st.booleans()):
        zero_point = draw(st.integers(0, 255)) - 128 * (dtype == "int8")
        quant = draw(st.floats(2**-9, 0.125, width=32)), zero_point
    source = draw(SIDES | st.integers(150, 900)), draw(SIDES)
    return Case(
        format=one_of(*FORMATS),
        source=source,
        box=_box(draw, *source) if one_of(False, False, True) else None,
        matrix=one_of(*RED_AND_BLUE),
        range=one_of("limited", "full"),
        siting=one_of("left", "center", "topleft"),
        rotation=one_of(0, 90, 180, 270),
        mirror=draw(st.booleans()),
        size=(draw(SIDES), draw(SIDES)),
        channels=channels,
        dtype=dtype,
        layout=one_of("NCHW", "NHWC"),
        tile=draw(st.none() | st.tuples(st.integers(1, 33), st.integers(1, 33))),
        quant=quant,
        fit=one_of("letterbox", "stretch", "crop"),
        mean=_colour(draw, channels, 0, 1),
        std=_colour(draw, channels, 0.125, 2),
        pad=_colour(draw, channels, 0, 255),
        antialias=draw(st.booleans()),
        bgr=draw(st.booleans()),
        threads=one_of(1, 2, 5),
        pixel_aspect=Fraction(one_of(1, 1, 1, 2, "1/2", "3/4", "17/16")),
        transfer=one_of("sdr", "sdr", "sdr", "pq", "hlg"),
        peak_nits=one_of(0, 100, 400, 1000, 4000),
        primaries=one_of(None, None, None, None, "bt709", "bt2020", "display-p3", "dci-p3"),
        interpolation=one_of("bilinear", "bilinear", "bicubic"),
        crop_pct=Fraction(one_of(0, 0, 0, 1, "7/8", "19/20", "1/3")),
    )
