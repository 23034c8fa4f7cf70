"""The debug kernel's checkers can fail. KASAN reports once, so these need a boot of their own."""

import subprocess
import time
from pathlib import Path

import pytest

pytestmark = pytest.mark.needs("sanitizers")


def make_mistake(kind):
    subprocess.run(["/sbin/modprobe", "neat_trouble", f"kind={kind}"], check=True)
    subprocess.run(["/sbin/rmmod", "neat_trouble"], check=True)


@pytest.mark.parametrize(
    ("kind", "report"),
    [("overflow", "KASAN: slab-out-of-bounds"), ("shift", "UBSAN: shift-out-of-bounds")],
)
def test_a_mistake_is_reported(kernel_log, kind, report):
    with kernel_log.allow("^"), kernel_log.expect(report):
        make_mistake(kind)


def test_a_leak_is_reported():
    kmemleak = Path("/sys/kernel/debug/kmemleak")
    make_mistake("leak")
    kmemleak.write_text("scan")
    time.sleep(5)
    kmemleak.write_text("scan")
    assert "(size 2048)" in kmemleak.read_text()
    kmemleak.write_text("clear")
