"""Debian's own kernels, with the headers that a user would build the module against."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from .debian import Release
from .host import CACHE, call, locked, need, say
from .kernel import Kernel
from .targets import Stock

#: The lab's own kernels have these built in. The initramfs loads them.
BOOT_MODULES = ("virtio_pci", "virtio_console", "9pnet_virtio", "9p", "overlay", "uio_pci_generic")
#: The tests use these where a kernel has them.
OTHER_MODULES = ("brd",)


@dataclass(frozen=True)
class StockKernel(Kernel):
    @property
    def image(self) -> Path:
        return self.folder.parent / "vmlinuz"

    @property
    def installed_modules(self) -> Path:
        return self.folder.parent / "root/lib/modules"

    @property
    def boot_modules(self) -> list[Path]:
        names = (self.folder.parent / "boot-modules").read_text().split()
        return [next(self.installed_modules.rglob(name)) for name in names]

    def make(self, *arguments: str) -> str:
        # The headers name their own release's compiler. Type information for BPF would need pahole.
        compiler = f"CC={self.machine.compiler_prefix}gcc"
        return super().make(compiler, "CONFIG_DEBUG_INFO_BTF_MODULES=", *arguments)


def _fetch_headers(stock: Stock, version: str, folder: Path) -> None:
    release, headers = Release(stock.release, stock.machine.debian), f"linux-headers-{version}"
    needed = release.dependencies(headers)
    # Kbuild's programs run on the host.
    Release(stock.release).extract([name for name in needed if "-kbuild-" in name], folder)
    release.extract([headers, *(name for name in needed if name.endswith("-common"))], folder)


def _fetch_image(stock: Stock, version: str, folder: Path) -> None:
    """Of its hundreds of megabytes of modules, keep those that the lab loads."""
    whole = folder / "image"
    Release(stock.release, stock.machine.debian).extract([f"linux-image-{version}"], whole)
    shutil.copy(whole / f"boot/vmlinuz-{version}", folder / "vmlinuz")
    base = whole / "usr" if (whole / "usr/lib/modules").exists() else whole
    source, kept = base / "lib/modules" / version, folder / "root/lib/modules" / version
    kept.mkdir(parents=True, exist_ok=True)
    for listing in source.glob("modules.*"):
        shutil.copy(listing, kept)
    files = {re.sub(r"\.ko.*", "", p.name).replace("-", "_"): p for p in source.rglob("*.ko*")}
    order: list[str] = []

    def keep(name: str) -> None:
        if name not in files:
            return
        module = Path(shutil.move(files.pop(name), kept))
        if module.suffix == ".xz":
            call("xz", "--decompress", "--force", module)
            module = module.with_suffix("")
        for needed in call("/sbin/modinfo", "--field=depends", module).strip().split(","):
            keep(needed.replace("-", "_"))
        order.append(module.name)

    for name in (*BOOT_MODULES, *OTHER_MODULES):
        keep(name)
    shutil.rmtree(whole)
    (folder / "boot-modules").write_text("\n".join(order))


def fetch(stock: Stock, bootable: bool = True) -> StockKernel:
    need("gcc", "make", "kmod", "libelf1", "xz-utils", *stock.machine.packages)
    release = Release(stock.release, stock.machine.debian)
    version = release.newest(f"linux-headers-{stock.version}").removeprefix("linux-headers-")
    folder = CACHE / f"stock-{version}"
    headers = folder / f"kernel-{version}"
    with locked(folder):
        if not headers.exists():
            say(f"fetching the headers of Debian's {version}")
            _fetch_headers(stock, version, folder)
            headers.symlink_to(f"usr/src/linux-headers-{version}")
        if bootable and not (folder / "boot-modules").exists():
            say(f"fetching Debian's {version}")
            _fetch_image(stock, version, folder)
    return StockKernel(stock.machine, next(folder.glob("usr/src/linux-headers-*-common")), headers)
