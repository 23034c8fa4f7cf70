"""Judge the kernel's log. The runner reads it from the console, and the tests from /dev/kmsg.

Every message of warning level or worse is a complaint, unless it was asked for. The guest asks
in the log itself, so that a permission covers exactly the messages between its two marks.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

WARNING = 4

START = "lab: start"
EXIT = "lab: exit "
ALLOW = "lab: allow "
FORBID = "lab: forbid "

#: While booting, the kernel grumbles about QEMU's hardware. Only these count then.
SPLAT = re.compile(r"WARNING:|BUG:|Oops|Kernel panic|Call Trace|DMA-API: .*disabl|DMAR: .*fault")
HARMLESS = re.compile(
    r"loading out-of-tree module taints kernel|^reboot: Power down$"
    # Emulation on a busy host is slow.
    r"|hrtimer: interrupt took|sched: (RT throttling|DL replenish)|clocksource: Long readout"
)
#: Heaps build their tables without asking the device. An engine takes one range in any case.
HEAP_TABLE = r"(?s)sg segment longer than device claims.*(_heap_map_dma_buf|_udmabuf)"
#: An older udmabuf unmaps its own table in both directions, whichever its first sync mapped.
UDMABUF_DIRECTION = r"(?s)misc udmabuf: [^\n]*with different direction.* release_udmabuf\+"
#: What DMA debugging prints after a report's end, about the mapping that the report was on.
MAPPED_AT = re.compile(r"DMA-API: Mapped at:$| \S+\+0x")
#: vivid reads the time twice before it sleeps, and a tick between makes its time-out negative.
VIVID_LATE = r"(?s)\Aschedule_timeout: wrong timeout value.*vivid_thread_vid_cap"
#: The SMMU's driver reports a device's fault only as information.
SMMU_FAULT = re.compile(r"arm-smmu-v3.*event 0x")
CUT_HERE = "------------[ cut here ]------------"
#: How a report starts, and how it then ends.
REPORTS = {
    CUT_HERE: "---[ end trace",
    "schedule_timeout: wrong timeout value": "</TASK>",
}


@dataclass(frozen=True)
class Message:
    level: int
    text: str


def parse_console(text: str) -> Iterator[Message]:
    """Read what `console_msg_format=syslog` prints. What has no level is the init script's."""
    for line in text.splitlines():
        if found := re.match(r"<(\d+)>\[[ \d.]+\] ?(.*)", line):
            yield Message(int(found[1]) & 7, found[2])
        elif line.strip():
            yield Message(7, line)


def _with_starts(messages: Iterable[Message]) -> Iterator[Message]:
    """Linux 7 opens a DMA-API report at a level that the console leaves out, so put that back."""
    padded = [Message(7, ""), *messages, Message(7, "")]
    for before, message, after in zip(padded, padded[1:], padded[2:], strict=False):
        opens = message.text.startswith("DMA-API: ") and after.text.startswith("WARNING: ")
        if opens and before.text != CUT_HERE:
            yield Message(7, CUT_HERE)
        yield message


def _reports(messages: Iterable[Message]) -> Iterator[list[Message]]:
    """Keep the lines of a report together, so that allowing one of them allows its backtrace."""
    report: list[Message] = []
    end = ""
    for message in messages:
        start = next(filter(message.text.startswith, REPORTS), None)
        if start:
            if report:
                yield report
            report, end = [], REPORTS[start]
        # A backtrace is made of warnings, so a mark or an error amid one is somebody else's.
        if not start and (not report or message.level < WARNING):
            yield [message]
            continue
        report.append(message)
        if message.text.lstrip().startswith(end):
            yield report
            report = []
    if report:
        yield report


def complaints(
    messages: Iterable[Message], allowed: Iterable[str] = (), booting: bool = False
) -> list[str]:
    """The lines that nobody asked for. `allowed` holds regular expressions."""
    patterns = [HEAP_TABLE, UDMABUF_DIRECTION, VIVID_LATE, *allowed]
    found = []
    was_excused = False
    for report in _reports(_with_starts(messages)):
        first = report[0].text
        if was_excused and MAPPED_AT.match(first):
            continue
        was_excused = False
        if first == START:
            booting = False
        elif first.startswith(ALLOW):
            patterns.append(first.removeprefix(ALLOW))
        elif first.startswith(FORBID) and first.removeprefix(FORBID) in patterns:
            patterns.remove(first.removeprefix(FORBID))
        elif not first.startswith(EXIT):
            lines = [m.text for m in report if m.level <= WARNING or SMMU_FAULT.search(m.text)]
            text = "\n".join(lines)
            if booting and not SPLAT.search(text):
                continue
            if len(lines) == 1 and HARMLESS.search(text):
                continue
            was_excused = any(re.search(pattern, text) for pattern in patterns)
            if not was_excused:
                found += lines
    return found


def exit_status(messages: Iterable[Message]) -> int | None:
    """The command's exit status, or None if the guest stopped before it had one."""
    marks = [message.text for message in messages if message.text.startswith(EXIT)]
    return int(marks[-1].removeprefix(EXIT)) if marks else None
