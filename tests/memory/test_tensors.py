import numpy as np
import pytest

import neatctl as neat
from neatctl import MapMode


def test_numpy_dlpack_peek_and_poke_see_the_same_memory(segment):
    tensor = segment.tensor((1, 3, 4, 5), "float32")
    assert (tensor.segment, tensor.layout, tensor.nbytes) == (segment, "NCHW", 240)
    tensor.poke((0, 2, -1, 1), 1.5)
    for view in (np.asarray(tensor), np.from_dlpack(tensor)):
        assert view.ctypes.data == tensor.buffer.vaddr
        assert (view.shape, view.dtype, view[0, 2, 3, 1]) == (tensor.shape, np.float32, 1.5)
    np.asarray(tensor)[0, 0, 0, 0] = 2
    assert tensor.peek((0, 0, 0, 0)) == 2
    assert not np.shares_memory(np.array(tensor), np.asarray(tensor))


@pytest.mark.parametrize(
    ("shape", "strides", "offset", "expected"),
    [
        ((2, 2), (2, 8), 4, [[2, 6], [3, 7]]),
        ((3,), (-4,), 12, [6, 4, 2]),
        ((2, 2), (0, 2), 0, [[0, 1], [0, 1]]),
        ((), None, 14, 7),
    ],
)
def test_strided_views_have_the_right_values(segment, shape, strides, offset, expected):
    buffer = segment.alloc(16)
    np.asarray(buffer.tensor(8, "int16"))[:] = range(8)
    tensor = buffer.tensor(shape, "int16", strides, offset)
    assert np.asarray(tensor).tolist() == expected
    assert tensor.peek((-1,) * len(shape)) == np.ravel(expected)[-1]
    if min(tensor.strides, default=0) < 0:
        with pytest.raises(BufferError, match="negative strides"):
            np.from_dlpack(tensor)
    else:
        assert np.from_dlpack(tensor).tolist() == expected


def test_unaligned_access_works(segment):
    tensor = segment.alloc(32).tensor(3, "float64", offset=1)
    np.asarray(tensor)[:] = [1, 2, 3]
    assert tensor.peek(2) == 3


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"shape": (5, 4)}, "spans bytes 0 to 80"),
        ({"offset": 1}, "spans bytes 1 to 65"),
        ({"strides": (-16, 4)}, "spans bytes -48"),
        ({"strides": (4,)}, "one for each axis"),
        ({"shape": (4, 0)}, "shape"),
        ({"shape": (4, -1)}, "shape"),
        ({"shape": (2.0, 2)}, "shape"),
        ({"shape": (1,) * 33}, "limit is 32"),
        ({"shape": (2**40, 2**40), "strides": (0, 0)}, "size of shape"),
        ({"dtype": object}, "dtype"),
        ({"dtype": "float33"}, "dtype"),
        ({"quant": (0.5, 0)}, "can't be quantised"),
        ({"dtype": "int8", "quant": (0, 0)}, "scale above 0"),
        ({"dtype": "int8", "quant": (1, 128)}, "-128 to 127"),
        ({"tile": (2, 2)}, "4 axes"),
        ({"layout": "NWHC"}, "NCHW, NHWC"),
    ],
)
def test_a_bad_tensor_is_refused(segment, arguments, words):
    with pytest.raises(neat.InvalidArgumentError, match=words):
        segment.alloc(64).tensor(**{"shape": (4, 4), "dtype": "float32", **arguments})


@pytest.mark.parametrize("index", [(2, 0), (0, -4), (0,), (0, 0, 0)])
def test_an_index_outside_is_refused(segment, index):
    with pytest.raises(IndexError, match=r"outside shape \(2, 3\)"):
        segment.tensor((2, 3), "uint8").peek(index)


