"""System state that several checks read. What is missing or unreadable is empty, not an error."""

import os
import re
import warnings
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from neatctl.admin import config, engines, listing
from neatctl.admin.engines import EngineStatus
from neatctl.errors import NeatError
from neatctl.memory.creation import is_scratch, scratch_name
from neatctl.memory.segment import Segment
from neatctl.memory.status import SegmentStatus

MIB = 1 << 20
DEVICE = "/dev/neat"
CONFIG = config.DEFAULT_PATH
TREE = "/sys/firmware/devicetree/base"


def scratch(size: int, *tags: str, backing: str = "auto") -> Segment:
    """Create a temporary segment, which is destroyed when it is closed or this process dies."""
    return Segment.create(scratch_name(), size, backing, "explicit", tags)


def tagged(segment: SegmentStatus) -> list[str]:
    """The names of the engines in a segment's tags."""
    return [tag.removesuffix(":ro") for tag in segment.engines]


def read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip("\0\n ")
    except OSError:
        return ""


def exists(path: Path) -> bool:
    """Unlike Path.exists, this is false in a folder that the user may not search."""
    return os.path.exists(path)


def is_enabled(node: Path) -> bool:
    """Whether a node of the device tree is in use."""
    return read(node / "status") in ("", "okay", "ok")


class Machine:
    """The machine at one moment. Its /proc, /sys, /dev, /etc and /lib are under `root`."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._root = root
        self.architecture = os.uname().machine

    def path(self, path: str) -> Path:
        return self._root / path.lstrip("/")

    def has(self, path: str) -> bool:
        return exists(self.path(path))

    def read(self, path: str) -> str:
        return read(self.path(path))

    def names(self, folder: str) -> list[str]:
        try:
            return sorted(os.listdir(self.path(folder)))
        except OSError:
            return []

    def booted_with(self, name: str) -> list[str]:
        """The values of a boot argument, which may be repeated and may be lists."""
        found = []
        for word in self.read("/proc/cmdline").partition(" -- ")[0].split():
            key, _, value = word.partition("=")
            if key.replace("-", "_") == name:
                found += value.strip('"').split(",")
        return found

    def meminfo(self, name: str) -> int:
        """A line of /proc/meminfo, in bytes."""
        found = re.search(rf"^{name}:\s*(\d+) kB", self.read("/proc/meminfo"), re.MULTILINE)
        return int(found[1]) << 10 if found else 0

    @cached_property
    def ram(self) -> range:
        """The physical range of RAM, from /proc/zoneinfo since /proc/iomem needs root."""
        page, spans = os.sysconf("SC_PAGESIZE"), []
        for zone in self.read("/proc/zoneinfo").split("Node "):
            found = re.search(r"spanned +(\d+)\s+present +[1-9].*start_pfn: +(\d+)", zone, re.S)
            if found:
                spans += [int(found[2]) * page, (int(found[2]) + int(found[1])) * page]
        return range(min(spans, default=0), max(spans, default=0))

    def tree_nodes(self, having: str) -> Iterator[Path]:
        """The nodes of the device tree that have that property."""
        for folder, _, properties in os.walk(self.path(TREE)):
            if having in properties:
                yield Path(folder)

    @cached_property
    def tree_node(self) -> Path | None:
        """The node that declares neat's segments and engines."""
        for node in self.tree_nodes("compatible"):
            if "neat,tensor-memory" in read(node / "compatible").split("\0") and is_enabled(node):
                return node
        return None

    def sysfs(self, engine: EngineStatus) -> Path | None:
        """The folder of the engine's device."""
        for bus in ("platform", "pci") if engine.device else ():
            if exists(folder := self.path(f"/sys/bus/{bus}/devices/{engine.device}")):
                return folder
        return None

    @cached_property
    def loaded(self) -> bool:
        return self.has("/sys/class/misc/neat")

    @cached_property
    def backend(self) -> str | None:
        """The backend's name, or None if libneat can't open one."""
        try:
            return listing.backend()
        except NeatError:
            return None

    @cached_property
    def usable(self) -> bool:
        """Whether this user can make a segment on the kernel backend."""
        if self.backend != "kernel":
            return False
        try:
            scratch(1).close()
        except NeatError:
            return False
        return True

    @cached_property
    def engines(self) -> list[EngineStatus]:
        try:
            return engines.engines()
        except (NeatError, OSError):
            return []

    @cached_property
    def untranslated(self) -> list[EngineStatus]:
        """The engines that have no IOMMU, and so need contiguous memory within their reach."""
        return [engine for engine in self.engines if not engine.iommu]

    @property
    def segments(self) -> list[SegmentStatus]:
        return self._listing[0]

    @property
    def damaged(self) -> list[Warning]:
        """Why the host backend left segments out of its listing."""
        return self._listing[1]

    @cached_property
    def _listing(self) -> tuple[list[SegmentStatus], list[Warning]]:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("ignore")
            warnings.simplefilter("always", RuntimeWarning)
            try:
                found = [segment for segment in listing.segments() if not is_scratch(segment)]
            except (NeatError, OSError):
                found = []
        return found, [each.message for each in caught if isinstance(each.message, Warning)]
