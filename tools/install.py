"""`make install` and `make uninstall`. docs/install.md describes them.

Everything is built and laid out in a temporary folder first. So a failed build installs nothing,
root leaves no files in the source, and what was installed is known exactly.
"""

import argparse
import contextlib
import os
import shlex
import shutil
import site
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PARTS = ("module", "library", "python", "launcher", "system")
CROSS_PARTS = ("module", "library", "system")
CONFIG = Path("etc/neat/segments.toml")
#: Files of udev/, and where they go under the folder that udev and systemd search.
SYSTEM = {
    "60-neat.rules": "udev/rules.d/60-neat.rules",
    "neat-segments.service": "systemd/system/neat-segments.service",
    "neat-engine@.service": "systemd/system/neat-engine@.service",
    "sysusers.conf": "sysusers.d/neat.conf",
    "modules-load.conf": "modules-load.d/neat.conf",
}
#: The `neatctl` commands that print the man page and completions, and their files in share/.
GENERATED = {
    "manual": "man/man1/neatctl.1",
    "completion bash": "bash-completion/completions/neatctl",
    "completion zsh": "zsh/site-functions/_neatctl",
    "completion fish": "fish/vendor_completions.d/neatctl.fish",
}
#: By the start of a compiler's triplet: Meson's CPU family, and Kbuild's ARCH.
CPUS = {
    "aarch64": ("aarch64", "arm64"),
    "arm": ("arm", "arm"),
    "riscv64": ("riscv64", "riscv"),
    "x86_64": ("x86_64", "x86"),
    "i686": ("x86", "x86"),
}


def run(*command: str | Path) -> None:
    print(shlex.join(map(str, command)), flush=True)
    if not shutil.which(command[0]):
        sys.exit(f"install: {command[0]} is missing. docs/install.md lists what the build needs")
    if subprocess.run(command).returncode:
        sys.exit(f"install: {command[0]} failed")


def write(path: Path, text: str, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)


@dataclass(frozen=True)
class Build:
    """Lays the parts out under `stage`."""

    prefix: Path
    libdir: str
    kdir: Path
    cross: str
    work: Path
    stage: Path

    def staged(self, path: Path) -> Path:
        return self.stage / path.relative_to("/")

    @property
    def compiler(self) -> list[str]:
        return shlex.split(os.environ.get("CC") or f"{self.cross}gcc")

    @property
    def cpu(self) -> tuple[str, str]:
        if not shutil.which(self.compiler[0]):
            sys.exit(f"install: there is no {self.compiler[0]}. Check CROSS_COMPILE and CC")
        triplet = subprocess.check_output([*self.compiler, "-dumpmachine"], text=True)
        name = triplet.partition("-")[0]
        return next((CPUS[start] for start in CPUS if name.startswith(start)), (name, name))

    @property
    def packages(self) -> Path:
        """The folder under the prefix that is on `sys.path`, or else the conventional one."""
        for folder in map(Path, site.getsitepackages()):
            if folder.is_relative_to(self.prefix / "lib"):
                return folder
        return self.prefix / f"lib/python3.{sys.version_info.minor}/site-packages"

    def module(self) -> None:
        if not (self.kdir / "Makefile").exists():
            sys.exit(
                f"install: {self.kdir} has no kernel headers. Install them, or set KDIR. To do "
                'without the module, set PARTS="library python launcher"'
            )
        source = self.work / "kmod"
        built = shutil.ignore_patterns(".*", "*.o", "*.ko", "*.mod*", "probed.h", "Module.symvers")
        shutil.copytree(ROOT / "kmod", source, ignore=built)
        make = ["make", "-s", "-C", str(self.kdir), f"M={source}"]
        if self.cross:
            make += f"CROSS_COMPILE={self.cross}", f"ARCH={os.environ.get('ARCH') or self.cpu[1]}"
        run(*make, f"-j{os.cpu_count()}", "modules")
        run(*make, f"INSTALL_MOD_PATH={self.stage}", "DEPMOD=true", "modules_install")
        for path in (source / "engine.h", source / "Module.symvers"):
            write(self.staged(self.prefix / "share/neat" / path.name), path.read_text())

    def userspace(self, library: bool, python: bool) -> None:
        machine = f"[binaries]\npython = {sys.executable!r}\n"
        if self.cross:
            family = self.cpu[0]
            machine += (
                f"c = {self.compiler!r}\nar = '{self.cross}ar'\nstrip = '{self.cross}strip'\n"
                "[host_machine]\nsystem = 'linux'\nendian = 'little'\n"
                f"cpu_family = '{family}'\ncpu = '{family}'\n"
            )
        write(self.work / "machine.ini", machine)
        folder = self.work / "meson"
        run(
            *("meson", "setup", f"--prefix={self.prefix}", f"--libdir={self.libdir}"),
            f"--{'cross' if self.cross else 'native'}-file={self.work / 'machine.ini'}",
            *(f"-Dlibrary={str(library).lower()}", f"-Dpython={str(python).lower()}"),
            *(f"-Dpython.platlibdir={self.packages}", folder, ROOT),
        )
        run("meson", "install", "--quiet", "-C", folder, f"--destdir={self.stage}")

    def launcher(self) -> None:
        searched = str(self.packages) in site.getsitepackages()
        find = "" if searched else f"import sys\n\nsys.path.insert(0, {str(self.packages)!r})\n"
        python = sys.executable
        path = self.staged(self.prefix / "bin/neatctl")
        write(path, f"#!{python}\n{find}from neatctl.cli import main\n\nmain()\n", 0o755)
        for words, name in GENERATED.items():
            env = os.environ | {"PYTHONPATH": str(self.staged(self.packages))}
            command = [sys.executable, "-B", str(path), *words.split()]
            done = subprocess.run(command, env=env, text=True, capture_output=True)
            if done.returncode:
                why = done.stderr.strip().rpartition("\n")[2]
                sys.exit(
                    f"install: neatctl can't run on {python}: {why}. Install that, or set PYTHON"
                )
            write(self.staged(self.prefix / "share" / name), done.stdout)

    def system(self) -> None:
        searched = self.prefix in (Path("/usr"), Path("/usr/local"))
        base = self.prefix / "lib" if searched else Path("/etc")
        for name, place in SYSTEM.items():
            text = (ROOT / "udev" / name).read_text()
            text = text.replace("/usr/bin/neatctl", str(self.prefix / "bin/neatctl"))
            write(self.staged(base / place), text)
        write(self.stage / CONFIG, (ROOT / "udev/segments.toml").read_text())
        for name in ("example.toml", "61-neat-uio.rules"):
            text = (ROOT / "udev" / name).read_text()
            write(self.staged(self.prefix / "share/neat" / name), text)

    def lay_out(self, parts: list[str]) -> None:
        if "module" in parts:
            self.module()
        if "library" in parts or "python" in parts:
            self.userspace("library" in parts, "python" in parts)
        if "launcher" in parts:
            self.launcher()
        if "system" in parts:
            self.system()


