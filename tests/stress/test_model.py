"""The same random operations on each backend, and on a model. The guest has both backends."""

import collections
import contextlib
import multiprocessing
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
from stress.effort import IN_GUEST, SEED, amount
from stress.model import Model

STEPS = 250
BACKENDS = ("host", "kernel") if IN_GUEST else ("host",)


@contextlib.contextmanager
def actors_on(backend):
    ours, theirs = multiprocessing.Pipe()
    tests = Path(__file__).parents[1]
    path = os.pathsep.join(filter(None, [str(tests), os.environ.get("PYTHONPATH")]))
    own = os.path.join(os.environ["NEAT_RUNTIME_DIR"], backend)  # Or their channels would meet.
    with subprocess.Popen(
        [sys.executable, "-m", "stress.actors", str(theirs.fileno())],
        env={**os.environ, "NEAT_BACKEND": backend, "PYTHONPATH": path, "NEAT_RUNTIME_DIR": own},
        pass_fds=[theirs.fileno()],
    ) as process:
        theirs.close()
        try:
            yield ours
        finally:
            with contextlib.suppress(OSError):
                ours.send(None)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(30)
            process.kill()


@pytest.mark.timeout(1800)
def test_backends_agree_with_the_model_and_each_other(name, record_property):
    rounds, outcomes, history = amount(8, 100, guest=(2, 6)), collections.Counter(), []

    def ask(*order):
        for index, pipe in enumerate(pipes):
            pipe.send([part[index] if isinstance(part, tuple) else part for part in order])
        answers = [pipe.recv() for pipe in pipes]
        outcomes[order[1], answers[0] if isinstance(answers[0], type) else None] += 1
        if history[-1:] != [line := f"{order} -> {answers}"[:200]]:
            history.append(line)
        return answers

    with contextlib.ExitStack() as stack:
        pipes = [stack.enter_context(actors_on(backend)) for backend in BACKENDS]
        assert tuple(pipe.recv() for pipe in pipes) == BACKENDS
        stack.callback(lambda: print(*history, sep="\n"))
        for number in range(rounds):
            model = Model(ask, name, random.Random(f"{SEED} {number}"))
            for _ in range(STEPS):
                model.step()
            model.finish()
            history.clear()
    refusals = [error for _, error in outcomes if error]
    assert refusals
    record_property(
        f"Model, {' and '.join(BACKENDS)}",
        f"{rounds * STEPS:,} steps, with {len(refusals)} kinds of refusal",
    )
