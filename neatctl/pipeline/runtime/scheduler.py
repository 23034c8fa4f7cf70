"""Runs a graph of nodes with bounded queues between them, on as few threads as keep it busy.

A node runs when each of its inputs has an item and each of its outputs has room, so nothing ever
blocks on a queue. The thread that finishes a node stays with it if more work waits there, since it
is then the bottleneck; otherwise it follows the item downstream. Cheap neighbours therefore share
a thread and its warm cache, with no wake-up between them, while slow ones overlap.
"""

from __future__ import annotations

import collections
import contextlib
import contextvars
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any

from neatctl._native import SLICE_SECONDS

# How long to wait for a node that ignores its interrupt. After that it closes whenever it returns.
_GRACE_SECONDS = 5.0
# Started at once, so that a usual run takes no more memory after its first frame.
_FIRST_WORKERS = 8


class Closed(BaseException):
    """The run is over. Not an Exception, since it is no failure of a stage."""


@dataclass
class End:
    """Follows the last item down the queues, so that all before a failure is still delivered."""

    error: BaseException | None = None


class Node:
    """`work` takes an item of each input, and returns one for each output, or an `End`.

    A `lossy` node does not wait for room: it pushes out the oldest item of its one output.
    """

    def __init__(
        self,
        name: str,
        work: Callable[..., list[Any] | End],
        closer: contextlib.ExitStack | None = None,
        interrupt: Callable[[], None] | None = None,
        lossy: bool = False,
    ) -> None:
        self.name = name
        self.work = work
        self.closer = closer or contextlib.ExitStack()
        self.interrupt = interrupt
        self.lossy = lossy
        self.inputs: list[Queue] = []
        self.outputs: list[Queue] = []
        self.taken: list[Any] = []
        self.busy = self.ended = False


class Queue(collections.deque[Any]):
    """From one node to another, or to the application if `consumer` is None."""

    def __init__(self, producer: Node, consumer: Node | None, capacity: int) -> None:
        super().__init__()
        self.producer = producer
        self.consumer = consumer
        self.capacity = capacity
        producer.outputs.append(self)
        if consumer:
            consumer.inputs.append(self)


class _Worker(threading.Thread):
    def __init__(self, context: contextvars.Context, serve: Callable[[_Worker], None]) -> None:
        super().__init__(name="neat worker", daemon=True)
        self._begin: Callable[[], None] = lambda: context.copy().run(serve, self)
        self.wake = SimpleQueue[None]()
        self.node: Node | None = None

    def run(self) -> None:
        try:
            self._begin()
        finally:
            del self._begin


