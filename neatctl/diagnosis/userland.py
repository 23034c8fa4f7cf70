"""What programs need besides the module: room for segments, and SIMD."""

import errno
import os
import re
import shlex
import sys
from collections.abc import Iterator

from neatctl.admin.listing import runtime_folder
from neatctl.diagnosis.finding import Finding, Result, as_root, from_error
from neatctl.diagnosis.machine import MIB, Machine, scratch
from neatctl.errors import NeatError
from neatctl.imaging.preprocess import simd
from neatctl.memory.sizes import format_size

#: A container's default of 64 MiB holds one 1080p pipeline, and little else.
_ROOMY = 128 * MIB


def check_tmpfs(machine: Machine) -> Iterator[Finding]:
    folder = runtime_folder()
    mount = os.path.realpath(folder)
    while not os.path.ismount(mount):
        mount = os.path.dirname(mount)
    disk = os.statvfs(mount)
    free, total = disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize
    state = f"{mount} has {format_size(free)} free of {format_size(total)}"
    if not total:
        state = f"{mount} has no limit"
    if machine.backend != "host":
        yield Finding("tmpfs", "ok", f"{state}; only the host backend needs it")
        return

    refusal = None
    try:
        scratch(1).close()
    except NeatError as error:
        refusal = error
    kinds = re.findall(rf"^\S+ {re.escape(mount)} (\S+)", machine.read("/proc/mounts"), re.M)
    on_disk = kinds[-1:] not in ([], ["tmpfs"], ["ramfs"], ["devtmpfs"])
    # Expect less of a board with little RAM.
    wanted = min(_ROOMY, machine.meminfo("MemTotal") // 8 or _ROOMY)
    if total and free < wanted and not on_disk and (not refusal or refusal.errno == errno.ENOSPC):
        result: Result = "failed" if refusal else "warning"
        fix = "Free some or enlarge it. Start a container with a larger --shm-size."
        size = (total - free) // MIB + 4 * _ROOMY // MIB
        commands = as_root(f"mount -o remount,size={size}M {shlex.quote(mount)}")
        yield Finding("tmpfs", result, f"{state}, for all segments", fix, commands)
    elif refusal:
        yield from_error("tmpfs", refusal)
    elif on_disk:
        detail = f"{folder} is on {kinds[-1]}, so every frame is also written to storage"
        fix = "Mount a tmpfs on /dev/shm, or set NEAT_RUNTIME_DIR to a folder on one."
        yield Finding("tmpfs", "warning", detail, fix)
    else:
        yield Finding("tmpfs", "ok", state)


def check_simd(machine: Machine) -> Iterator[Finding]:
    slow = "preprocessing runs in plain C"
    if simd() != "off":
        yield Finding("simd", "ok", simd())
    elif os.environ.get("NEAT_SIMD", "").lower() == "off":
        fix = "Let neat choose its kernels."
        yield Finding("simd", "warning", f"NEAT_SIMD=off: {slow}", fix, ("unset NEAT_SIMD",))
    elif sys.maxsize < 1 << 32 and machine.architecture in ("aarch64", "x86_64"):
        fix = "Use a 64-bit Python, which this kernel can run."
        yield Finding("simd", "note", f"none in a 32-bit process: {slow}", fix)
    elif machine.architecture == "x86_64":
        fix = "In a virtual machine, pass the host's CPU through, as with qemu -cpu host."
        yield Finding("simd", "note", f"this CPU lacks AVX2 or FMA: {slow}", fix)
    elif machine.architecture.startswith("armv7"):
        detail = f"this CPU lacks NEON, or libneat was not built for it: {slow}"
        yield Finding("simd", "note", detail)
    else:
        yield Finding("simd", "note", f"neat has none for {machine.architecture}: {slow}")
