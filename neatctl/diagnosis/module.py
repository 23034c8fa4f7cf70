"""Whether the kernel module is loaded, and has the ioctls that libneat uses."""

import errno
import fcntl
import os
import re
import shutil
import subprocess
from collections.abc import Iterator

from neatctl._native import decode, lib
from neatctl.admin import engines
from neatctl.diagnosis.finding import Finding, Result, as_root, from_error
from neatctl.diagnosis.machine import CONFIG, DEVICE, Machine, scratch
from neatctl.errors import NeatError
from neatctl.memory.mapping import MapMode

#: NEAT_IOC_* of kmod/uapi/neat.h
CALLS = range(0xB900, 0xB91B)

_INSTALL, _LOAD = "make install", "modprobe neat"


def check_library(machine: Machine) -> Iterator[Finding]:
    forced = os.environ.get("NEAT_BACKEND", "")
    unset = "Let neat choose the backend.", ("unset NEAT_BACKEND",)
    if forced.lower() not in ("", "host", "kernel"):
        yield Finding(
            "library", "failed", f"NEAT_BACKEND is {forced!r}, not host or kernel", *unset
        )
    elif forced.lower() == "host" and machine.has(DEVICE):
        detail = "NEAT_BACKEND=host hides the module's segments and engines"
        yield Finding("library", "warning", detail, *unset)
    else:
        backend = f", on the {machine.backend} backend" if machine.backend else ""
        yield Finding("library", "ok", f"libneat {decode(lib.neat_version())}{backend}")


def check_module(machine: Machine) -> Iterator[Finding]:
    if not machine.loaded:
        yield _absent(machine)
    elif problem := _bad_node(machine):
        yield problem
    else:
        loaded, installed = machine.read("/sys/module/neat/srcversion"), _modinfo("srcversion")
        if loaded and installed and loaded != installed:
            detail = "the loaded module is not the one that is installed"
            fix = "Stop its users and load it again, or reboot. Its segments are lost."
            yield Finding("module", "warning", detail, fix, _reload(machine))
        else:
            name = f"neat {machine.read('/sys/module/neat/version')}".strip()
            yield Finding("module", "ok", f"{name} is loaded in Linux {os.uname().release}")


def check_abi(machine: Machine) -> Iterator[Finding]:
    if not machine.loaded or machine.backend != "kernel" or _bad_node(machine):
        return
    try:
        fd = os.open(DEVICE, os.O_RDWR)
    except OSError:
        yield Finding("abi", "note", f"not checked: this user can't open {DEVICE}")
        return
    try:
        unknown = [call for call in CALLS if not _has_ioctl(fd, call)]
    finally:
        os.close(fd)

    version = decode(lib.neat_version())
    update = f"In the source of neat {version}, install its module; then load that."
    commands = (*as_root(_INSTALL), *_reload(machine))
    if unknown:
        detail = f"the module lacks {len(unknown)} of the {len(CALLS)} calls of libneat {version}"
        yield Finding("abi", "failed", detail, update, commands)
        return
    try:
        engines.engines()
        with scratch(1) as segment, segment.alloc(1) as buffer:
            buffer.map(MapMode.READ).close()
    except NeatError as error:
        if error.errno == errno.EOPNOTSUPP:
            yield Finding("abi", "failed", str(error).partition(". ")[0], update, commands)
        else:
            yield from_error("abi", error)
    else:
        yield Finding("abi", "ok", f"the module has all {len(CALLS)} calls of libneat {version}")


def _has_ioctl(fd: int, call: int) -> bool:
    """Probe an ioctl harmlessly: if it exists, it refuses a struct of size 0 with EINVAL."""
    try:
        fcntl.ioctl(fd, call, bytes(8))
    except OSError as error:
        return error.errno == errno.EINVAL
    return False


def _wanted_by(machine: Machine) -> str:
    """Return why this machine is expected to have the module, or "" if it is not."""
    forced = os.environ.get("NEAT_BACKEND", "").lower()
    if forced == "host":
        return ""
    if forced == "kernel":
        return "NEAT_BACKEND is kernel"
    if machine.has(CONFIG):
        return f"{CONFIG} exists"
    if machine.tree_node:
        return "the device tree has a node for it"
    return f"{DEVICE} exists" if machine.has(DEVICE) else ""


