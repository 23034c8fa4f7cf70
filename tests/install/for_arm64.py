"""A cross `make install`. Too slow for `make test`: run `tests/lab/matrix cross-install`."""

import pytest
from install.commands import ROOT, make, run, tree
from lab.runner import stock, targets


@pytest.mark.timeout(3600)
def test_the_module_and_the_library_are_the_boards(tmp_path):
    run(ROOT / "tools/need", "qemu-user")
    kernel = stock.fetch(targets.find("arm64", "6.1-stock"), bootable=False)
    root, prefix = tmp_path / "root", kernel.machine.compiler_prefix
    # Debian's headers are in two folders, which find each other only where apt would put them.
    headers = {"KDIR": kernel.source, "KBUILD_OUTPUT": kernel.folder}
    make("install", DESTDIR=root, PREFIX="/usr", CROSS_COMPILE=prefix, **headers)

    (module,) = root.glob("lib/modules/*-arm64/*/neat.ko")
    assert "aarch64" in run("/sbin/modinfo", "--field=vermagic", module)
    assert "neat_engine" in (root / "usr/share/neat/Module.symvers").read_text()
    assert (root / "usr/lib/udev/rules.d/60-neat.rules").exists()
    flags = f"-I{root}/usr/include", f"-L{root}/usr/lib", "-lneat"
    run(f"{prefix}gcc", ROOT / "examples/frame.c", *flags, "-o", tmp_path / "frame")
    emulator = (
        "qemu-aarch64",
        "-L",
        "/usr/aarch64-linux-gnu",
        "-E",
        f"LD_LIBRARY_PATH={root}/usr/lib",
    )
    run(*emulator, tmp_path / "frame")

    make("uninstall", DESTDIR=root, PREFIX="/usr")
    assert tree(root) == set()
