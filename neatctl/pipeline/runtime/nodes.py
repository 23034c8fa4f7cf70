"""What the scheduler runs: nodes, and the bounded queues between them, under its lock."""

from __future__ import annotations

import collections
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from neatctl.pipeline.runtime.lifecycle import OpenStage


class Closed(BaseException):
    """The run is over. Not an Exception, since it is no failure of a stage."""


@dataclass
class End:
    """Marks the end of a queue's items, so that those before a failure are still delivered."""

    error: BaseException | None = None
    is_whole: bool = True
    """False if the run is stopping, or another source or a merged stream has failed."""


class Items(list[Any]):
    """Any number of items for one output. They may overfill its queue."""


class Node:
    """`work` takes an item of each input, and returns one for each output, or an `End`.

    A `lossy` node does not wait for room: it pushes out the oldest item of its one output.
    """

    def __init__(
        self,
        name: str,
        work: Callable[..., list[Any] | End],
        stage: OpenStage | None = None,
    ) -> None:
        self.name = name
        self.work = work
        self.stage = stage
        self.lossy = False
        self.dropped = 0
        self.waits = False
        """Its work waits for other threads or the outside world, so it never counts as quick."""
        self.mean_ns = 200_000
        """The moving average of its work's time. It starts as that of a slow node."""
        self.filled_inputs: collections.deque[MergeQueue] | None = None
        """For a node that merges: the inputs that have an item, the next one first."""
        self.inputs: list[Queue] = []
        self.outputs: list[Queue] = []
        self.taken: list[Any] = []
        self.blocked = 0
        """How many of its inputs are empty and of its outputs full."""
        self.busy = self.ended = False

    def close(self) -> None:
        if self.stage:
            self.stage.close()


class Queue(collections.deque[Any]):
    """From one node to another, or to the application if `consumer` is None."""

    __slots__ = ("_blocks", "_blocks_at", "capacity", "consumer", "producer")

    def __init__(self, producer: Node, consumer: Node | None, capacity: int) -> None:
        super().__init__()
        self.producer = producer
        self.consumer = consumer
        self._blocks = consumer  # The node that can't run while this is empty.
        self.resize(capacity)
        producer.outputs.append(self)
        if consumer:
            consumer.inputs.append(self)
            consumer.blocked += 1

    def resize(self, capacity: int) -> None:
        """Only while it is empty. Also takes up a change of its producer's `lossy`."""
        self.capacity = capacity
        self._blocks_at = -1 if self.producer.lossy else capacity

    def put(self, item: Any) -> None:
        if not self and self._blocks:
            self._blocks.blocked -= 1
        self.append(item)
        if len(self) == self._blocks_at:
            self.producer.blocked += 1

    def get(self) -> Any:
        if len(self) == self._blocks_at:
            self.producer.blocked -= 1
        item = self.popleft()
        if not self and self._blocks:
            self._blocks.blocked += 1
        return item

    def drop(self, from_end: int) -> None:
        """Drop one item. The last is 1 `from_end`."""
        self.appendleft(self[-from_end])
        del self[-from_end]
        self.get()


class MergeQueue(Queue):
    """An input of a node that merges, whose work gets this queue's `key` and one item."""

    def __init__(self, producer: Node, consumer: Node, capacity: int, key: object) -> None:
        super().__init__(producer, consumer, capacity)
        self._blocks, self._merge, self._key, self._is_listed = None, consumer, key, False
        if consumer.filled_inputs is None:
            consumer.filled_inputs = collections.deque()
        else:  # All its inputs together count as one.
            consumer.blocked -= 1
        self._filled = consumer.filled_inputs

    def put(self, item: Any) -> None:
        super().put(item)
        if not self._is_listed:
            self._is_listed = True
            if not self._filled:
                self._merge.blocked -= 1
            self._filled.append(self)

    def take(self) -> list[Any]:
        """For the first queue in its consumer's `filled_inputs`."""
        self._filled.popleft()
        item = self.get()
        if self:
            self._filled.append(self)
        else:
            self._is_listed = False
            if not self._filled:
                self._merge.blocked += 1
        return [self._key, item]
