"""Listings and events, which come over generic netlink."""

import asyncio
import os
import re
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from lab.users import as_user
from support.processes import Child, ends_at_ctrl_c

import neatctl as neat
from neatctl.admin import netlink
from neatctl.memory.status import Event

PAGE = os.sysconf("SC_PAGESIZE")


def listed(name):
    return [each for each in neat.buffers() if each.segment == name]


def test_the_numbers_are_those_of_the_header():
    header = (Path(__file__).parents[3] / "kmod/uapi/neat.h").read_text()
    attributes = re.findall(r"^\tNEAT_NL_A_(\w+),", header, re.MULTILINE)
    commands = re.findall(r"^\tNEAT_NL_(?!A_)(\w+),", header, re.MULTILINE)
    assert [name for name, _ in netlink.Message.nla_map] == attributes
    assert {each.name: each for each in netlink.Command} == {
        name: number for number, name in enumerate(commands) if number
    }


@pytest.mark.parametrize(
    "options",
    [
        {"engines": ["ev74:ro", "mla", "absent"], "cpu": "none", "persistent": True},
        {"backing": "cma", "uncached": True, "permissions": 0o640, "group": "users"},
        {"pinnable": True, "cpu": "explicit"},
    ],
)
def test_a_dump_says_what_the_segment_itself_does(name, options):
    with neat.Segment.create(name, "1MiB", **options) as segment, segment.alloc(5000):
        assert [each for each in neat.segments() if each.name == name] == [segment.status()]


def test_a_dump_of_several_datagrams_has_each_buffer_once(segment):
    held = [segment.alloc(1 + index) for index in range(600)]
    found = listed(segment.name)
    assert {each.buffer_id: each.nbytes for each in found} == {b.buffer_id: b.nbytes for b in held}
    assert [each._replace(age=0) for each in found] == [
        each._replace(age=0) for each in neat.buffers(segment.name)
    ]


def test_every_holder_is_listed_whatever_it_calls_itself(segment):
    buffer = segment.alloc(1)

    def holder():
        Path("/proc/self/comm").write_bytes(b"caf\xe9")
        with neat.Segment.open(segment.name).buffer(buffer.buffer_id):
            yield

    with Child(holder) as child:
        child.step()
        (status,) = listed(segment.name)
        assert {pid for pid, _ in status.holders} == {os.getpid(), child.pid}
        assert (child.pid, "caf\N{REPLACEMENT CHARACTER}") in status.holders


def test_another_user_sees_a_private_segment_but_not_its_buffers(segment):
    def look():
        return segment.name in [each.name for each in neat.segments()], listed(segment.name)

    with segment.alloc(1):
        assert as_user(1234, look, groups=["neat"]) == (True, [])


def test_listing_works_inside_an_event_loop_and_leaves_no_fd(segment):
    async def look():
        return [each.name for each in neat.segments()]

    assert segment.name in asyncio.run(look())
    before = os.listdir("/proc/self/fd")
    neat.segments(), neat.buffers(), neat.engines()
    assert os.listdir("/proc/self/fd") == before


def test_debians_pyroute2_decodes_listings_and_events(segment, tmp_path):
    (tmp_path / "pyroute2").symlink_to("/usr/lib/python3/dist-packages/pyroute2")
    program = f"""
import pyroute2, neatctl as neat
from neatctl.admin import netlink
assert pyroute2.__file__.startswith({str(tmp_path)!r})
with netlink.Events() as events, neat.Segment.create("{segment.name}.new", 1):
    print(events.get(5).segment, *(each.name for each in neat.segments() + neat.engines()))
"""
    said = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True).split()
    assert said[0] == f"{segment.name}.new"
    assert {segment.name, "mla"} <= set(said)


def test_events_tell_the_life_of_an_engine_and_a_segment(name, uio_edu):
    def driver():
        buffer = neat.Segment.open(name).alloc(1)
        with buffer.use("fpga"):
            yield buffer.buffer_id

    with netlink.Events() as events:
        neat.bind_engine("fpga", uio_edu)
        with neat.Segment.create(name, PAGE, engines=["fpga"]), Child(driver) as child:
            buffer_id = child.step()
            child.kill()
            neat.reset_engine("fpga")
        neat.unbind_engine("fpga")
        assert [events.get(5) for _ in range(6)] == [
            Event("engine_bound", engine="fpga"),
            Event("segment_created", name),
            Event("quarantined", name, "fpga", buffer_id),
            Event("engine_reset", engine="fpga"),
            Event("segment_removed", name),
            Event("engine_unbound", engine="fpga"),
        ]
        with pytest.raises(neat.NeatTimeoutError):
            events.get(0)
    with pytest.raises(neat.ReleasedError):
        events.get(0)


def test_a_wait_for_an_event_ends_at_its_timeout_or_at_ctrl_c_on_any_thread():
    with netlink.Events() as events:
        with pytest.raises(neat.NeatTimeoutError, match=r"0\.25 s"):
            events.get(0.25)
        with ends_at_ctrl_c():
            events.get()


def test_a_wait_for_an_event_ends_when_another_thread_closes_the_stream():
    with netlink.Events() as events, pytest.raises(neat.ReleasedError, match="closed"):
        threading.Timer(0.2, events.close).start() or events.get()


def test_a_listener_that_falls_behind_is_told_so_and_goes_on(name):
    with netlink.Events() as events, socket.socket(fileno=os.dup(events.fileno())) as same:
        same.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
        for _ in range(20):
            neat.Segment.create(name, PAGE).close()
        kept = list(iter(lambda: events.get(5), Event("lost")))
        assert kept[0] == Event("segment_created", name)
        assert len(kept) < 40
        with neat.Segment.create(f"{name}.later", PAGE):
            assert events.get(5) == Event("segment_created", f"{name}.later")


def test_addresses_are_shown_only_to_the_buffers_user_and_to_root(name):
    def addresses():
        return {
            hold.get_attr("BUFFER_ID"): {
                each.get_attr("ENGINE"): each.get_attr("PADDR")
                for each in hold.get_attrs("ADDRESS")
            }
            for hold in netlink.dump(netlink.Command.GET_HOLDS)
            if hold.get_attr("SEGMENT") == name
        }

    def expected(buffer):
        return {buffer.buffer_id: {tag: buffer.paddr_for(tag) for tag in ("mla", "ev74")}}

    def as_another_user():
        with neat.Segment.open(name).alloc(1) as own:
            assert addresses() == {roots.buffer_id: {}} | expected(own)

    tags = ["mla", "absent", "ev74:ro"]
    with neat.Segment.create(name, "1MiB", engines=tags, permissions=0o660) as segment:
        roots = segment.alloc(1)
        assert addresses() == expected(roots)
        as_user(1234, as_another_user, groups=["neat"])
