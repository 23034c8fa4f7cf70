"""Each mistake gets an error that names it, and nothing is written."""

import errno

import numpy as np
import pytest
from imaging.drivers import new_struct
from numpy.lib.stride_tricks import as_strided

import neatctl as neat
from neatctl._native import decode, ffi, lib


@pytest.fixture
def image():
    return neat.Tensor.borrow(np.full((8, 8, 3), 9, np.uint8), "RGB")


def floats(*shape):
    return np.zeros(shape, np.float32)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fit": "zoom"}, "letterbox, stretch, crop"),
        ({"fit": ["crop"]}, "letterbox, stretch, crop"),
        ({"mean": (123.675, 116.28, 103.53)}, "Divide mean and std by 255"),
        ({"mean": (0, 0)}, "one number, or three"),
        ({"mean": [0, [0, 1], 0]}, "one number, or three"),
        ({"mean": {"r": 0}}, "one number, or three"),
        ({"mean": "0.5"}, "one number, or three"),
        ({"mean": float("nan")}, "finite"),
        ({"std": (1, 0, 1)}, "above 0"),
        ({"std": -1}, "above 0"),
        ({"std": (58.4, 57.1, 57.4)}, "Divide it by 255"),
        ({"mean": -123}, "Divide mean and std by 255"),
        ({"std": 1e300}, "finite"),
        ({"std": 1e-30}, "exceed"),
        ({"pad": 256}, "0 to 255"),
        ({"pad": float("nan")}, "0 to 255"),
        ({"pad": None}, "one number, or three"),
        ({"threads": 0}, "from 1 to 64"),
        ({"threads": 10**30}, "from 1 to 64"),
        ({"threads": 1.5}, "whole number"),
        ({"interpolation": "lanczos"}, "bilinear, bicubic"),
        ({"crop_pct": 87.5}, "such as 0.875"),
        ({"crop_pct": 1e-9}, "such as 0.875"),
        ({"crop_pct": 0}, "above 0"),
        ({"crop_pct": float("nan")}, "above 0"),
        ({"crop_pct": "0.9"}, "above 0"),
        ({"slot": 1}, "batch of 1"),
        ({"slot": -1}, "slot"),
        ({"regions": [(0, 0, 4, 4)] * 2}, "batch of 1"),
        ({"regions": (0, 0, 4, 4)}, "a list of boxes"),
        ({"regions": [(0, 0, 4, 4, 0.9)]}, "a list of boxes"),
        ({"regions": [(0, 0, 4, 4), (1, 1)]}, "four numbers"),
        ({"regions": [(0, 0, None, 4)]}, "finite"),
        ({"regions": [(0, 0, float("inf"), 4)]}, "finite"),
        ({"regions": [(5, 5, 2, 2)]}, "not a width and a height"),
    ],
    ids=str,
)
def test_bad_options(image, options, message):
    out = floats(1, 3, 4, 4)
    with pytest.raises(neat.InvalidArgumentError, match=message):
        neat.preprocess(image, out, **options)
    assert not out.any()


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (floats(1, 4, 8, 8), "1 or 3 channels"),
        (floats(192), "1 or 3 channels"),
        (floats(1, 1, 3, 8, 8), "1 or 3 channels"),
        (floats(2, 3, 8, 8), "batch of 2"),
        (floats(1, 3, 0, 8), "a side of the tensor"),
        (floats(1, 3, 1, 32769), "from 1 to 32768"),
        (floats(1, 3, 8, 8).astype("float64"), "float32, float16, int8 or uint8"),
        (floats(1, 3, 8, 8).astype(">f4"), "float32, float16, int8 or uint8"),
        (floats(1, 3, 8, 16)[..., ::2], "side by side"),
        (floats(1, 3, 8, 8)[:, :, ::-1], "negative"),
        (floats(1, 8, 8, 3)[..., ::-1], "negative"),
        (as_strided(floats(8), (1, 3, 8, 8), (0, 0, 0, 4)), "may be 0"),
        (as_strided(floats(99), (1, 3, 8, 8), (0, 64, 16, 4)), "overlap"),
        (np.zeros(769, np.uint8)[1:].view(np.float32).reshape(3, 8, 8), "aligned"),
        (np.frombuffer(bytes(192), np.uint8).reshape(3, 8, 8), "read-only"),
        (None, "can't borrow"),
    ],
)
def test_bad_tensors(image, out, message):
    with pytest.raises(neat.NeatError, match=message):
        neat.preprocess(image, out)


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ({"pixel_aspect": 0}, "above 0"),
        ({"pixel_aspect": "16:9"}, "above 0"),
        ({"pixel_aspect": 10**400}, "above 0"),
        ({"pixel_aspect": 100}, "1/64 to 64"),
        ({"transfer": "hdr"}, "sdr, pq, hlg"),
        ({"primaries": "p3"}, "display-p3"),
        ({"peak_nits": 10_000_000}, "up to 10000 nits"),
    ],
)
def test_bad_tags(tags, message):
    with pytest.raises(neat.InvalidArgumentError, match=message):
        neat.Tensor.borrow(np.zeros((8, 8, 3), np.uint8), "RGB", **tags)


def test_a_grey_tensor_takes_one_mean(image):
    with pytest.raises(neat.InvalidArgumentError, match="grey"):
        neat.preprocess(image, floats(1, 1, 4, 4), mean=(0.4, 0.5, 0.6))


def test_an_array_needs_a_pixel_format():
    with pytest.raises(neat.InvalidArgumentError, match="format='RGB'"):
        neat.preprocess(np.zeros((8, 8, 3), np.uint8), floats(3, 4, 4))


