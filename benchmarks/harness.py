"""What the benchmarks share: timing beside a peer, and the table of results."""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

TURN_SECONDS = 0.02


@dataclass(frozen=True)
class Row:
    """One comparison, in seconds for the same work.

    `target` is the least speed that neat may have, as a multiple of the peer's: 2 is twice as
    fast, 0.85 is 85% of its rate, and 0.5 is within twice its time.
    """

    work: str
    peer: str
    neat_seconds: float
    peer_seconds: float
    target: float | None = None

    @property
    def speed(self) -> float:
        """neat's speed as a multiple of the peer's."""
        return self.peer_seconds / self.neat_seconds

    @property
    def missed(self) -> bool:
        """Whether there is a target, and neat fell short of it."""
        return self.target is not None and self.speed < self.target


def race(contenders: Mapping[str, Callable[[], object]], rounds: int = 15) -> dict[str, float]:
    """Return the seconds that one call of each contender takes.

    They take turns, so that a busy spell of the machine hits them all. A turn is as many calls as
    fit in 20 ms, or one, and scores its median call. Noise only adds time, so the best turn counts.
    """
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(rounds):
        for name, call in contenders.items():
            best[name] = min(best[name], _turn(call))
    return best


def _turn(call: Callable[[], object]) -> float:
    times = []
    before = start = time.perf_counter()
    while before - start < TURN_SECONDS:
        call()
        after = time.perf_counter()
        times.append(after - before)
        before = after
    return statistics.median(times)


def _duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size * 0.9995:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds / 1e-9:.3g} ns"


def _line(row: Row) -> str:
    target = "" if row.target is None else f"{row.target:g}x"
    result = "MISSED" if row.missed else "met" if target else ""
    times = _duration(row.neat_seconds), _duration(row.peer_seconds)
    cells = row.work, row.peer, *times, f"{row.speed:.2f}x", target, result
    return f"| {' | '.join(cells)} |"


def report(rows: Iterable[Row], json_path: Path | None = None) -> int:
    """Print a Markdown table as the rows come. Return an exit status: 1 if a target was missed."""
    print("| Work | Peer | neat | Peer's time | Speed | Target | Result |")
    print("|---|---|--:|--:|--:|--:|---|")
    done = []
    for row in rows:
        print(_line(row), flush=True)
        done.append(row)
    if json_path:
        json_path.write_text(json.dumps([asdict(row) for row in done], indent=1) + "\n")
    return int(any(row.missed for row in done))


def main(groups: Mapping[str, Callable[[], Iterable[Row]]]) -> None:
    """Be the command line of a benchmark: run the groups of rows that are named, or all."""
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(groups))
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the rows here")
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(groups):
        parser.error(f"no group {', '.join(sorted(unknown))}. Choose from: {', '.join(groups)}")
    rows = (row for name in arguments.groups or groups for row in groups[name]())
    sys.exit(report(rows, arguments.json))
