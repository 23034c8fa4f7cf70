"""SIGKILL at random moments: no lost buffer, no buffer with two writers, and no hang."""

import collections
import os
import random
import re
import signal
import time
from pathlib import Path

import pytest
from stress.effort import IN_GUEST, SEED, amount
from stress.workers import PLACES, WorkerGroup
from support.processes import eventually

import neatctl as neat

KILLS_A_ROUND = 20
DOING = {"a": "allocating", "m": "mapping", "s": "sending", "o": "other"}
LOCKS = {"table": r"OFDLCK +ADVISORY +WRITE .* 0 0$", "folder": r"FLOCK +ADVISORY +WRITE"}


def has_stopped(worker):
    flags = os.WSTOPPED | os.WEXITED | os.WNOWAIT | os.WNOHANG
    return os.waitid(os.P_PID, worker.process.pid, flags)


def locks_of(worker):
    """The host backend's locks that a stopped process holds, as the kernel tells it."""
    files = Path(f"/proc/{worker.process.pid}/fdinfo").iterdir()
    text = "".join(file.read_text() for file in files)
    return [lock for lock, pattern in LOCKS.items() if re.search(pattern, text, re.M)]


def kill_one(group, place, chance, tally, sites):
    if chance.random() < 0.5:
        worker = group.start(place, 1, fuse=chance.randint(1, chance.choice([600, 6000, 6000])))
        eventually(lambda: has_stopped(worker), 120)
        sites.add(worker.report.site)
    else:
        worker = group.start(place, 1)
        worker.wait_for(chance.randint(1, 50))
        time.sleep(chance.random() / 200)
        # With the module the locks are the kernel's, and the kill itself must reach into its calls.
        if neat.backend() == "host":
            worker.process.send_signal(signal.SIGSTOP)
            eventually(lambda: has_stopped(worker), 120)
    worker.check_alive()
    tally.update(
        [DOING[chr(worker.report.doing)], *(locks_of(worker) if has_stopped(worker) else ())]
    )
    assert worker.kill() == -signal.SIGKILL
    del group.workers[place]


@pytest.mark.timeout(1800)
def test_kills(program, name, record_property):
    chance, tally, sites = random.Random(SEED), collections.Counter(), set()
    kills = amount(100, 1000, guest=(20, 60))
    engine = "cache0" if IN_GUEST else None
    with WorkerGroup([program("fused/worker")], name, chance, engine=engine) as group:
        for _ in range(kills // KILLS_A_ROUND):
            place, *others = chance.sample(PLACES, len(PLACES))
            survivors = [group.start(other, 1) for other in others]
            for _ in range(KILLS_A_ROUND):
                kill_one(group, place, chance, tally, sites)
                for survivor in survivors:
                    survivor.wait_for(survivor.report.operations + 2)
            assert any(survivor.report.received for survivor in survivors)
            group.finish()

    assert tally["allocating"]
    assert tally["sending"]
    figures = f"{kills:,}: " + ", ".join(f"{tally[doing]} {doing}" for doing in DOING.values())
    if neat.backend() == "host":
        assert tally["table"]
        figures += f". {tally['table']} held a segment's lock, and {tally['folder']} the folder's"
    record_property(f"Kills, {neat.backend()}", f"{figures}. The fuse chose {len(sites)} places")
