"""The picture that `segments show` draws, and the holders that it names."""

import contextlib
import mmap
import os
import re

import pytest
from support.commands import call, call_json
from support.console import Console
from support.workloads import holding

import neatctl as neat

PAGE = mmap.PAGESIZE


def picture(text):
    return "".join(re.findall(r"\|(.*)\|", text))


def test_each_holder_has_a_letter_where_its_buffers_lie(name):
    with neat.Segment.create(name, 512 * PAGE) as segment:
        mine, gap, shared = (segment.alloc(pages * PAGE) for pages in (4, 6, 2))
        with holding(name, "viewer", [8 * PAGE + 1], [shared.buffer_id]) as viewer:
            gap.release()
            text, report = (run("segments", "show", name) for run in (call, call_json))
            assert picture(text.stdout) == "BB...*AAAAa".ljust(256, ".")
            assert re.search(rf"^A +{viewer.pid} +viewer +2 .* \d+ s$", text.stdout, re.M)
            assert re.search(rf"^B +{os.getpid()} ", text.stdout, re.M)
            assert [(h["pid"], h["buffers"], h["nbytes"]) for h in report["holders"]] == [
                (viewer.pid, 2, 10 * PAGE + 1),
                (os.getpid(), 2, 6 * PAGE),
            ]
            ages = {each["buffer_id"]: each["age"] for each in report["buffer_list"]}
            assert report["holders"][1]["age"] == ages[mine.buffer_id]
        assert picture(call("segments", "show", name).stdout) == "AA...A".ljust(256, ".")


@pytest.mark.parametrize(("pages", "marks"), [(1, 1), (3, 3), (257, 129)])
def test_a_full_segment_has_no_free_mark_and_an_empty_one_no_other(name, pages, marks):
    with neat.Segment.create(name, pages * PAGE) as segment:
        assert picture(call("segments", "show", name).stdout) == "." * marks
        with segment.alloc(pages * PAGE):
            assert picture(call("segments", "show", name).stdout) == "A" * marks


@pytest.mark.parametrize("term", [None, "dumb"])
def test_it_is_plain_text_within_80_columns_whatever_holders_are_called(segment, term):
    with (
        holding(segment.name, "\x1b[2J\r[b]\udce9", [PAGE] * 40),
        Console("segments", "show", segment.name, term=term) as console,
    ):
        assert console.finish() == 0
        assert b"\x1b" not in console.raw
        assert rb"\x1b[2J\r[b]" in console.raw
        assert max(map(len, console.lines)) <= 80
        assert len(console.lines) < 24
        assert f"buffers list {segment.name}" in console.lines[-1]


def test_holders_past_the_alphabet_are_still_named(name):
    with neat.Segment.create(name, 28 * PAGE), contextlib.ExitStack() as stack:
        pids = [stack.enter_context(holding(name, "one", [PAGE])).pid for _ in range(27)]
        text = call("segments", "show", name).stdout
        assert sorted(picture(text)) == sorted("ABCDEFGHIJKLMNOPQRSTUVWXYZ#.")
        assert set(map(int, re.findall(r"^\S +(\d+) +one ", text, re.M))) == set(pids)
