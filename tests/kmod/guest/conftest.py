import contextlib
import gc
import os
import subprocess
from pathlib import Path

import pytest
from kmod.guest.abi import Link, segment_fields
from support.processes import eventually


def module_references():
    return int(Path("/sys/module/neat/refcnt").read_text())


@pytest.fixture(autouse=True)
def nothing_leaks():
    """Each link, mapping, DMA-BUF, job and fence pins the module, so this counts them all."""
    before = module_references()
    yield
    if module_references() > before:
        gc.collect()
    eventually(lambda: module_references() <= before, 10)


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def keep(cleanup):
    """Close an fd when the test ends."""

    def keep(fd):
        cleanup.callback(os.close, fd)
        return fd

    return keep


@pytest.fixture
def new_link(cleanup):
    return lambda fd=None: cleanup.enter_context(Link(fd))


@pytest.fixture
def link(name, new_link):
    """Attached to a segment of 16 pages, for cache0 and, read-only, cache1."""
    made = new_link()
    made.segment_create(**segment_fields(name, engines=["cache0", "cache1:ro", "absent"]))
    return made


@pytest.fixture
def importer():
    subprocess.run(["/sbin/modprobe", "neat_importer"], check=True)
