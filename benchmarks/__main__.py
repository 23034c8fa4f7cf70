"""Run the benchmarks, and put their figures in docs/performance.md and its plot.

With names, run only those, and take the others' figures from their last run. Exits with 1 if a
target is missed.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

from benchmarks import page, plot
from benchmarks.harness import ROOT, Row

NAMES = ("pipeline", "preprocess", "arm", "postprocess", "memory", "channel", "growth")


def _is_busy() -> bool:
    """Whether other programs are using a fifth of the CPUs, or more."""

    def idle() -> float:
        return float(Path("/proc/uptime").read_text().split()[1])

    before = idle()
    time.sleep(1)
    return idle() - before < 0.8 * (os.cpu_count() or 1)


def results(name: str, again: bool) -> list[Row]:
    path = ROOT / f"build/bench-{name}.json"
    if again or not path.exists():
        path.unlink(missing_ok=True)
        print(f"\n{name}\n", flush=True)
        busy = _is_busy()
        # Each benchmark gets a process, so that it inherits no threads, heap or settings.
        command = [sys.executable, "-m", f"benchmarks.{name}", f"--json={path}"]
        if subprocess.run(command, cwd=ROOT).returncode:
            sys.exit(f"The benchmark '{name}' failed, so the docs are as they were.")
        path.write_text(json.dumps([row | {"busy": busy} for row in json.loads(path.read_text())]))
    rows = (Row(**fields) for fields in json.loads(path.read_text()))
    return [replace(row, table=row.table or name) for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
    chosen = parser.parse_args().names or NAMES
    if unknown := set(chosen) - set(NAMES):
        parser.error(f"no benchmark {', '.join(sorted(unknown))}. Choose from: {', '.join(NAMES)}")
    rows = [row for name in NAMES for row in results(name, name in chosen)]
    page.write(ROOT / "docs/performance.md", rows)
    plot.write(ROOT / "docs/performance.svg", rows)
    print(f"\n{page.verdict(rows)}\n\nWrote docs/performance.md and docs/performance.svg.")
    sys.exit(any(row.missed for row in rows))


if __name__ == "__main__":
    main()
