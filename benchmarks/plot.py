"""Draws each row that has a target, and the grid of preprocessing jobs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from benchmarks import harness, page
from benchmarks.harness import Row

MET, MISSED, INK, FAINT = "#1f77b4", "#d62728", "#222222", "#666666"
SLOWEST, FASTEST = 1 / 14, 30
# A fixed salt and no date, so that the same figures make the same file.
STYLE: Any = {"font.size": 9.5, "svg.fonttype": "none", "svg.hashsalt": "neat", "text.color": INK}


def _targets(axes: Any, rows: Sequence[Row]) -> None:
    place = axes.get_yaxis_transform()
    for y, row in enumerate(rows):
        colour, speed = MISSED if row.missed else MET, min(max(row.speed, SLOWEST), FASTEST)
        axes.plot([1, speed], [y, y], color=colour, linewidth=9, solid_capstyle="butt")
        if row.target and row.target < FASTEST:
            axes.plot([row.target] * 2, [y - 0.33, y + 0.33], color=INK, linewidth=1.8)
        for x, side, above, below in (
            (-0.02, "right", row.work, f"beside {row.peer}"),
            (1.02, "left", harness.outcome(row)[0], f"target: {harness.outcome(row)[1]}"),
        ):
            where = {"transform": place, "ha": side}
            axes.text(
                x, y - 0.05, above.replace("`", ""), color=MISSED if row.missed else INK, **where
            )
            axes.text(x, y + 0.33, below.replace("`", ""), color=FAINT, size=8.5, **where)
    axes.set(xscale="log", xlim=(SLOWEST, FASTEST), ylim=(len(rows) - 0.4, -0.6), yticks=[])
    axes.set_xticks([0.1, 0.3, 1, 3, 10, 30], ["0.1x", "0.3x", "the peer", "3x", "10x", "≥30x"])
    axes.minorticks_off()
    axes.grid(axis="x", color="#e5e5e5")
    axes.axvline(1, color=FAINT, linewidth=0.8)
    axes.set_title("Speed beside each peer. The black mark is the target.")


def _grid(axes: Any, rows: Sequence[Row]) -> None:
    best = {tuple(work.split(" → ")): page.closest(cell) for work, cell in page.cells(rows).items()}
    sources, outputs = (list(dict.fromkeys(side)) for side in zip(*best, strict=True))
    speeds = np.array([[best[source, output].speed for source in sources] for output in outputs])
    axes.pcolormesh(speeds, cmap="Blues", vmin=0.5, vmax=6, edgecolors="white", linewidth=2)
    for (y, x), speed in np.ndenumerate(speeds):
        colour = MISSED if speed < 1 else "white" if speed > 4 else INK
        axes.text(x + 0.5, y + 0.5, harness.times(speed), ha="center", va="center", color=colour)
    axes.set_xticks(np.arange(len(sources)) + 0.5, [name.replace(" ", "\n") for name in sources])
    axes.set_yticks(np.arange(len(outputs)) + 0.5, [f"→ {name}" for name in outputs])
    axes.invert_yaxis()
    axes.set_title("Preprocessing beside the fastest of OpenCV, libyuv and EdgeFirst HAL")


def write(path: Path, rows: Sequence[Row]) -> None:
    shown = [row for row in rows if row.target and row.table not in ("grid", "growth")]
    top = 0.36 * len(shown)
    height = top + 3.1
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(9, height))
        _targets(figure.add_axes((0.41, 2.7 / height, 0.41, top / height)), shown)
        grid = [row for row in rows if row.table == "grid"]
        _grid(figure.add_axes((0.16, 0.5 / height, 0.78, 1.4 / height)), grid)
        for axes in figure.axes:
            axes.spines[:].set_visible(False)
            axes.tick_params(length=0)
        figure.savefig(path, bbox_inches="tight", metadata={"Date": None, "Creator": None})
