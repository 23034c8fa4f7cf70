import ctypes
import itertools
import os
import shutil
import signal
import sysconfig
import tempfile

import pytest
from hypothesis import HealthCheck, settings

import neatctl as neat

settings.register_profile(
    "neat", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("neat")

# The environment's tools, such as neatctl and meson, even if it was not activated.
os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])

# Tests watch resident memory for leaks. At any moment khugepaged would add up to 2 MiB to it, by
# filling the holes in a part of the heap.
PR_SET_THP_DISABLE = 41
ctypes.CDLL(None).prctl(PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (1, 0, 0, 0)))

# A shell's background job starts with Ctrl-C ignored, and its children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

_serial = itertools.count()


@pytest.fixture(autouse=True)
def runtime_dir(monkeypatch):
    """Each test has host segments of its own."""
    path = tempfile.mkdtemp(prefix="neat-test-", dir="/dev/shm")
    monkeypatch.setenv("NEAT_RUNTIME_DIR", path)
    yield path
    shutil.rmtree(path)


@pytest.fixture(autouse=True)
def backing(monkeypatch):
    """NEAT_TEST_BACKING puts every segment that does not choose a backing on that one."""
    chosen, create = os.environ.get("NEAT_TEST_BACKING", "auto"), neat.Segment.create

    def create_on_chosen(name, size, backing=chosen, *args, **kwargs):
        return create(name, size, backing, *args, **kwargs)

    if chosen != "auto":
        monkeypatch.setattr(neat.Segment, "create", create_on_chosen)
    return chosen


@pytest.fixture
def name():
    """A segment name that no other test uses: the kernel backend has one namespace."""
    unique = f"test-{os.getpid()}-{next(_serial)}"
    yield unique
    try:
        neat.Segment.open(unique).destroy(force=True)
    except neat.NeatError:
        return


@pytest.fixture
def segment(name):
    with neat.Segment.create(name, "16MiB") as made:
        yield made


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"nothing may be skipped in CI: {report.longrepr}"
    return report
