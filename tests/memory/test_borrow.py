import gc
import weakref

import av
import numpy as np
import pytest

import neatctl as neat
from neatctl import MapMode, Tensor


def test_an_array_is_borrowed_in_place_and_kept_alive():
    array = np.arange(24, dtype="float32").reshape(2, 3, 4)
    source = weakref.ref(array.base)
    tensor = Tensor.borrow(array.T[::-1])
    assert (tensor.borrowed, tensor.buffer, tensor.segment) == (True, None, None)
    tensor.poke((0, 0, 0), -1)
    assert array[0, 0, 3] == tensor.peek((0, 0, 0)) == -1
    del array
    assert np.asarray(tensor)[3, 2, 1] == 20
    tensor.release()
    assert source() is None
    with pytest.raises(neat.ReleasedError):
        tensor.map()


def test_read_only_memory_stays_so():
    tensor = Tensor.borrow(b"abc")
    assert tensor.readonly
    assert not np.asarray(tensor).flags.writeable
    with pytest.raises(neat.AccessError, match="read-only"):
        tensor.poke(0, 1)


BYTES = np.arange(144, dtype="uint8")


@pytest.mark.parametrize(
    ("source", "format", "size", "starts"),
    [
        (BYTES.reshape(6, 8, 3)[::-1, 2:6], "RGB", (4, 6), [126]),
        (BYTES.reshape(3, 6, 8), "RGBP", (8, 6), [0, 48, 96]),
        (BYTES.reshape(12, 12), "I420", (12, 8), [0, 96, 120]),
        (BYTES.reshape(12, 12)[:, :8], "NV12", (8, 8), [0, 96]),
        (BYTES.reshape(9, 8, 2), "YUYV", (8, 9), [0]),
        ([BYTES[:15].reshape(3, 5), BYTES[20:32].reshape(2, 3, 2)], "NV21", (5, 3), [0, 20]),
    ],
)
def test_the_planes_of_an_array_are_found(source, format, size, starts):
    image = Tensor.borrow(source, format)
    assert (image.image.width, image.image.height) == size
    with image.map(MapMode.READ) as mapping:
        assert [plane.flat[0] for plane in mapping.planes] == starts
        assert [each - BYTES.ctypes.data for each in mapping.plane_addresses] == starts


@pytest.mark.parametrize(
    ("source", "format", "words"),
    [
        ([1, 2], None, "without a copy"),
        (np.array([None]), None, "dtype"),
        (BYTES.reshape(6, 8, 3)[..., ::-1], "RGB", "side by side"),
        (BYTES.reshape(12, 12).T, "GRAY8", "side by side"),
        (BYTES.reshape(6, 6, 4), "RGB", r"needs uint8 \(6, 6, 3\)"),
        (np.zeros((4, 4, 3), "float32"), "RGB", "needs uint8"),
        (BYTES.reshape(16, 9), "NV12", "planes of NV12"),
        ([BYTES.reshape(12, 12)], "NV12", "needs"),
        ([], "NV12", "not a plane"),
    ],
)
def test_what_cannot_be_borrowed_is_refused(source, format, words):
    with pytest.raises(neat.InvalidArgumentError, match=words):
        Tensor.borrow(source, format)


def test_a_frame_is_read_only_and_outlives_its_tensor():
    frame = av.VideoFrame.from_ndarray(BYTES.reshape(12, 12).copy(), format="yuv420p")
    tensor = Tensor.borrow(frame)
    with pytest.raises(neat.AccessError, match="read-only"):
        tensor.map(MapMode.WRITE)
    with tensor, tensor.map() as mapping:
        assert mapping.plane_addresses == tuple(plane.buffer_ptr for plane in frame.planes)
        y = mapping.planes[0]
    del frame
    gc.collect()
    assert y.ravel().tolist() == list(range(96))
    with pytest.raises(ValueError, match="WRITEABLE"):
        y.flags.writeable = True


def test_borrowing_leaves_no_cycle_to_keep_a_frame():
    Tensor.borrow(av.VideoFrame(16, 16, "nv12"))
    gc.collect()
    Tensor.borrow(av.VideoFrame(16, 16, "nv12")).map().close()
    assert gc.collect() == 0


@pytest.mark.parametrize(
    ("size", "format", "tags", "overrides", "expected"),
    [
        ((720, 576), "yuv420p", (2, 0), {}, ("bt601", "limited", ("matrix", "range"))),
        ((1280, 544), "yuv420p", (2, 0), {}, ("bt709", "limited", ("matrix", "range"))),
        ((64, 64), "yuv420p10le", (9, 2), {}, ("bt2020", "full", ())),
        ((1280, 720), "yuvj420p", (5, 0), {}, ("bt601", "full", ())),
        ((64, 64), "nv12", (1, 1), {"matrix": "bt601", "range": "full"}, ("bt601", "full", ())),
    ],
)
def test_colour_comes_from_overrides_then_tags_then_size(size, format, tags, overrides, expected):
    frame = av.VideoFrame(*size, format)
    frame.colorspace, frame.color_range = tags
    image = Tensor.borrow(frame, **overrides).image
    assert (image.matrix, image.range, image.assumed) == expected


def test_a_frame_of_another_format_says_how_to_convert():
    with pytest.raises(neat.UnsupportedError, match="reformat"):
        Tensor.borrow(av.VideoFrame(8, 8, "pal8"))


@pytest.mark.parametrize("transfer", ["PQ", "Hlg"])
def test_a_transfer_in_capitals_has_the_same_defaults(transfer):
    frame = av.VideoFrame(16, 16, "yuv420p10le")
    image = neat.Tensor.borrow(frame, transfer=transfer).image
    assert image == neat.Tensor.borrow(frame, transfer=transfer.lower()).image
    assert image.matrix == "bt2020"
