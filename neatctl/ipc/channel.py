"""Tensors and buffers from one process to others, without a copy."""

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NoReturn

from neatctl._native import (
    _frames,
    address_of,
    adopt,
    check,
    choice,
    encode,
    ffi,
    integer,
    lib,
    nanoseconds,
    wait_for,
)
from neatctl.errors import EndOfStreamError, InvalidArgumentError, ReleasedError
from neatctl.ipc import message
from neatctl.memory import views
from neatctl.memory.buffer import TensorBuffer
from neatctl.memory.segment import segment_at
from neatctl.memory.tensor import Tensor

if TYPE_CHECKING:
    import asyncio

    from typing_extensions import Self

_SLEEP_MAX_S = 0.5  # A corrupted queue might never make its fd readable.


class Channel(_frames.Channel):
    """One end of a named channel, from `Channel.publisher` or `Channel.subscriber`.

    The ends may start, close or die in any order. What was received stays valid after a close.
    """

    def __init__(self, name: str, handle: Any) -> None:
        if not isinstance(handle, ffi.CData):
            raise TypeError("open a channel with Channel.publisher or Channel.subscriber")
        self._attach(handle, address_of(handle))
        self.name = name

    @staticmethod
    def publisher(name: str, *, depth: int = 16, group: str | int | None = None) -> "Publisher":
        """Become the channel's one publisher. Up to `depth` items wait for each subscriber.

        The channel is this user's own, unless both ends give the same `group`. Then any member
        of that group may join it. That needs the kernel backend.
        """
        arguments = encode(name), _group(group), integer(depth, "depth", 1, lib.NEAT_DEPTH_MAX)
        calls = lib.neat_publisher_close, lib.neat_publisher_open_group
        return Publisher(name, adopt("struct neat_publisher **", *calls, *arguments))

    @staticmethod
    def subscriber(
        name: str,
        keep: str = "all",
        *,
        wait: str = "block",
        group: str | int | None = None,
        ends: bool = False,
    ) -> "Subscriber":
        """Get what this and every later publisher of the channel sends from now on.

        With `keep="all"` a full queue makes the publisher wait; with "latest" a new item replaces
        one that was not received. With `wait="poll"`, `recv` spins on a CPU and does not sleep.
        `group` is the publisher's. With `ends`, each publisher's last item is followed by an error:
        `EndOfStreamError` if it closed, which ends a `for` loop, and otherwise `BackendError`.
        """
        flags = lib.NEAT_SUBSCRIBER_ENDS if ends else 0
        if choice(keep, "keep", ("all", "latest")) == "latest":
            flags |= lib.NEAT_SUBSCRIBER_LATEST
        if choice(wait, "wait", ("block", "poll")) == "poll":
            flags |= lib.NEAT_SUBSCRIBER_POLL
        arguments = encode(name), _group(group), flags
        calls = lib.neat_subscriber_close, lib.neat_subscriber_open_group
        return Subscriber(name, adopt("struct neat_subscriber **", *calls, *arguments))

    def close(self) -> None:
        """Leave the channel. May be repeated."""
        self._handle = None

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = ", closed" if self._handle is None else ""
        return f"<{type(self).__name__} of {self.name!r}{state}>"

    def _live(self) -> Any:
        handle = self._handle
        if handle is None:
            raise ReleasedError(f"this end of channel '{self.name}' is closed. Open it again")
        return handle


