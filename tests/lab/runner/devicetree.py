"""The board's device tree: QEMU's, changed by `boards/virt.dts`, then by the run's overlays."""

from pathlib import Path

from .host import LAB, call, need


def _compile(source: Path, folder: Path, name: str) -> Path:
    call("dtc", "--quiet", "--symbols", "-i", folder, "-I", "dts", "-o", folder / name, source)
    return folder / name


def build(board: list[str], overlays: list[Path], folder: Path) -> Path:
    """`board` is QEMU's command line, as far as it shapes the machine."""
    need("device-tree-compiler")
    call(*board, "-machine", "dumpdtb=qemu.dtb", cwd=folder)
    call("dtc", "--quiet", "-O", "dts", "-o", "qemu.dts", "qemu.dtb", cwd=folder)
    tree = _compile(LAB / "boards/virt.dts", folder, "board.dtb")
    for overlay in overlays:
        call("fdtoverlay", "-i", tree, "-o", tree, _compile(overlay, folder, "overlay.dtbo"))
    return tree
