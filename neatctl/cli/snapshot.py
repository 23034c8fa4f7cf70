"""The machine's counters at one moment, for `top` and `metrics`."""

from typing import Any

from neatctl.admin import engines, listing
from neatctl.pipeline.tracing import meter

Row = dict[str, Any]


def take() -> dict[str, list[Row]]:
    """Return the pipelines, segments and engines, with the field names that JSON shows."""
    begun = {}
    if listing.backend() == "kernel":
        from neatctl.admin import netlink

        begun = netlink.jobs_begun()
    return {
        "pipelines": [run._asdict() for run in meter.runs()],
        "segments": [status._asdict() | syncs._asdict() for status, syncs in listing.activity()],
        "engines": [
            engine._asdict() | {"jobs_begun": begun[engine.name]}
            for engine in engines.engines()
            if engine.name in begun
        ],
    }
