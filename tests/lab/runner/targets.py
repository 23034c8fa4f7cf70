"""What can be booted. Everything that depends on an architecture or a kernel is in this file."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Machine:
    """An architecture, and the board that QEMU emulates for it."""

    arch: str  #: as Kbuild's ARCH
    compiler_prefix: str  #: as Kbuild's CROSS_COMPILE
    image: str  #: what QEMU boots, relative to the kernel's build folder
    packages: tuple[str, ...]
    qemu: tuple[str, ...]
    iommu: tuple[str, ...]  #: more arguments for QEMU, which give the board its IOMMU
    cmdline: tuple[str, ...]


@dataclass(frozen=True)
class Source:
    """A kernel tree, as Debian packages it."""

    package: str

    @property
    def tarball(self) -> Path:
        return Path(f"/usr/src/{self.package}.tar.xz")


@dataclass(frozen=True)
class Target:
    machine: Machine
    source: Source
    configs: tuple[str, ...]  #: fragments in tests/lab/config; a later one overrides an earlier


Q35 = Machine(
    arch="x86_64",
    compiler_prefix="",
    image="arch/x86/boot/bzImage",
    packages=("qemu-system-x86",),
    qemu=(
        "qemu-system-x86_64",
        # Most of the memory lies above 4 GiB, where a truncated address shows.
        *("-machine", "q35,kernel-irqchip=split,max-ram-below-4g=1G,sata=off"),
        # Emulated, these features cost far more than they save.
        *("-cpu", "max,-erms,-la57,-smap,-pku,-pks"),
    ),
    iommu=("-device", "intel-iommu,intremap=on"),
    # The timer checks misfire when the host is busy.
    cmdline=("console=ttyS0", "intel_iommu=on", "tsc=reliable", "no_timer_check"),
)

DEFAULT = Target(Q35, Source("linux-source-6.12"), ("base", "x86_64"))
