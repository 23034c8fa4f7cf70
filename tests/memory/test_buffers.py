import errno
import mmap
import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.processes import Child

import neatctl as neat
from neatctl import MapMode

PAGE = mmap.PAGESIZE


def is_budget(segment):
    """Such a segment's buffers lie anywhere, so all that is free is one run."""
    return segment.backing.startswith(("dmabuf:", "ion:"))


def test_the_triple(segment):
    with segment.alloc("1K") as buffer, buffer.map(MapMode.READ, 5) as mapping:
        assert buffer.triple == (buffer.buffer_id, None, mapping.array.ctypes.data - 5)
        assert buffer.vaddr % PAGE == 0
        assert (buffer.nbytes, buffer.segment, buffer.readonly) == (1024, segment, False)


def test_numpy_is_told_that_a_buffer_is_not_an_array(segment):
    with pytest.raises(neat.InvalidArgumentError, match=r"\.tensor\(\)"):
        np.asarray(segment.alloc(1))


def test_a_constructor_takes_no_number_for_an_address(segment):
    with pytest.raises(TypeError, match=r"Segment\.alloc"):
        neat.TensorBuffer(4096, segment)
    with pytest.raises(TypeError, match=r"Channel\.publisher"):
        neat.Publisher("cam0", 16)


def test_ids_are_never_reused(segment):
    ids = [segment.alloc(1).buffer_id for _ in range(200)]
    assert len(set(ids)) == 200
    with pytest.raises(neat.NotFoundError, match=str(ids[0])):
        segment.buffer(ids[0])


def test_a_new_buffer_hides_the_last_owners_bytes(name):
    segment = neat.Segment.create(name, 4 * PAGE)
    with segment.alloc(2 * PAGE) as buffer, buffer.map(MapMode.WRITE) as mapping:
        mapping.array[:] = 0xAA
    with segment.alloc(4 * PAGE) as buffer, buffer.map(MapMode.READ) as mapping:
        assert not mapping.array.any()


def test_release_may_be_repeated_and_use_after_it_is_named(segment):
    buffer = segment.alloc(1)
    second = buffer.share()
    buffer.release()
    buffer.release()
    assert segment.status().buffers == 1
    for use in (buffer.map, lambda: buffer.triple, buffer.share, lambda: buffer.tensor(1, "u1")):
        with pytest.raises(neat.ReleasedError, match=str(second.buffer_id)):
            use()
    second.release()
    assert segment.status().buffers == 0


def test_a_kept_traceback_does_not_keep_the_buffer(name):
    segment = neat.Segment.create(name, PAGE, cpu="none")
    with pytest.raises(neat.AccessError) as caught, segment.alloc(1) as buffer:
        buffer.map()
    assert caught.value.errno == errno.EACCES
    assert segment.status().buffers == 0


def test_a_full_segment_tells_free_from_largest_run_and_names_holders(name):
    segment = neat.Segment.create(name, "5MiB")
    buffers = [segment.alloc("1MiB") for _ in range(5)]
    buffers[1].release()
    buffers[3].release()
    with pytest.raises(neat.SegmentFullError) as caught:
        segment.alloc("3MiB")
    run = 2 if is_budget(segment) else 1
    assert str(caught.value) == (
        f"segment '{name}' has no room for 3.0 MiB: 2.0 MiB free, largest run {run}.0 MiB.\n"
        f"3 buffers are held by pid {os.getpid()} (this process). See: neatctl segments show {name}"
    )
    buffers[2].release()
    assert segment.alloc("3MiB").nbytes == 3 << 20
    with pytest.raises(neat.SegmentFullError, match=r"whole size is 5\.0 MiB"):
        segment.alloc("1EiB")


@pytest.mark.parametrize("nbytes", [0, -1, 2**64, 1.0, "lots"])
def test_a_bad_buffer_size_is_refused(segment, nbytes):
    with pytest.raises(neat.InvalidArgumentError, match="size"):
        segment.alloc(nbytes)


def test_carving_never_overlaps_and_fails_only_without_a_run(name):
    pages = 200
    segment = neat.Segment.create(name, pages * PAGE)

    @settings(max_examples=25)
    @given(st.lists(st.integers(-8, 90), min_size=10, max_size=30))
    def check(steps):
        live = []
        for step in steps:
            taken = np.zeros(pages + 2, int)
            taken[[0, -1]] = 1
            for status in neat.buffers(name):
                first = taken.argmin() if is_budget(segment) else 1 + status.offset // PAGE
                taken[first:][: -(-status.nbytes // PAGE)] += 1
            longest = np.diff(np.flatnonzero(taken)).max() - 1
            status = segment.status()
            assert taken.max() == 1
            assert (status.used, status.largest_free) == ((taken.sum() - 2) * PAGE, longest * PAGE)
            if step > longest:
                with pytest.raises(neat.SegmentFullError):
                    segment.alloc(step * PAGE - 1)
            elif step > 0:
                live.append(segment.alloc(step * PAGE - 1))
            elif live:
                del live[step % len(live)]

    check()
    assert segment.status().largest_free == segment.size


def test_switching_between_two_sizes_does_not_fragment(name):
    segment = neat.Segment.create(name, 16 * PAGE)
    for turn in range(1000):
        segment.pool(4, nbytes=(1, 4)[turn % 2] * PAGE).close()
    assert segment.status().largest_free == segment.size


def test_another_process_holds_a_buffer_by_its_id(segment):
    def reader():
        buffer_id = yield
        with neat.Segment.open(segment.name).buffer(buffer_id) as theirs:
            yield theirs.buffer_id
            yield theirs.tensor(1, "int64").peek(0)
        yield

    with Child(reader) as child:
        child.step()
        tensor = segment.tensor(1, "int64")
        assert child.step(tensor.buffer.buffer_id) == tensor.buffer.buffer_id
        (status,) = neat.buffers(segment.name)
        assert {holder.pid for holder in status.holders} == {os.getpid(), child.pid}
        tensor.poke(0, -7)
        tensor.release()
        assert child.step() == -7
        child.step()
        assert segment.status().used == 0


def test_opening_ones_own_buffer_is_a_second_hold(segment):
    first = segment.alloc(1)
    second = segment.buffer(first.buffer_id)
    first.release()
    assert segment.status().buffers == 1
    second.release()
    assert segment.status().buffers == 0


def test_an_engine_must_be_tagged_and_be_a_device(name):
    buffer = neat.Segment.create(name, PAGE, engines=["unbound:ro"]).alloc(1)
    assert buffer.paddr is None
    with pytest.raises(neat.AccessError, match="not in the tags"):
        buffer.paddr_for("other")
    with pytest.raises(neat.AccessError, match="read-only"), buffer.use("unbound", MapMode.WRITE):
        pass
    with pytest.raises(neat.BackendError, match="bind"), buffer.use("unbound", MapMode.READ):
        pass
