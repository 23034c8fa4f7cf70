"""Boxes into a batch. test_kernels.py checks the pixels of random boxes on every path."""

import numpy as np
import pytest
from PIL import Image

import neatctl as neat

RGB = np.random.default_rng(0).integers(1, 256, (90, 120, 3), np.uint8)


@pytest.fixture
def frame():
    return neat.Tensor.borrow(RGB, "RGB")


@pytest.mark.parametrize("threads", [1, 3])
def test_each_box_fills_its_item_and_the_rest_are_left(frame, threads):
    corners = [(0, 0), (7, 3), (103, 79), (50, 41)]
    boxes = [(x, y, x + 17, y + 11) for x, y in corners]
    batch = np.zeros((7, 11, 17, 3), np.uint8)
    affines = neat.preprocess(frame, batch, regions=boxes, slot=1, threads=threads)
    for (x, y), item, affine in zip(corners, batch[1:5], affines, strict=True):
        np.testing.assert_array_equal(item, RGB[y : y + 11, x : x + 17])
        assert affine.to_source([(0, 0), (17, 11)]).tolist() == [[x, y], [x + 17, y + 11]]
        assert affine.source_size == (120, 90)
    assert not batch[[0, 5, 6]].any()


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("box", [(10.25, 7.5, 81.75, 60.125), (31, 33, 36.5, 35)])
def test_a_fractional_box_is_pillows(box, interpolation):
    pixels, out = 64 + RGB // 2, np.empty((1, 24, 20, 3), np.uint8)
    options = {"fit": "stretch", "antialias": True, "interpolation": interpolation}
    neat.preprocess(neat.Tensor.borrow(pixels, "RGB"), out, regions=[box], **options)
    theirs = Image.fromarray(pixels).resize((20, 24), Image.Resampling[interpolation.upper()], box)
    assert abs(out[0].astype(int) - theirs).max() <= 1


def test_a_box_is_clipped_to_the_frame(frame):
    batch = np.empty((2, 20, 30, 3), np.uint8)
    boxes = np.array([(-15, -5, 30, 20), (90, 70, 1e30, 95)], np.float32)
    neat.preprocess(frame, batch, regions=boxes, fit="stretch")
    np.testing.assert_array_equal(batch, [RGB[:20, :30], RGB[70:, 90:]])


@pytest.mark.parametrize("fit", ["letterbox", "stretch", "crop"])
@pytest.mark.parametrize("box", [(5, 5, 5, 40), (200, 5, 300, 40), (0, 0, 1e-300, 9)])
def test_a_box_with_nothing_in_it_gives_padding(frame, box, fit):
    batch = np.empty((1, 3, 8, 8), np.uint8)
    [affine] = neat.preprocess(frame, batch, regions=[box], fit=fit, pad=9)
    assert (batch == 9).all()
    assert affine.content == (0, 0, 0, 0)
    assert affine.to_source((3, 3)).tolist() == [min(box[0], 120), box[1]]


@pytest.mark.parametrize("none", [[], np.empty((0, 4))])
@pytest.mark.parametrize("slots", [0, 2])
def test_no_boxes_write_nothing(frame, none, slots):
    batch = np.zeros((slots, 3, 8, 8), np.float32)
    assert neat.preprocess(frame, batch, regions=none) == []
    assert not batch.any()


def test_one_bad_box_writes_nothing(frame):
    batch = np.zeros((2, 3, 8, 8), np.float32)
    with pytest.raises(neat.InvalidArgumentError, match="box 1"):
        neat.preprocess(frame, batch, regions=[(0, 0, 9, 9), (9, 9, 0, 0)])
    assert not batch.any()


@pytest.mark.parametrize("tile", [None, (8, 16)])
@pytest.mark.parametrize("options", [{}, {"regions": [(0, 0, 120, 90)]}])
def test_a_slot_gets_what_a_tensor_of_its_own_would(segment, frame, tile, options):
    form = {"dtype": "int8", "quant": (0.01, -100), "tile": tile}
    alone, batch = segment.tensor((1, 3, 20, 20), **form), segment.tensor((4, 3, 20, 20), **form)
    np.asarray(batch)[...] = 0
    neat.preprocess(frame, alone)
    neat.preprocess(frame, batch, slot=2, **options)
    np.testing.assert_array_equal(np.asarray(batch)[2:3], alone)
    assert not np.asarray(batch)[[0, 1, 3]].any()


def test_the_items_of_a_batch_may_lie_apart(frame):
    array = np.zeros((6, 9, 12, 3), np.uint8)
    neat.preprocess(frame, array[::2], regions=[(0, 0, 12, 9), (1, 1, 13, 10)], slot=1)
    np.testing.assert_array_equal(array[2::2], [RGB[:9, :12], RGB[1:10, 1:13]])
    assert not array[[0, 1, 3, 5]].any()
    with pytest.raises(neat.InvalidArgumentError, match="negative"):
        neat.preprocess(frame, array[::-1], slot=0)
