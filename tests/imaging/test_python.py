"""neat.preprocess and neat.detessellate, as a Python user calls them."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import av
import numpy as np
import pytest
from hypothesis import given, settings
from imaging import drivers, reference
from imaging.reference import Case, check, noise
from imaging.strategies import cases

import neatctl as neat


def make_image(segment, case, components, **layout):
    names = (
        "matrix",
        "range",
        "siting",
        "rotation",
        "mirror",
        "pixel_aspect",
        "transfer",
        "primaries",
    )
    colour = {name: getattr(case, name) for name in names} | {"peak_nits": case.peak_nits or None}
    image = segment.image(*case.source, case.format, **colour, **layout)
    with image.map(neat.MapMode.WRITE) as mapping:
        mapping.array[:] = 0xA5
        for plane, rows in zip(
            mapping.planes, reference.pack(case.format, components), strict=True
        ):
            plane[...] = rows.reshape(plane.shape)
    return image


def make_tensor(segment, case):
    height, width = case.size[::-1]
    shape = (
        (case.channels, height, width) if case.layout == "NCHW" else (height, width, case.channels)
    )
    return segment.tensor(
        (1, *shape), case.dtype, quant=case.quant, tile=case.tile, layout=case.layout
    )


def run(segment, case, components, **layout):
    names = "fit", "mean", "std", "pad", "antialias", "bgr", "threads", "interpolation"
    options = {name: getattr(case, name) for name in names} | {"crop_pct": case.crop_pct or None}
    with (
        make_image(segment, case, components, **layout) as image,
        make_tensor(segment, case) as out,
    ):
        if case.box:
            [affine] = neat.preprocess(image, out, regions=[case.box], **options)
        else:
            affine = neat.preprocess(image, out, **options)
        with out.map(neat.MapMode.READ) as mapping:
            return mapping.array.copy(), affine


@settings(max_examples=150)
@given(case=cases())
def test_agrees_with_the_reference(segment, case):
    components = noise(case)
    result, affine = run(segment, case, components)
    check(case, components, result)
    assert (affine.content, affine.source_size) == (reference.content(case), case.source)
    assert affine.to_source((3, 5)) == pytest.approx(reference.to_source(case, 3, 5), abs=1e-6)


@pytest.mark.parametrize(
    ("format", "source", "layout"),
    [
        ("NV12", (1920, 1080), {"offsets": (0, 2_088_960)}),
        ("NV12", (1920, 1080), {"strides": (2304, 2304)}),
        ("I420", (1456, 1088), {"strides": (1472, 736, 736)}),
    ],
)
def test_padded_frames_give_the_pixels_of_packed_ones(segment, format, source, layout):
    case = Case(format, source, size=(416, 416))
    components = noise(case)
    packed, _ = run(segment, case, components)
    np.testing.assert_array_equal(run(segment, case, components, **layout)[0], packed)


def test_letterbox_rounds_its_content_and_centres_it():
    image = neat.Tensor.borrow(np.full((1571, 3775), 255, np.uint8), "GRAY8")
    out = np.empty((1280, 1280), np.uint8)
    affine = neat.preprocess(image, out)
    assert affine.content == (0, 373, 1280, 533)
    assert out[:, 640].tolist() == [114] * 373 + [255] * 533 + [114] * 374
    corners = affine.to_source([[(0, 373), (1280, 906)]])
    np.testing.assert_allclose(corners, [[(0, 0), (3775, 1571)]], atol=1e-9)


@pytest.mark.parametrize("fit", ["letterbox", "stretch", "crop"])
@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_a_spot_maps_back_to_where_it_was(rotation, mirror, fit):
    pixels = np.zeros((200, 300), np.uint8)
    pixels[40:60, 110:130] = 255
    image = neat.Tensor.borrow(pixels, "GRAY8", rotation=rotation, mirror=mirror)
    out = np.empty((90, 110), np.float32)
    affine = neat.preprocess(image, out, fit=fit, pad=0, antialias=True)
    y, x = (np.average(axis + 0.5, weights=out) for axis in np.indices(out.shape))
    assert affine.to_source((x, y)) == pytest.approx((120, 50), abs=0.1)


@pytest.mark.parametrize("format", ["yuv420p", "nv12", "yuv422p10le", "p010le", "yuyv422", "gbrp"])
def test_a_frame_has_the_colours_that_ffmpeg_gave_it(format):
    y, x = np.mgrid[:96, :128]
    rgb = np.stack([60 + x, 200 - y, 40 + (x + y) // 2], -1).astype(np.uint8)
    frame = av.VideoFrame.from_ndarray(rgb, "rgb24").reformat(format=format)
    out = np.empty_like(rgb)
    neat.preprocess(neat.Tensor.borrow(frame, matrix="bt601"), out)
    assert abs(out.astype(int) - rgb).max() <= 4


def test_writes_only_its_part_of_a_larger_array():
    rgb = np.random.default_rng(0).integers(1, 256, (20, 30, 3), np.uint8)
    batch = np.zeros((2, 3, 25, 40), np.uint8)
    image = neat.Tensor.borrow(rgb[::-1], "RGB")
    neat.preprocess(image, batch[1, :, 2:22, 5:35], mean=[0, 0, 0], std=np.ones((3, 1, 1)))
    np.testing.assert_array_equal(batch[1, :, 2:22, 5:35], rgb[::-1].transpose(2, 0, 1))
    assert np.count_nonzero(batch) == rgb.size


def test_fills_a_segment_that_needs_explicit_maps(name):
    with neat.Segment.create(name, "1MiB", cpu="explicit") as segment:
        check(Case(), noise(Case()), run(segment, Case(), noise(Case()))[0])


def test_many_callers_share_the_threads():
    rgb = np.random.default_rng(0).integers(0, 256, (8, 300, 200, 3), np.uint8)

    def right(pixels):
        out = np.zeros_like(pixels)
        neat.preprocess(neat.Tensor.borrow(pixels, "RGB"), out, threads=3)
        return (out == pixels).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(right, list(rgb) * 25))


FORKS = """
import os, signal, threading
import numpy as np
import neatctl as neat

