"""Whether /etc/neat/segments.toml is valid, and has been applied."""

from collections.abc import Iterator

from neatctl._text import count
from neatctl.admin import binding
from neatctl.admin.apply import plan
from neatctl.admin.config import read_config
from neatctl.diagnosis.finding import Finding, as_root
from neatctl.diagnosis.machine import CONFIG, Machine
from neatctl.errors import InvalidArgumentError


def check_config(machine: Machine) -> Iterator[Finding]:
    try:
        config = read_config(machine.path(CONFIG))
        changes = plan(config.segments) if machine.backend == "kernel" and machine.loaded else None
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

    state = f"{CONFIG} declares {count(len(config.segments), 'segment')}"
    if changes is None:
        yield Finding("config", "note", f"{state}, for the kernel backend, which is not in use")
        return
    yield from filter(None, map(_unbound, binding.plan(config.engines)))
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


def _unbound(step: binding.Binding) -> Finding | None:
    name, why = step.config.name, "; ".join(step.reasons)
    check = f"config/{name}"
    if step.action == "wait":
        fix = "Load the device's driver, or correct `device`. The engine is then bound by itself."
        return Finding(check, "warning", f"the engine is declared, but {why}", fix)
    if step.action == "conflict":
        commands = (*as_root(f"neatctl engines unbind {name}"), *_apply())
        fix = "Stop its users, and bind it as declared:"
        return Finding(check, "warning", f"the engine is bound otherwise ({why})", fix, commands)
    if step.action == "bind":
        fix = "Apply the file. To see why the boot did not: journalctl -b -u 'neat-*'"
        return Finding(check, "failed", "the engine is declared, but not bound", fix, _apply())
    return None


def _apply() -> tuple[str, ...]:
    return as_root(f"neatctl segments apply {CONFIG}")
