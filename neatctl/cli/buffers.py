"""neatctl buffers: list buffers and their holders, or dump one."""

from collections.abc import Callable, Sequence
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
@click.option("--raw", is_flag=True, help="Write the buffer's bytes as they are, not a PNG.")
@output.json_option
def dump(
    buffer_id: int,
    path: str,
    resolution: tuple[int, int] | None,
    format: str | None,
    raw: bool,
    as_json: bool,
) -> None:
    """Write the frame in buffer ID to FILE as a PNG, while its holders carry on."""
    from neatctl.cli.dump import png, read_bytes, read_picture

    if raw and (resolution or format):
        raise click.UsageError("--raw converts nothing, so it takes no --resolution or --format.")
    if (resolution is None) != (format is None):
        raise click.UsageError("Give both --resolution and --format, or neither.")
    if raw == path.lower().endswith(".png"):
        rule = "raw bytes, so its name must not" if raw else "a PNG, so its name must"
        raise click.UsageError(f"FILE gets {rule} end in .png, unlike {path!r}. See --raw.")
    if raw:
        data, still = read_bytes(buffer_id)
        holds, sizes = f"{len(data):,} bytes", {"nbytes": len(data)}
    else:
        given = (*resolution, format or "") if resolution else None
        pixels, holds, still = read_picture(buffer_id, given)
        data, sizes = png(pixels), {"width": pixels.shape[1], "height": pixels.shape[0]}
    with _files.create(path) as file:
        file.write(data)
    if not still:
        output.note("the buffer kept changing, so the file may mix two frames")
    if as_json:
        output.print_json({"buffer_id": buffer_id, "holds": holds, **sizes})
    else:
        output.say(f"Wrote buffer {buffer_id}, {holds}, to {path}")


def to_dict(status: BufferStatus) -> dict[str, Any]:
    return status._asdict() | {
        "holders": [holder._asdict() for holder in status.holders],
        "addresses": [address._asdict() for address in status.addresses],
    }


def print_buffers(found: Sequence[BufferStatus], with_segment: bool) -> None:
    columns: dict[str, Callable[[BufferStatus], object]] = {
        "id": lambda status: status.buffer_id,
        "segment": lambda status: status.segment,
        "offset": lambda status: hex(status.offset),
        "size": lambda status: format_size(status.nbytes),
        "age": lambda status: age(status.age),
        "paddr": lambda status: " ".join(f"{e}={at:#x}" for e, at in status.addresses) or "-",
        "holders": lambda status: ", ".join(map(_holder, status.holders)),
    }
    del columns["offset" if with_segment else "segment"]
    if not any(status.addresses for status in found):
        del columns["paddr"]
    rows = ([cell(status) for cell in columns.values()] for status in found)
    output.print_table(list(columns), rows, right=columns.keys() & {"offset", "size", "age"})


def _holder(holder: Holder) -> str:
    return f"{holder.pid} ({holder.command})" if holder.pid else "the kernel"
