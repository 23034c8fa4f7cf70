"""Whether this user may open /dev/neat, the heaps and UIO devices, and how to get access."""

import errno
import grp
import os
import pwd
import shlex
import stat
from collections.abc import Iterator

from neatctl.diagnosis.finding import Finding, Result, as_root
from neatctl.diagnosis.machine import DEVICE, Machine

_GROUP = "neat"
_UIO_RULES = [f"{prefix}/share/neat/61-neat-uio.rules" for prefix in ("/usr/local", "/usr")]
_RULE = "To keep that after a reboot, install udev/60-neat.rules (docs/install.md)."


def check_permissions(machine: Machine) -> Iterator[Finding]:
    if machine.backend != "kernel" or not machine.has(DEVICE):
        return
    node, refusal = os.stat(DEVICE), _refusal(DEVICE, os.O_RDWR)
    state = f"{DEVICE} has group {_group_name(node.st_gid)} and mode {stat.S_IMODE(node.st_mode):o}"
    shared = node.st_gid != 0 and node.st_mode & 0o060 == 0o060
    share = (*_make_group(), *as_root(f"chgrp {_GROUP} {DEVICE}", f"chmod 660 {DEVICE}"))

    if refusal == errno.EPERM or (refusal == errno.EACCES and os.access(DEVICE, os.R_OK | os.W_OK)):
        detail = f"a cgroup, a security policy or a nodev mount denies {DEVICE}"
        fix = f"Give a container --device {DEVICE}, or a systemd unit DeviceAllow={DEVICE}."
        yield Finding("permissions", "failed", detail, fix)
    elif refusal == errno.EACCES:
        detail = f"{_user()} may not open it"
        if shared:
            fix, commands = _join(node.st_gid)
        else:
            fix = f"Give it to the group {_GROUP}, join that, and log in again. {_RULE}"
            commands = (*share, *as_root(f"usermod -aG {_GROUP} {_user()}"))
        yield Finding("permissions", "failed", f"{state}: {detail}", fix, commands)
    elif refusal:
        return  # The node has no module behind it, which check_module reports.
    elif node.st_mode & stat.S_IWOTH:
        detail = f"{state}: any user can take and pin memory"
        yield Finding("permissions", "note", detail, f"Keep it to a group. {_RULE}", share)
    elif shared or os.geteuid():
        yield Finding("permissions", "ok", state)
    else:
        # Many boards have only root. But if the group exists, it was meant to have access.
        result: Result = "note" if _make_group() else "warning"
        fix = f"Give it to the group {_GROUP}. {_RULE}"
        yield Finding("permissions", result, f"{state}: only root may open it", fix, share)


def check_uio(machine: Machine) -> Iterator[Finding]:
    """Check what a userspace driver opens: the UIO node and, on PCI, the BARs and `config`."""
    for engine in machine.engines:
        folder = machine.sysfs(engine)
        nodes = (
            [machine.path(f"/dev/{each.name}") for each in folder.glob("uio/*")] if folder else []
        )
        if not folder or not nodes:
            continue
        name, files = f"uio/{engine.name}", [*nodes, *sorted(folder.glob("resource[0-5]"))]
        files += folder.glob("config")
        # Not tried with open(): closing uio_pci_generic's node would stop a running DMA.
        closed = [str(path) for path in files if not os.access(path, os.R_OK | os.W_OK)]
        if not closed:
            yield Finding(name, "ok", f"{_user()} may open {nodes[0]}")
            continue
        if gid := min(os.stat(path).st_gid for path in closed):
            fix, commands = _join(gid)
        else:
            fix = f"Give the UIO devices to the group {_GROUP}, if you trust it with DMA."
            rules = next(filter(machine.has, _UIO_RULES), "udev/61-neat-uio.rules")
            commands = as_root(
                f"cp {rules} /etc/udev/rules.d/",
                "udevadm control --reload",
                "udevadm trigger --settle --subsystem-match=uio",
            )
        yield Finding(name, "warning", f"{_user()} may not open {closed[0]}", fix, commands)


def check_heaps(machine: Machine) -> Iterator[Finding]:
    nodes = {name: f"/dev/dma_heap/{name}" for name in machine.names("/dev/dma_heap")}
    nodes |= {name: f"/dev/{name}" for name in ("udmabuf", "ion") if machine.has(f"/dev/{name}")}
    if not nodes:
        fix = "For those, build the kernel with CONFIG_DMABUF_HEAPS_SYSTEM or CONFIG_UDMABUF."
        yield Finding("dma-heaps", "note", "none. Only dmabuf: backings need them", fix)
        return
    closed = [
        name
        for name, path in nodes.items()
        if _refusal(path, os.O_RDWR if name == "udmabuf" else os.O_RDONLY)
    ]
    if not closed:
        yield Finding("dma-heaps", "ok", ", ".join(nodes))
        return

    detail = f"{_user()} may not open {', '.join(closed)}"
    if opened := [name for name in nodes if name not in closed]:
        detail += f", only {', '.join(opened)}"
    needy = [each.name for each in machine.segments if _heap_of(each.backing, nodes) in closed]
    detail += f". Segment {needy[0]} needs that" if needy else ". Only dmabuf: backings need them"

    # A heap that has a group, such as video on a Raspberry Pi, must keep it for its other users.
    groups = {nodes[name]: os.stat(nodes[name]).st_gid for name in closed}
    fixes = [_join(gid) for gid in sorted({*groups.values()} - {0})]
    if paths := " ".join(shlex.quote(path) for path, gid in groups.items() if not gid):
        give = (*_make_group(), *as_root(f"chgrp {_GROUP} {paths}", f"chmod 660 {paths}"))
        lasting = "A udev rule makes that last (docs/install.md)."
        fixes.append((f"Give root's heaps to the group {_GROUP}, and be in it. {lasting}", give))
    fix = " ".join(sentence for sentence, _ in fixes)
    commands = tuple(command for _, each in fixes for command in each)
    yield Finding("dma-heaps", "failed" if needy else "note", detail, fix, commands)


def cma_heap(heaps: list[str]) -> str | None:
    """Return the DMA-BUF heap that the backing dmabuf:cma uses. Its name varies by kernel."""
    names = ("cma", "default_cma_region", "linux,cma", "reserved")
    return next((name for name in names if name in heaps), None)


def _heap_of(backing: str, nodes: dict[str, str]) -> str | None:
    kind, _, name = backing.partition(":")
    if backing == "dmabuf:cma":
        return cma_heap(list(nodes))
    return {"dmabuf": name, "ion": "ion"}.get(kind)


def _refusal(path: str, flags: int) -> int | None:
    try:
        os.close(os.open(path, flags))
    except OSError as error:
        return error.errno
    return None


def _join(gid: int) -> tuple[str, tuple[str, ...]]:
    name = _group_name(gid)
    if name == str(gid):
        return f"That group has no name here. Start a container with --group-add {gid}.", ()
    if _user() in grp.getgrgid(gid).gr_mem:
        fix = f"You joined the group {name} after this login. Log in again."
        return fix, ()
    return f"Join the group {name}, and log in again.", as_root(f"usermod -aG {name} {_user()}")


def _make_group() -> tuple[str, ...]:
    try:
        grp.getgrnam(_GROUP)
    except KeyError:
        return as_root(f"groupadd --system {_GROUP}")
    return ()


def _group_name(gid: int) -> str:
    try:
        return grp.getgrgid(gid).gr_name
    except KeyError:
        return str(gid)


def _user() -> str:
    try:
        return shlex.quote(pwd.getpwuid(os.geteuid()).pw_name)
    except KeyError:
        return "USER"
