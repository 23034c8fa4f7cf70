"""Frames between two processes, beside iceoryx2, multiprocessing and a bare cache line."""

import ctypes
import multiprocessing
import os
import statistics
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import iceoryx2 as iox2
import numpy as np

import neatctl as neat
from benchmarks import harness

FRAME = 1920 * 1080 * 3 // 2
TRIPS = {"poll": 500, "block": 200}
CPUS = sorted(os.sched_getaffinity(0))
CONTEXT = multiprocessing.get_context("spawn")

Calls = tuple[Callable[[], object], Callable[[], object]]
# Takes the names of the outgoing and incoming channels, and returns `send` and `receive`.
Side = Callable[[str, str], Calls]


def neat_side(nbytes: int, wait: str, ours: str, theirs: str) -> Calls:
    pool = neat.Segment.create(ours, 3 * (nbytes + 65536)).pool(3, shape=nbytes, dtype="uint8")
    rx, tx = neat.Channel.subscriber(theirs, wait=wait), neat.Channel.publisher(ours)
    return lambda: tx.send(pool.acquire()), lambda: rx.recv()


def iceoryx2_side(nbytes: int, wait: str, ours: str, theirs: str) -> Calls:
    iox2.set_log_level(iox2.LogLevel.Error)
    node = iox2.NodeBuilder.new().create(iox2.ServiceType.Ipc)

    def service(name: str) -> Any:
        return node.service_builder(iox2.ServiceName.new(name))

    # iceoryx2 is fastest with a payload of fixed size.
    fields = {"_fields_": [("bytes", ctypes.c_uint8 * nbytes)]}
    frame = type("Frame", (ctypes.Structure,), fields)
    out, back = (
        service(name).publish_subscribe(frame).max_subscribers(1).open_or_create()
        for name in (ours, theirs)
    )
    tx, rx = out.publisher_builder().create(), back.subscriber_builder().create()
    notifier = service(ours).event().open_or_create().notifier_builder().create()
    listener = service(theirs).event().open_or_create().listener_builder().create()

    def send_and_notify() -> None:
        tx.loan_uninit().assume_init().send()
        notifier.notify()

    def poll() -> None:
        while rx.receive() is None:
            pass

    def block() -> None:
        listener.blocking_wait()
        while rx.receive() is None:
            listener.blocking_wait()

    if wait == "poll":
        return lambda: tx.loan_uninit().assume_init().send(), poll
    return send_and_notify, block


def queue_side(queues: Mapping[str, Any], ours: str, theirs: str) -> Calls:
    frame = np.ones(FRAME, np.uint8)
    return lambda: queues[ours[-1]].put(frame), queues[theirs[-1]].get


def semaphore_side(semaphores: Mapping[str, Any], ours: str, theirs: str) -> Calls:
    """A lower bound for any blocking transport: the wake-ups alone, with no payload."""
    return semaphores[ours[-1]].release, semaphores[theirs[-1]].acquire


def answer(side: Side, ours: str, theirs: str, orders: Any) -> None:
    """Echo messages in the child process. Block between rounds, to leave the CPU to the others."""
    send, recv = side(ours, theirs)
    orders.send("ready")
    while trips := orders.recv():
        for _ in range(trips):
            recv()
            send()


@contextmanager
def round_trips(side: Side, trips: int) -> Iterator[Callable[[], None]]:
    name = f"bench-{os.urandom(4).hex()}-"
    orders, theirs = CONTEXT.Pipe()
    far = CONTEXT.Process(target=answer, args=(side, name + "b", name + "a", theirs), daemon=True)
    send, recv = side(name + "a", name + "b")
    far.start()
    theirs.close()
    os.sched_setaffinity(far.pid or 0, CPUS[-1:])
    orders.recv()

    def run() -> None:
        orders.send(trips)
        for _ in range(trips):
            send()
            recv()

    yield run
    orders.send(0)
    far.join()


def race(sides: Mapping[str, tuple[Side, int]]) -> dict[str, float]:
    """Return the seconds of one round trip for each."""
    with ExitStack() as stack:
        # Pin this process to the first CPU and the children to the last, so all pairs are alike.
        os.sched_setaffinity(0, CPUS[:1])
        stack.callback(os.sched_setaffinity, 0, CPUS)
        calls = {name: stack.enter_context(round_trips(*side)) for name, side in sides.items()}
        # Latency between cores varies in both directions, so the minimum would be an outlier.
        took = harness.race(calls, pick=statistics.median)
        return {name: took[name] / trips for name, (_, trips) in sides.items()}


def python(wait: str) -> Iterator[harness.Row]:
    trips, how = TRIPS[wait], {"poll": "polling", "block": "blocking"}[wait]
    semaphores = {side: CONTEXT.Semaphore(0) for side in "ab"}
    took = race(
        {
            "neat": (partial(neat_side, FRAME, wait), trips),
            "small": (partial(neat_side, 4096, wait), trips),
            "large": (partial(neat_side, 64 << 20, wait), trips),
            "iceoryx2": (partial(iceoryx2_side, FRAME, wait), trips),
            "queue": (partial(queue_side, {side: CONTEXT.Queue() for side in "ab"}), 2),
            **({"bare": (partial(semaphore_side, semaphores), trips)} if wait == "block" else {}),
        }
    )
    work = f"Python round trip of 3 MB, {how}"
    target = 1.5 if how == "polling" else None
    yield harness.Row(work, f"iceoryx2, {how}", took["neat"], took["iceoryx2"], target)
    yield harness.Row(work, "multiprocessing.Queue", took["neat"], took["queue"], 100)
    if "bare" in took:
        yield harness.Row(work, "two semaphores, and no frame", took["neat"], took["bare"])
    work = f"Python round trip of 64 MB, {how}"
    yield harness.Row(work, "itself at 4 KB", took["large"], took["small"], 1 / 1.2)


def c() -> Iterator[harness.Row]:
    frame, line = harness.numbers(harness.compile_c("channel"))
    yield harness.Row("C, one way, polling", "a cache-line ping-pong", frame, line, 1 / 3)


if __name__ == "__main__":
    waits = {wait: partial(python, wait) for wait in TRIPS}
    harness.main({**waits, "c": c})
