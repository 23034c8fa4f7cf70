"""The bounded queue between two stages."""

from __future__ import annotations

from queue import SimpleQueue
from typing import Any


class Closed(BaseException):
    """The run is over. Not an Exception, since it is no failure of a stage."""


class Link:
    """A queue for one sender and one receiver, which any thread can close to wake them both.

    queue.Queue can't be closed before Python 3.13, and its Python-level conditions cost several
    times what these two C queues do.
    """

    def __init__(self, depth: int) -> None:
        self._items: SimpleQueue[Any] = SimpleQueue()
        self._room: SimpleQueue[None] = SimpleQueue()
        self._closed = False
        for _ in range(depth):
            self._room.put(None)

    def put(self, item: object) -> None:
        if not self._closed:
            self._room.get()
        if self._closed:
            raise Closed
        self._items.put(item)

    def get(self) -> Any:
        item = None if self._closed else self._items.get()
        if self._closed:
            raise Closed
        self._room.put(None)
        return item

    def close(self) -> None:
        self._closed = True
        self._room.put(None)
        self._items.put(None)

    def clear(self) -> None:
        """Let go of the queued items, once closed."""
        self._items = SimpleQueue()
        self._items.put(None)