def test_tiles_keep_logical_indices(segment):
    planar = segment.tensor((1, 3, 5, 7), "int8", quant=(0.5, -3), tile=(4, 2))
    packed = segment.tensor((1, 5, 7, 3), "int8", tile=(4, 2))
    planar.poke((0, 2, 4, 5), 9)
    packed.poke((0, 4, 5, 2), 9)
    assert (planar.quant, planar.tile) == (neat.Quant(0.5, -3), (4, 2))
    assert (planar.storage_shape, packed.storage_shape) == ((1, 2, 4, 3, 4, 2), (1, 2, 4, 4, 2, 3))
    assert np.argwhere(planar).tolist() == [[0, 1, 2, 2, 0, 1]]
    assert np.argwhere(packed).tolist() == [[0, 1, 2, 0, 1, 2]]


def test_a_tensor_releases_only_a_buffer_that_it_made(segment):
    buffer = segment.alloc(4)
    with buffer.tensor(4, "uint8") as view, segment.tensor(4, "uint8") as owner:
        kept = owner.buffer
    assert segment.status().buffers == 1
    assert buffer.vaddr
    for use in (view.map, owner.map, kept.map):
        with pytest.raises(neat.ReleasedError):
            use()


def test_planes_show_only_visible_pixels(segment):
    image = segment.image(1920, 1080, "nv12", strides=(2304, 2304), offsets=(0, 2304 * 1088))
    with image.map(MapMode.WRITE) as mapping:
        y, uv = mapping.planes
        y[:], uv[:] = 1, (2, 3)
        assert (y.shape, uv.shape) == ((1080, 1920), (540, 960, 2))
        assert mapping.plane_addresses == (y.ctypes.data, y.ctypes.data + 2304 * 1088)
        assert np.bincount(mapping.array)[1:].tolist() == [1920 * 1080, 960 * 540, 960 * 540]
    assert (image.image.format, image.image.matrix, image.image.range) == (
        "NV12",
        "bt709",
        "limited",
    )


@pytest.mark.parametrize(
    ("format", "dtype", "shapes"),
    [
        ("I420", "uint8", [(3, 5), (2, 3), (2, 3)]),
        ("P010", "uint16", [(3, 5), (2, 3, 2)]),
        ("YUYV", "uint8", [(3, 6, 2)]),
        ("BGR", "uint8", [(3, 5, 3)]),
        ("GRAY8", "uint8", [(3, 5)]),
    ],
)
def test_odd_sizes_round_chroma_up(segment, format, dtype, shapes):
    planes = segment.image(5, 3, format).map(MapMode.READ).planes
    assert [(plane.shape, plane.dtype) for plane in planes] == [(each, dtype) for each in shapes]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"width": 0}, "width"),
        ({"height": 40000}, "32768"),
        ({"height": 100}, "buffer has 4096"),
        ({"format": "NV13"}, "NV12"),
        ({"strides": (63, 64)}, "stride"),
        ({"strides": (64,)}, "2 planes"),
        ({"offsets": (0, 10)}, "overlap"),
        ({"matrix": "bt2100"}, "bt601, bt709, bt2020"),
        ({"range": "tv-ish"}, "limited, full"),
        ({"rotation": 45}, "0, 90, 180, 270"),
    ],
)
def test_a_bad_image_is_refused(segment, arguments, words):
    with pytest.raises(neat.InvalidArgumentError, match=words):
        segment.alloc(4096).image(**{"width": 64, "height": 32, "format": "NV12", **arguments})


def test_dlpack_refuses_with_a_buffer_error_that_is_also_neats():
    with neat.Segment.create("closed", "1M", cpu="explicit") as segment:
        with pytest.raises(BufferError, match="CPU level") as refusal:
            np.from_dlpack(segment.tensor(4, "uint8"))
        assert isinstance(refusal.value, neat.AccessError)
    released = neat.Tensor.borrow(np.zeros(4))
    released.release()
    with pytest.raises(BufferError) as refusal:
        released.__dlpack__()
    assert isinstance(refusal.value, neat.ReleasedError)
