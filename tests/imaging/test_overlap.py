"""An output that would overwrite its input is refused, and one that only lies close is not."""

import errno

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from imaging.drivers import new_struct

import neatctl as neat
from neatctl._native import ffi, lib

SIDE = 8


@settings(max_examples=200)
@given(
    starts=st.tuples(*[st.integers(0, 8)] * 4),
    step=st.sampled_from([1, -1, 2]),
    regions=st.sampled_from([None, [(0, 0, 2, 2)]]),
)
def test_two_views_of_an_array_are_refused_only_if_they_share_a_byte(starts, step, regions):
    canvas = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
    y, x, v, u = starts
    source, out = canvas[y : y + 7, x : x + 4][::step], canvas[v : v + 8 : 2, u : u + 5]
    before = canvas.copy()
    if np.shares_memory(source, out):
        with pytest.raises(neat.InvalidArgumentError, match="overlaps"):
            neat.preprocess(neat.Tensor.borrow(source, "RGB"), out, regions=regions)
        np.testing.assert_array_equal(canvas, before)
    else:
        neat.preprocess(neat.Tensor.borrow(source, "RGB"), out, regions=regions)


@pytest.fixture(params=["one hold", "a second mapping"])
def twice(request, segment):
    """Two holds on one buffer."""
    buffer = segment.alloc(8192)
    if request.param == "one hold":
        yield buffer, buffer
        return
    with neat.Segment.open(segment.name) as again:
        other = again.buffer(buffer.buffer_id)
        assert other.vaddr != buffer.vaddr
        yield buffer, other


@pytest.mark.parametrize("borrowed", [False, True])
def test_preprocess_refuses_an_output_on_any_plane(twice, borrowed):
    image = twice[0].image(SIDE, SIDE, "NV12", offsets=(0, 4096))
    if borrowed:
        image = neat.Tensor.borrow(list(image.map().planes), "NV12")

    def run(offset, **options):
        out = twice[1].tensor((2, 3, 4, 4), "uint8", offset=offset)
        neat.preprocess(image, np.asarray(out) if borrowed else out, **options)

    for offset in 63, 4096 - 47, 4096 + 31:
        with pytest.raises(neat.InvalidArgumentError, match="overlaps"):
            run(offset, slot=0)
    for offset in 64, 4096 - 48, 4096 + 32:
        run(offset, slot=0)
    with pytest.raises(neat.InvalidArgumentError, match="overlaps"):
        run(4096 - 48, regions=[(0, 0, 4, 4)] * 2)


@pytest.mark.parametrize("tile", [None, (4, 4)])
def test_detessellate_refuses_an_output_on_any_item(twice, tile):
    shape = 2, 1, SIDE, SIDE
    tensor = twice[0].tensor(shape, "int8", offset=1024, quant=(0.5, 0), tile=tile)
    for offset in 1024 - 508, 1024, 1024 + 124:
        with pytest.raises(neat.InvalidArgumentError, match="overlaps"):
            neat.detessellate(tensor, twice[1].tensor(shape, "float32", offset=offset))
    for offset in 1024 - 512, 1024 + 128:
        neat.detessellate(tensor, twice[1].tensor(shape, "float32", offset=offset))


def test_detessellate_refuses_a_reversed_view_of_its_output():
    array = np.arange(8, dtype=np.float32)
    with pytest.raises(neat.InvalidArgumentError, match="overlaps"):
        neat.detessellate(neat.Tensor.borrow(array[5:1:-1]), array[:4])


def test_detessellate_refuses_it_in_c(twice):
    tensor = new_struct("neat_tensor", dtype=lib.NEAT_DTYPE_INT8, channels=1, height=4, width=4)
    data = ffi.cast("char *", twice[0].vaddr)
    floats = ffi.cast("float *", twice[1].vaddr)
    assert lib.neat_detessellate(tensor, data, floats + 3) == -errno.EINVAL
    assert lib.neat_detessellate(tensor, data, floats + 4) == 0