def install(stage: Path, root: Path, listing: Path) -> list[Path]:
    """Copy `stage` over `root`, and add to `listing` each file and folder that is new."""
    known = listing.read_text().splitlines() if listing.exists() else []
    (stage / listing.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
    root.mkdir(parents=True, exist_ok=True)
    try:
        for source in sorted(stage.rglob("*")):
            name = source.relative_to(stage)
            target = root / name
            if source.is_dir() or name == CONFIG:
                if target.exists():
                    continue
            else:
                # Not overwritten in place, since a running program may have it mapped.
                target.unlink(missing_ok=True)
            if source.is_dir():
                target.mkdir()
            else:
                shutil.copy(source, target, follow_symlinks=False)
            known.append(str(name))
    finally:
        if listing.parent.exists():
            listing.write_text("".join(f"{name}\n" for name in sorted(set(known))))
    return list(map(Path, known))


def uninstall(root: Path, listing: Path) -> list[Path]:
    if not listing.exists():
        sys.exit(f"uninstall: there is no {listing}. Give the DESTDIR and PREFIX of the install")
    names = list(map(Path, listing.read_text().splitlines()))
    listing.unlink()
    pristine = (ROOT / "udev/segments.toml").read_bytes()
    for name in reversed(names):
        path = root / name
        if name == CONFIG and path.exists() and path.read_bytes() != pristine:
            print(f"uninstall: {path} was edited, and stays. Remove it to use the host backend")
        elif path.is_dir():
            if "neatctl" in name.parts:
                shutil.rmtree(path / "__pycache__", ignore_errors=True)
            with contextlib.suppress(OSError):  # The folder may now hold other packages' files.
                path.rmdir()
        else:
            path.unlink(missing_ok=True)
    return names


def refresh(names: list[Path]) -> None:
    """Refresh the system's caches for these files. The module is neither loaded nor unloaded."""
    for release in {name.parts[2] for name in names if name.match("lib/modules/*/*/neat.ko*")}:
        run("depmod", release)
    if os.geteuid():
        return
    run("ldconfig")
    if any(name.match("*.rules") for name in names) and Path("/run/systemd/system").exists():
        run("systemd-sysusers")
        run("systemctl", "daemon-reload")
        run("udevadm", "control", "--reload")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of: {' '.join(PARTS)}")
    parser.add_argument("--destdir", default="")
    parser.add_argument("--prefix", type=Path, default="/usr/local")
    parser.add_argument("--libdir", default="lib")
    parser.add_argument("--kdir", default="")
    parser.add_argument("--cross-compile", default="")
    parser.add_argument("--uninstall", action="store_true")
    parser.add_argument("--unlisted", action="store_true", help="for a package: keep no list")
    args = parser.parse_args()
    if unknown := [part for part in args.parts if part not in PARTS]:
        sys.exit(f"install: there is no part {unknown[0]!r}. Choose from: {' '.join(PARTS)}")
    if not args.prefix.is_absolute():
        sys.exit(f"install: PREFIX is {args.prefix}. Give a path that starts with /")
    if args.cross_compile and not set(args.parts) <= set(CROSS_PARTS):
        sys.exit("install: neatctl can't be cross-built. Install it on the board")
    parts = args.parts or list(CROSS_PARTS if args.cross_compile else PARTS)

    os.umask(0o022)
    os.environ["PATH"] += f":/usr/sbin:/sbin:{ROOT}/.venv/bin"
    root = Path(args.destdir or "/").expanduser().resolve()
    listing = root / args.prefix.relative_to("/") / "share/neat/installed"
    kdir = Path(args.kdir or f"/lib/modules/{os.uname().release}/build").expanduser().absolute()
    if args.uninstall:
        names = uninstall(root, listing)
    else:
        with tempfile.TemporaryDirectory(prefix="neat-install-") as name:
            stage = root if args.unlisted else Path(name, "stage")
            Build(args.prefix, args.libdir, kdir, args.cross_compile, Path(name), stage).lay_out(
                parts
            )
            names = [] if args.unlisted else install(stage, root, listing)
        print(f"Installed: {' '.join(parts)}")
    if not args.destdir:
        refresh(names)


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        hint = ". Run it as root, or set DESTDIR" if isinstance(error, PermissionError) else ""
        sys.exit(f"install: {error}{hint}")
