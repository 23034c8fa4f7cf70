"""neatctl segments: list, show, create and destroy."""

from typing import Any

import click

from neatctl._text import count
from neatctl.admin import listing
from neatctl.cli import apply, output
from neatctl.memory.sizes import format_size, parse_size
from neatctl.memory.status import CPU_LEVELS, SegmentStatus, segment_status

# Listing more buffers would scroll the occupancy map off a console.
_BUFFERS_SHOWN = 8


@click.group()
def segments() -> None:
    """List, inspect, create and destroy segments."""


@segments.command("list")
@output.json_option
def list_(as_json: bool) -> None:
    """List every segment, and how full it is."""
    found = listing.segments()
    if as_json:
        output.print_json([status._asdict() for status in found])
    elif not found:
        output.say("No segments. Make one with: neatctl segments create NAME SIZE")
    else:
        output.print_table(
            ["name", "backing", "size", "used", "buffers", "cpu", "engines"],
            (
                [s.name, s.backing, *map(format_size, (s.size, s.used)), s.buffers, s.cpu, _tags(s)]
                for s in found
            ),
            right=["size", "used", "buffers"],
        )


@segments.command()
@click.argument("name")
@output.json_option
def show(name: str, as_json: bool) -> None:
    """Show a segment, draw how it is occupied, and name who holds its buffers."""
    from neatctl.cli import buffers, occupancy

    handle = listing.peek_segment(name)
    status, held = segment_status(handle), listing.buffers_of(handle)
    del handle  # Printing may block on a pager, and the handle keeps the segment's memory.
    if as_json:
        lists = {
            "holders": [holding._asdict() for holding in occupancy.holdings(held)],
            "buffer_list": list(map(buffers.to_dict, held)),
        }
        output.print_json(status._asdict() | lists)
        return
    flags = [flag for flag in ("persistent", "uncached", "pinnable") if getattr(status, flag)]
    free = format_size(status.size - status.used)
    output.print_fields(
        [
            ("name", status.name),
            ("backing", ", ".join([status.backing, *flags])),
            ("size", format_size(status.size)),
            ("used", f"{format_size(status.used)} in {count(status.buffers, 'buffer')}"),
            ("free", f"{free}, largest run {format_size(status.largest_free)}"),
            ("cpu", status.cpu),
            ("engines", _tags(status)),
            ("owner", f"uid {status.uid}, gid {status.gid}, mode {status.permissions:04o}"),
        ]
    )
    click.echo()
    occupancy.draw(status, held)
    if len(held) > _BUFFERS_SHOWN:
        output.say(f"\nFor each buffer: neatctl buffers list {name}")
    elif held:
        click.echo()
        buffers.print_buffers(held, with_segment=False)


# Unknown options are let through so that a SIZE of -1 is refused as a size.
@segments.command(context_settings={"ignore_unknown_options": True})
@click.argument("name")
@click.argument("size", nargs=-1, required=True, metavar="SIZE")
@click.option("--backing", default="auto", metavar="B", help="heap, cma, ... [default: auto]")
@click.option(
    "--cpu",
    type=click.Choice(CPU_LEVELS, case_sensitive=False),
    default="direct",
    help="When the CPU may touch it: at any time (the default), inside a mapping, or never.",
)
@click.option(
    "--engine",
    "engines",
    multiple=True,
    metavar="E",
    help="An engine that may use it; E:ro if only to read. May be repeated.",
)
@output.json_option
def create(name: str, size: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Create a segment that stays until it is destroyed.

    SIZE is such as 16M, 16 MiB, 16mb or 0x1000000. Units are powers of 1024.
    """
    from neatctl.memory.segment import Segment

    for word in (name, *size):
        if word.startswith("--"):
            raise click.NoSuchOption(word)
    with Segment.create(name, parse_size(" ".join(size)), persistent=True, **options) as segment:
        status = segment.status()
    if as_json:
        output.print_json(status._asdict())
    else:
        output.say(f"Created {name}: {format_size(status.size)} of {status.backing}.")


@segments.command()
@click.argument("name")
@click.option("--force", is_flag=True, help="Even if it is in use. Holders keep their buffers.")
@output.json_option
def destroy(name: str, force: bool, as_json: bool) -> None:
    """Destroy a segment that nobody holds buffers of."""
    from neatctl.memory.segment import Segment

    with Segment.open(name) as segment:
        segment.destroy(force)
    if as_json:
        output.print_json({"name": name})
    else:
        output.say(f"Destroyed {name}.")


segments.add_command(apply.apply)


def _tags(status: SegmentStatus) -> str:
    return ",".join(status.engines) or "-"
