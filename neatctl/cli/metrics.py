"""neatctl metrics: the counters, in Prometheus's text format."""

from collections.abc import Iterator

import click

from neatctl._text import printable
from neatctl.admin import listing
from neatctl.cli import occupancy, output, snapshot
from neatctl.cli.snapshot import Row
from neatctl.memory.status import BufferStatus

# For each kind of object: its labels, and for each metric its row's field and its help text.
_FAMILIES = {
    "segment": (
        ("segment",),
        {
            "size_bytes": ("size", "The size of the segment."),
            "used_bytes": ("used", "What is carved from it, in whole pages."),
            "largest_free_bytes": ("largest_free", "The largest buffer that would fit."),
            "buffers": ("buffers", "The buffers carved from it."),
            "syncs_total": ("syncs", "Cache flushes and invalidates."),
            "synced_bytes_total": ("synced_bytes", "The bytes that syncs covered."),
        },
    ),
    "holder": (
        ("segment", "pid", "command"),
        {
            "buffers": ("buffers", "The buffers that a process holds in a segment."),
            "bytes": ("nbytes", "The size of those buffers."),
        },
    ),
    "engine": (
        ("engine",),
        {
            "jobs_total": ("jobs_begun", "Jobs that a device engine was given."),
            "active_jobs": ("jobs", "Jobs that are running or quarantined."),
            "quarantined_jobs": ("quarantined", "Jobs that wait for a reset."),
        },
    ),
    "pipeline": (
        ("pid", "run", "command", "source"),
        {
            "frames_total": ("frames", "Frames that the application took."),
            "dropped_frames_total": ("dropped", "Frames that were dropped."),
            "copies_total": ("copies", "Conversions that copied bytes."),
            "copied_bytes_total": ("bytes_copied", "The bytes that they copied."),
        },
    ),
}


@click.command()
@output.json_option
def metrics(as_json: bool) -> None:
    """Print the state of segments, holders, engines and pipelines for Prometheus."""
    families = list(_families())
    if as_json:
        output.print_json(families)
    else:
        # The format is UTF-8, whatever the locale.
        click.echo("\n".join(line for each in families for line in _lines(each)).encode())


def _families() -> Iterator[Row]:
    now = snapshot.take()
    rows = {
        "segment": [row | {"segment": row["name"]} for row in now["segments"]],
        "holder": list(_holders()),
        "engine": [row | {"engine": row["name"]} for row in now["engines"]],
        "pipeline": now["pipelines"],
    }
    yield _family("neat_info", "Always 1.", [({"backend": listing.backend()}, 1)])
    for thing, (labels, fields) in _FAMILIES.items():
        for suffix, (field, meaning) in fields.items():
            samples = [({key: str(row[key]) for key in labels}, row[field]) for row in rows[thing]]
            if samples:
                yield _family(f"neat_{thing}_{suffix}", meaning, samples)


def _holders() -> Iterator[Row]:
    by_segment: dict[str, list[BufferStatus]] = {}
    for buffer in listing.buffers():
        by_segment.setdefault(buffer.segment, []).append(buffer)
    for segment, buffers in by_segment.items():
        for holding in occupancy.holdings(buffers):
            yield holding._asdict() | {"segment": segment}


def _family(name: str, meaning: str, samples: list[tuple[dict[str, str], int]]) -> Row:
    return {
        "name": name,
        "type": "counter" if name.endswith("_total") else "gauge",
        "help": meaning,
        "samples": [{"labels": labels, "value": value} for labels, value in samples],
    }


def _lines(family: Row) -> Iterator[str]:
    name = family["name"]
    yield f"# HELP {name} {family['help']}"
    yield f"# TYPE {name} {family['type']}"
    for sample in family["samples"]:
        labels = ",".join(f'{key}="{_escape(text)}"' for key, text in sample["labels"].items())
        yield f"{name}{{{labels}}} {sample['value']}"


def _escape(text: str) -> str:
    """The format can escape a newline, but no other control character: those are spelled out."""
    lines = (printable(line).replace("\\", r"\\").replace('"', r"\"") for line in text.split("\n"))
    return r"\n".join(lines)
