"""Threads and processes race every call, under the sanitizers; in the guest, an unbind too."""

import random
import subprocess

import pytest
from lab.engines import Engine
from stress.effort import IN_GUEST, SEED, amount
from stress.workers import FIXED_ADDRESSES, PLACES, WorkerGroup

import neatctl as neat

THREADS = 3
SANITIZERS = {"tsan": "TSan", "asan": "ASan and UBSan"}


def disturb(engine, chance):
    """Take the engine away, in one of the three ways."""
    way = chance.randrange(3)
    if way == 0:
        with Engine(engine).unbound():
            pass
    elif way == 1:
        neat.unbind_engine(engine)
        neat.bind_engine(engine)
    else:
        neat.reset_engine(engine)


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("build", ["fused"] * IN_GUEST + [*SANITIZERS])
def test_workers_race(program, name, backing, build, record_property):
    if backing == "auto":
        # What a guest without the module has that the host lacks.
        backing = "dmabuf:system" if IN_GUEST and neat.backend() == "host" else "heap"
    chance, engine, disturbed = random.Random(SEED), "cache0" * (neat.backend() == "kernel"), 0
    command = *FIXED_ADDRESSES, program(f"{build}/worker")
    each = amount(3000, 30_000, guest=(300, 1000))
    with WorkerGroup(command, name, chance, backing, engine) as group:
        workers = [group.start(place, THREADS) for place in PLACES]
        for goal in range(50, each + 1, 50):
            for worker in workers:
                worker.wait_for(goal)
            if engine:
                disturb(engine, chance)
                disturbed += 1
        group.finish()
    operations, received = (sum(worker.report[i] for worker in workers) for i in (0, 1))
    assert received
    where = neat.backend() + f" on {backing}" * (backing != "heap")
    record_property(
        f"Races, {where}, {SANITIZERS.get(build, 'plain')}",
        f"{operations:,} operations by {THREADS} threads in each of {len(workers)} processes"
        + f", with {disturbed} unbinds and resets" * bool(engine),
    )


if not IN_GUEST:

    @pytest.mark.parametrize("build", SANITIZERS)
    def test_the_ends_of_a_channel_come_and_go(program, build):
        subprocess.run([*FIXED_ADDRESSES, program(f"{build}/channel_race")], check=True)
