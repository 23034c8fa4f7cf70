"""Start QEMU, and pass on what the guest prints."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from . import devicetree
from .host import LabError
from .kernel import Kernel
from .options import Options
from .targets import Machine
from .userland import Userland

#: The drivers in tests/lab/drivers know their engines by these slots.
DEVICES = (
    "edu,addr=0x10,dma_mask=0xffffffff",  # mla
    "edu,addr=0x11,dma_mask=0xffffffff",  # ev74
    "edu,addr=0x12,dma_mask=0xffffffff",  # for uio_pci_generic
    "pci-testdev,addr=0x13",  # cache0
    "pci-testdev,addr=0x14",  # cache1
)

CMDLINE = (
    "rdinit=/lab/init",
    "panic=-1",
    "oops=panic",
    "console_msg_format=syslog",
    "printk.devkmsg=on",
    "log_buf_len=4M",
    # An unmapped address faults at once, and a device that can take one above 4 GiB gets it.
    "iommu.strict=1",
    "iommu.forcedac=1",
    # QEMU translates a library again for each address that it is loaded at.
    "norandmaps",
)


def _path(path: Path) -> str:
    return str(path).replace(",", ",,")


def _board(machine: Machine, options: Options) -> Iterator[str]:
    yield from machine.qemu
    yield from ("-accel", "tcg")
    yield from ("-smp", str(options.cpus), "-m", options.memory)
    yield from ("-nodefaults", "-no-user-config", "-no-reboot", "-display", "none")
    if options.iommu:
        yield from machine.iommu


def _arguments(
    kernel: Kernel, userland: Userland, initramfs: Path, options: Options, folder: Path
) -> Iterator[str]:
    machine = kernel.machine
    board = list(_board(machine, options))
    yield from board
    if machine.devicetree:
        yield from ("-dtb", str(devicetree.build(board, options.overlay, folder)))
    for device in DEVICES:
        yield from ("-device", device)

    shared = "security_model=none,multidevs=remap"
    yield from ("-virtfs", f"local,path=/,mount_tag=root,readonly=on,{shared}")
    if userland.root:
        root = _path(userland.root)
        yield from ("-virtfs", f"local,path={root},mount_tag=foreign,readonly=on,{shared}")
    for index, path in enumerate(options.writable):
        yield from ("-virtfs", f"local,path={_path(path)},mount_tag=writable{index},{shared}")

    # Output goes through files: with a full pipe, QEMU would lose the last of it at power-off.
    for name in ("console", "stdout", "stderr"):
        yield from ("-chardev", f"file,id={name},path={_path(folder / name)},append=on")
    yield from ("-serial", "chardev:console", "-chardev", "stdio,id=stdin,signal=off")
    yield from ("-device", "virtio-serial-pci")
    if options.interactive:
        yield from ("-device", "virtconsole,chardev=stdin")
    else:
        for number, name in enumerate(("stdin", "stdout", "stderr"), 1):
            yield from ("-device", f"virtserialport,chardev={name},nr={number}")

    level = "loglevel=8" if options.verbose else "loglevel=5"
    yield from ("-kernel", str(kernel.image), "-initrd", str(initramfs))
    yield from ("-append", " ".join([*CMDLINE, *machine.cmdline, level, *options.append]))


def boot(
    kernel: Kernel, userland: Userland, initramfs: Path, options: Options, folder: Path
) -> tuple[str, bool]:
    """Run the guest to its end. Return its console's text, and whether the time ran out."""
    arguments = list(_arguments(kernel, userland, initramfs, options, folder))
    deadline = time.monotonic() + (options.timeout or float("inf"))
    sinks = {"stdout": sys.stdout.buffer, "stderr": sys.stderr.buffer}
    if options.verbose:
        sinks["console"] = sys.stderr.buffer

    with contextlib.ExitStack() as stack:
        files = {name: stack.enter_context(open(folder / name, "w+b")) for name in sinks}
        errors = stack.enter_context(open(folder / "qemu", "w"))
        qemu = subprocess.Popen(
            # The guest must not outlive us, however we end.
            ["setpriv", "--pdeathsig=KILL", *arguments],
            stdin=subprocess.DEVNULL if os.isatty(0) and not options.interactive else None,
            stdout=None if options.interactive else errors,
            stderr=errors,
        )
        stack.callback(qemu.wait)
        stack.callback(qemu.terminate)
        running = True
        while running and time.monotonic() < deadline:
            time.sleep(0.05)
            running = qemu.poll() is None
            for name, sink in sinks.items():
                sink.write(files[name].read())
                sink.flush()

    if not running and qemu.returncode:
        raise LabError(f"QEMU ended with status {qemu.returncode}", (folder / "qemu").read_text())
    return (folder / "console").read_text(errors="replace"), running
