"""A segment's usage by holder, and an ASCII map of where the buffers lie."""

import string
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import click

from neatctl._text import age
from neatctl.cli import output
from neatctl.memory.sizes import format_size, whole_pages
from neatctl.memory.status import BufferStatus, Holder, SegmentStatus

_COLUMNS, _ROWS = 64, 4
_FREE, _SEVERAL, _UNLETTERED = ".", "*", "#"


class Holding(NamedTuple):
    """One holder's total in a segment. `age` is that of its oldest buffer."""

    pid: int
    command: str
    buffers: int
    nbytes: int
    age: float


def holdings(buffers: Iterable[BufferStatus]) -> list[Holding]:
    """Total the buffers by holder, largest first. A shared buffer counts for each holder."""
    held: dict[Holder, list[BufferStatus]] = {}
    for buffer in buffers:
        for holder in buffer.holders:
            held.setdefault(holder, []).append(buffer)
    found = (
        Holding(*holder, len(its), sum(b.nbytes for b in its), max(b.age for b in its))
        for holder, its in held.items()
    )
    return sorted(found, key=lambda holding: (-holding.nbytes, holding.pid))


def draw(segment: SegmentStatus, buffers: Sequence[BufferStatus]) -> None:
    """Print the picture, its key, and the holders."""
    holders = holdings(buffers)
    letters = iter(string.ascii_uppercase)
    marks = {Holder(each.pid, each.command): next(letters, _UNLETTERED) for each in holders}
    is_budget = segment.backing.startswith(("dmabuf:", "ion:"))
    label = len(hex(segment.size - 1))
    columns = _COLUMNS if output.width() >= label + _COLUMNS + 4 else _COLUMNS // 4
    unit = whole_pages(-(-segment.size // (columns * _ROWS)))
    picture = "".join(_cells(segment.size, unit, _runs(buffers, is_budget), marks))

    rows = [
        f"{hex(first * unit):>{label}}  |{picture[first : first + columns]}|"
        for first in range(0, len(picture), columns)
    ]
    click.echo("\n".join(rows))
    output.say(
        f"A mark is {format_size(unit)}: {_FREE} free, A held, a partly held, "
        f"{_SEVERAL} several holders."
    )
    if is_budget:
        output.say("This segment is a budget, so its buffers are drawn end to end.")
    if holders:
        click.echo()
        output.print_table(
            ["mark", "pid", "command", "buffers", "size", "age"],
            (
                [mark, h.pid or "-", _command(h), h.buffers, format_size(h.nbytes), age(h.age)]
                for mark, h in zip(marks.values(), holders, strict=True)
            ),
            right=["pid", "buffers", "size", "age"],
        )


def _command(holding: Holding) -> str:
    # A process of another pid namespace has a command and no pid.
    return holding.command or ("-" if holding.pid else "the kernel")


_Run = tuple[int, int, tuple[Holder, ...]]


def _runs(buffers: Iterable[BufferStatus], packed: bool) -> Iterator[_Run]:
    end = 0
    for buffer in buffers:
        start = end if packed else buffer.offset
        end = start + whole_pages(buffer.nbytes)
        yield start, end, buffer.holders


def _cells(size: int, unit: int, runs: Iterable[_Run], marks: dict[Holder, str]) -> Iterator[str]:
    free = [min(unit, size - start) for start in range(0, size, unit)]
    inside: list[set[Holder]] = [set() for _ in free]
    for start, end, holders in runs:
        for cell in range(start // unit, min(-(-end // unit), len(free))):
            free[cell] -= min(end, (cell + 1) * unit) - max(start, cell * unit)
            inside[cell].update(holders)
    for left, there in zip(free, inside, strict=True):
        if len(there) != 1:
            yield _SEVERAL if there else _FREE
        else:
            mark = marks[there.pop()]
            yield mark.lower() if left > 0 else mark
