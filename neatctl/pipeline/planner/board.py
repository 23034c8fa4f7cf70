"""What the planner knows of the machine: its segments, its kinds of memory and its devices."""

from __future__ import annotations

import contextlib
import enum
import functools
import os
import re

from neatctl.admin import engines, listing
from neatctl.errors import InvalidArgumentError, NeatError, NotFoundError
from neatctl.memory.status import CPU_LEVELS, SegmentStatus, segment_status
from neatctl.pipeline.contract import MemoryContract

_HEAPS = "/dev/dma_heap"
# A heap does not say whether it is contiguous, but by custom its name does.
_CONTIGUOUS = re.compile("cma|reserved|contig|carveout")


class Objection(enum.Enum):
    """Why a stage can't use some memory."""

    REUSED = enum.auto()  # The source can overwrite it.
    READ_ONLY = enum.auto()
    BATCH = enum.auto()  # It is no slot of a batch.
    PINNED = enum.auto()  # The board gives the stage's engine another segment.
    UNREACHABLE = enum.auto()  # It is in no segment.
    CPU_LEVEL = enum.auto()
    TAG = enum.auto()
    BACKING = enum.auto()
    FORM = enum.auto()  # Its shape, dtype, layout or pixel format.
    DENSE = enum.auto()
    STRIDE = enum.auto()
    ALIGNMENT = enum.auto()
    ROOM = enum.auto()  # It lacks the bytes that the stage reads past its end.


class Board:
    """A snapshot of the machine. Segments are read on demand, since each read takes a lock."""

    def __init__(self) -> None:
        self.kernel = listing.backend() == "kernel"
        self.segments: dict[str, SegmentStatus | None] = {}
        self.unusable: dict[str, str] = {}
        """Why a segment that exists can't be opened."""

    def segment(self, name: str | None) -> SegmentStatus | None:
        if name and name not in self.segments:
            self.segments[name] = None
            try:
                self.segments[name] = segment_status(listing.peek_segment(name))
            except InvalidArgumentError:
                raise
            except NeatError as error:
                if not isinstance(error, NotFoundError):
                    self.unusable[name] = gist(error)
        return self.segments[name] if name else None

    @functools.cached_property
    def devices(self) -> dict[str, engines.EngineStatus]:
        return {status.name: status for status in engines.engines()}

    @functools.cached_property
    def backings(self) -> list[str]:
        """The backings that a new segment can have here, the plentiful ones first."""
        found = ["heap", "cma"] if self.kernel else ["heap"]
        if self.kernel and os.path.isdir("/proc/device-tree/reserved-memory"):
            found.append("reserved")
        with contextlib.suppress(OSError):
            heaps = [name for name in os.listdir(_HEAPS) if os.access(f"{_HEAPS}/{name}", os.R_OK)]
            heaps.sort(key=lambda name: (name != "system", name))
            if {"default_cma_region", "linux,cma", "reserved"} & set(heaps):
                heaps.append("cma")
            found += [f"dmabuf:{name}" for name in heaps]
        for device, backing in ("/dev/udmabuf", "dmabuf:udmabuf"), ("/dev/ion", "ion:system"):
            if os.access(device, os.R_OK):
                found.append(backing)
        return found

    def needs_contiguous(self, contract: MemoryContract) -> bool:
        device = self.devices.get(contract.engine) if contract.kind == "device" else None
        return contract.contiguous or (device is not None and not device.iommu)

    def needs_heap(self, contract: MemoryContract) -> bool:
        """Without the module, only a heap's memory can be had as a DMA-BUF."""
        return contract.kind == "external" and not self.kernel

    def admits(self, contract: MemoryContract, backing: str) -> bool:
        return (
            (not contract.backings or backing in contract.backings)
            and (not self.needs_contiguous(contract) or bool(_CONTIGUOUS.search(backing)))
            and (not self.needs_heap(contract) or backing.startswith(("dmabuf:", "ion:")))
        )

    def backings_for(self, contract: MemoryContract) -> tuple[str, ...] | None:
        """The backings to make a segment of for a stage, best first. None if any will do."""
        if not (contract.backings or self.needs_contiguous(contract) or self.needs_heap(contract)):
            return None
        # What this machine lacks is still planned, so that a laptop can show a board's plan.
        wanted = contract.backings or (*self.backings, "cma", "dmabuf:system", "dmabuf:cma")
        fitting = [backing for backing in wanted if self.admits(contract, backing)]
        return tuple(dict.fromkeys([b for b in fitting if b in self.backings] or fitting))

    def objection(
        self, contract: MemoryContract, writes: bool, segment: SegmentStatus
    ) -> Objection | None:
        """What keeps a stage from a segment, if anything."""
        if not allows_cpu(segment, contract.cpu):
            return Objection.CPU_LEVEL
        if not segment.name:  # A foreign DMA-BUF, which any engine may be handed.
            return Objection.BACKING if contract.backings or contract.contiguous else None
        if contract.kind == "device" and not is_tagged(segment, contract.engine, writes):
            return Objection.TAG
        return None if self.admits(contract, segment.backing) else Objection.BACKING


def allows_cpu(segment: SegmentStatus, level: str) -> bool:
    return CPU_LEVELS.index(segment.cpu) <= CPU_LEVELS.index(level)


def is_tagged(segment: SegmentStatus, engine: str, writes: bool) -> bool:
    return engine in segment.engines or (not writes and f"{engine}:ro" in segment.engines)


def gist(error: NeatError) -> str:
    return str(error).splitlines()[0].rstrip(".")
