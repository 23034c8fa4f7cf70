"""Build neat.ko and the test drivers for a kernel, under this checkout's `build` folder."""

import shutil
import sys
from pathlib import Path

from .host import LAB, ROOT, call, locked
from .kernel import Kernel

#: Each is built by its own Kbuild file, into the folder that is named here.
FOLDERS = {
    "kmod": ROOT / "kmod",
    "drivers": LAB / "drivers",
    "probes": ROOT / "tests/kmod/drivers",
}


def sources(folder: Path) -> list[Path]:
    """The files under `folder`, without what a build in place has left there."""
    return [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file()
        and not path.name.startswith(".")
        and not path.name.endswith((".o", ".ko", ".mod", ".mod.c", ".symvers", ".order"))
    ]


def mirror(tree: Path) -> None:
    """Link the sources into `tree`: before 6.13, Kbuild writes its output beside them."""
    for link in list(tree.rglob("*")):
        if link.is_symlink() and not link.exists():
            link.unlink()
    folders = {name: folder for name, folder in FOLDERS.items() if (folder / "Kbuild").exists()}
    for name, folder in folders.items():
        for path in sources(folder):
            link = tree / name / path.relative_to(folder)
            if not link.is_symlink():
                link.parent.mkdir(parents=True, exist_ok=True)
                link.unlink(missing_ok=True)
                link.symlink_to(path)
    lines = ["subdir-ccflags-y := -I$(src)/kmod -I$(src)/drivers"]
    lines += [f"obj-m += {name}/" for name in folders]
    # They may include the header that kmod's build makes.
    lines += ["$(obj)/drivers $(obj)/probes: $(obj)/kmod"]
    (tree / "Kbuild").write_text("\n".join(lines) + "\n")


def stamp() -> str:
    """Changes when a source does. Kbuild needs seconds to find that nothing has."""
    paths = [path for folder in FOLDERS.values() for path in sources(folder)]
    return "".join(f"{path} {path.stat().st_mtime_ns}\n" for path in [*paths, Path(__file__)])


def install(kernel: Kernel, tree: Path, modules: Path) -> None:
    """Lay out a /lib/modules with the kernel's modules and ours, so that modprobe works."""
    shutil.rmtree(modules, ignore_errors=True)
    shutil.copytree(kernel.installed_modules, modules, symlinks=True)
    (release,) = modules.iterdir()
    (release / "extra").mkdir()
    for line in (tree / "modules.order").read_text().split():
        shutil.copy((tree / line).with_suffix(".ko"), release / "extra")
    call("/sbin/depmod", "--basedir", modules.parent.parent, release.name)


def build(kernel: Kernel) -> Path:
    """Return the folder that the guest mounts at /lib/modules."""
    folder = ROOT / "build/lab" / kernel.folder.name
    tree, modules, built = folder / "tree", folder / "lib/modules", folder / "built"
    with locked(folder):
        wanted = stamp()
        if not built.exists() or built.read_text() != wanted:
            built.unlink(missing_ok=True)
            mirror(tree)
            print(kernel.make(f"M={tree}", "modules"), end="", file=sys.stderr)
            install(kernel, tree, modules)
            built.write_text(wanted)
    return modules
