"""Puts figures in a page, each between `<!-- NAME -->` and `<!-- end -->`. The rest is prose."""

import os
import platform
import re
import textwrap
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path

import neatctl as neat
from benchmarks import harness
from benchmarks.harness import Row, amount, line, times

PACKAGES = {
    "numpy": "numpy",
    "OpenCV": "opencv-python-headless",
    "PyAV": "av",
    "ONNX Runtime": "onnxruntime",
    "Pillow": "pillow",
    "EdgeFirst HAL": "edgefirst-hal",
    "iceoryx2": "iceoryx2",
}


def machine() -> str:
    cpus = Path("/proc/cpuinfo").read_text()
    model = re.search(r"^model name\s*: (.*)", cpus, re.MULTILINE)
    kind = "a virtual machine" if " hypervisor" in cpus else "a machine"
    versions = ", ".join(f"{name} {version(package)}" for name, package in PACKAGES.items())
    return textwrap.fill(
        f"Measured on {kind} with {len(os.sched_getaffinity(0))} cores of "
        f"{model[1] if model else platform.machine()} (SIMD: {neat.simd()}), on the "
        f"{neat.backend()} backend, with Python {platform.python_version()}, {versions}.",
        100,
    )


def verdict(rows: Sequence[Row]) -> str:
    missed = [row for row in rows if row.missed]
    doubt = ""
    if busy := ", ".join(dict.fromkeys(row.table for row in rows if row.busy)):
        doubt = f"**The machine had other work, so doubt these tables: {busy}.**\n\n"
    if not missed:
        return f"{doubt}Every target is met."
    items = (
        "- {}, beside {}: {}; the target is {}.".format(row.work, row.peer, *harness.outcome(row))
        for row in missed
    )
    return "\n".join([f"{doubt}Every target is met but:", "", *items])


def cells(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """Group the rows by their `work`."""
    found: dict[str, list[Row]] = {}
    for row in rows:
        found.setdefault(row.work, []).append(row)
    return found


def closest(rows: Sequence[Row]) -> Row:
    """The row of the fastest peer."""
    return min(rows, key=lambda row: row.speed)


def _grid(rows: Sequence[Row]) -> Iterator[str]:
    peers = list(dict.fromkeys(row.peer for row in rows))
    yield line("Work", "neat", *peers, "Beside the fastest", "Result")
    yield f"|---|{'--:|' * (len(peers) + 2)}---|"
    for work, cell in cells(rows).items():
        took, best = {row.peer: amount(row.peer_cost) for row in cell}, closest(cell)
        theirs = (took.get(peer, "") for peer in peers)
        yield line(work, amount(best.cost), *theirs, times(best.speed), best.result)


def _growth(rows: Sequence[Row]) -> Iterator[str]:
    yield line("Job", "Of", "Usual", "Ten times", "Growth", "Limit", "Result")
    yield "|---|---|--:|--:|--:|--:|---|"
    for row in rows:
        assert row.target
        costs = amount(row.peer_cost, row.unit), amount(row.cost, row.unit)
        ratios = times(1 / row.speed, cost=True), f"{1 / row.target:.3g}x"
        yield line(row.work, "memory" if row.unit == "B" else "time", *costs, *ratios, row.result)


def write(path: Path, rows: Sequence[Row]) -> None:
    parts = {"machine": machine(), "verdict": verdict(rows)}
    for name in {row.table for row in rows}:
        draw = {"grid": _grid, "growth": _growth}.get(name, harness.table)
        parts[name] = "\n".join(draw([row for row in rows if row.table == name]))
    text = path.read_text()
    for name, part in parts.items():
        before, start, rest = text.partition(f"<!-- {name} -->")
        _, end, after = rest.partition("<!-- end -->")
        if not end:
            raise SystemExit(f"{path} has no place for the figures '{name}'")
        text = f"{before}{start}\n\n{part}\n\n{end}{after}"
    path.write_text(text)
