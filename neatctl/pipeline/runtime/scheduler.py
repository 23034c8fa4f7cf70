"""Runs a graph of nodes with bounded queues between them, on as few threads as keep it busy.

A node runs when each of its inputs has an item and each of its outputs has room, so nothing ever
blocks on a queue. The thread that finishes a node stays with it if more work waits there, since it
is then the bottleneck; otherwise it follows the item downstream. Cheap neighbours therefore share
a thread and its warm cache, with no wake-up between them, while slow ones overlap.

To wake a thread costs more than a quick node's work. So a worker that starts such a node defers the
wake-ups for other ready nodes and for the application, until it starts a slow node or has no more
work. In case the quick node blocks, an idle worker is the watchdog, and takes over after a timeout.

Two kinds of node differ. One that merges runs when any input has an item, and takes its inputs in
turn. One that makes batches takes further items from within its work, with `Scheduler.take_more`.
"""

from __future__ import annotations

import collections
import contextlib
import contextvars
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from queue import Empty, SimpleQueue
from time import perf_counter_ns
from typing import Any

from neatctl._native import SLICE_SECONDS
from neatctl.pipeline.runtime.lifecycle import stage_error
from neatctl.pipeline.runtime.nodes import Closed, End, Items, MergeQueue, Node, Queue

# How long to wait for a node that ignores its interrupt. After that it closes whenever it returns.
GRACE_SECONDS = 5.0
# Started at once, so that a usual run takes no more memory after its first frame.
_FIRST_WORKERS = 8
# A node is quick while the moving average of its time is below this.
_QUICK_NS = 100_000
_AVERAGED_RUNS = 64
# The watchdog's period. A wake-up is deferred for at most two, which is Python's switch interval.
_WATCHDOG_NS = 2_500_000


class _Worker(threading.Thread):
    def __init__(self, context: contextvars.Context, serve: Callable[[_Worker], None]) -> None:
        super().__init__(name="neat worker", daemon=True)
        self._begin: Callable[[], None] = lambda: context.copy().run(serve, self)
        self.wake = SimpleQueue[bool]()  # True makes it the watchdog.
        self.node: Node | None = None
        self.left_behind = False

    def run(self) -> None:
        try:
            self._begin()
        finally:
            del self._begin


