"""Damage to shared state gives an error: never a hang, or an access outside a segment."""

import asyncio
import ctypes
import errno
import mmap
import os
import socket
import struct
import subprocess
from pathlib import Path

import pytest
from stress.effort import SEED, amount
from stress.workers import FIXED_ADDRESSES

import neatctl as neat
from neatctl._native import ffi, lib

WANT_MESSAGE = 128  # its offset in struct ring


def overwrite(name, old, new):
    """Change the first place in a segment's file that has these bytes."""
    with Path(os.environ["NEAT_RUNTIME_DIR"], f"{name}.segment").open("r+b") as file:
        file.seek(file.read().index(old))
        file.write(new)


@pytest.mark.timeout(1800)
def test_tables_queues_and_packets(program, record_property):
    command = *FIXED_ADDRESSES, program("asan/scribble"), str(SEED), str(amount(90, 1500))
    scribbles, packets, calls, errors = map(int, subprocess.check_output(command).split())
    assert 0 < errors < calls
    record_property(
        "Scribbles, ASan and UBSan",
        f"{scribbles:,} on tables and queues, and {packets:,} bad packets, among {calls:,} calls, "
        f"of which {errors:,} gave an error",
    )


@pytest.mark.parametrize(
    "tag", [b"mla".ljust(64, b"\0") + b"\7", b"m\x1b"], ids=["a flag that is no bool", "an escape"]
)
def test_a_damaged_tag_is_named_and_hides_no_other_segment(name, tag):
    with neat.Segment.create(name, 1, engines=["mla"]), neat.Segment.create("other", 1):
        overwrite(name, b"mla\0", tag)
        with pytest.warns(RuntimeWarning, match=f"'{name}' is damaged"):
            assert [status.name for status in neat.segments()] == ["other"]


@pytest.mark.parametrize(
    ("sound", "damaged"),
    [((3, 3, 1), (3, 64, 1)), ((0, 61, 61), (0, 0, 0))],
    ids=["pages in use", "free runs"],
)
def test_a_damaged_count_does_not_leave_a_segment_full(name, sound, damaged):
    with neat.Segment.create(name, 64 * mmap.PAGESIZE) as segment, segment.alloc(3 * mmap.PAGESIZE):
        overwrite(name, struct.pack("3I", *sound), struct.pack("3I", *damaged))
        with segment.alloc(61 * mmap.PAGESIZE):
            assert segment.status().used == segment.size


def test_the_fds_of_an_empty_packet_are_closed():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours, theirs:
        before = set(os.listdir("/proc/self/fd"))
        socket.send_fds(theirs, [b""], [theirs.fileno()])
        assert (
            lib.neat_buffer_recv(ours.fileno(), ffi.new("struct neat_buffer **")) == -errno.EPROTO
        )
        assert set(os.listdir("/proc/self/fd")) <= before


def queues():
    lines = Path("/proc/self/maps").read_text().splitlines()
    return {int(line.partition("-")[0], 16) for line in lines if "neat-channel" in line}


def test_recv_async_gets_an_item_though_its_wish_to_be_woken_was_erased(segment):
    async def main():
        waiting = asyncio.create_task(rx.recv_async())
        await asyncio.sleep(0)
        want_message = ctypes.c_uint32.from_address(min(queues() - others) + WANT_MESSAGE)
        assert want_message.value
        want_message.value = 0
        tx.send(item, "late")
        return await asyncio.wait_for(waiting, 30)

    others, item = queues(), segment.pool(1, nbytes=1).acquire()
    with neat.Channel.publisher("cam0") as tx, neat.Channel.subscriber("cam0") as rx:
        # A buffer's first crossing is a packet, which would wake the subscriber by another way.
        tx.send(item)
        rx.recv(30).release()
        assert asyncio.run(main()).meta == "late"
