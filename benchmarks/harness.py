"""What the benchmarks share: timing beside a peer, and the table of results."""

import argparse
import itertools
import json
import math
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TypeVar

from neatctl.memory.sizes import format_size

ROOT = Path(__file__).resolve().parent.parent
NEATCTL = str(Path(sys.executable).with_name("neatctl"))
TURN_SECONDS = 0.02
RACE_SECONDS = 8  # The minimum. One burst of background load could cover a shorter comparison.
RATE = 0.85  # A target from here up to 1 is shown as a percentage of the peer's rate.

Key = TypeVar("Key")


@dataclass(frozen=True)
class Row:
    """One comparison of what the same work costs, in seconds, bytes or instructions.

    `target` is the least speed that neat may have, as a multiple of the peer's: 2 is twice as
    fast, 0.9 is 90% of its rate, and 0.5 is within twice its time. `table` names the row's table
    in the docs; the default is the benchmark's name.
    """

    work: str
    peer: str
    cost: float
    peer_cost: float
    target: float | None = None
    unit: str = "s"
    table: str = ""
    busy: bool = False  # The machine had other work.

    @property
    def speed(self) -> float:
        """neat's speed as a multiple of the peer's."""
        return self.peer_cost / self.cost

    @property
    def missed(self) -> bool:
        """Whether there is a target, and neat fell short of it."""
        return self.target is not None and self.speed < self.target

    @property
    def result(self) -> str:
        return "" if self.target is None else "**missed**" if self.missed else "met"


def race(
    contenders: Mapping[Key, Callable[[], object]],
    rounds: int = 15,
    seconds: float = RACE_SECONDS,
    pick: Callable[[list[float]], float] = min,
) -> dict[Key, float]:
    """Return the seconds that one call of each contender takes.

    Each round times every contender, so that background load affects all alike, in a shuffled
    order. A contender is called for 20 ms, or once, and scores its median call. `pick` reduces
    the rounds' scores; the default is the minimum, since noise mostly adds time.
    """
    turns: dict[Key, list[float]] = {name: [] for name in contenders}
    end = time.monotonic() + seconds
    while rounds > 0 or time.monotonic() < end:
        rounds -= 1
        for name, call in random.sample(list(contenders.items()), len(contenders)):
            turns[name].append(_turn(call))
    return {name: pick(scores) for name, scores in turns.items()}


def _turn(call: Callable[[], object]) -> float:
    times = []
    before = start = time.perf_counter()
    while before - start < TURN_SECONDS:
        call()
        after = time.perf_counter()
        times.append(after - before)
        before = after
    return statistics.median(times)


def compile_c(name: str) -> Path:
    """Build a benchmark in C against the shared library, as a user's program would be."""
    program, library = ROOT / f"build/bench-{name}", ROOT / "build/libneat"
    flags = "-O2", "-pthread", f"-I{ROOT}/libneat/include", f"-L{library}", f"-Wl,-rpath,{library}"
    source = ROOT / f"benchmarks/{name}.c"
    subprocess.run(["cc", *flags, source, "-lneat", "-o", program], check=True)
    return program


def numbers(*command: str | Path) -> list[float]:
    """Run a command, and return the numbers that it prints."""
    return list(map(float, subprocess.check_output(command, cwd=ROOT).split()))


def amount(value: float, unit: str = "s") -> str:
    if unit == "B":
        return format_size(round(value))
    if unit == "instructions":
        return f"{value / 1e6:.2f} million"
    for name, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if value >= size * 0.9995:
            return f"{value / size:.3g} {name}"
    return f"{value / 1e-9:.3g} ns"


def times(ratio: float, cost: bool = False) -> str:
    """Format a ratio. Speeds round down and costs up, so that a near miss shows as a miss."""
    digits = 0 if ratio >= 100 else 1 if ratio >= 10 else 2
    rounded = (math.ceil if cost else math.floor)(ratio * 10**digits) / 10**digits
    return f"{rounded:,.{digits}f}x"


def outcome(row: Row) -> tuple[str, str]:
    """Return neat's result and its target: as a speed, a share of the rate, or a cost."""
    if row.unit == "B" and row.target:
        return f"{times(1 / row.speed, cost=True)} the memory", f"within {1 / row.target:.3g}x"
    if row.target is None and row.speed < 1:
        return f"{times(1 / row.speed, cost=True)} the cost", ""
    if row.unit == "instructions":
        return f"{times(row.speed)} fewer instructions", f"{row.target:g}x" if row.target else ""
    if row.target is None or row.target >= 1:
        return f"{times(row.speed)} the speed", f"{row.target:g}x" if row.target else ""
    if row.target >= RATE:
        return f"{math.floor(row.speed * 1000) / 10}% of the rate", f"{row.target:.0%}"
    return f"{times(1 / row.speed, cost=True)} the cost", f"within {1 / row.target:.3g}x"


def line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def table(rows: Iterable[Row]) -> Iterator[str]:
    """Yield the lines of a Markdown table, as the rows come."""
    yield line("Work", "Peer", "neat", "The peer", "neat has", "Target", "Result")
    yield "|---|---|--:|--:|--:|--:|---|"
    for row in rows:
        costs = amount(row.cost, row.unit), amount(row.peer_cost, row.unit)
        yield line(row.work, row.peer, *costs, *outcome(row), row.result)


def main(groups: Mapping[str, Callable[[], Iterable[Row]]]) -> None:
    """Parse a benchmark's command line, and run the named groups of rows, or all of them."""
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(groups))
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the rows here")
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(groups):
        parser.error(f"no group {', '.join(sorted(unknown))}. Choose from: {', '.join(groups)}")
    rows, shown = itertools.tee(
        row for name in arguments.groups or groups for row in groups[name]()
    )
    for text in table(shown):
        print(text, flush=True)
    if arguments.json:
        arguments.json.write_text(json.dumps(list(map(asdict, rows)), indent=1) + "\n")
