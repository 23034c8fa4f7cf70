import gc
import mmap
import pickle

import numpy as np
import pytest

import neatctl as neat
from neatctl import MapMode

PAGE = mmap.PAGESIZE


def test_a_ranged_write_keeps_the_other_bytes(segment):
    buffer = segment.alloc(10)
    with buffer.map(MapMode.WRITE) as mapping:
        mapping.array[:] = 1
    with buffer.map(MapMode.WRITE, offset=3, length=2) as mapping:
        mapping.array[:] = 2
    with buffer.map(MapMode.READ, offset=2) as mapping:
        assert mapping.array.tolist() == [1, 2, 2, 1, 1, 1, 1, 1]


def test_a_read_mapping_cannot_be_made_writable(segment):
    for item in (segment.alloc(8), segment.tensor(2, "float32")):
        with item.map(MapMode.READ) as mapping, pytest.raises(ValueError, match="WRITEABLE"):
            mapping.array.flags.writeable = True


@pytest.mark.parametrize(
    "arguments",
    [
        {"offset": 10},
        {"offset": -1},
        {"length": 0},
        {"offset": 5, "length": 6},
        {"length": 2**64},
        {"mode": 0},
        {"mode": "r"},
        {"timeout": -1},
        {"timeout": float("nan")},
    ],
)
def test_a_bad_map_is_refused(segment, arguments):
    with pytest.raises(neat.InvalidArgumentError, match=list(arguments)[-1]):
        segment.alloc(10).map(**arguments)


def test_a_closed_mapping_says_so(segment):
    mapping = segment.alloc(1).map()
    mapping.close()
    mapping.close()
    assert segment.status().buffers == 0
    with pytest.raises(neat.ReleasedError, match="closed"):
        mapping.array  # noqa: B018


OUTSIDE_A_MAPPING = [lambda t: t.peek(0), lambda t: t.poke(0, 1), np.asarray, np.from_dlpack]


@pytest.mark.parametrize("touch", OUTSIDE_A_MAPPING)
@pytest.mark.parametrize("cpu", ["explicit", "none"])
def test_only_direct_allows_access_outside_a_mapping(name, cpu, touch):
    tensor = neat.Segment.create(name, PAGE, cpu=cpu).tensor(4, "uint8")
    with pytest.raises(neat.AccessError, match=f"CPU level is {cpu}"):
        touch(tensor)


def test_explicit_has_an_address_only_inside_a_mapping(name):
    buffer = neat.Segment.create(name, PAGE, cpu="explicit").alloc(4)
    assert buffer.vaddr is None
    with buffer.map() as mapping:
        view = mapping.array
        assert buffer.vaddr == mapping.address == view.ctypes.data
    assert buffer.vaddr is None


def test_none_is_never_mapped(name):
    buffer = neat.Segment.create(name, PAGE, cpu="none").alloc(4)
    assert buffer.vaddr is None
    with pytest.raises(neat.AccessError, match="cpu=explicit"):
        buffer.map(MapMode.READ)


def mapped_view(tensor):
    with tensor.map() as mapping:
        return mapping.array[::2]


@pytest.mark.parametrize("view_of", [mapped_view, np.asarray, np.from_dlpack])
def test_a_view_outlives_everything_and_shows_no_other_frame(name, view_of):
    segment = neat.Segment.create(name, PAGE)
    other = neat.Segment.open(name)
    with segment, segment.tensor(8, "int32") as tensor:
        tensor.poke(0, 42)
        view = view_of(tensor)
    del segment, tensor
    gc.collect()
    with pytest.raises(neat.SegmentFullError):
        other.alloc(1)
    assert view[0] == 42
    del view
    view = np.asarray(other.tensor(8, "int32"))
    other.destroy()
    view[:] = 3
    assert view.sum() == 24


def test_strict_names_the_view_that_a_device_would_make_stale(name, monkeypatch):
    monkeypatch.setenv("NEAT_STRICT", "1")
    buffer = neat.Segment.create(name, PAGE, engines=["unbound"]).alloc(100)
    with buffer.map(MapMode.READ, 10, 20) as mapping:
        view = mapping.array
    words = r"bytes 10 to 30, made at .*test_mappings\.py:\d+"
    # No view of uncached memory goes stale on any board, so there is no bug to find.
    error = neat.BackendError if buffer.segment.status().uncached else neat.BusyError
    with pytest.raises(error) as refusal, buffer.use("unbound", MapMode.WRITE):
        pass
    assert error is neat.BackendError or refusal.match(words)
    # These get as far as finding that no device has that name.
    with pytest.raises(neat.BackendError), buffer.use("unbound", MapMode.WRITE, offset=30):
        pass
    del view
    with pytest.raises(neat.BackendError), buffer.use("unbound", MapMode.WRITE):
        pass


def test_strict_names_the_line_that_pickled_a_tensor_out_of_band(name, monkeypatch):
    monkeypatch.setenv("NEAT_STRICT", "1")
    buffer = neat.Segment.create(name, PAGE, engines=["unbound"]).alloc(100)
    views = []
    pickle.dumps(buffer, 5, buffer_callback=views.append)
    error = neat.BackendError if buffer.segment.status().uncached else neat.BusyError
    with pytest.raises(error) as refusal, buffer.use("unbound", MapMode.WRITE):
        pass
    assert error is neat.BackendError or refusal.match(r"made at .*test_mappings\.py:\d+")