def test_released_tensors(segment, image):
    out = segment.tensor((1, 3, 4, 4), "float32")
    neat.preprocess(image, out)
    out.release()
    with pytest.raises(neat.ReleasedError):
        neat.preprocess(image, out)
    image.release()
    with pytest.raises(neat.ReleasedError):
        neat.preprocess(image, floats(3, 4, 4))


def test_a_segment_closed_to_the_cpu(name, image):
    with neat.Segment.create(name, "1MiB", cpu="none") as closed, pytest.raises(neat.AccessError):
        neat.preprocess(image, closed.tensor((1, 3, 4, 4), "float32"))


@pytest.mark.parametrize(
    "out", [floats(1, 3, 8, 9), floats(1, 3, 8, 16)[..., ::2], np.zeros((1, 3, 8, 8), np.int8)]
)
def test_detessellate_needs_packed_floats_of_the_same_shape(segment, out):
    with pytest.raises(neat.InvalidArgumentError, match=r"float32 of shape \(1, 3, 8, 8\)"):
        neat.detessellate(segment.tensor((1, 3, 8, 8), "int8", tile=(4, 4)), out)


@pytest.mark.parametrize("points", [[1, 2, 3, 4], 5, "xy", [(1, 2), (3,)]])
def test_points_must_be_pairs(image, points):
    affine = neat.preprocess(image, floats(3, 4, 4))
    assert affine.to_source([]).shape == (0, 2)
    with pytest.raises(neat.InvalidArgumentError, match=r"\(x, y\)"):
        affine.to_source(points)


@pytest.fixture
def structs():
    return {
        "image": new_struct("neat_image", format=lib.NEAT_FORMAT_P010, width=8, height=8),
        "tensor": new_struct(
            "neat_tensor", dtype=lib.NEAT_DTYPE_INT8, channels=3, height=4, width=4
        ),
        "options": new_struct("neat_preprocess_options", std=(1, 1, 1)),
    }


@pytest.mark.parametrize(
    ("struct", "fields", "message"),
    [
        ("image", {"size": 0}, "sizeof(struct neat_image)"),
        ("image", {"format": 0}, "pixel format"),
        ("image", {"width": 0}, "each side"),
        ("image", {"rotation": 45}, "rotation"),
        ("image", {"strides": (14, 16)}, "do not fit"),
        ("image", {"strides": (17, 16)}, "even"),
        ("tensor", {"size": 8}, "sizeof(struct neat_tensor)"),
        ("tensor", {"dtype": 4}, "unknown dtype"),
        ("tensor", {"layout": 2}, "layout"),
        ("tensor", {"channels": 2}, "1 or 3"),
        ("tensor", {"height": 0}, "can't have"),
        ("tensor", {"height": 2**31 - 1, "width": 2**31 - 1}, "too large"),
        ("tensor", {"row_stride": 2**64 - 1}, "too large"),
        ("tensor", {"channel_stride": 15}, "overlap"),
        ("tensor", {"tile_width": 4}, "a tile can't"),
        ("tensor", {"tile_width": 4, "tile_height": 4, "row_stride": 8}, "no strides"),
        ("tensor", {"scale": -1}, "above 0"),
        ("tensor", {"scale": 1, "zero_point": 128}, "-128 to 127"),
        ("tensor", {"scale": 1, "dtype": lib.NEAT_DTYPE_FLOAT32}, "only int8 and uint8"),
        ("options", {"size": 0}, "sizeof(struct neat_preprocess_options)"),
        ("options", {"fit": 3}, "unknown fit"),
        ("options", {"bgr": 2}, "0 or 1"),
        ("options", {"threads": 65}, "limit is 64"),
        ("options", {"interpolation": 2}, "unknown interpolation"),
        ("options", {"reserved": 1}, "reserved"),
        ("options", {"crop_pct": -1}, "crop_pct"),
        ("image", {"display": 0xFFC}, "up to 10000 nits"),
    ],
    ids=str,
)
def test_c_refuses_bad_structs(structs, struct, fields, message):
    for field, value in fields.items():
        setattr(structs[struct], field, value)
    job = ffi.new("struct neat_preprocessor **")
    assert lib.neat_preprocessor_create(*structs.values(), job) == -errno.EINVAL
    assert message in decode(lib.neat_last_error())
    assert not job[0]


def test_c_reads_no_more_options_than_an_older_program_has(structs):
    options, job = structs["options"], ffi.new("struct neat_preprocessor **")
    options.size = ffi.offsetof("struct neat_preprocess_options", "interpolation")
    options.interpolation, options.crop_pct = 99, -1  # Whatever follows the old struct.
    assert options.size == 56
    assert lib.neat_preprocessor_create(*structs.values(), job) == 0
    lib.neat_preprocessor_destroy(job[0])


def test_c_refuses_missing_and_misaligned_addresses(structs):
    job, span = ffi.new("struct neat_preprocessor **"), ffi.new("uint64_t *")
    assert lib.neat_preprocessor_create(*structs.values(), job) == 0
    assert (lib.neat_tensor_span(structs["tensor"], span), span[0]) == (0, 48)
    plane, out = ffi.new("char[129]"), ffi.new("char[]", span[0])
    for chroma, target in (ffi.NULL, out), (plane + 1, out), (plane, ffi.NULL):
        assert lib.neat_preprocessor_run(job[0], [plane, chroma], target) == -errno.EINVAL
    assert lib.neat_preprocessor_run(job[0], [plane, plane], out) == 0
    lib.neat_preprocessor_destroy(job[0])
