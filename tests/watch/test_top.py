"""`neatctl top`, and the counters that running pipelines publish for it."""

import json
import os
import re
import signal
import termios

import pytest
from support.commands import call, refusal
from support.console import Console
from support.processes import Child, eventually
from support.workloads import Ticks, running

import neatctl as neat
from neatctl.pipeline.tracing import meter


def runs_of(pid):
    return [run for run in meter.runs() if run.pid == pid]


def counts(pid):
    return [(run.frames, run.dropped, run.copies, run.bytes_copied) for run in runs_of(pid)]


@pytest.mark.parametrize("policy", ["allow_with_trace", "allow_silent"])
def test_the_counts_are_exact(policy):
    with running(Ticks(7), 7, policy=neat.ConversionPolicy(policy)) as child:
        assert counts(child.pid) == [(7, 0, 7, 7000)]


def test_drops_are_seen_while_the_application_is_stuck():
    source = Ticks(50, live=True)
    source.dropped = 100
    with running(source, 1, queue_size=2) as child:
        eventually(lambda: counts(child.pid) == [(1, 100 + 47, 50, 50_000)])


def test_a_stopped_process_is_still_seen_and_a_killed_one_leaves_nothing(runtime_dir):
    with running(Ticks(3), 3) as child:
        pid = child.pid
        os.kill(pid, signal.SIGSTOP)
        assert len(runs_of(pid)) == 1
    assert not runs_of(pid)
    assert not os.listdir(runtime_dir)


def test_each_run_of_a_process_is_shown_once_from_its_start_to_its_end():
    first, second = neat.Pipeline(Ticks(2)), neat.Pipeline(Ticks(2))
    before = set(os.listdir("/proc/self/fd"))
    with first, second:
        first.plan()
        assert not runs_of(os.getpid())
        one, two = first.run(), second.run()
        next(one), next(two), next(two)
        with Child(lambda: (yield)) as forked:
            forked.step()
            assert [run.frames for run in runs_of(os.getpid())] == [1, 2]
            assert not runs_of(forked.pid)
            first.close()
            assert [run.frames for run in runs_of(os.getpid())] == [2]
    assert not runs_of(os.getpid())
    assert set(os.listdir("/proc/self/fd")) <= before


def test_rates_are_the_change_of_the_counts_over_the_time(segment):
    with running(Ticks(pause=0.01), 1) as child, segment.alloc(1 << 20):
        child.resume()
        lines = call("top", "--json", "-n", 2, "-d", 1).stdout.splitlines()
        reports = list(map(json.loads, lines))
        old, new = (next(p for p in r["pipelines"] if p["pid"] == child.pid) for r in reports)
    seconds = reports[1]["time"] - reports[0]["time"]
    assert new["frames"] > old["frames"]
    assert new["fps"] == pytest.approx((new["frames"] - old["frames"]) / seconds, rel=0.5)
    assert new["bytes_copied_per_second"] / new["fps"] == pytest.approx(
        (new["bytes_copied"] - old["bytes_copied"]) / (new["frames"] - old["frames"])
    )
    (row,) = [each for each in reports[1]["segments"] if each["name"] == segment.name]
    assert (row["used"], row["syncs_per_second"]) == (1 << 20, 0)


def test_a_vt100_is_redrawn_in_place_and_q_gives_it_back(segment):
    with Console("top", "-d", 0.1, term="vt100") as top, segment.alloc(8 << 20):
        with running(Ticks(5, name="\x1b[31mcam"), 5) as child:
            row = rf"{child.pid} +ticker +\\x1b\[31mcam +0 +5 +0 +0 +0 B"
            top.until(lambda: re.search(row, top.screen) and "#####.....  50%" in top.screen)
        top.until(lambda: "ticker" not in top.screen and "SYNCS/S" in top.screen)
        assert top.screen.count("backend") == 1
        assert not termios.tcgetattr(top.fd)[3] & termios.ECHO
        os.write(top.fd, b"q")
        assert top.finish() == 0
        assert termios.tcgetattr(top.fd)[3] & termios.ECHO
        assert set(re.findall(rb"\x1b(.*?[A-Za-z])", top.raw)) <= {
            b"[H",
            b"[J",
            b"[K",
            b"[1m",
            b"[0m",
        }


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_gives_the_terminal_back_too(number):
    with Console("top", term="xterm") as top:
        eventually(lambda: not termios.tcgetattr(top.fd)[3] & termios.ECHO)
        os.kill(top.pid, number)
        assert top.finish() == 130
        assert termios.tcgetattr(top.fd)[3] & termios.ECHO


def test_a_short_screen_says_what_it_leaves_out(name):
    segments = [neat.Segment.create(f"{name}.{index}", 1) for index in range(12)]
    with Console("top", term="vt100", size=(12, 80)) as top:
        top.until(lambda: "more lines" in top.screen)
        assert "backend" in top.screen.splitlines()[0]
    assert all(each.name in call("top", "-d", 0.1).stdout for each in segments[-1:])


@pytest.mark.parametrize(("term", "options", "reports"), [("dumb", ["-n", 2], 2), (None, [], 1)])
def test_a_dumb_terminal_and_a_pipe_get_plain_lines(segment, term, options, reports):
    with running(Ticks(1), 1), Console("top", "-d", 0.1, *options, term=term) as top:
        assert top.finish() == 0
    assert b"\x1b" not in top.raw
    assert top.raw.count(segment.name.encode()) == reports
    assert max(map(len, top.lines)) <= 80


@pytest.mark.parametrize("seconds", ["0", "-1", "nan", "1e9", "soon"])
def test_bad_intervals(seconds):
    assert "--interval" in refusal("top", "-d", seconds, status=2)


def test_times_are_shown_by_stream_and_stage():
    with neat.Pipeline(neat.Merge(door=Ticks(3), yard=Ticks(2))) as pipe:
        samples = pipe.run()
        assert len([next(samples) for _ in range(5)]) == 5
        [run] = runs_of(os.getpid())
        assert (run.streams, run.stages) == (pipe.stats()["streams"], pipe.stats()["stages"])
        assert {name: each["frames"] for name, each in run.streams.items()} == {
            "door": 3,
            "yard": 2,
        }
        rows = [line.split()[:3] for line in call("top", "-d", 0.1).stdout.splitlines()]
    assert ["door", "3", "0"] in rows
    assert ["yard/Ticks", "2", "0"] in rows
