"""A disk with Debian installed on it: the stock kernel, udev, systemd, and nothing of neat's."""

import shutil
from pathlib import Path

from .debian import KEYRING, mirror
from .host import CACHE, LAB, call, digest, locked, need, say
from .userland import RELEASE

USER = "user"
SHELL_UNIT = LAB / "systemd/lab-shell.service"

SYSTEM = (
    "linux-image-amd64",
    "linux-headers-amd64",
    "systemd-sysv",
    "udev",
    "dbus",
    "sudo",
    "dkms",
)
#: The guest has no network, so what apt would fetch for neat's packages is there already.
DEPENDENCIES = (
    *(f"python3-{name}" for name in ("cffi-backend", "click", "numpy")),
    *(f"python3-{name}" for name in ("pyroute2", "rich", "webencodings")),
    *("libgstreamer-plugins-base1.0-0", "gcc", "libc6-dev", "pkgconf"),
)

#: The default initramfs has hundreds of drivers, and takes long to make and to unpack.
BEFORE = """
mkdir -p "$1/etc/initramfs-tools/conf.d" "$1/usr/share/initramfs-tools/modules.d"
echo MODULES=list >"$1/etc/initramfs-tools/conf.d/lab"
printf '%s\\n' virtio_pci virtio_blk ext4 >"$1/usr/share/initramfs-tools/modules.d/lab"
"""
AFTER = f"""
chroot "$1" useradd --create-home --shell /bin/bash {USER}
chroot "$1" systemctl enable lab-shell.service
chroot "$1" systemctl mask apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer
echo '{USER} ALL=(ALL) NOPASSWD: ALL' >"$1/etc/sudoers.d/lab"
echo lab >"$1/etc/hostname"
echo '127.0.0.1 localhost lab' >"$1/etc/hosts"
"""
#: Under fakeroot, so that the files keep their owners whoever runs this.
FORMAT = """
mkdir root && tar -xf root.tar -C root
cp root/boot/vmlinuz-* vmlinuz && cp root/boot/initrd.img-* initrd
/sbin/mke2fs -q -t ext4 -d root disk 4G
"""


def build() -> Path:
    """Return a folder with `disk`, and the `vmlinuz` and `initrd` that are on it."""
    packages = ",".join((*SYSTEM, *DEPENDENCIES))
    folder = CACHE / f"disk-{digest(RELEASE, packages, BEFORE, AFTER, SHELL_UNIT.read_text())}"
    with locked(folder):
        if not (folder / "done").exists():
            need("mmdebstrap", "uidmap", "fakeroot", "e2fsprogs", "debian-archive-keyring")
            say("installing Debian on a disk, once")
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            call(
                *("mmdebstrap", "--variant=apt", f"--include={packages}", f"--keyring={KEYRING}"),
                f"--setup-hook={BEFORE}",
                f"--customize-hook=upload {SHELL_UNIT} /etc/systemd/system/{SHELL_UNIT.name}",
                f"--customize-hook=set -e{AFTER}",
                *(RELEASE, folder / "root.tar", mirror()),
            )
            call("fakeroot", "sh", "-ec", FORMAT, cwd=folder)
            shutil.rmtree(folder / "root")
            (folder / "root.tar").unlink()
            (folder / "done").touch()
    return folder
