import ctypes
import gc
import os
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.processes import eventually

import neatctl as neat
from neatctl.cli import neatctl as command
from neatctl.stages.gst import loader

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def fake_library():
    subprocess.run(["make", "-sC", ROOT, "build/fake-camera.so"], check=True)
    loader.load()
    return ctypes.CDLL(ROOT / "build/fake-camera.so")


@pytest.fixture
def fake(fake_library):
    """Puts fake.c in the place of libcamerasrc, and makes a CameraInput for one of its cameras."""
    fake_library.fake_toggle()
    yield lambda name, **options: neat.CameraInput(f"libcamera:{name}", **{"width": 64, **options})
    fake_library.fake_toggle()


@pytest.fixture
def neatctl():
    def run(*arguments):
        result = CliRunner().invoke(command, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result

    return run


def open_memory():
    links = (Path("/proc/self/fd", fd) for fd in os.listdir("/proc/self/fd"))
    names = [os.readlink(link) for link in links if link.exists()]
    return sorted(name for name in names if name.startswith(("/dev/", "/dmabuf")))


@pytest.fixture(autouse=True)
def every_buffer_comes_back(runtime_dir):
    neat.segments()
    before = open_memory()
    yield
    if open_memory() != before:
        gc.collect()  # A traceback that a test kept may hold a sample.
    assert neat.segments() == []
    assert open_memory() == before
    if neat.backend() == "kernel":
        dmabufs = Path("/sys/kernel/debug/dma_buf/bufinfo")
        eventually(lambda: "Total 0 objects" in dmabufs.read_text())