class Scheduler:
    def __init__(self, nodes: Sequence[Node], sink: Queue) -> None:
        self._nodes = nodes
        self._sink = sink
        self.dropped = 0
        self._lock = threading.RLock()
        self._quiet = threading.Condition(self._lock)
        self._draining = self._closed = self._taking = False
        self._delivered = SimpleQueue[None]()
        self._workers: list[_Worker] = []
        self._idle: list[_Worker] = []

    def start(self) -> None:
        """The workers inherit the caller's context variables."""
        self._context = contextvars.copy_context()
        with self._lock:
            if not self._closed:
                self._idle = [self._hire() for _ in self._nodes[:_FIRST_WORKERS]]
                self._hand_out(self._claim(list(self._nodes)))

    def take(self) -> Any:
        """Wait for the application's next item."""
        while not self._closed:
            self._taking = True
            try:
                self._delivered.get(timeout=SLICE_SECONDS)
            except Empty:
                continue
            with self._lock:
                self._taking = False
                if self._sink and not self._closed:
                    item = self._sink.popleft()
                    self._hand_out(self._claim([self._sink.producer]))
                    return item
        raise Closed

    def is_starved(self) -> bool:
        """Whether the application waits, and no item is on its way from the sources."""
        with self._lock:
            inner = (node for node in self._nodes if node.inputs)
            return self._taking and not (self._sink or any(n.busy or any(n.inputs) for n in inner))

    def make_room(self, queues: Sequence[Queue], may_drop: bool) -> bool:
        """For sources that advance together: drop the oldest round that waits in all the queues.

        Only if one is full. False if no such round may go, so that the caller must drop its own.
        """
        with self._lock:
            if all(len(queue) < queue.capacity for queue in queues):
                return True
            self.dropped += 1
            waiting = min(map(len, queues)) * may_drop
            for queue in queues if waiting else ():
                del queue[-waiting]
            return bool(waiting)

    def drain(self) -> None:
        """From a source's work: wait until every earlier item has left the last node."""
        inner = [node for node in self._nodes if node.inputs]
        with self._lock:
            self._draining = True
            self._quiet.wait_for(
                lambda: self._closed or not any(n.busy or any(n.inputs) for n in inner)
            )
            self._draining = False
            if self._closed:
                raise Closed

    def close(self, wake: Callable[[], None] | None) -> None:
        """Stop, and close every node. Once only. `wake` frees those that wait for each other."""
        with self._lock:
            self._closed = True
            self._quiet.notify_all()
            self._delivered.put(None)
            for worker in self._workers:
                worker.wake.put(None)
            working = [worker.node for worker in self._workers if worker.node]
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self._clear)
            for node in self._nodes:
                if node not in working:  # The others are closed by their workers.
                    cleanup.push(node.closer)
            if wake:
                wake()
            for node in working:
                if node.interrupt:
                    node.interrupt()
            deadline = time.monotonic() + _GRACE_SECONDS
            for worker in self._workers:
                if worker.ident is not None and worker is not threading.current_thread():
                    worker.join(max(deadline - time.monotonic(), 0))

    def _clear(self) -> None:
        """Let go of the queued items, and leave no cycle that would keep the stages."""
        with self._lock:
            for node in self._nodes:
                for queue in node.outputs:
                    queue.clear()
                node.inputs, node.outputs, node.taken = [], [], []
            self._nodes = ()

    def _hire(self) -> _Worker:
        self._workers.append(worker := _Worker(self._context, self._serve))
        worker.start()
        return worker

    def _claim(self, candidates: list[Node]) -> list[Node]:
        """Take the inputs of those that can run. That makes room for the nodes before them."""
        claimed = []
        for node in candidates:
            if node.busy or node.ended or not all(node.inputs):
                continue
            for queue in node.outputs:
                if len(queue) >= queue.capacity and not node.lossy:
                    break
            else:
                node.busy = True
                claimed.append(node)
                for queue in node.inputs:
                    node.taken.append(queue.popleft())
                    candidates.append(queue.producer)
        return claimed

    def _hand_out(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            worker = self._idle.pop() if self._idle else self._hire()
            worker.node = node
            worker.wake.put(None)

    def _serve(self, worker: _Worker) -> None:
        while not self._closed or worker.node:
            worker.wake.get()
            while node := worker.node:
                # No name here may refer to an item once it is queued: the pools have no buffer
                # for that. So the results are popped.
                results = [] if self._closed else self._run(node)
                with self._lock:
                    if not self._closed:
                        self._finish(worker, node, results)
                        continue
                    worker.node = None
                results.clear()
                node.closer.close()
                return

    def _run(self, node: Node) -> list[Any]:
        items, node.taken = node.taken, []
        try:
            result: list[Any] | End
            if End in map(type, items):
                ends = [item for item in items if item.__class__ is End]
                result = max(ends, key=lambda end: end.error is not None)
            elif (result := node.work(*items)).__class__ is list:
                return result
        except Closed:  # The run may know that before the scheduler does.
            result = End()
        except BaseException as error:
            result = _failure(node, error)
        node.ended = True
        if self._closed:
            return []
        try:
            node.closer.close()
        except BaseException as error:
            assert isinstance(result, End)
            result = result if result.error else _failure(node, error)
        try:
            return [result] * len(node.outputs)
        finally:
            del result  # The error's traceback has this frame.

    def _finish(self, worker: _Worker, node: Node, results: list[Any]) -> None:
        node.busy = False
        candidates = [node]
        for queue in node.outputs:
            if node.lossy and len(queue) >= queue.capacity and not node.ended:
                queue.popleft()
                self.dropped += 1
            elif queue is self._sink:
                self._delivered.put(None)
            queue.append(results.pop(0))
            if queue.consumer:
                candidates.append(queue.consumer)
        claimed = self._claim(candidates)
        worker.node = claimed[0] if claimed else None
        if not claimed:
            self._idle.append(worker)
        elif len(claimed) > 1:
            self._hand_out(claimed[1:])
        if self._draining:
            self._quiet.notify_all()


def _failure(node: Node, error: BaseException) -> End:
    if hasattr(error, "add_note"):
        error.add_note(f"In the pipeline's stage {node.name}.")
    return End(error)
