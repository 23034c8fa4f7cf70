"""neatctl segments apply."""

from typing import IO, TYPE_CHECKING

import click

from neatctl.cli import output
from neatctl.memory.sizes import format_size

if TYPE_CHECKING:
    from neatctl.admin.apply import Change

_FIELDS = "kind", "name", "action", "reasons", "unbound"
_DONE = {"create": "Created", "replace": "Replaced", "keep": "Kept", "bind": "Bound"}


@click.command()
@click.argument("file", type=click.File("rb"), default="/etc/neat/segments.toml")
@click.option("--dry-run", is_flag=True, help="Check and report, but change nothing.")
@output.json_option
def apply(file: IO[bytes], dry_run: bool, as_json: bool) -> None:
    """Bind the engines of FILE, and make its segments: all or none.

    FILE is /etc/neat/segments.toml by default, and - is stdin. A segment that is in use is never
    replaced, and those that FILE does not name are left alone.
    """
    from neatctl.admin import apply as segments
    from neatctl.admin import config

    source = str(getattr(file, "name", "<stdin>"))
    wanted = config.parse_config(file.read(config.FILE_BYTES_MAX + 1), source)
    bindings, changes = segments.apply(wanted, dry_run)
    if as_json:
        rows = [
            *(("engine", b.config.name, b.action, b.reasons, ()) for b in bindings),
            *(("segment", c.name, c.action, c.reasons, c.unbound) for c in changes),
        ]
        output.print_json([dict(zip(_FIELDS, row, strict=True)) for row in rows])
    elif not (bindings or changes):
        output.say(f"{source} has no segments. Add a [segments.NAME] table with a size.")
    else:
        for engine, action, reasons in bindings:
            if action == "wait":
                output.say(f"Engine {engine.name} waits: {reasons[0]}.")
            else:
                verb = f"Would {action}" if dry_run else _DONE[action]
                output.say(f"{verb} engine {engine.name}: {engine.device or 'no device'}.")
        for change in changes:
            verb = f"Would {change.action}" if dry_run else _DONE[change.action]
            detail = "; ".join(change.reasons) or format_size(change.config.size)
            output.say(f"{verb} {change.name}: {detail}.")
    _note_near_misses(changes)


def _note_near_misses(changes: "list[Change]") -> None:
    """Note likely typos in engine tags. They are no error, since an engine may be bound later."""
    from neatctl.admin.config import nearest
    from neatctl.admin.engines import engines

    bound = {engine.name for engine in engines()}
    for change in changes:
        tagged = {tag.removesuffix(":ro") for tag in change.config.engines}
        for name in change.unbound:
            if hint := nearest(name, bound - tagged):
                where = change.config.where("engines")
                output.note(f"{where}: engines: '{name}' is not bound. {hint}")
