"""Keeps the buffers that multiprocessing has pickled, until another process collects each.

multiprocessing's own way to pass an fd stops answering before a worker's queues are flushed, and
so would lose the last results of a worker that exits.
"""

import contextlib
import multiprocessing
import multiprocessing.spawn
import os
import select
import socket
import subprocess
import threading
import time
from pathlib import Path

from neatctl._native import SLICE_SECONDS, lib
from neatctl.errors import ReleasedError
from neatctl.memory.buffer import TensorBuffer, received_buffer
from neatctl.memory.process import fork

_LINGER_SECONDS = 0.5  # At exit. Most results are collected by then, and need no keeper.
_CLIENT_SECONDS = 5
_KEY_BYTES = 16


class _Server:
    """A socket, and a thread that answers it for as long as a buffer waits."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.waiting: dict[bytes, TensorBuffer] = {}
        self.listener: socket.socket | None = None

    def serve(self, listener: socket.socket) -> None:
        deadline = time.monotonic() + _LINGER_SECONDS
        while True:
            with contextlib.suppress(OSError), listener.accept()[0] as client:
                client.settimeout(_CLIENT_SECONDS)
                self._send(client.recv(_KEY_BYTES), client)
                client.shutdown(socket.SHUT_RDWR)  # A child that was just forked has it too.
            with self.lock:
                if self.waiting and threading.main_thread().is_alive():
                    deadline = time.monotonic() + _LINGER_SECONDS
                    continue
                if self.waiting and (collectors := _collectors()):
                    if time.monotonic() < deadline:
                        continue
                    with contextlib.suppress(OSError):  # Then `collect` reports the loss.
                        self._pass_to_keeper(listener, collectors)
                listener.close()
                self.listener = None
                return

    def _send(self, key: bytes, to: socket.socket) -> bool:
        if (buffer := self.waiting.pop(key, None)) is None:
            return False
        with buffer:
            return not lib.neat_buffer_send(buffer._live(), to.fileno())

    def _pass_to_keeper(self, listener: socket.socket, collectors: list[int]) -> None:
        """Waiting here instead could deadlock, since the parent may join before it collects."""
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        program = (
            multiprocessing.spawn.get_executable(),
            "-IS",
            Path(__file__).with_name("keeper.py"),
        )
        fds = listener.fileno(), theirs.fileno(), *collectors
        with ours:
            ours.settimeout(None)
            with theirs:
                theirs.settimeout(None)
                keeper = subprocess.Popen(
                    [*program, *map(str, fds)],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    pass_fds=fds,
                    start_new_session=True,  # The parent may survive a Ctrl-C.
                )
            keeper.returncode = 0  # It is meant to outlive this process, so Popen must not warn.
            for key in list(self.waiting):
                if self._send(key, ours):
                    ours.send(key)
                    ours.recv(1)  # One at a time, since neat_buffer_send() does not wait for room.


_server = _Server()


def _collectors() -> list[int]:
    """Return the sentinels of the parent, and of the children that do not end with this process."""
    parent = multiprocessing.parent_process()
    others = [child for child in multiprocessing.active_children() if not child.daemon]
    return [process.sentinel for process in (parent, *others) if process]


def _forget_after_fork() -> None:
    if _server.listener:
        _server.listener.close()
    _Server.__init__(_server)


fork.resets.append(_forget_after_fork)


def deposit(buffer: TensorBuffer) -> tuple[bytes, bytes]:
    """Hold the buffer until someone calls `collect` with what this returns."""
    key, held = os.urandom(_KEY_BYTES), buffer.share()
    with _server.lock:
        if _server.listener is None:
            listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            listener.bind(f"\0neat-{os.urandom(_KEY_BYTES).hex()}")
            listener.listen()
            listener.settimeout(0.1)
            # Not a daemon, so that the process waits for it when it exits.
            threading.Thread(None, _server.serve, "neat-handover", [listener], daemon=False).start()
            _server.listener = listener
        _server.waiting[key] = held
        return _server.listener.getsockname(), key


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
                _peek(sender)  # The sender hangs up once it has dropped its own hold.
                return buffer
    raise ReleasedError(
        "this tensor's sender no longer has it: the sender was killed or is on another machine, "
        "or the tensor was unpickled already"
    )
