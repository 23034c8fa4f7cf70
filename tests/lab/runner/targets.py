"""What can be booted. Everything that depends on an architecture or a kernel is in this file."""

from dataclasses import dataclass, replace

from .debian import Release
from .host import LabError


@dataclass(frozen=True)
class Machine:
    """An architecture, and the board that QEMU emulates for it."""

    name: str
    debian: str  #: as dpkg's architecture
    arch: str  #: as Kbuild's ARCH
    cpu: str  #: as Meson's CPU family, and in wheels' names
    compiler_prefix: str  #: as Kbuild's CROSS_COMPILE; empty if the host's programs run on it
    image: str  #: what QEMU boots, relative to the kernel's build folder
    packages: tuple[str, ...]
    qemu: tuple[str, ...]
    iommu: tuple[str, ...]  #: more arguments for QEMU, which give the board its IOMMU
    cmdline: tuple[str, ...]
    devicetree: bool = False
    python: bool = True  #: whether the project's dependencies have wheels for it


@dataclass(frozen=True)
class Source:
    """A kernel tree, as Debian packages it."""

    package: str  #: with a release, a regular expression, of whose matches the newest is taken
    release: Release | None = None  #: None: installed from this machine's own


@dataclass(frozen=True)
class Target:
    """A kernel that the lab builds."""

    machine: Machine
    source: Source
    configs: tuple[str, ...]  #: fragments in tests/lab/config; a later one overrides an earlier


@dataclass(frozen=True)
class Stock:
    """A kernel as Debian built it."""

    machine: Machine
    release: str
    version: str  #: a regular expression for `uname -r`; the newest match is taken


Q35 = Machine(
    name="x86_64",
    debian="amd64",
    arch="x86_64",
    cpu="x86_64",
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
    cmdline=("console=ttyS0", "intel_iommu=on", "tsc=reliable", "no_timer_check", "cma=256M@0-4G"),
)

#: The older spelling of two parameters in qemu.CMDLINE.
Q35_5_10 = replace(Q35, cmdline=(*Q35.cmdline, "intel_iommu=strict,forcedac"))

VIRT = Machine(
    name="arm64",
    debian="arm64",
    arch="arm64",
    cpu="aarch64",
    compiler_prefix="aarch64-linux-gnu-",
    image="arch/arm64/boot/Image",
    packages=("qemu-system-arm", "gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"),
    # The core of the RK3588 and the Raspberry Pi 5. It has 16K pages, and runs armhf programs.
    qemu=("qemu-system-aarch64", "-machine", "virt,gic-version=3", "-cpu", "cortex-a76"),
    iommu=("-machine", "iommu=smmuv3"),
    # Memory starts at 1 GiB here, so this is the CMA area that a 31-bit engine can reach.
    cmdline=("console=ttyAMA0", "cma=256M@0-2G"),
    devicetree=True,
)

#: Like a Zynq-7000: 32-bit bus addresses, and no IOMMU.
VIRT32 = Machine(
    name="armhf",
    debian="armhf",
    arch="arm",
    cpu="arm",
    compiler_prefix="arm-linux-gnueabihf-",
    image="arch/arm/boot/zImage",
    packages=("qemu-system-arm", "gcc-arm-linux-gnueabihf", "libc6-dev-armhf-cross"),
    qemu=("qemu-system-arm", "-machine", "virt,highmem=off", "-cpu", "cortex-a15"),
    iommu=(),
    # The DMA API gives no pages of a CMA area in high memory.
    cmdline=("console=ttyAMA0", "cma=64M@0-1408M"),
    devicetree=True,
    python=False,
)

LINUX_5_10 = Source(r"linux-source-5\.10", Release("bullseye"))
LINUX_6_12 = Source("linux-source-6.12")
LINUX_7 = Source(r"linux-source-7\.\d+", Release("trixie-backports"))

DEFAULT = Target(Q35, LINUX_6_12, ("base", "checkers", "lockdep", "cameras", "x86_64"))

#: By architecture, then by name. The first of each is the default.
TARGETS: dict[str, dict[str, Target | Stock]] = {
    "x86_64": {
        "6.12": DEFAULT,
        "6.12-plain": Target(Q35, LINUX_6_12, ("base", "x86_64")),
        "5.10": Target(Q35_5_10, LINUX_5_10, ("base", "checkers", "x86_64", "5.10")),
        "7.x-debug": Target(
            Q35, LINUX_7, ("base", "checkers", "lockdep", "sanitizers", "x86_64", "7.x")
        ),
        "6.1-stock": Stock(Q35, "bookworm", r"6\.1\.0-\d+-amd64"),
    },
    "arm64": {
        "6.1-stock": Stock(VIRT, "bookworm", r"6\.1\.0-\d+-arm64"),
        "6.12-stock-16k": Stock(VIRT, "bookworm-backports", r"6\.12\.\d+\+deb12-arm64-16k"),
    },
    "armhf": {
        "6.1-stock": Stock(VIRT32, "bookworm", r"6\.1\.0-\d+-armmp"),
        "5.10-stock": Stock(VIRT32, "bullseye", r"5\.10\.0-\d+-armmp"),
    },
}

#: With the default, these cover each version, word size and page size.
COMPILED = (
    ("x86_64", "5.10"),
    ("x86_64", "7.x-debug"),
    ("arm64", "6.12-stock-16k"),
    ("armhf", "6.1-stock"),
)


def find(arch: str, name: str | None) -> Target | Stock:
    kernels = TARGETS[arch]
    if name is None:
        return next(iter(kernels.values()))
    if name not in kernels:
        raise LabError(f"there is no kernel {name!r} for {arch}; there are: {', '.join(kernels)}")
    return kernels[name]