class Publisher(Channel, _frames.Publisher):
    """The end that sends."""

    # The base class, which is in C, calls these four.
    _encode_view = staticmethod(views.encode_view)
    _encode_meta = staticmethod(message.encode_meta)

    def __init__(self, name: str, handle: Any) -> None:
        super().__init__(name, handle)
        # An exception that ends the program also drops the handle, which then closes.
        lib.neat_publisher_set_complete(handle, False)

    def close(self) -> None:
        """Leave the channel, and end the stream as whole. May be repeated."""
        if (handle := self._handle) is not None:
            lib.neat_publisher_set_complete(handle, True)
        super().close()

    def abort(self) -> None:
        """Leave the channel before the end of the stream, as an exception in `with` does."""
        super().close()

    def __exit__(self, kind: object = None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self.abort()

    def _check_timestamp(self, value: int) -> int:
        return integer(value, "timestamp_ns")

    def _refuse_item(self, item: object) -> NoReturn:
        what = "a borrowed tensor" if isinstance(item, Tensor) else f"a {type(item).__name__}"
        raise InvalidArgumentError(
            f"can't send {what}: other processes can't reach its memory. Write the data into a "
            "tensor from a segment or a pool, and send that"
        )

    @property
    def subscribers(self) -> int:
        """How many there are now."""
        return check(lib.neat_publisher_wait(self._live(), 0, 0))

    def wait_for_subscribers(self, count: int = 1, timeout: float | None = None) -> None:
        """Return once there are at least `count`, or raise `TimeoutError`."""
        count = integer(count, "count", 0, lib.NEAT_SUBSCRIBERS_MAX)
        wait_for(lambda ns: lib.neat_publisher_wait(self._live(), count, ns), timeout)

    async def send_async(
        self,
        item: Tensor | TensorBuffer,
        meta: Any = None,
        *,
        timeout: float | None = 5.0,
        timestamp_ns: int | None = None,
    ) -> None:
        """As `send`, but other tasks run while a queue is full. If cancelled, nothing was sent."""
        import asyncio

        limit, start = nanoseconds(timeout), time.monotonic_ns()
        while True:
            try:
                return self.send(item, meta, timeout=0, timestamp_ns=timestamp_ns)
            except TimeoutError:
                if 0 <= limit <= time.monotonic_ns() - start:
                    raise
            await asyncio.sleep(0.001)


class Subscriber(Channel, _frames.Subscriber):
    """The end that receives. Iterating over it, with `for` or `async for`, ends at its `close`."""

    # The base class, which is in C, calls these two.
    _decode_view = staticmethod(views.decode_view)
    _segment_at = staticmethod(segment_at)

    def __init__(self, name: str, handle: Any) -> None:
        super().__init__(name, handle)
        self._waiters: dict[asyncio.AbstractEventLoop, set[asyncio.Event]] = {}

    @property
    def connected(self) -> bool:
        """Whether the channel has a publisher now."""
        return bool(lib.neat_subscriber_is_connected(self._live()))

    @property
    def dropped(self) -> int:
        """How many items were replaced by a later one, up to the last that was received."""
        return int(lib.neat_subscriber_get_dropped(self._live()))

    def fileno(self) -> int:
        """Return an fd that is readable while an item waits. Take the item with `try_recv`."""
        return check(lib.neat_subscriber_get_fd(self._live()))

    async def recv_async(self, timeout: float | None = None) -> Tensor | TensorBuffer:
        """As `recv`, but other tasks run meanwhile. If cancelled, no item is lost."""
        import asyncio

        limit, start = nanoseconds(timeout), time.monotonic_ns()
        while (item := self.try_recv()) is None:
            left = _SLEEP_MAX_S if limit < 0 else (limit - (time.monotonic_ns() - start)) / 1e9
            if left <= 0:
                return self.recv(0)
            await self._readable(
                asyncio.get_running_loop(), asyncio.Event(), min(left, _SLEEP_MAX_S)
            )
        return item

    def close(self) -> None:
        """Leave the channel. May be repeated."""
        super().close()
        for loop in list(self._waiters):
            if not loop.is_closed():
                loop.call_soon_threadsafe(self._wake, loop)

    def __iter__(self) -> Iterator[Tensor | TensorBuffer]:
        return self

    def __next__(self) -> Tensor | TensorBuffer:
        try:
            return self.recv()
        except (ReleasedError, EndOfStreamError):
            raise StopIteration from None

    def __aiter__(self) -> "Self":
        return self

    async def __anext__(self) -> Tensor | TensorBuffer:
        try:
            return await self.recv_async()
        except (ReleasedError, EndOfStreamError):
            raise StopAsyncIteration from None

    async def _readable(
        self, loop: "asyncio.AbstractEventLoop", event: "asyncio.Event", seconds: float
    ) -> None:
        # asyncio allows one reader for each fd, so tasks share it. `handle` keeps the fd open.
        handle = self._live()
        fd = check(lib.neat_subscriber_get_fd(handle))
        events = self._waiters.setdefault(loop, set())
        if not events:
            loop.add_reader(fd, self._wake, loop)
        events.add(event)
        timer = loop.call_later(seconds, event.set)
        try:
            if self._handle is not None:
                await event.wait()
        finally:
            timer.cancel()
            events.remove(event)
            if not events:
                del self._waiters[loop]
                loop.remove_reader(fd)
            del handle

    def _wake(self, loop: "asyncio.AbstractEventLoop") -> None:
        for event in self._waiters.get(loop, ()):
            event.set()


def _group(group: str | int | None) -> Any:
    return ffi.NULL if group is None else encode(str(group))
