"""Fail each allocation and each user copy of each call in turn. Nothing may leak."""

import contextlib
import ctypes
import errno
import itertools
import mmap
import os
from pathlib import Path

import pytest
from kmod.guest import abi, foreign
from kmod.guest.abi import NUMBERS, PAGE, Link, access, segment_fields
from kmod.guest.scene import MAKING_FDS, Scene
from support.processes import eventually

pytestmark = pytest.mark.needs("fault injection")

DEBUG = Path("/sys/kernel/debug")
SWITCHES = (
    "failslab/ignore-gfp-wait",
    "fail_page_alloc/ignore-gfp-wait",
    "fail_page_alloc/ignore-gfp-highmem",
)
# The DMA API does not tell its own lack of memory from a lack of addresses.
EXPECTED = {0, errno.ENOMEM, errno.EFAULT, errno.EADDRNOTAVAIL}


@pytest.fixture
def fail_nth(keep, kernel_log):
    """Return `work`'s errno, and whether it got as far as its nth chance to fail."""
    for switch in SWITCHES:
        (DEBUG / switch).write_text("N")
    (DEBUG / "fail_page_alloc/min-order").write_text("0")
    control = keep(os.open("/proc/thread-self/fail-nth", os.O_RDWR))

    def run(nth, work):
        os.pwrite(control, b"%d" % nth, 0)
        code = work()
        try:
            left = int(os.pread(control, 32, 0))
        except OSError:  # The failure fell on this very read.
            return code, False
        for _ in range(2):
            with contextlib.suppress(OSError):
                os.pwrite(control, b"0", 0)
        return code, not left

    # A failure can fall on a page fault of Python's, and the driver core reports its own.
    # So does kmemleak, which then scans more than it needs to.
    others = "VM_FAULT_OOM leaked|kobject_add_internal failed.*error: -12|allocate a scan area"
    with kernel_log.allow(others):
        yield run
    for switch in SWITCHES:
        (DEBUG / switch).write_text("Y")


def resources():
    return (
        Path("/sys/module/neat/refcnt").read_text(),
        (DEBUG / "dma-api/num_free_entries").read_text(),
        len(os.listdir("/proc/self/fd")),
        len(os.listdir("/sys/bus/platform/devices")),
    )


def each_failure(fail_nth, name, prepare):
    """`prepare(scene)` returns the work. Each attempt has a scene of its own."""
    before, failures = resources(), 0
    for nth in itertools.count(1):
        with contextlib.ExitStack() as cleanup:

            def keep(fd, cleanup=cleanup):
                cleanup.callback(os.close, fd)
                return fd

            def new_link(cleanup=cleanup):
                return cleanup.enter_context(Link())

            link = new_link()
            link.segment_create(**segment_fields(name, 4 * PAGE, ["cache0"]))
            code, reached = fail_nth(nth, prepare(Scene(name, link, new_link, keep, cleanup)))
        assert code in (EXPECTED if reached else {0}), f"failure {nth}: {abi.errno_name(code)}"
        eventually(lambda: resources() == before, 10)
        failures += bool(code)
        if not reached:
            return failures


def as_work(scene, caller, call, fields):
    argument = abi.argument(call, **fields)
    address = ctypes.addressof(argument)

    def work():
        code = abi.ioctl(caller.fd, NUMBERS[call], address)
        if not code and call in MAKING_FDS:
            scene.keep(getattr(argument, MAKING_FDS[call]))
        return code

    work.argument = argument
    return work


@pytest.mark.parametrize("call", NUMBERS)
def test_each_ioctl(fail_nth, name, call):
    def prepare(scene):
        caller, fields = scene.good(call)
        if call == "SEGMENT_CREATE":
            fields = segment_fields(name + "-2", 2 * PAGE, ["cache0", "mla:ro"])
        if call == "JOB_END":
            scene.cleanup.callback(end_jobs, caller)
        return as_work(scene, caller, call, fields)

    # A page fault of Python's can take a failure that was meant for the call, so sweep again.
    assert any(each_failure(fail_nth, name, prepare) >= 2 for _ in range(3))


def end_jobs(link):
    link.close()
    with Link() as other:
        other.engine_reset(name="cache0")


@pytest.mark.parametrize("step", ["import", "carve", "use", "copy"])
def test_foreign_memory(fail_nth, name, step):
    def prepare(scene):
        link, fd = scene.new_link(), scene.keep(foreign.heap_buffer(PAGE))
        if step == "import":
            return as_work(scene, link, "BUFFER_IMPORT", {"fd": fd})
        if step == "carve":
            link.segment_create(**segment_fields(name + "-2", backing="dmabuf:system"))
            return as_work(scene, link, "BUFFER_CARVE", {"fd": fd, "nbytes": 1})
        if step == "copy":
            fields = {**scene.good("BUFFER_COPY")[1], "from_fd": fd}
            return as_work(scene, link, "BUFFER_COPY", fields)
        fields = {"access": access(link.buffer_import(fd=fd)), "engine": "cache0"}
        scene.cleanup.callback(end_jobs, link)
        return as_work(scene, link, "JOB_BEGIN", fields)

    assert each_failure(fail_nth, name, prepare) > 4


@pytest.mark.parametrize("offset", [0, abi.STATUS_OFFSET])
def test_mmap(fail_nth, name, offset):
    def prepare(scene):
        def work():
            try:
                view = mmap.mmap(scene.link.fd, PAGE, prot=mmap.PROT_READ, offset=offset)
            except OSError as error:
                return error.errno
            scene.cleanup.callback(view.close)
            return 0

        return work

    assert each_failure(fail_nth, name, prepare) > 2
