"""`make install` and `make uninstall`, under a DESTDIR. for_arm64.py adds the module."""

import sys

import pytest
from install.commands import ROOT, make, run, tree

UNIT = "systemd/system/neat-segments.service"


@pytest.mark.timeout(1200)
def test_what_is_installed_works_and_goes_again(tmp_path):
    root = tmp_path / "a root"
    where = {"DESTDIR": root, "PREFIX": "/opt/neat"}
    (root / "etc").mkdir(parents=True)
    parts = "library python launcher system"
    make("install", **where, PARTS=parts, PYTHON=sys.executable, LIBDIR="lib64")

    prefix, program = root / "opt/neat", tmp_path / "frame"
    assert "ExecStart=/opt/neat/bin/neatctl " in (root / "etc" / UNIT).read_text()
    assert "prefix=/opt/neat\n" in (prefix / "lib64/pkgconfig/neat.pc").read_text()
    flags = f"-I{prefix}/include", f"-L{prefix}/lib64", "-lneat"
    run("cc", ROOT / "examples/frame.c", *flags, "-o", program)
    run(program, LD_LIBRARY_PATH=prefix / "lib64")
    (packages,) = prefix.glob("lib/python*/site-packages")
    command = prefix / "bin/neatctl", "segments", "apply", prefix / "share/neat/example.toml"
    assert "Created" in run(*command, PYTHONPATH=packages, PYTHONDONTWRITEBYTECODE="")
    assert (packages / "neatctl/__pycache__").exists()

    make("uninstall", **where)
    assert tree(root) == {"etc"}


def test_an_edited_file_of_segments_outlives_both(tmp_path):
    make("install", DESTDIR=tmp_path, PARTS="system")
    assert (tmp_path / "usr/local/lib" / UNIT).exists()
    config = tmp_path / "etc/neat/segments.toml"
    config.write_text("# mine")
    make("install", DESTDIR=tmp_path, PARTS="system")
    assert "was edited" in make("uninstall", DESTDIR=tmp_path)
    assert tree(tmp_path) == {"etc", "etc/neat", "etc/neat/segments.toml"}
    assert config.read_text() == "# mine"


@pytest.mark.parametrize(
    ("target", "variables", "words"),
    [
        ("install", {"KDIR": "/nonexistent"}, "set KDIR"),
        ("install", {"PARTS": "sytem"}, "Choose from"),
        ("install", {"PREFIX": "usr"}, "starts with /"),
        ("install", {"CROSS_COMPILE": "vax-", "PARTS": "library system"}, "there is no vax-gcc"),
        ("install", {"CROSS_COMPILE": "vax-", "PARTS": "python"}, "on the board"),
        ("uninstall", {}, "DESTDIR and PREFIX"),
    ],
)
def test_a_mistake_installs_nothing(tmp_path, target, variables, words):
    assert words in make(target, status=2, DESTDIR=tmp_path, **variables)
    assert tree(tmp_path) == set()
