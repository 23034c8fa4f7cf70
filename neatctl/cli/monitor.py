"""neatctl monitor: a line for each event."""

import time

import click

from neatctl._text import printable
from neatctl.admin import events, listing
from neatctl.cli import output
from neatctl.memory.status import Event

_LOST = "events were missed here. See: neatctl segments list"


@click.command()
@click.option(
    "-n",
    "--count",
    type=click.IntRange(min=0),
    default=0,
    metavar="N",
    help="Stop after N events; 0 is never. [default: 0]",
)
@output.json_option
def monitor(count: int, as_json: bool) -> None:
    """Print events as they happen, until Ctrl-C.

    Segments are created and removed; engines are bound, unbound and reset; jobs are quarantined.
    Where events came faster than they were read, a line says "lost". With --json, an event is one
    line.
    """
    with events.listen() as stream:
        # A script can wait for this line: nothing after it goes unreported.
        output.note(f"watching the {listing.backend()} backend")
        for number, event in enumerate(stream, 1):
            if as_json:
                output.print_json({"time": time.time()} | event._asdict(), one_line=True)
            else:
                click.echo(f"{time.strftime('%H:%M:%S')}  {event.kind:15}  {_subject(event)}")
            if number == count:
                break


def _subject(event: Event) -> str:
    if event.kind == "lost":
        return _LOST
    if event.buffer_id is not None:
        return printable(
            f"buffer {event.buffer_id} of {event.segment or 'an import'}, by {event.engine}"
        )
    return printable(event.segment or event.engine or "-")
