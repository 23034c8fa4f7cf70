"""Every path of the C library against the reference, between guard pages."""

import itertools
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from imaging import drivers, reference
from imaging.reference import FORMATS, Case, check, noise
from imaging.strategies import cases

GAPS = st.integers(0, 9)


def flat(case, **values):
    return {name: np.full_like(plane, values[name]) for name, plane in noise(case).items()}


@settings(max_examples=300)
@given(cases(), st.tuples(GAPS, GAPS, GAPS), GAPS, st.booleans(), st.booleans(), st.booleans())
def test_agrees_with_the_reference(driver, case, gaps, out_gap, upside_down, before, extremes):
    components = noise(case, extremes=extremes)
    result, affine = driver.run(case, components, gaps, out_gap, upside_down, before)
    check(case, components, result)
    assert (affine.left, affine.top, affine.width, affine.height) == reference.content(case)
    for x, y in (0, 0), (9, 0), (0, 7):
        mapped = np.reshape(list(affine.matrix), (2, 3)) @ (x, y, 1)
        assert mapped == pytest.approx(reference.to_source(case, x, y), abs=1e-6)


@pytest.mark.parametrize("format", FORMATS)
def test_odd_and_tiny_sizes_stay_inside_their_planes(driver, format):
    sources = (1294, 5), (500, 3), (17, 9), (3, 3), (1, 1)
    for source, antialias, before in itertools.product(sources, (False, True), (False, True)):
        case = Case(format, source, size=(37, 6), fit="stretch", antialias=antialias)
        components = noise(case, extremes=before)
        check(case, components, driver.run(case, components, before=before)[0])


@pytest.mark.parametrize("format", ["NV12", "I420", "YUYV", "RGB", "P010", "I010"])
def test_every_ratio_of_bilinear_sampling(driver, format):
    """The ratio decides how many loads a vector of outputs takes."""
    for width in range(20, 900, 23):
        case = Case(format, (width, 4), "bt2020", size=(48, 3), fit="stretch", mirror=width % 2)
        components = noise(case, extremes=True)
        check(case, components, driver.run(case, components)[0])


@pytest.mark.parametrize("format", ["NV12", "I420", "YUYV", "BGR", "P010", "I010"])
def test_whole_ratios(driver, format):
    """These have a loop of their own, which stops short of the edge."""
    for ratio, mirror in itertools.product((0.5, 1, 1.5, 2, 3, 4, 6), (False, True)):
        source = int(160 * ratio), 10
        case = Case(format, source, size=(160, 6), fit="stretch", mirror=mirror)
        components = noise(case, extremes=True)
        check(case, components, driver.run(case, components, before=mirror)[0])


@pytest.mark.parametrize("format", ["NV12", "I420", "YUYV"])
def test_whole_ratios_lose_nothing_to_the_weights(driver, format):
    """The weights are exact there, so only the 16-bit matrix of NEON adds an error."""
    for ratio, dtype in itertools.product((0.5, 2, 3, 4, 6), ("float32", "float16")):
        source = int(160 * ratio), int(12 * ratio)
        case = Case(format, source, "bt2020", size=(160, 12), fit="stretch", dtype=dtype)
        components = noise(case)
        error = driver.run(case, components)[0] - reference.expected(case, components)[0]
        assert abs(error).max() * 255 < (0.1 if dtype == "float32" else 0.17)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_long_borders_have_the_padding_colour(driver, layout):
    for dtype, source in itertools.product(("float32", "float16", "uint8"), ((900, 3), (3, 40))):
        case = Case(source=source, size=(451, 6), dtype=dtype, layout=layout, pad=(10, 120, 230))
        check(case, noise(case), driver.run(case, noise(case))[0])


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "uint8"])
def test_every_kind_of_tensor(driver, dtype):
    for layout, channels, tile in itertools.product(("NCHW", "NHWC"), (1, 3), (None, (8, 16))):
        case = Case(size=(45, 41), dtype=dtype, layout=layout, channels=channels, tile=tile)
        check(case, noise(case), driver.run(case, noise(case))[0])


