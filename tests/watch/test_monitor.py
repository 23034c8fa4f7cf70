"""`neatctl monitor`."""

import contextlib
import json
import os
import signal
import threading
from pathlib import Path

import pytest
from support.console import Console
from support.processes import Child

import neatctl as neat


def events(monitor):
    return [(each["kind"], each["segment"]) for each in map(json.loads, monitor.lines[1:])]


@contextlib.contextmanager
def stirring(path):
    """Keep a folder from ever being quiet."""
    done = threading.Event()

    def stir():
        while not done.wait(0.05):
            path.write_text("x")

    thread = threading.Thread(target=stir)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def test_even_a_short_life_is_told_but_not_a_failed_creation(name):
    with Console("monitor", "-n", 2) as monitor:
        monitor.shows("watching")
        with pytest.raises(neat.NeatError):
            neat.Segment.create(f"{name}.huge", "250G")
        neat.Segment.create(name, 1).close()
        assert monitor.finish() == 0
    assert [line.split()[1:] for line in monitor.lines[1:]] == [
        ["segment_created", name],
        ["segment_removed", name],
    ]


@pytest.mark.parametrize("busy", [False, True])
def test_a_killed_owners_segment_goes_without_anyone_asking(name, runtime_dir, busy):
    def owner():
        with neat.Segment.create(name, 1):
            yield

    with Console("monitor", "--json") as monitor:
        monitor.shows("watching")
        with Child(owner) as child:
            child.step()
            monitor.shows("segment_created")
        with stirring(Path(runtime_dir, "other")) if busy else contextlib.nullcontext():
            monitor.until(lambda: monitor.raw.count(b"\n") == 3)
        assert events(monitor) == [("segment_created", name), ("segment_removed", name)]
        os.kill(monitor.pid, signal.SIGINT)
        assert monitor.finish() == 130


def test_an_overflow_is_reported_where_the_gap_is_and_the_stream_goes_on(name):
    if neat.backend() == "host":  # A life is three notifications.
        lives = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) // 3 + 50
    else:  # An event takes more than 512 bytes of the socket's buffer.
        lives = int(Path("/proc/sys/net/core/rmem_default").read_text()) // 1024 + 50
    with Console("monitor", "--json") as monitor:
        monitor.shows("watching")
        os.kill(monitor.pid, signal.SIGSTOP)
        os.waitpid(monitor.pid, os.WUNTRACED)
        for index in range(lives):
            neat.Segment.create(f"{name}.{index}", 1).close()
        os.kill(monitor.pid, signal.SIGCONT)
        monitor.shows('"lost"')
        with neat.Segment.create(name, 1):
            monitor.until(lambda: f'"{name}"'.encode() in monitor.raw and monitor.raw[-1:] == b"\n")
            *kept, lost, later = events(monitor)
    kinds = "segment_created", "segment_removed"
    everything = [(kind, f"{name}.{index}") for index in range(lives) for kind in kinds]
    assert 0 < len(kept) < len(everything)
    assert kept == everything[: len(kept)]
    assert (lost, later) == (("lost", None), ("segment_created", name))
