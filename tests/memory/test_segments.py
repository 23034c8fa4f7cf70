import errno
import itertools
import mmap
import os
import pickle

import pytest
from support.processes import Child

import neatctl as neat

PAGE = mmap.PAGESIZE


def listed(name):
    return [status for status in neat.segments() if status.name == name]


def test_a_segment_is_what_was_asked_for(name):
    with neat.Segment.create(name, PAGE + 1, "heap", "Explicit", ["dsp", "npu:ro"]) as segment:
        assert (segment.name, segment.size, segment.backing) == (name, 2 * PAGE, "heap")
        assert (segment.cpu, segment.engines) == ("explicit", ("dsp", "npu:ro"))
        with segment.alloc(1):
            (status,) = listed(name)
            assert status == segment.status() == neat.Segment.open(name).status()
    assert (status.used, status.largest_free, status.buffers) == (PAGE, PAGE, 1)
    assert (status.uid, status.permissions, status.persistent) == (os.geteuid(), 0o600, False)


@pytest.mark.parametrize(
    ("text", "nbytes"),
    [
        *((text, 16 << 20) for text in ["16M", "16 MiB", "16mb", "0x1000000", " 16MB\n", "16Mi"]),
        ("16\u00a0MiB", 16 << 20),
        ("16_777_216", 16 << 20),
        ("1.5G", 3 << 29),
        (".5k", 512),
        ("4096 bytes", 4096),
        ("010", 10),
    ],
)
def test_sizes_as_people_type_them(text, nbytes):
    assert neat.parse_size(text) == nbytes


@pytest.mark.parametrize(
    "size",
    [0, "0", -1, "-1", "1EiB", "99EiB", 2**64, "", "M", "1,5G", "1.5", "16X", 1.5, True, None],
)
def test_a_bad_size_is_refused(name, size):
    with pytest.raises(neat.InvalidArgumentError, match=r"size|too large"):
        neat.Segment.create(name, size)
    assert not listed(name)


@pytest.mark.parametrize("bad", ["", "../x", "a/b", ".a", "-a", "a b", "é", "a\0b", "x" * 64, 7])
def test_a_bad_name_is_refused(bad):
    with pytest.raises(neat.InvalidArgumentError, match="name"):
        neat.Segment.create(bad, PAGE)
    with pytest.raises(neat.InvalidArgumentError, match="name"):
        neat.Segment.open(bad)


def test_the_longest_name_works(name):
    longest = name.ljust(63, "x")
    with neat.Segment.create(longest, PAGE):
        assert listed(longest)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"cpu": "some"}, "direct, explicit, none"),
        ({"engines": ["a", "a:ro"]}, "twice"),
        ({"engines": ["a:rx"]}, "NAME:ro"),
        ({"engines": list("abcdefghi")}, "at most 8"),
        ({"engines": map(str, itertools.count())}, "at most 8"),
        ({"permissions": 0o755}, "0660"),
        ({"group": "no such group"}, "no group"),
        ({"backing": "floppy"}, "heap"),
    ],
)
def test_a_bad_option_says_the_way_out(name, options, words):
    with pytest.raises(neat.NeatError, match=words):
        neat.Segment.create(name, PAGE, **options)
    assert not listed(name)


def test_names_are_unique_and_must_exist(segment):
    with pytest.raises(neat.ExistsError, match=f"destroy {segment.name}") as caught:
        neat.Segment.create(segment.name, PAGE)
    assert caught.value.errno == errno.EEXIST
    with pytest.raises(neat.NotFoundError, match="segments list"):
        neat.Segment.open(segment.name + "x")


def test_a_transient_name_goes_with_its_last_handle_but_buffers_stay(name):
    first = neat.Segment.create(name, PAGE)
    second = neat.Segment.open(name)
    tensor = first.tensor(4, "int32")
    first.close()
    first.close()
    assert listed(name)
    second.close()
    assert not listed(name)
    tensor.poke(3, 9)
    with neat.Segment.create(name, PAGE) as successor:
        assert successor.tensor(4, "int32").peek(3) == 0
    assert tensor.peek(3) == 9
    with pytest.raises(neat.ReleasedError, match="closed"):
        first.alloc(1)


def test_a_transient_segment_goes_when_its_maker_is_killed(name):
    def maker():
        segment = neat.Segment.create(name, PAGE)
        yield segment.name

    with Child(maker) as child:
        assert listed(child.step())
    neat.Segment.create(name, PAGE).close()
    assert not listed(name)


def test_a_segment_stays_when_a_visitor_leaves(segment):
    def visitor():
        neat.Segment.open(segment.name).close()
        again = neat.Segment.open(segment.name)
        yield again.size

    with Child(visitor) as child:
        assert child.step() == segment.size
    assert listed(segment.name)


def test_a_persistent_segment_stays_until_destroyed(name):
    neat.Segment.create(name, PAGE, persistent=True).close()
    other = neat.Segment.open(name)
    assert other.persistent
    neat.Segment.open(name).destroy()
    assert not listed(name)
    with pytest.raises(neat.ReleasedError, match="destroyed"):
        other.alloc(1)


def test_an_old_handle_does_not_remove_its_successor(name):
    old = [neat.Segment.create(name, PAGE), neat.Segment.open(name), neat.Segment.open(name)]
    old[0].destroy()
    with neat.Segment.create(name, PAGE):
        old[1].close()
        old[2].destroy()
        assert listed(name)


def test_destroy_names_other_holders_and_can_be_forced(segment):
    def holder():
        tensor = neat.Segment.open(segment.name).tensor(1, "uint8")
        tensor.poke(0, 5)
        yield
        yield tensor.peek(0)

    with Child(holder) as child:
        child.step()
        with pytest.raises(neat.BusyError, match=f"1 buffer is held by pid {child.pid}"):
            segment.destroy()
        segment.destroy(force=True)
        assert not listed(segment.name)
        assert child.step() == 5


def test_pickling_a_handle_says_what_to_send_instead(segment):
    with pytest.raises(TypeError, match="Send its name"):
        pickle.dumps(segment)