def _absent(machine: Machine) -> Finding:
    release, wanted = os.uname().release, _wanted_by(machine)
    if machine.has(DEVICE) and not machine.has("/sys/class/misc"):
        return Finding("module", "note", f"not checked: {DEVICE} exists, but /sys is not mounted")
    built_for = [
        name
        for name in machine.names("/lib/modules")
        if re.search(r"/neat\.ko[.\w]*:", machine.read(f"/lib/modules/{name}/modules.dep"))
    ]
    if release in built_for:
        built_for = _modinfo("vermagic").split()[:1] or [release]

    commands = as_root(_INSTALL, _LOAD)
    if not built_for:
        state, fix = (
            "not installed",
            "Install the package neat-dkms (docs/install.md), or in neat's source:",
        )
        if not wanted:
            detail = "not installed. Only device engines need it; the host backend does the rest"
            return Finding("module", "note", detail, fix, commands)
    elif release not in built_for:
        state = f"built for Linux {', '.join(built_for)}, but this is {release}"
        fix = "Install this kernel's headers, and build it again in neat's source:"
        if any(name.startswith("neat-") for name in machine.names("/usr/src")):
            fix = "Install this kernel's headers, and have DKMS build it:"
            commands = as_root("dkms autoinstall", _LOAD)
    else:
        state, fix, commands = "installed, but not loaded", _obstacle(machine), as_root(_LOAD)
    if wanted:
        return Finding("module", "failed", f"{state}, though {wanted}", fix, commands)
    return Finding("module", "warning", f"{state}, so there are no device engines", fix, commands)


def _obstacle(machine: Machine) -> str:
    """Return the fix for a module that is installed but not loaded."""
    for argument in ("module_blacklist", "modprobe.blacklist"):
        if "neat" in machine.booted_with(argument):
            return f"Take neat out of the boot argument {argument}=, reboot, and load it."
    if machine.read("/proc/sys/kernel/modules_disabled") == "1":
        return "The sysctl kernel.modules_disabled is set. Reboot, and load it before that is."
    locked = re.search(r"\[(integ|confid)", machine.read("/sys/kernel/security/lockdown"))
    enforced = machine.read("/sys/module/module/parameters/sig_enforce") == "Y"
    if locked or enforced:
        return "This kernel takes only signed modules. Sign it (docs/install.md), and load it."
    return "Load it. If that fails, dmesg says why."


def _bad_node(machine: Machine) -> Finding | None:
    major, _, minor = machine.read("/sys/class/misc/neat/dev").partition(":")
    make = f"mknod -m 660 {DEVICE} c {major} {minor}"
    fix = f"Start a container with --device {DEVICE}. Elsewhere, make the node:"
    if not machine.has(DEVICE):
        detail = f"loaded, but {DEVICE} is missing, so there are no device engines"
        result: Result = "failed" if _wanted_by(machine) else "warning"
        return Finding("module", result, detail, fix, as_root(make))
    if machine.path(DEVICE).stat().st_rdev != os.makedev(int(major), int(minor)):
        detail = f"loaded, but {DEVICE} is not its device, which is {major}:{minor}"
        return Finding("module", "failed", detail, fix, as_root(f"rm {DEVICE}", make))
    return None


def _reload(machine: Machine) -> tuple[str, ...]:
    modules = " ".join([*machine.names("/sys/module/neat/holders"), "neat"])
    return as_root(f"modprobe -r {modules}", f"modprobe -a {modules}")


def _modinfo(field: str) -> str:
    """A field of the module that modprobe would load. A user's PATH lacks /sbin."""
    program = shutil.which("modinfo", path=f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin")
    if not program:
        return ""
    command = [program, "-F", field, "neat"]
    return subprocess.run(command, capture_output=True, text=True, errors="replace").stdout.strip()
