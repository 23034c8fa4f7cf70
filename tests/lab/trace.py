"""Count and inspect what the kernel does, through its trace events."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

TRACING = Path("/sys/kernel/tracing")

#: Before 6.12 the DMA API has no trace events, so kprobes of these names stand in.
STAND_INS = ("dma:dma_sync_single_for_cpu", "dma:dma_sync_single_for_device")


def merged(ranges: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Sorted, with those that abut joined."""
    result: list[tuple[int, int]] = []
    for start, end in sorted(ranges):
        if result and result[-1][1] == start:
            start = result.pop()[0]
        result.append((start, end))
    return result


@dataclass(frozen=True)
class Event:
    pid: int
    name: str
    text: str

    def __getitem__(self, field: str) -> int:
        """The number that the text gives as `field=N`."""
        found = re.search(rf"\b{field}=(\w+)", self.text)
        if not found:
            raise KeyError(f"no {field} in: {self.text}")
        return int(found[1], 0)


def _append(path: Path, line: str) -> None:
    # Opened for appending, Python would seek, which these files refuse.
    fd = os.open(path, os.O_WRONLY | os.O_APPEND)
    try:
        os.write(fd, line.encode())
    finally:
        os.close(fd)


class Trace:
    """Record events such as "iommu:map" during a `with` block; then they are in `events`.

    A keyword adds a kprobe: `sync="arch_sync_dma_for_cpu address=$arg1 size=$arg2"`. Only the
    calling thread is traced, unless `everyone` is set.
    """

    def __init__(self, *events: str, everyone: bool = False, **probes: str) -> None:
        if not (TRACING / "events/dma").exists():
            for name in (event.partition(":")[2] for event in events if event in STAND_INS):
                probes[name] = f"{name} dma_addr=$arg2 size=$arg3"
            events = tuple(event for event in events if event not in STAND_INS)
        self._wanted = [*events, *(f"lab:{name}" for name in probes)]
        self._probes = probes
        self._everyone = everyone
        self.events: list[Event] = []

    def __enter__(self) -> "Trace":
        for name, probe in self._probes.items():
            _append(TRACING / "kprobe_events", f"p:lab/{name} {probe}")
        (TRACING / "tracing_on").write_text("0")
        (TRACING / "buffer_size_kb").write_text("8192")
        (TRACING / "trace").write_text("")
        thread = Path("/proc/thread-self").resolve().name
        (TRACING / "set_event_pid").write_text("" if self._everyone else thread)
        (TRACING / "set_event").write_text("")
        for event in self._wanted:
            _append(TRACING / "set_event", event)
        self._switch = os.open(TRACING / "tracing_on", os.O_WRONLY)
        os.write(self._switch, b"1")
        return self

    def __exit__(self, *exception: object) -> None:
        os.write(self._switch, b"0")
        os.close(self._switch)
        text = (TRACING / "trace").read_text()
        (TRACING / "set_event").write_text("")
        for name in self._probes:
            _append(TRACING / "kprobe_events", f"-:lab/{name}")

        kept, written = re.findall(r"entries-written: (\d+)/(\d+)", text)[0]
        assert kept == written, f"the trace buffer kept {kept} of {written} events"
        lines = re.findall(r"-(\d+) +\[\d+\] \S+ +[\d.]+: (\w+):? ?(.*)", text)
        self.events = [Event(int(pid), name, rest) for pid, name, rest in lines]
        # The write that ended the trace is not the block's.
        switch = f"({self._switch:x}, "
        if self.events and self.events[-1].name == "sys_enter" and switch in self.events[-1].text:
            self.events.pop()

    def named(self, name: str) -> list[Event]:
        return [event for event in self.events if event.name == name]
