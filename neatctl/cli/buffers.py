"""neatctl buffers: who holds what."""

from collections.abc import Sequence
from typing import Any

import click

from neatctl._text import age
from neatctl.cli import output
from neatctl.memory import listing
from neatctl.memory.sizes import format_size
from neatctl.memory.status import BufferStatus, Holder


@click.group()
def buffers() -> None:
    """List buffers and their holders."""


@buffers.command("list")
@click.argument("segment", required=False)
@output.json_option
def list_(segment: str | None, as_json: bool) -> None:
    """List the buffers of SEGMENT, or of every segment."""
    found = listing.buffers(segment)
    if as_json:
        output.print_json(list(map(to_dict, found)))
    elif found:
        print_buffers(found, with_segment=segment is None)
    else:
        output.say("No buffers.")


def to_dict(status: BufferStatus) -> dict[str, Any]:
    return status._asdict() | {"holders": [holder._asdict() for holder in status.holders]}


def print_buffers(found: Sequence[BufferStatus], with_segment: bool) -> None:
    output.print_table(
        ["id", "segment" if with_segment else "offset", "size", "age", "holders"],
        (
            [
                status.buffer_id,
                status.segment if with_segment else hex(status.offset),
                format_size(status.nbytes),
                age(status.age),
                ", ".join(map(_holder, status.holders)),
            ]
            for status in found
        ),
        right=["size", "age", "offset"][: 2 if with_segment else 3],
    )


def _holder(holder: Holder) -> str:
    return f"{holder.pid} ({holder.command})" if holder.pid else "the kernel"