class Scheduler:
    def __init__(self, nodes: Sequence[Node], sink: Queue) -> None:
        self._nodes = nodes
        self._sink = sink
        self._lock = threading.RLock()
        self._quiet = threading.Condition(self._lock)
        self._closed = self._taking = False
        self._draining = self._gathering = 0  # How many threads wait on `_quiet`, and for what.
        self._delivered = SimpleQueue[None]()
        self._workers: list[_Worker] = []
        self._idle: list[_Worker] = []
        self._ready = collections.deque[Node]()  # Claimed, and waiting for a worker.
        self._waking = self._has_watchdog = self._has_deferred = False

    def start(self) -> None:
        """The workers inherit the caller's context variables."""
        self._context = contextvars.copy_context()
        with self._lock:
            if not self._closed:
                count = min(len(self._nodes) + 1, _FIRST_WORKERS)  # One may be the watchdog.
                self._idle = [self._add_worker() for _ in range(count)]
                self._claim(list(self._nodes))
                self._wake_one()

    def take(self) -> Any:
        """Wait for the application's next item."""
        while True:
            with self._lock:
                if self._closed:
                    raise Closed
                self._taking = not self._sink
                if self._sink:
                    item = self._sink.get()
                    self._claim([self._sink.producer])
                    self._wake_one()
                    return item
            try:  # noqa: SIM105 (contextlib.suppress would cost three calls a sample)
                self._delivered.get(timeout=SLICE_SECONDS)
            except Empty:
                pass

    def take_more(self, node: Node, accept: Callable[[Any], bool], deadline: float | None) -> Any:
        """From a node's work: wait for the next item of its one input.

        Return None at an `End`, or at an item that it does not `accept`. With a `deadline`, also
        when that has passed or the nodes are being drained, and no item is there.
        """
        with self._lock:
            self._gathering += 1
            try:
                while not (self._closed or node.inputs[0]):
                    left = (
                        threading.TIMEOUT_MAX if deadline is None else deadline - time.monotonic()
                    )
                    if left <= 0 or (deadline is not None and self._draining):
                        return None
                    self._wake_deferred()
                    self._quiet.wait(min(left, threading.TIMEOUT_MAX))
            finally:
                self._gathering -= 1
            if self._closed:
                raise Closed
            queue = node.inputs[0]
            if queue[0].__class__ is End or not accept(queue[0]):
                return None
            item = queue.get()
            self._claim([queue.producer])
            self._wake_one()
            return item

    def is_starved(self, nodes: Sequence[Node]) -> bool:
        """Whether the application waits, and no item is on its way through these nodes."""
        with self._lock:
            return self._taking and not self._sink and _are_idle(nodes)

    def make_room(self, queues: Sequence[Queue], may_drop: bool) -> bool:
        """For sources that advance together: drop the oldest round that waits in all the queues.

        Only if one is full. False if no such round may go, so that the caller must drop its own.
        """
        with self._lock:
            if all(len(queue) < queue.capacity for queue in queues):
                return True
            queues[0].producer.dropped += 1
            if not (may_drop and all(queues)):
                return False
            waiting = min(map(len, queues))
            for queue in queues:
                queue.drop(waiting)
            return True

    def drain(self, nodes: Sequence[Node]) -> None:
        """From the work of a source among `nodes`: wait until every earlier item has left them."""
        self._await(lambda: _are_idle(nodes) and not _waits_at_merge(nodes))

    @contextlib.contextmanager
    def paused(self, merge: Node, later: Sequence[Node]) -> Iterator[None]:
        """Keep items back at a merge, and enter the block once the `later` nodes are empty."""
        with self._lock:
            merge.blocked += 1
        try:
            self._await(lambda: not merge.busy and _are_idle(later))
            yield
        finally:
            with self._lock:
                merge.blocked -= 1
                if not self._closed:
                    self._claim([merge])
                    self._wake_one()

    def _await(self, condition: Callable[[], bool]) -> None:
        with self._lock:
            self._draining += 1
            self._wake_deferred()
            self._quiet.notify_all()  # A part-filled batch need wait no longer.
            self._quiet.wait_for(lambda: self._closed or condition())
            self._draining -= 1
            if self._closed:
                raise Closed

    def is_locked_here(self) -> bool:
        """Whether this thread holds the lock, as it may when a signal handler runs on it."""
        return bool(self._lock._is_owned())  # type: ignore[attr-defined]

    def close(self, wake: Callable[[], None]) -> list[Node]:
        """Stop, and close the nodes. Once only. `wake` frees sources that wait for each other.

        Return the nodes that are still blocked in their work. Each closes when that returns.
        """
        with self._lock:
            self._closed = True
            self._quiet.notify_all()
            self._delivered.put(None)
            for worker in self._workers:
                worker.wake.put(False)
            working = [worker.node for worker in self._workers if worker.node]
        wake()
        for node in working:
            if node.stage:
                node.stage.interrupt()
        deadline = time.monotonic() + GRACE_SECONDS
        blocked = []
        for worker in self._workers:
            if worker.ident is None:
                continue
            worker.join(max(deadline - time.monotonic(), 0))
            with self._lock:
                if worker.node and not worker.node.ended:
                    worker.left_behind = True
                    blocked.append(worker.node)
                    continue
            worker.join()  # At most it is in a stage's close(), which may take long to flush.
        for node in reversed(self._nodes):
            if node not in blocked:
                node.close()
        self._clear()
        return blocked

    def _clear(self) -> None:
        """Drop the queued items, and break the cycles that would keep the stages alive."""
        with self._lock:
            for node in self._nodes:
                for queue in node.outputs:
                    queue.clear()
                node.inputs, node.outputs, node.taken = [], [], []
                if node.filled_inputs:
                    node.filled_inputs.clear()
            self._nodes = ()
            self._ready.clear()

    def _add_worker(self) -> _Worker:
        self._workers.append(worker := _Worker(self._context, self._serve))
        worker.start()
        return worker

    def _claim(self, candidates: list[Node], goes_first: bool = False) -> None:
        """Take the inputs of the nodes that can run, which may let their producers run too.

        They join the ready nodes: at the end, except for the first if it `goes_first`.
        """
        for node in candidates:
            if node.busy or node.blocked or node.ended:
                continue
            node.busy = True
            if goes_first:
                goes_first = False
                self._ready.appendleft(node)
            else:
                self._ready.append(node)
            if node.filled_inputs:
                candidates.append(node.filled_inputs[0].producer)
                node.taken = node.filled_inputs[0].take()
                continue
            for queue in node.inputs:
                node.taken.append(queue.get())
                candidates.append(queue.producer)

    def _wake_one(self) -> None:
        """Wake a worker if a node is ready. That one wakes the next, if any node is still ready.

        So many cheap nodes take few threads, and yet no node waits for a blocked one.
        """
        if self._ready and not self._waking:
            self._waking = True
            self._idle_worker().wake.put(False)

    def _wake_deferred(self) -> None:
        if self._taking and self._sink:
            self._taking = False
            self._delivered.put(None)
        if not self._closed:
            self._wake_one()

    def _idle_worker(self) -> _Worker:
        return self._idle.pop() if self._idle else self._add_worker()

    def _assign(self, worker: _Worker) -> None:
        node = worker.node = self._ready.popleft() if self._ready else None
        if node is None:
            self._idle.append(worker)
            self._wake_deferred()
        elif node.mean_ns >= _QUICK_NS or node.waits:
            self._wake_deferred()
        elif self._ready or (self._taking and self._sink):
            self._has_deferred = True
            if not self._has_watchdog:
                self._has_watchdog = True
                self._idle_worker().wake.put(True)

    def _watch(self, worker: _Worker) -> None:
        """Return after a period in which no worker has gone on to a further quick node."""
        while self._has_deferred and not self._closed:
            self._has_deferred = False
            with contextlib.suppress(Empty):
                worker.wake.get(timeout=_WATCHDOG_NS / 1e9)

    def _serve(self, worker: _Worker) -> None:
        while not self._closed:
            if is_watchdog := worker.wake.get():
                self._watch(worker)
            with self._lock:
                if is_watchdog:
                    self._has_watchdog = False
                else:
                    self._waking = False
                if not self._closed:
                    self._assign(worker)
            while node := worker.node:
                # The pools have no spare buffer for a variable that still refers to a queued
                # item, so `_finish` pops the results.
                results = [] if self._closed else self._run(node)
                with self._lock:
                    if not self._closed:
                        self._finish(worker, node, results)
                        continue
                    worker.node = None
                results.clear()
                if worker.left_behind:
                    node.close()
                return

    def _run(self, node: Node) -> list[Any]:
        items, node.taken = node.taken, []
        start = perf_counter_ns()
        try:
            result: list[Any] | End
            if End in map(type, items) and node.filled_inputs is None:
                ends = [item for item in items if item.__class__ is End]
                result = max(ends, key=lambda end: (end.error is not None, not end.is_whole))
            elif (result := node.work(*items)).__class__ is list:
                # However long this run took, it delayed others only until the watchdog took over.
                if (elapsed := perf_counter_ns() - start) > _WATCHDOG_NS:
                    elapsed = _WATCHDOG_NS
                node.mean_ns += (elapsed - node.mean_ns) // _AVERAGED_RUNS
                return result
        except Closed:  # The run is stopping, and has yet to tell the scheduler.
            result = End(is_whole=False)
        except BaseException as error:
            result = End(stage_error(node.name, error))
        node.ended = True
        if self._closed:
            return []
        if node.stage and isinstance(result, End) and result.is_whole and result.error is None:
            node.stage.end_of_stream()
        node.close()
        try:
            return [result] * len(node.outputs)
        finally:
            del result  # The error's traceback has this frame.

    def _finish(self, worker: _Worker, node: Node, results: list[Any]) -> None:
        node.busy = False
        candidates = [node]
        for queue in node.outputs:
            if node.lossy and len(queue) >= queue.capacity and not node.ended:
                queue.get()
                node.dropped += 1
            if results[0].__class__ is Items:
                # A loop's variable would still refer to the last item.
                collections.deque(map(queue.put, results.pop(0)), maxlen=0)
            else:
                queue.put(results.pop(0))
            if queue.consumer:
                candidates.append(queue.consumer)
        self._claim(candidates, True)
        self._assign(worker)
        if self._draining or self._gathering:
            self._quiet.notify_all()


def _are_idle(nodes: Sequence[Node]) -> bool:
    """Whether no item is in these nodes or on its way to them, apart from those of sources."""
    return not any(node.busy or any(node.inputs) for node in nodes if node.inputs)


def _waits_at_merge(nodes: Sequence[Node]) -> bool:
    """Whether an item from the last of these nodes waits for its turn at a merge."""
    return any(queue for queue in nodes[-1].outputs if isinstance(queue, MergeQueue))
