"""neatctl buffers: who holds what."""

from collections.abc import Sequence
from typing import Any

import click

from neatctl import _files
from neatctl._text import age
from neatctl.admin import listing
from neatctl.cli import output
from neatctl.cli.sources import parse_sides
from neatctl.memory.sizes import format_size
from neatctl.memory.status import BufferStatus, Holder


@click.group()
def buffers() -> None:
    """List buffers and their holders, or look into one."""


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


@buffers.command()
@click.argument("buffer_id", metavar="ID", type=click.IntRange(0, 2**64 - 1))
@click.argument("path", metavar="FILE")
@click.option(
    "--resolution",
    callback=parse_sides,
    metavar="WxH",
    help="With --format, if no holder tells the layout.",
)
@click.option("--format", metavar="F", help="The pixel format of a packed picture, such as NV12.")
@output.json_option
def dump(
    buffer_id: int, path: str, resolution: tuple[int, int] | None, format: str | None, as_json: bool
) -> None:
    """Write the frame in buffer ID to FILE as a PNG, while its holders carry on."""
    from neatctl.cli.dump import png, tap

    if (resolution is None) != (format is None):
        raise click.UsageError("Give both --resolution and --format, or neither.")
    if not path.lower().endswith(".png"):
        raise click.UsageError(f"FILE gets a PNG, so its name must end in .png, unlike {path!r}.")
    pixels, holds, still = tap(buffer_id, (*resolution, format or "") if resolution else None)
    with _files.create(path) as file:
        file.write(png(pixels))
    if not still:
        output.note("the buffer kept changing, so the picture may mix two frames")
    if as_json:
        height, width, _ = pixels.shape
        output.print_json(
            {"buffer_id": buffer_id, "holds": holds, "width": width, "height": height}
        )
    else:
        output.say(f"Wrote buffer {buffer_id}, {holds}, to {path}")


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