@pytest.mark.parametrize("scale", [None, 1e-4, 1 / 255, 0.0187, 0.06, 0.5])
def test_yuv_to_bytes_is_right_at_any_scale(driver, scale):
    """This has a 16-bit kernel, which must stand aside where it is too coarse or would overflow."""
    for dtype, layout, bgr in itertools.product(("int8", "uint8"), ("NCHW", "NHWC"), (False, True)):
        case = Case("I444", (301, 9), "bt2020", size=(77, 9), fit="stretch", dtype=dtype, bgr=bgr)
        case = replace(case, layout=layout, quant=scale and (scale, 100 * bgr))
        case = replace(case, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
        components = noise(case, extremes=bgr)
        check(case, components, driver.run(case, components)[0])


@pytest.mark.parametrize(
    "case",
    [
        Case("GRAY8", (641, 481), range="full", size=(224, 224)),
        Case("NV12", (1920, 1080), size=(640, 640), threads=3),
        Case("NV12", (1920, 1080), size=(224, 224), fit="crop", antialias=True, rotation=90),
        Case("I444", (32768, 2), size=(1, 1), antialias=True),
        Case("P010", (2, 32768), size=(3, 3), fit="stretch", antialias=True),
        Case("RGB", (1, 1), size=(32768, 2), fit="stretch"),
        Case("BGRA", (640, 427), size=(224, 224), interpolation="bicubic", threads=3),
        Case("GBRP", (97, 161), size=(80, 70), interpolation="bicubic", rotation=270),
        Case("YUYV", (32768, 1), size=(2, 64), fit="crop"),
    ],
    ids=lambda case: f"{case.format}-{case.source}-{case.size}",
)
def test_real_and_extreme_sizes(driver, case):
    components = noise(case)
    check(case, components, driver.run(case, components)[0])


@pytest.mark.parametrize(
    ("format", "colour", "yuv", "rgb"),
    [
        ("NV12", {"matrix": "bt709"}, (63, 102, 240), (255, 1, 0)),
        ("NV12", {"matrix": "bt601"}, (63, 102, 240), (233, 0, 2)),
        ("I420", {}, (16, 128, 128), (0, 0, 0)),
        ("I420", {}, (235, 128, 128), (255, 255, 255)),
        ("I420", {"range": "full"}, (16, 128, 128), (16, 16, 16)),
        ("I420", {"range": "full"}, (235, 128, 128), (235, 235, 235)),
        ("I010", {}, (940, 512, 512), (255, 255, 255)),
        ("P010", {"range": "full"}, (1023, 512, 512), (255, 255, 255)),
        ("P010", {}, (60160 >> 6, 512, 512), (255, 255, 255)),
    ],
)
def test_known_colours(driver, format, colour, yuv, rgb):
    case = Case(format, dtype="uint8", layout="NHWC", fit="stretch", **colour)
    result, _ = driver.run(case, flat(case, **dict(zip("YUV", yuv, strict=True))))
    assert (result == rgb).all()


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_rgb_at_its_own_size_is_turned_exactly(driver, rotation, mirror):
    size = (70, 131) if rotation % 180 else (131, 70)
    case = Case("RGB", (131, 70), rotation=rotation, mirror=mirror, size=size)
    components = noise(case)
    result, _ = driver.run(replace(case, dtype="uint8", layout="NHWC"), components)
    upright = np.rot90(np.stack([components[letter] for letter in "RGB"], -1), -rotation // 90)
    np.testing.assert_array_equal(result[0], upright[:, ::-1] if mirror else upright)


@pytest.mark.parametrize(
    ("transfer", "peak"),
    [("hlg", 0), *(("pq", peak) for peak in (0, 100, 210, 300, 600, 1000, 4000))],
)
def test_tone_mapping_is_right_for_any_colour(driver, transfer, peak):
    case = Case("I410", (256, 128), "bt2020", size=(256, 128), transfer=transfer, peak_nits=peak)
    components = noise(case)
    for letter in "UV":  # Random chroma is mostly out of gamut, so make each row paler.
        components[letter] = 512 + (components[letter] - 512.0) * np.arange(128)[:, None] // 128
        components[letter] = components[letter].astype(np.uint16)
    check(case, components, driver.run(case, components)[0])


@pytest.mark.parametrize("primaries", ["bt709", "bt2020", "display-p3", "dci-p3"])
@pytest.mark.parametrize("transfer", ["sdr", "pq", "hlg"])
def test_primaries_are_converted_for_any_colour(driver, transfer, primaries):
    case = Case("RGB", (256, 64), size=(256, 64), transfer=transfer, primaries=primaries)
    components = noise(case)
    for letter in "RGB":
        components[letter][0] = np.arange(256)
    check(case, components, driver.run(case, components)[0])


def test_halves_round_to_even(driver):
    case = Case("GRAY8", (64, 1), range="full", size=(32, 1), fit="stretch", dtype="uint8")
    ramp = np.repeat(np.arange(33), 2)[None, 1:-1]  # 0 1, 1 2, 2 3, ...
    result, _ = driver.run(case, {"Y": ramp})
    np.testing.assert_array_equal(result[0, 0, 0], np.round(np.arange(32) + 0.5))


@pytest.mark.parametrize("std", [1e-6, 0.3, 1e3, 1e6])
def test_float16_is_the_nearest_to_float32_and_saturates(driver, std):
    case = Case(mean=(0.5,) * 3, std=(std,) * 3)
    wide, _ = driver.run(case, noise(case))
    narrow, _ = driver.run(replace(case, dtype="float16"), noise(case))
    np.testing.assert_array_equal(narrow, np.clip(wide, -65504, 65504).astype(np.float16))


@pytest.mark.parametrize("rotation", [0, 270])
def test_threads_do_not_change_the_result(driver, rotation):
    case = Case(source=(320, 400), size=(300, 300), rotation=rotation, tile=(16, 16))
    alone, _ = driver.run(case, noise(case))
    for threads in 0, 2, 64:
        shared, _ = driver.run(replace(case, threads=threads), noise(case))
        np.testing.assert_array_equal(shared, alone)


@pytest.mark.parametrize("fpu", ["vfpv3-d16-fp16", "vfpv4-d16", "fp-armv8"])
def test_optional_neon_compiles_beside_any_fpu(fpu, tmp_path):
    """A toolchain's default FPU may have features that plain NEON lacks."""
    arch = "armv8-a" if "armv8" in fpu else "armv7-a"
    compiler = drivers.TARGETS["armhf"][0][0], "-O2", f"-march={arch}", f"-mfpu={fpu}"
    source, output = drivers.ROOT / "libneat/postproc/head.c", tmp_path / "head.s"
    subprocess.run([*compiler, *drivers.FLAGS, "-S", source, "-o", output], check=True)
    assert ".fpu neon" in output.read_text()
