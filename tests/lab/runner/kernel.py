"""Build a target's kernel once, in a cache that all checkouts share."""

import os
import shutil
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from .debian import Release
from .host import CACHE, LAB, LabError, call, digest, locked, need, say
from .targets import Machine, Source, Target

PACKAGES = ("gcc", "make", "flex", "bison", "bc", "libelf-dev", "libssl-dev", "xz-utils")


@dataclass(frozen=True)
class Kernel:
    machine: Machine
    source: Path
    folder: Path

    @property
    def image(self) -> Path:
        return self.folder / self.machine.image

    @property
    def installed_modules(self) -> Path:
        """What the guest has as /lib/modules."""
        return self.folder / "root/lib/modules"

    @property
    def boot_modules(self) -> list[Path]:
        """What the guest must load before it can mount its root, in order."""
        return []

    def make(self, *arguments: str) -> str:
        return call(
            "make",
            "--silent",
            f"--jobs={len(os.sched_getaffinity(0))}",
            f"--directory={self.source}",
            f"O={self.folder}",
            f"ARCH={self.machine.arch}",
            f"CROSS_COMPILE={self.machine.compiler_prefix}",
            *arguments,
        )


def untar(tarball: Path, folder: Path) -> None:
    say(f"unpacking {tarball.name}")
    partial = Path(f"{folder}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    call("tar", "-xf", tarball, "--strip-components=1", "-C", partial)
    partial.rename(folder)


def download(release: Release, pattern: str) -> Path:
    package = release.newest(pattern)
    folder = CACHE / f"{package}-{release.name}"
    with locked(folder):
        if not folder.exists():
            with tempfile.TemporaryDirectory(prefix="neat-source-") as name:
                release.extract([package], Path(name))
                untar(Path(name, f"usr/src/{package}.tar.xz"), folder)
    return folder


def unpack(source: Source) -> Path:
    if source.release:
        return download(source.release, source.package)
    need(source.package)
    tarball = Path(f"/usr/src/{source.package}.tar.xz")
    if not tarball.exists():
        raise LabError(f"{tarball} is missing: it comes from Debian's {source.package}")
    stat = tarball.stat()
    folder = CACHE / f"{source.package}-{digest(str(stat.st_size), str(int(stat.st_mtime)))}"
    with locked(folder):
        if not folder.exists():
            untar(tarball, folder)
    return folder


def options(target: Target) -> list[str]:
    """The target's `CONFIG_X=value` lines, sorted, so that only their meaning keys the cache."""
    merged = {}
    for name in target.configs:
        for line in (LAB / "config" / f"{name}.config").read_text().splitlines():
            if line.startswith("CONFIG_"):
                merged[line.partition("=")[0]] = line
    return sorted(merged.values())


def configure(kernel: Kernel, wanted: list[str]) -> None:
    fragment = kernel.folder / "wanted.config"
    fragment.write_text("\n".join(wanted) + "\n")
    kernel.make(f"KCONFIG_ALLCONFIG={fragment}", "allnoconfig")
    # Kconfig drops an option whose dependencies are not met, and says nothing.
    got = set((kernel.folder / ".config").read_text().splitlines())
    if dropped := [line for line in wanted if line not in got and not line.endswith("=n")]:
        raise LabError(f"Kconfig dropped these; check what they depend on: {' '.join(dropped)}")


def prepare(target: Target) -> Kernel:
    """Configure the kernel, and build only what compiling a module needs."""
    need(*PACKAGES, "kmod", *target.machine.packages)
    source = unpack(target.source)
    wanted = options(target)
    compiler = call(f"{target.machine.compiler_prefix}gcc", "--version")
    key = digest(source.name, compiler, *wanted)
    kernel = Kernel(target.machine, source, CACHE / f"kernel-{target.machine.arch}-{key}")
    with locked(kernel.folder):
        if not any((kernel.folder / mark).exists() for mark in ("prepared", "done")):
            kernel.folder.mkdir(exist_ok=True)
            configure(kernel, wanted)
            kernel.make("modules_prepare")
            (kernel.folder / "prepared").touch()
    return kernel


def build(target: Target) -> Kernel:
    kernel = prepare(target)
    done = kernel.folder / "done"
    with locked(kernel.folder):
        if not done.exists():
            say(f"building a kernel in {kernel.folder}; this takes minutes, once")
            start = time.monotonic()
            kernel.make("all")
            kernel.make("modules_install", f"INSTALL_MOD_PATH={kernel.folder}/root")
            done.touch()
            say(f"built the kernel in {time.monotonic() - start:.0f} s")
    return kernel
