"""libneat-gst as a C programmer meets it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"


def run(*command):
    environment = {
        "PKG_CONFIG_PATH": f"{BUILD}/meson-uninstalled",
        "LD_LIBRARY_PATH": f"{BUILD}/libneat:{BUILD}/libneat/gst",
        "G_DEBUG": "fatal-warnings",
    }
    return subprocess.check_output(command, env=os.environ | environment, text=True)


@pytest.fixture
def example(tmp_path):
    run(ROOT / "tools/need", "gstreamer1.0-plugins-base")
    flags = run("pkg-config", "--cflags", "--libs", "neat-gst").split()
    source, include = ROOT / "examples/gst_pool.c", f"-I{ROOT}/libneat/include"
    run("cc", "-Wall", "-Wextra", "-Werror", include, source, *flags, "-o", tmp_path / "pool")
    return tmp_path / "pool"


def test_a_stock_element_fills_a_few_neat_buffers_again_and_again(example):
    ids = re.findall(r"buffer (\d+) has luma 235\n", run(example))
    assert len(ids) == 30
    assert len(set(ids)) <= 3


def test_the_example_names_a_missing_element(example, tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("GST_PLUGIN_SYSTEM_PATH_1_0", "")
    monkeypatch.setenv("GST_REGISTRY_1_0", str(tmp_path / "registry"))
    with pytest.raises(subprocess.CalledProcessError, match="exit status 1"):
        run(example)
    assert "no element" in capfd.readouterr().err


def test_the_library_and_the_bridge_share_a_process():
    """As they do if a plugin that GstSource runs is linked to the library."""
    run(ROOT / "tools/need", "gstreamer1.0-plugins-base")
    program = """if True:
        import ctypes, neatctl as neat
        source = neat.GstSource("videotestsrc", allow_cpu_fallback=True)
        library = ctypes.CDLL("libneat-gst.so.0")
        new_allocator, new_pool = library.neat_gst_allocator_new, library.neat_gst_pool_new
        new_allocator.restype = new_pool.restype = ctypes.c_void_p
        unused_segment = ctypes.create_string_buffer(8)
        assert new_pool(ctypes.c_void_p(new_allocator(unused_segment)))
        print(len(list(neat.Pipeline(source).run(frames=2))))
    """
    assert run(sys.executable, "-c", program) == "2\n"


def test_exactly_the_declared_functions_are_exported():
    declared = re.findall(r"(neat_gst_\w+)\(", (ROOT / "libneat/include/neat/gst.h").read_text())
    exported = run("nm", "-D", BUILD / "libneat/gst/libneat-gst.so")
    assert set(re.findall(r" T (\S+)", exported)) == {f"{n}@@NEAT_GST_0.1" for n in declared}
