"""Forked children for tests. A fresh interpreter takes too long in an emulated guest."""

import contextlib
import multiprocessing
import os
import signal
import threading
import time
import traceback

import pytest


class Child:
    """Runs a generator function in a child. `step()` runs it to its next yield."""

    def __init__(self, body):
        self._pipe, theirs = multiprocessing.Pipe()
        self.pid = os.fork()
        if not self.pid:
            self._pipe.close()
            _serve(body, theirs)
        theirs.close()

    def step(self, value=None):
        self._pipe.send(value)
        return self.result()

    def resume(self):
        """Let it run on, without waiting for it."""
        self._pipe.send(None)

    def result(self):
        """Wait for what it yields after a `resume`."""
        failure, result = self._pipe.recv()
        assert not failure, failure
        return result

    def kill(self):
        if self.pid:
            os.kill(self.pid, 9)
            os.waitpid(self.pid, 0)
            self._pipe.close()
            self.pid = 0

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.kill()


def _serve(body, pipe):
    try:
        steps = body()
        while True:
            value = pipe.recv()
            try:
                pipe.send((None, steps.send(value)))
            except StopIteration as end:
                pipe.send((None, end.value))
            except BaseException:
                pipe.send((traceback.format_exc(), None))
    finally:
        os._exit(0)


@contextlib.contextmanager
def ends_at_ctrl_c():
    """The signal is caught on another thread, so it does not wake the wait in the block."""
    timer = threading.Timer(0.5, signal.raise_signal, (signal.SIGINT,))
    try:
        with pytest.raises(KeyboardInterrupt):
            yield timer.start()
    finally:
        timer.cancel()


def rounds(count):
    """A tenth of a long loop where the matrix repeats a test that has run in full elsewhere."""
    return count // 10 if os.environ.get("NEAT_TEST_BRIEF") else count


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.01)