rgb = np.random.default_rng(0).integers(0, 256, (300, 200, 3), np.uint8)

def right():
    out = np.zeros_like(rgb)
    neat.preprocess(neat.Tensor.borrow(rgb, "RGB"), out, threads=3)
    return (out == rgb).all()

def work():
    while not stop.is_set():
        right()

assert right()
stop = threading.Event()
threading.Thread(target=work, daemon=True).start()
for _ in range(30):
    if not os.fork():
        signal.alarm(30)
        os._exit(not (right() and right() and len(os.listdir("/proc/self/task")) == 3))
    assert os.wait()[1] == 0
stop.set()
"""


def test_a_child_forked_in_mid_frame_starts_threads_of_its_own():
    subprocess.run([sys.executable, "-c", FORKS], check=True)


@pytest.mark.parametrize(("setting", "simd"), [("off", "off"), ("", drivers.native_simd())])
def test_neat_simd_chooses_the_kernels(setting, simd):
    command = [sys.executable, "-c", "import neatctl; print(neatctl.simd())"]
    output = subprocess.check_output(command, env={**os.environ, "NEAT_SIMD": setting}, text=True)
    assert output.strip() == simd


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("tile", [None, (4, 16), (3, 5)])
@pytest.mark.parametrize(
    ("dtype", "quant"),
    [
        ("int8", (0.05, -3)),
        ("uint8", (2.0, 200)),
        ("int8", None),
        ("float16", None),
        ("float32", None),
    ],
)
def test_detessellate_gives_each_logical_element(segment, dtype, quant, tile, layout):
    shape = (2, 5, 7, 18) if layout == "NCHW" else (2, 7, 18, 5)
    tensor = segment.tensor(shape, dtype, quant=quant, tile=tile, layout=layout)
    whole = np.random.default_rng(0).integers(-128, 128, (2, 12, 80, 5)).astype(dtype)
    rows, columns = tile or (1, 1)
    items = whole[:, : 7 + -7 % rows, : 18 + -18 % columns]
    np.asarray(tensor)[...] = np.concatenate([reference.stored(i, layout, tile) for i in items])
    out = segment.tensor(shape, "float32")
    neat.detessellate(tensor, out)
    scale, zero_point = quant or (1, 0)
    wanted = (whole[:, :7, :18].astype(float) - zero_point) * scale
    np.testing.assert_allclose(out, np.moveaxis(wanted, 3, 1 if layout == "NCHW" else 3), rtol=1e-6)


def test_detessellate_reads_every_float16(segment):
    halves = np.arange(65536, dtype=np.uint16).view(np.float16).reshape(1, 1, 256, 256)
    tensor = segment.tensor(halves.shape, "float16", tile=(1, 256))
    np.asarray(tensor)[...] = halves.reshape(tensor.storage_shape)
    out = np.empty(halves.shape, np.float32)
    neat.detessellate(tensor, out)
    np.testing.assert_array_equal(out, halves)


def test_detessellate_dequantises_any_shape(segment):
    logits = segment.tensor((1, 3), "int32", quant=(0.5, 10))
    np.asarray(logits)[0] = -10, 10, 1000
    out = np.empty((1, 3), np.float32)
    neat.detessellate(logits, out)
    assert out.tolist() == [[-10, 0, 495]]


def test_detessellate_undoes_preprocess(segment):
    case = Case(size=(50, 40), dtype="int8", quant=(1 / 255, -128), tile=(16, 32))
    tiles, out = make_tensor(segment, case), np.empty((1, 3, 40, 50), np.float32)
    neat.preprocess(make_image(segment, case, noise(case)), tiles)
    neat.detessellate(tiles, out)
    check(replace(case, dtype="float32", quant=None, tile=None), noise(case), out)


@pytest.mark.parametrize("kind", [list, np.array])
def test_an_option_that_is_changed_in_place_counts(kind):
    image = neat.Tensor.borrow(np.full((4, 4, 3), 255, np.uint8), "RGB")
    out, mean = neat.Tensor.borrow(np.empty((1, 3, 2, 2), np.float32)), kind([0.0, 0.0, 0.0])
    for mean[0] in 0.0, 0.5:
        neat.preprocess(image, out, mean=mean)
        assert out.peek((0, 0, 0, 0)) == pytest.approx(1 - mean[0])
