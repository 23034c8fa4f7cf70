"""A guest that boots the Debian of `disk.py`, and takes commands for as long as it is open."""

import contextlib
import re
import shlex
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from . import disk
from .host import LabError, need
from .targets import Q35

#: The one device that does DMA. It has no driver until a test gives it one.
EDU = "0000:00:12.0"

_BOOT_S = 1200
_CMDLINE = (
    *("root=/dev/vda", "rw", "fsck.mode=skip", "norandmaps", "mitigations=off", "loglevel=5"),
    # A slow emulation is no failure.
    "systemd.default_timeout_start_sec=900",
)


class Guest:
    """Its writes last until it is closed, through reboots."""

    def __init__(self, link: socket.socket, console: Path) -> None:
        self._link, self._console = link, console
        self._read(rb"lab: ready\n", _BOOT_S)

    @property
    def console(self) -> str:
        return self._console.read_text(errors="replace")

    def run(self, script: str, user: str = "root", timeout: float = 900) -> tuple[int, str]:
        """Return the status and output of a script, which has the groups of a new login."""
        login = f"runuser -u {user} -- env -C ~{user} LANG=C.UTF-8"
        bash = f"timeout {timeout} {login} bash -ec {shlex.quote(script)}"
        # Through a pipe, since the port can be opened only once and /dev/stderr would fail.
        self._link.sendall(f'{{ {bash} </dev/null 2>&1; echo "lab: status $?"; }} | cat\n'.encode())
        found = self._read(rb"(?s)\A(.*)lab: status (\d+)\n", timeout + 60)
        return int(found[2]), found[1].decode(errors="replace")

    def reboot(self) -> None:
        self._link.sendall(b"systemctl reboot\n")
        self._read(rb"lab: ready\n", _BOOT_S)

    def _read(self, pattern: bytes, timeout: float) -> re.Match[bytes]:
        self._link.settimeout(timeout)
        data = b""
        with contextlib.suppress(TimeoutError):
            while more := self._link.recv(1 << 20):
                data += more
                if found := re.search(pattern, data):
                    return found
        said = data.decode(errors="replace")
        raise LabError("the guest does not answer:", f"{said[-3000:]}\n{self.console[-3000:]}")


@contextlib.contextmanager
def boot(shared: Path) -> Iterator[Guest]:
    """The guest can mount the folder `shared`, read-only, by the 9p tag of that name."""
    need(*Q35.packages)
    image = disk.build()
    ours, theirs = socket.socketpair()
    with ours, theirs, tempfile.TemporaryDirectory(prefix="neat-lab-") as name:
        console = Path(name, "console")
        console.touch()
        arguments = [
            *Q35.qemu,
            *Q35.iommu,
            *("-accel", "tcg", "-m", "1G", "-nodefaults", "-no-user-config", "-display", "none"),
            *("-device", "edu,addr=0x12,dma_mask=0xffffffff", "-device", "virtio-rng-pci"),
            *("-drive", f"file={image / 'disk'},format=raw,if=virtio,snapshot=on"),
            *("-virtfs", f"local,path={shared},mount_tag=shared,readonly=on,security_model=none"),
            *("-serial", f"file:{console}", "-chardev", f"socket,id=lab,fd={theirs.fileno()}"),
            *("-device", "virtio-serial-pci", "-device", "virtserialport,chardev=lab,name=lab"),
            *("-kernel", str(image / "vmlinuz"), "-initrd", str(image / "initrd")),
            *("-append", " ".join([*_CMDLINE, *Q35.cmdline])),
        ]
        # The guest must not outlive us, however we end.
        command = ["setpriv", "--pdeathsig=KILL", *arguments]
        with subprocess.Popen(command, pass_fds=[theirs.fileno()]) as qemu:
            theirs.close()
            try:
                yield Guest(ours, console)
            finally:
                qemu.terminate()
