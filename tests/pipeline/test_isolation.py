"""No source or stage changes bytes that another has yet to read."""

import ctypes

import numpy as np
import pytest
from support import media

import neatctl as neat

COUNT = 12
borrow = neat.Tensor.borrow


def refilled(_):
    array = np.empty(4, "uint8")
    for level in range(COUNT):
        array[:] = level
        yield borrow(array)


def views_of_a_ring(_):
    ring = np.empty((2, 4), "uint8")
    for level in range(COUNT):
        ring[level % 2] = level
        yield borrow(ring[level % 2])


def read_into(_):
    def read(level, into):
        into = np.empty(4, "uint8") if into is None else into
        into[:] = level
        return into

    array = None
    for level in range(COUNT):
        array = read(level, array)
        yield borrow(array)


def read_again_after_an_error(_):
    for level in range(COUNT):
        try:
            array = np.zeros(4, "uint8") if not level else [][0]
        except IndexError:
            array[:] = level
        yield borrow(array)


def fresh_at_first(_):
    yield borrow(np.zeros(4, "uint8"))
    array = np.empty(4, "uint8")
    for level in range(1, COUNT):
        array[:] = level
        yield borrow(array)


def a_bytearray(_):
    data = bytearray(4)
    for level in range(COUNT):
        data[:] = [level] * 4
        yield borrow(data)


def a_pointer(_):
    memory = (ctypes.c_uint8 * 4)()
    for level in range(COUNT):
        ctypes.memset(memory, level, 4)
        yield borrow(np.asarray((ctypes.c_uint8 * 4).from_address(ctypes.addressof(memory))))


def one_neat_tensor(segment):
    tensor = segment.tensor(4, "uint8")
    for level in range(COUNT):
        np.asarray(tensor)[:] = level
        yield tensor


def views_of_one_neat_buffer(segment):
    buffer = segment.alloc(4)
    for level in range(COUNT):
        buffer.map().array[:] = level
        yield buffer.tensor(4, "uint8")


def fresh(_):
    for level in range(COUNT):
        yield borrow(np.full(4, level, "uint8"))


def fresh_in_variables(_):
    def capture():
        for level in range(COUNT):
            ok, array = True, np.full(8, level, "uint8")
            if ok:
                yield array

    for _, array in enumerate(capture()):
        tensor = borrow(array[2:6])
        yield tensor


def read_only(_):
    arrays = np.repeat(np.arange(COUNT, dtype="uint8"), 4).reshape(-1, 4)
    arrays.flags.writeable = False
    yield from map(borrow, arrays)


def from_a_pool(segment):
    with segment.pool(COUNT, shape=4, dtype="uint8") as pool:
        for level in range(COUNT):
            tensor = pool.acquire()
            with tensor.map(neat.MapMode.WRITE) as mapping:
                array = mapping.array
                array[:] = level
            yield tensor


class Capture(neat.Source):
    def __init__(self, tensors):
        self.tensors = tensors

    def samples(self):
        tensors, self.tensors = self.tensors, None
        for tensor in tensors:
            yield neat.Sample(tensors=[tensor])


def run(tensors, **options):
    with neat.ConversionTraceCollector() as trace:
        samples = list(neat.Pipeline(Capture(tensors), media.Custom(), **options))
    assert [np.asarray(s.tensors[0]).tolist() for s in samples] == [[n] * 4 for n in range(COUNT)]
    return trace.transfers


@pytest.mark.parametrize(
    "source",
    [
        refilled,
        views_of_a_ring,
        read_into,
        read_again_after_an_error,
        fresh_at_first,
        a_bytearray,
        a_pointer,
        one_neat_tensor,
        views_of_one_neat_buffer,
    ],
)
def test_memory_that_the_source_reuses_is_copied_and_recorded(segment, source):
    assert run(source(segment)) == COUNT - (source is fresh_at_first)


@pytest.mark.parametrize("source", [fresh, fresh_in_variables, read_only, from_a_pool])
def test_fresh_or_read_only_memory_is_never_copied(segment, source):
    assert run(source(segment)) == 0


def test_strict_names_the_way_out():
    with pytest.raises(neat.PlanError, match="Yield new memory for each frame"):
        run(refilled(None), policy=neat.ConversionPolicy.STRICT)


def test_a_buffer_that_comes_again_through_another_hold_is_refused(segment):
    tensor = segment.tensor(4, "uint8")
    with pytest.raises(neat.PlanError, match="can overwrite"):
        run(tensor.share() for _ in range(COUNT))


def test_a_stage_that_keeps_its_own_output_is_refused():
    array = np.zeros(4, "uint8")

    def work(_, outputs):
        outputs[0] = borrow(array)

    stage = media.Custom(work, writes=neat.TensorSpec(4, "uint8"), allocator="me")
    with pytest.raises(neat.PlanError, match="Custom can overwrite"):
        list(neat.Pipeline(Capture(fresh(None)), stage))


def pooled():
    return media.Custom(lambda _, out: out[0].poke(0, 1), writes=neat.TensorSpec(4, "uint8"))


@pytest.mark.parametrize(
    "write",
    [
        lambda tensor: tensor.map(neat.MapMode.WRITE),
        lambda tensor: tensor.map().array.fill(0),
        lambda tensor: np.asarray(tensor).fill(0),
        lambda tensor: tensor.share().poke(0, 0),
    ],
)
@pytest.mark.parametrize("before", [list, lambda: [pooled()], lambda: [media.Custom(in_place=1)]])
def test_only_a_stage_that_says_in_place_writes_to_its_input(before, write):
    def count(**contract):
        stage = media.Custom(lambda sample, _: write(sample.tensors[0]), **contract)
        return len(list(neat.Pipeline(Capture(fresh(None)), *before(), stage)))

    assert count(in_place=True) == COUNT
    with pytest.raises(neat.AccessError, match="in_place=True"):
        count()


@pytest.mark.parametrize(("holds", "in_place"), [(0, False), (1, False), (1, True)])
def test_the_application_may_write_unless_a_stage_still_reads(holds, in_place):
    stages = Capture(fresh(None)), pooled(), media.Custom(holds=holds)
    pipe = neat.Pipeline(*stages, application=neat.MemoryContract(in_place=in_place))
    assert {sample.tensors[0].readonly for sample in pipe} == {bool(holds) and not in_place}


@pytest.mark.parametrize("field", ["frame", "tensors"])
def test_a_stage_cannot_pass_tensors_on_behind_the_plan(field):
    other = borrow(media.solid(0, 8, 8), "RGB") if field == "frame" else [borrow(np.zeros(9))]
    stage = media.Custom(lambda sample, _: setattr(sample, field, other))
    with pytest.raises(neat.PlanError, match="Custom replaced the sample's"):
        list(neat.Pipeline(Capture(fresh(None)), stage))
