"""Keeps the buffers that multiprocessing has pickled, until another process collects each.

multiprocessing's own way to pass an fd stops answering before a worker's queues are flushed, and
so would lose the last results of a worker that exits.
"""

import contextlib
import multiprocessing
import os
import select
import socket
import threading
import time

from neatctl._native import SLICE_SECONDS, lib
from neatctl.errors import ReleasedError
from neatctl.memory import fork
from neatctl.memory.buffer import TensorBuffer, received_buffer

LINGER_SECONDS = 5.0
_KEY_BYTES = 16


class _Counter:
    """A socket, and a thread that answers it for as long as a buffer waits."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.waiting: dict[bytes, TensorBuffer] = {}
        self.listener: socket.socket | None = None

    def serve(self, listener: socket.socket) -> None:
        deadline = time.monotonic() + LINGER_SECONDS
        while True:
            with contextlib.suppress(OSError), listener.accept()[0] as client:
                client.settimeout(LINGER_SECONDS)
                self.answer(client, client.recv(_KEY_BYTES))
                client.shutdown(socket.SHUT_RDWR)  # A child that was just forked has it too.
            exiting = not threading.main_thread().is_alive()
            if not exiting:
                deadline = time.monotonic() + LINGER_SECONDS
            with self.lock:
                if not self.waiting or time.monotonic() > deadline or (exiting and _is_alone()):
                    listener.close()
                    self.listener = None
                    return

    def answer(self, client: socket.socket, key: bytes) -> None:
        if (buffer := self.waiting.pop(key, None)) is not None:
            with buffer:
                lib.neat_buffer_send(buffer._live(), client.fileno())


_counter = _Counter()


def _is_alone() -> bool:
    children = multiprocessing.active_children()
    return multiprocessing.parent_process() is None and all(child.daemon for child in children)


def _forget_after_fork() -> None:
    if _counter.listener:
        _counter.listener.close()
    _Counter.__init__(_counter)


fork.resets.append(_forget_after_fork)


def deposit(buffer: TensorBuffer) -> tuple[bytes, bytes]:
    """Hold the buffer until someone calls `collect` with what this returns."""
    key, held = os.urandom(_KEY_BYTES), buffer.share()
    with _counter.lock:
        if _counter.listener is None:
            listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            listener.bind(f"\0neat-{os.urandom(_KEY_BYTES).hex()}")
            listener.listen()
            listener.settimeout(0.1)
            # Not a daemon, so that the process waits for it when it exits.
            threading.Thread(
                None, _counter.serve, "neat-handover", [listener], daemon=False
            ).start()
            _counter.listener = listener
        _counter.waiting[key] = held
        return _counter.listener.getsockname(), key


def _peek(sender: socket.socket) -> bytes:
    poller = select.poll()
    poller.register(sender, select.POLLIN)
    while not poller.poll(SLICE_SECONDS * 1000):
        pass
    return sender.recv(1, socket.MSG_PEEK)


def collect(address: bytes, key: bytes) -> TensorBuffer:
    """Take over the hold of a `deposit`."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as sender:
        sender.settimeout(None)
        with contextlib.suppress(ConnectionError):
            sender.connect(address)
            sender.send(key)
            if _peek(sender):
                buffer = received_buffer(lib.neat_buffer_recv, sender.fileno())
                _peek(sender)  # It hangs up once it has let go.
                return buffer
    raise ReleasedError(
        "this tensor's sender no longer has it: it was killed, ended over "
        f"{LINGER_SECONDS:g} s ago, is on another machine, or the tensor was unpickled already. "
        "Get a worker's results before you join it"
    )
