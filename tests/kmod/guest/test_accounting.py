"""The quota of each user, and the memory cgroup."""

import errno
import os
import resource
from pathlib import Path

import pytest
from kmod.guest import foreign
from kmod.guest.abi import PAGE, READ, Link, access, refused, segment_fields
from lab.users import as_user
from support.processes import Child

import neatctl as neat

MIB = 1 << 20


@pytest.fixture
def quota_of_8_mib():
    parameter = Path("/sys/module/neat/parameters/quota_mb")
    parameter.write_text("8")
    yield
    parameter.write_text("-1")


@pytest.fixture
def cgroup(name):
    root = Path("/sys/fs/cgroup")
    (root / "cgroup.subtree_control").write_text("+memory")
    (root / name).mkdir()
    yield root / name
    (root / name).rmdir()


@pytest.mark.usefixtures("quota_of_8_mib")
def test_the_quota_counts_own_segments_and_what_is_carved_from_others(name):
    def user():
        board = neat.Segment.open(name)
        with (
            neat.Segment.create(name + "-heap", 4 * MIB) as own,
            neat.Segment.create(name + "-cma", 2 * MIB, "cma"),
            own.alloc(4 * MIB),
            board.alloc(2 * MIB),
        ):
            for attempt in (lambda: board.alloc(1), lambda: neat.Segment.create(name + "-3", 1)):
                with pytest.raises(neat.SegmentFullError, match="quota_mb") as caught:
                    attempt()
                assert caught.value.errno == errno.EDQUOT
        return board.alloc(8 * MIB).nbytes

    with neat.Segment.create(name, 32 * MIB, persistent=True):
        assert as_user(1001, user, ["neat"]) == 8 * MIB


@pytest.mark.usefixtures("quota_of_8_mib")
def test_memory_stays_charged_while_it_outlives_its_maker(name):
    def make(suffix, size):
        return lambda: neat.Segment.create(name + suffix, size, persistent=not suffix).size

    as_user(1001, make("", 8 * MIB), ["neat"])
    with neat.Segment.open(name) as segment, segment.alloc(1):
        segment.destroy()
        with pytest.raises(neat.SegmentFullError):
            as_user(1001, make("-2", 1), ["neat"])
        as_user(1002, make("-2", 8 * MIB), ["neat"])
    del segment
    as_user(1001, make("-2", 8 * MIB), ["neat"])


def test_a_user_has_at_most_1024_segments(name):
    def user():
        links = [Link() for _ in range(1025)]
        for number, link in enumerate(links[1:]):
            link.segment_create(**segment_fields(f"{name}-{number}", 1))
        with refused(errno.EMLINK):
            links[0].segment_create(**segment_fields(name, 1))
        links.pop().close()
        links[0].segment_create(**segment_fields(name, 1))

    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
    as_user(1001, user, ["neat"])


def test_a_buffer_has_at_most_1024_ranges_open_for_writing(link):
    buffer = link.buffer_carve(nbytes=PAGE)
    for offset in [*range(1024), 0]:
        link.cpu_begin(access=access(buffer, offset=offset, length=1))
    with refused(errno.EMLINK):
        link.cpu_begin(access=access(buffer))
    link.cpu_end(access=access(buffer, offset=5, length=1))
    link.cpu_begin(access=access(buffer))


def test_a_buffer_has_at_most_1024_jobs(link):
    whole = access(link.buffer_carve(nbytes=PAGE), READ)
    jobs = [link.job_begin(access=whole).job for _ in range(1024)]
    with refused(errno.EMLINK):
        link.job_begin(access=whole)
    link.job_end(job=jobs[0])
    link.job_begin(access=whole)


@pytest.mark.usefixtures("quota_of_8_mib")
def test_an_import_is_charged_once_it_takes_an_engines_addresses(keep):
    fds = [keep(foreign.heap_buffer(5 * MIB)) for _ in range(2)]

    def user():
        first, second = map(neat.TensorBuffer.import_dmabuf, fds)
        first.paddr_for("mla")
        with pytest.raises(neat.SegmentFullError, match="quota_mb"):
            second.paddr_for("mla")
        first.release()
        second.paddr_for("mla")

    as_user(1001, user, ["neat"])


def test_heap_memory_is_charged_to_the_makers_cgroup(name, cgroup):
    def charged():
        lines = (cgroup / "memory.stat").read_text().splitlines()
        stat = {key: int(value) for key, value in map(str.split, lines)}
        # The kernel's share has had a line of its own only since 5.18.
        rest = int((cgroup / "memory.current").read_text()) - stat["anon"] - stat["file"]
        return stat.get("kernel", rest) / MIB

    def application():
        (cgroup / "cgroup.procs").write_text(str(os.getpid()))
        with neat.Segment.create(name, 32 * MIB):
            yield
        with neat.Segment.create(name, PAGE, pinnable=True) as pinnable:
            pinnable.alloc(1).map().close()
        yield
        (cgroup / "memory.max").write_text(str(32 * MIB))
        with pytest.raises(neat.SegmentFullError, match=r"memory\.max"):
            neat.Segment.create(name, 64 * MIB)
        yield

    with Child(application) as child:
        child.step()
        assert charged() == pytest.approx(32, abs=2)
        child.step()
        assert charged() < 2
        child.step()
        assert charged() < 2
    assert "oom_kill 0" in (cgroup / "memory.events").read_text()
