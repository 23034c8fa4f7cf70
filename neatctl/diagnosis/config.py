"""Whether /etc/neat/segments.toml is sound, and in effect."""

from collections.abc import Iterator

from neatctl._text import count
from neatctl.admin.apply import plan
from neatctl.admin.config import read_config
from neatctl.diagnosis.finding import Finding, as_root
from neatctl.diagnosis.machine import CONFIG, Machine
from neatctl.errors import InvalidArgumentError


def check_config(machine: Machine) -> Iterator[Finding]:
    try:
        configs = read_config(machine.path(CONFIG))
        changes = plan(configs) if machine.backend == "kernel" and machine.loaded else None
    except (FileNotFoundError, NotADirectoryError):
        yield Finding("config", "ok", f"no {CONFIG}, which is optional")
        return
    except PermissionError:
        yield Finding("config", "note", f"not checked: this user may not read {CONFIG}")
        return
    except (InvalidArgumentError, OSError) as error:
        fix = "Correct the file (docs/config.md), and apply it:"
        yield Finding("config", "failed", " ".join(str(error).splitlines()), fix, _apply())
        return

    state = f"{CONFIG} declares {count(len(configs), 'segment')}"
    if changes is None:
        yield Finding("config", "note", f"{state}, for the kernel backend, which is not in use")
        return
    missing = [change.name for change in changes if change.action == "create"]
    stale = [change for change in changes if change.action == "replace"]
    if missing:
        fix = "Apply it. To see why the boot did not: journalctl -b -u neat-segments"
        yield Finding("config", "failed", f"{state}; missing: {', '.join(missing)}", fix, _apply())
    elif stale:
        detail = "; ".join(
            f"{change.name} differs ({', '.join(change.reasons)})" for change in stale
        )
        fix = "Stop the users of those segments, and apply it:"
        yield Finding("config", "warning", f"{state}; {detail}", fix, _apply())
    else:
        yield Finding("config", "ok", f"{state}, all in effect")


def _apply() -> tuple[str, ...]:
    return as_root(f"neatctl segments apply {CONFIG}")
