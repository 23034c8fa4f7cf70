"""The C and C++ programs that need a device. `make guest-programs` builds them on the host."""

import subprocess
from pathlib import Path

import pytest

import neatctl as neat

BUILT = Path(__file__).resolve().parents[3] / "build/examples"

pytestmark = pytest.mark.needs("x86")


def run(program, *arguments, status=0):
    assert (BUILT / program).exists(), "on the host, run: make guest-programs"
    done = subprocess.run([BUILT / program, *arguments], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout


def test_the_c_example_lists_the_engines_and_drives_the_uio_device(uio_edu):
    neat.bind_engine("fpga", uio_edu, dma_bits=28)
    try:
        listed = run("uio_dma", status=2).splitlines()
        assert {line.partition(":")[0] for line in listed} == {e.name for e in neat.engines()}
        assert f"fpga: device {uio_edu}, 28 bits, driven from userspace" in listed
        assert run("uio_dma", "fpga") == "fpga moved 256 bytes; the sum is 32640\n"
    finally:
        neat.unbind_engine("fpga")


def test_the_cpp_example_copies_with_a_device():
    assert run("copy", "cache0") == "the sum is 32640\n"


def test_a_cpp_job_ends_or_aborts_as_its_scope_is_left():
    run("jobs")
