"""The programs that a guest runs: the host's own, or those built for another architecture."""

import contextlib
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import tomllib

from .debian import Release
from .host import CACHE, ROOT, LabError, call, digest, locked, need, say
from .targets import Machine

RELEASE = "bookworm"
PYTHON = "3.11"
GLIBC_MINOR = 36

SHELL = ("busybox-static", "coreutils", "dash")
FOR_PYTHON = ("python3", f"libpython{PYTHON}-dev", "libstdc++6", "kmod", "util-linux", "grep")
FOR_TESTS = ("pytest", "pytest-timeout", "hypothesis", "onnx", "prometheus-client", "pyte")


@dataclass(frozen=True)
class Userland:
    venv: Path
    root: Path | None = None  #: laid over the host's root

    @property
    def busybox(self) -> Path:
        return (self.root or Path("/")) / "bin/busybox"


def _install_wheels(machine: Machine, requirements: list[str], folder: Path) -> None:
    tags = [f"manylinux_2_{minor}" for minor in range(17, GLIBC_MINOR + 1)] + ["manylinux2014"]
    call(
        *(ROOT / ".venv/bin/python", "-m", "pip", "install", "--quiet", f"--target={folder}"),
        *(f"--platform={tag}_{machine.cpu}" for tag in tags),
        *(f"--python-version={PYTHON}", "--only-binary=:all:", *requirements),
    )


def _merge_usr(root: Path) -> None:
    """As on the host, or its /usr/bin/sh would show through and come first in PATH."""
    for name in ("bin", "sbin", "lib"):
        if (root / name).exists():
            call("cp", "--archive", "--link", "--force", root / name, root / "usr")
            shutil.rmtree(root / name)
        (root / name).symlink_to(f"usr/{name}")


def _root(machine: Machine) -> Path:
    packages, requirements = list(SHELL), []
    if machine.python:
        project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
        packages += FOR_PYTHON
        requirements += [*project["dependencies"], *project["optional-dependencies"]["video"]]
        requirements += FOR_TESTS
    root = CACHE / f"root-{machine.name}-{digest(RELEASE, *packages, *requirements)}"
    with locked(root):
        if not (root / "done").exists():
            say(f"unpacking Debian for {machine.name}, once")
            shutil.rmtree(root, ignore_errors=True)
            release = Release(RELEASE, machine.debian)
            release.extract(release.with_dependencies(*packages), root)
            _merge_usr(root)
            if machine.python:
                _install_wheels(machine, requirements, root / "opt/wheels")
                call(sys.executable, "-m", "compileall", "-qq", root / f"usr/lib/python{PYTHON}")
            (root / "done").touch()
    return root


def _stale(output: Path, *inputs: Path) -> bool:
    return not output.exists() or output.stat().st_mtime < max(p.stat().st_mtime for p in inputs)


def _compile(machine: Machine, output: Path, sources: list[Path], *flags: str) -> None:
    """Link `sources` with libneat, which lies beside `output`."""
    library = output.parent / "libneat/libneat-objects.a"
    if _stale(output, *sources, library):
        compiler = f"{machine.compiler_prefix}gcc"
        include = f"-I{ROOT}/libneat/include"
        files = [path for path in sources if path.suffix == ".c"]
        call(compiler, "-O1", include, *flags, *files, library, "-pthread", "-lm", "-o", output)


def cross_build(machine: Machine) -> Path:
    """Build libneat, and the self-test, which is static so that it runs on any root."""
    need(*machine.packages)
    folder = ROOT / "build/lab" / machine.name
    with locked(folder):
        if not (folder / "build.ninja").exists():
            prefix = machine.compiler_prefix
            description = Path(f"{folder}.ini")
            description.write_text(
                f"[binaries]\nc = '{prefix}gcc'\nar = '{prefix}ar'\nstrip = '{prefix}strip'\n"
                f"[host_machine]\nsystem = 'linux'\nendian = 'little'\n"
                f"cpu_family = '{machine.cpu}'\ncpu = '{machine.cpu}'\n"
            )
            _tool("meson", "setup", "-Dwerror=true", f"--cross-file={description}", folder, ROOT)
        _tool("ninja", "-C", folder)
        source = ROOT / "tests/boards/guest/selftest.c"
        # By default an armhf program is laid out for 4K pages only.
        flags = "-static", "-Wl,-z,max-page-size=65536", "-Wall", "-Wextra", "-Werror"
        _compile(machine, folder / "selftest", [source], *flags)
    return folder


def _tool(*command: str | Path) -> None:
    call("sh", "-c", 'PATH="$0:$PATH" exec "$@"', ROOT / ".venv/bin", *command)


def _make_venv(machine: Machine, root: Path, folder: Path, venv: Path) -> None:
    # The generated source is the same for every architecture.
    includes = [f"-I{root}/usr/include/python{PYTHON}", f"-idirafter{root}/usr/include"]
    includes.append(f"-I{ROOT}/libneat")
    sources = [ROOT / "build/bindings/_neat.c", *(ROOT / "bindings").glob("*.[ch]")]
    _compile(machine, folder / "_neat.so", sources, "-D_GNU_SOURCE", "-shared", "-fPIC", *includes)

    packages = venv / f"lib/python{PYTHON}/site-packages"
    packages.mkdir(parents=True, exist_ok=True)
    (packages / "neat.pth").write_text(f"{ROOT}\n{folder}\n/opt/wheels\n")
    (venv / "pyvenv.cfg").write_text("home = /usr/bin\ninclude-system-site-packages = false\n")
    (venv / "bin").mkdir(exist_ok=True)
    for name in ("python", "python3"):
        if not (venv / "bin" / name).is_symlink():
            (venv / "bin" / name).symlink_to(f"/usr/bin/python{PYTHON}")
    for name, call_main in (
        ("neatctl", "from neatctl.cli import main; main()"),
        ("pytest", "import pytest; raise SystemExit(pytest.main())"),
    ):
        (venv / "bin" / name).write_text(f"#!{venv}/bin/python\n{call_main}\n")
        (venv / "bin" / name).chmod(0o755)


def compile_tests(command: list[str]) -> None:
    """Have pytest rewrite the tests that `command` names. A guest takes minutes, and forgets."""
    text = " ".join(command)
    paths = sorted({p for p in re.findall(r"(?<!\S)tests/[\w/.]+", text) if Path(p).exists()})
    if "pytest" in text and paths:
        settings = "-u", "PYTHONDONTWRITEBYTECODE", "NEAT_LAB=1"
        # What is wrong with a test is for the guest to say.
        with contextlib.suppress(LabError):
            call("env", *settings, ROOT / ".venv/bin/pytest", "--collect-only", *paths)


def build(machine: Machine) -> Userland:
    with locked(ROOT / "build/lab/userspace"):
        call("make", "build", cwd=ROOT)
        # The guest compiles many times more slowly, and forgets the result.
        call(ROOT / ".venv/bin/python", "-m", "compileall", "-q", "neatctl", "tests/lab", cwd=ROOT)
    if not machine.compiler_prefix:
        need("busybox-static", "udev")
        return Userland(ROOT / ".venv")
    root, folder = _root(machine), cross_build(machine)
    if machine.python:
        with locked(folder):
            _make_venv(machine, root, folder, folder / "venv")
    return Userland(folder / "venv", root)
