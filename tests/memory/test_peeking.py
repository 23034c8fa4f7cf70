"""Looking at a segment changes nothing for its users, on either backend."""

import pytest
from support.commands import call

import neatctl as neat
from neatctl._native import check, ffi, lib
from neatctl.admin import listing


def handles(handle):
    usage = ffi.new("struct neat_segment_usage *")
    check(lib.neat_segment_get_usage(handle, usage))
    return usage.handles


@pytest.mark.parametrize("command", ["segments list", "segments show {}", "buffers list {}"])
def test_a_name_is_free_again_while_a_command_looks_at_it(name, command, monkeypatch):
    adopt, stalled = listing.adopt, []

    def adopt_and_stall(*arguments):
        stalled.append(adopt(*arguments))
        return stalled[-1]

    monkeypatch.setattr(listing, "adopt", adopt_and_stall)
    with neat.Segment.create(name, "1M"):
        assert call(*command.format(name).split()).exit_code == 0
    neat.Segment.create(name, "2M").close()


def test_a_peek_is_not_counted_and_gives_no_buffers(segment):
    peek, out = listing.peek_segment(segment.name), ffi.new("struct neat_buffer **")
    with segment.alloc(64) as buffer:
        assert handles(peek) == 1
        with pytest.raises(neat.AccessError, match="only peeks"):
            check(lib.neat_buffer_alloc(peek, 64, out))
        with pytest.raises(neat.AccessError, match="only peeks"):
            check(lib.neat_buffer_open(peek, buffer.buffer_id, out))


def test_only_an_idle_segment_is_destroyed_if_idle(name):
    segment = neat.Segment.create(name, "1M", persistent=True)
    peek, buffer = listing.peek_segment(name), segment.alloc(64)
    for end_a_use in (segment.close, buffer.release):
        with pytest.raises(neat.BusyError, match="is in use"):
            check(lib.neat_segment_destroy_if_idle(peek))
        end_a_use()
    del segment, buffer
    check(lib.neat_segment_destroy_if_idle(peek))
    with pytest.raises(neat.NotFoundError):
        neat.Segment.open(name)
