"""Tensor.to, clone, contiguous and narrow."""

import numpy as np
import pytest

import neatctl as neat

READ = neat.MapMode.READ
VALUES = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


@pytest.fixture
def segment(name):
    with neat.Segment.create(name, "1M") as segment:
        yield segment


def planes(tensor):
    with tensor.map(READ) as mapping:
        return [plane.tolist() for plane in mapping.planes]


def test_each_copy_is_recorded_and_what_needs_none_is_shared(segment):
    strided = neat.Tensor.borrow(VALUES[:, ::-1, ::2])
    with neat.ConversionTraceCollector() as trace:
        moved = strided.to(segment.name)
        copies = moved, strided.contiguous(), moved.share(readonly=True).clone()
        same = moved.to(segment), moved.contiguous()
    assert [(r.stage, r.kind.name, r.bytes_copied) for r in trace.records] == [
        ("Tensor.to", "TRANSFER", 48),
        ("Tensor.contiguous", "PACK", 48),
        ("Tensor.clone", "TRANSFER", 48),
    ]
    assert [copy.segment and copy.segment.name for copy in copies] == [
        *(segment.name, None, segment.name)
    ]
    assert {each.buffer.buffer_id for each in same} == {moved.buffer.buffer_id}
    for copy in copies:
        array = np.asarray(copy)
        assert array.flags.c_contiguous
        assert np.array_equal(array, VALUES[:, ::-1, ::2])
        array[...] = -1
    assert VALUES.min() == 0


def test_a_clone_keeps_its_form_even_if_the_segment_is_full(segment):
    tiled = segment.tensor((1, 3, 5, 5), "int8", quant=(0.5, 3), tile=(4, 4))
    tiled.poke((0, 2, 4, 1), 7)
    roomy = tiled.clone()
    with segment.alloc(segment.status().largest_free):
        plain = tiled.clone()
        with pytest.raises(neat.SegmentFullError):
            plain.to(segment)
    assert (roomy.borrowed, plain.borrowed) == (False, True)
    for copy in roomy, plain:
        assert (copy.shape, copy.quant, copy.tile) == (tiled.shape, (0.5, 3), (4, 4))
        assert copy.peek((0, 2, 4, 1)) == 7


@pytest.mark.parametrize("format", ["NV12", "I420", "YUYV", "P010", "RGB"])
def test_a_picture_loses_its_padding_and_keeps_its_tags(segment, format):
    count = len(neat.TensorSpec.picture(7, 5, format).image.strides)
    padded = segment.image(7, 5, format, [64] * count, matrix="bt601", rotation=90)
    np.asarray(padded)[...] = np.random.default_rng(0).integers(0, 256, padded.shape)
    packed = padded.contiguous()
    with segment.alloc(segment.status().largest_free):
        plain = padded.clone()
    for copy in packed, plain, plain.clone(), plain.to(segment):
        assert planes(copy) == planes(padded)
        assert (copy.image.matrix, copy.image.rotation) == ("bt601", 90)
        with neat.zero_copy():
            copy.contiguous()


def test_a_forbidden_copy_leaves_nothing_behind(segment):
    class Keep(neat.Stage):
        def process(self, sample, outputs):
            sample.tensors[0].to(segment)

    class One(neat.Source):
        def samples(self):
            yield neat.Sample(tensors=[neat.Tensor.borrow(VALUES).share(readonly=True)])

    with pytest.raises(neat.CopyError, match=r"Tensor\.to"), neat.zero_copy():
        neat.Tensor.borrow(VALUES).to(segment)
    with pytest.raises(neat.PlanError, match=r"STRICT .* Tensor\.to"):
        list(neat.Pipeline(One(), Keep(), policy=neat.ConversionPolicy.STRICT))
    assert segment.status().used == 0


def test_narrow_views_items_and_keeps_their_buffer(segment):
    for make in neat.Tensor.borrow, lambda array: neat.Tensor.borrow(array).to(segment):
        whole = make(VALUES.copy())
        second = whole.narrow(1, 1)
        whole.poke((1, 0, 0), -5)
        with pytest.raises(neat.InvalidArgumentError, match="length"):
            whole.narrow(1, 2)
        assert whole.share(readonly=True).narrow(0, 2).readonly
        del whole
        assert np.asarray(second)[0, 0].tolist() == [-5, 13, 14, 15]
