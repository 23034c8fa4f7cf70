"""Batches: each sample gets a slot of a shared buffer when its tensor is first written."""

from __future__ import annotations

import dataclasses
import threading
import time
from typing import Any

from neatctl.memory.tensor import Tensor
from neatctl.pipeline.contract import MemoryContract
from neatctl.pipeline.runtime.nodes import Node
from neatctl.pipeline.runtime.pools import GrowingPool
from neatctl.pipeline.runtime.scheduler import Scheduler
from neatctl.pipeline.sample import Sample


class Batch:
    """The samples that share one run of a stage, and the buffers of its inputs."""

    def __init__(self, kind: object, deadline: float) -> None:
        self.kind = kind
        self.deadline = deadline
        self.size = 0
        """How many slots have been given out."""
        self.is_sealed = False
        """No further slot is given out."""
        self.buffers: dict[GrowingPool, Tensor] = {}
        self.samples: list[Sample] = []
        """In the order of their slots, once they are gathered."""

    def first_items(self, item: Tensor, count: int) -> Tensor:
        """The start of the buffer that `item` lies in, read-only."""
        assert item.buffer is not None
        by_id = {whole.buffer.buffer_id: whole for whole in self.buffers.values() if whole.buffer}
        return items_of(by_id[item.buffer.buffer_id], 0, count, readonly=True)


class Batcher:
    """Gives out the slots of one stage's batches, and gathers their samples at that stage."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: Batch | None = None

    def slot(self, sample: Sample, kind: object, contract: MemoryContract) -> tuple[Batch, int]:
        """The sample's batch and its position there. Only samples of one `kind` share a batch."""
        spares = sample._spares  # The branches of a `Parallel` share it.
        assert spares is not None
        with self._lock:
            if self not in spares:
                batch = self._open
                if batch is None or batch.kind != kind:
                    self._seal(batch)
                    batch = self._open = Batch(kind, time.monotonic() + contract.max_wait)
                spares[self] = batch, batch.size
                batch.size += 1
                if batch.size == contract.batch:
                    self._seal(batch)
            slot: tuple[Batch, int] = spares[self]
            return slot

    def gather(
        self, first: Sample, scheduler: Scheduler, node: Node
    ) -> tuple[Batch | None, list[Sample]]:
        """Take the rest of the first sample's batch from the node's queue. Return all in order.

        A request that failed before it was given a slot has no batch, and only keeps its place.
        """

        def slot_of(sample: Sample) -> Any:
            return sample._spares and sample._spares.get(self)

        if not slot_of(first):
            return None, [first]
        batch, samples, members = slot_of(first)[0], [first], [first]

        def belongs(sample: Sample) -> bool:
            return not slot_of(sample) or slot_of(sample)[0] is batch

        while not (batch.is_sealed and len(members) == batch.size):
            deadline = None if batch.is_sealed else batch.deadline
            if (sample := scheduler.take_more(node, belongs, deadline)) is not None:
                samples.append(sample)
                members += [sample] if slot_of(sample) else []
            elif deadline is None:  # A writer has failed, and the stream ends before its sample.
                break
            else:  # The samples that have a slot by now are still waited for.
                with self._lock:
                    self._seal(batch)
        batch.samples = sorted(members, key=lambda sample: slot_of(sample)[1])
        for sample in members:
            assert sample._spares is not None
            del sample._spares[self]
        return batch, samples

    def _seal(self, batch: Batch | None) -> None:
        if batch is not None:
            batch.is_sealed = True
        if batch is self._open:
            self._open = None

    def close(self) -> None:
        self._open = None


@dataclasses.dataclass
class SlotPool:
    """Hands out the slots of a pool of batches, as a `GrowingPool` does its buffers."""

    pool: GrowingPool
    batcher: Batcher
    kind: object
    contract: MemoryContract
    """That of the stage that takes the batches."""

    def acquire(self, sample: Sample) -> Tensor:
        batch, position = self.batcher.slot(sample, self.kind, self.contract)
        if self.pool not in batch.buffers:
            batch.buffers[self.pool] = self.pool.acquire()
        return items_of(batch.buffers[self.pool], position, 1)


def items_of(batch: Tensor, first: int, count: int, readonly: bool = False) -> Tensor:
    """A hold of its own on some items of a batch, which can be protected apart from the others."""
    part = batch.narrow(first, count)
    return part if batch.borrowed else part.share(readonly=readonly)
