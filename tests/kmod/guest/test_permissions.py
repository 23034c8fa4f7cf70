"""What an unprivileged process can't do, even when it goes around libneat."""

import ctypes
import errno
import grp
import mmap
import os

import pytest
from kmod.guest.abi import PAGE, READ, WRITE, Link, access, refused, segment_fields
from lab.data import read, write
from lab.features import SYSTEM_HEAP
from lab.users import as_user

import neatctl as neat

ALICE, BOB = 1001, 1002


def run_as(uid, groups=("neat",)):
    """Run the decorated function at once, in a child."""
    return lambda function: as_user(uid, function, groups)


def assert_read_only(fd, offset=0):
    with refused(errno.EACCES):
        mmap.mmap(fd, PAGE, offset=offset)
    with refused(errno.EINVAL):
        mmap.mmap(fd, PAGE, mmap.MAP_PRIVATE, offset=offset)
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_void_p
    address = libc.mmap(None, PAGE, mmap.PROT_READ, mmap.MAP_SHARED, fd, ctypes.c_long(offset))
    assert ctypes.string_at(address, 6) == b"secret"
    assert libc.mprotect(ctypes.c_void_p(address), PAGE, 3) == -1
    assert ctypes.get_errno() == errno.EACCES
    assert libc.remap_file_pages(ctypes.c_void_p(address), PAGE, 0, 0, 0) == -1


def test_a_user_outside_the_group_is_told_how_to_join(name):
    with pytest.raises(neat.AccessError, match="usermod -aG neat"):
        as_user(ALICE, lambda: neat.Segment.create(name, "1MiB"))


def test_a_none_segment_is_never_mapped(name):
    @run_as(ALICE)
    def _():
        link = Link()
        link.segment_create(**segment_fields(name, cpu=2))
        buffer = link.buffer_carve(nbytes=PAGE)
        fd = link.buffer_export(id=buffer.id, mode=WRITE).fd
        again = Link()
        again.buffer_import(fd=fd)
        for attempt in (
            lambda: link.mmap(buffer, mmap.PROT_READ),
            lambda: again.mmap(buffer, mmap.PROT_READ),
            lambda: mmap.mmap(fd, PAGE, prot=mmap.PROT_READ),
            lambda: link.cpu_begin(access=access(buffer, READ)),
        ):
            with refused(errno.EACCES):
                attempt()


@pytest.mark.parametrize("backing", ["heap", SYSTEM_HEAP])
def test_nothing_writes_through_a_read_only_fd(name, keep, cache0, backing, kernel_log, cleanup):
    cleanup.enter_context(kernel_log.allow("uses deprecated remap_file_pages"))
    with neat.Segment.create(name, "1MiB", backing, engines=["cache0"]) as segment:
        buffer = segment.alloc(2 * PAGE)
        write(buffer, b"secret")
        fd = keep(buffer.export_dmabuf(neat.MapMode.READ))

        @run_as(BOB)
        def _():
            assert_read_only(fd)
            link = Link()
            held = link.buffer_import(fd=fd)
            assert (held.id, held.mode) == (buffer.buffer_id, READ)
            assert_read_only(link.fd, held.offset)
            twin = Link(link.link_fork(ids=ctypes.addressof(held) + 8, count=1).fd)
            for attempt in (
                lambda: link.buffer_export(id=held.id, mode=WRITE),
                lambda: twin.buffer_export(id=held.id, mode=WRITE),
                lambda: link.job_begin(access=access(held, WRITE), engine="cache0"),
                lambda: link.cpu_begin(access=access(held, WRITE)),
                lambda: cache0.submit(fd, fd, 64, src_offset=PAGE),
                lambda: link.buffer_carve(nbytes=1),
            ):
                with refused(errno.EACCES):
                    attempt()
            link.buffer_drop(id=held.id)
            with refused(errno.EACCES):
                link.buffer_hold(id=held.id)

        assert read(buffer, 0, 6) == b"secret"


def test_an_id_gives_another_user_nothing_and_an_fd_gives_the_buffer(name, keep):
    with neat.Segment.create(name, "1MiB", persistent=True) as segment:
        buffer = segment.alloc(PAGE)
        write(buffer, b"secret")
        fd, wanted = keep(buffer.export_dmabuf()), buffer.buffer_id

        @run_as(BOB)
        def _():
            shared = neat.Segment.open(name)
            with pytest.raises(neat.AccessError, match="another user's"):
                shared.buffer(wanted)
            link, ids = Link(), ctypes.c_uint64(wanted)
            link.segment_open(name=name)
            for attempt in (
                lambda: link.buffer_export(id=wanted, mode=READ),
                lambda: link.cpu_begin(access=(wanted, 0, 1, READ)),
                lambda: link.link_fork(ids=ctypes.addressof(ids), count=1),
                lambda: mmap.mmap(link.fd, PAGE),
            ):
                with refused(errno.ENOENT):
                    attempt()
            given = neat.TensorBuffer.import_dmabuf(fd)
            assert (given.buffer_id, read(given, 0, 6)) == (wanted, b"secret")


@pytest.mark.parametrize("options", [{}, {"backing": "cma"}, {"uncached": True}])
def test_the_next_owner_sees_zeroes(name, options):
    with neat.Segment.create(name, 4 * PAGE, persistent=True, **options):

        @run_as(ALICE)
        def _():
            write(neat.Segment.open(name).alloc(4 * PAGE), b"\xff" * 4 * PAGE)

        @run_as(BOB)
        def _():
            link = Link()
            link.segment_open(name=name)
            # The rest of a short buffer's page can be mapped too.
            for buffer in [link.buffer_carve(nbytes=1) for _ in range(4)]:
                assert mmap.mmap(link.fd, PAGE, offset=buffer.offset)[:] == bytes(PAGE)


@pytest.mark.parametrize(
    ("permissions", "groups", "rights"),
    [
        (0o600, ["video"], ""),
        (0o660, [], ""),
        (0o660, ["video"], "rw"),
        (0o640, ["video"], "r"),
        (0o604, ["video"], ""),
        (0o606, [], "rw"),
    ],
)
def test_permissions_work_as_on_a_file(name, permissions, groups, rights):
    with neat.Segment.create(name, "1MiB", permissions=permissions, group="video"):

        @run_as(ALICE, ["neat", *groups])
        def found():
            try:
                segment = neat.Segment.open(name)
            except neat.AccessError:
                return ""
            try:
                segment.alloc(1)
            except neat.AccessError:
                return "r"
            return "rw"

    assert found == rights


def test_a_segment_has_the_devices_group_or_one_of_its_makers(name):
    @run_as(ALICE)
    def _():
        assert neat.Segment.create(name, 1).status().gid == grp.getgrnam("neat").gr_gid
        with pytest.raises(neat.AccessError, match="not in group"):
            neat.Segment.create(name + "-2", 1, group="video")


def test_only_its_owner_carves_from_a_pinnable_segment(name):
    with (
        neat.Segment.create(name, "1MiB", pinnable=True, persistent=True),
        pytest.raises(neat.AccessError, match="pinnable"),
    ):
        as_user(ALICE, lambda: neat.Segment.open(name).alloc(1), ["neat"])


def test_administration_needs_privilege(name):
    with neat.Segment.create(name, "1MiB", persistent=True):

        @run_as(ALICE)
        def _():
            link = Link()
            link.segment_open(name=name)
            for attempt in (
                link.segment_destroy,
                lambda: link.engine_bind(name="spare"),
                lambda: link.engine_unbind(name="mla"),
                lambda: link.engine_reset(name="mla"),
                lambda: link.engine_copy(engine="cache0", length=1),
            ):
                with refused(errno.EPERM):
                    attempt()
            # Root of a user namespace is no better.
            assert ctypes.CDLL(None).unshare(0x10000000) == 0
            with refused(errno.EPERM):
                link.engine_bind(name="spare")
            assert os.getuid() != 0


def test_a_reader_that_dies_in_a_job_does_not_lock_the_owner_out(name, keep, cleanup):
    with neat.Segment.create(name, "1MiB", engines=["mla"]) as segment:
        buffer = segment.alloc(PAGE)
        fd = keep(buffer.export_dmabuf(neat.MapMode.READ))
        cleanup.callback(neat.reset_engine, "mla")

        @run_as(BOB)
        def _():
            link = Link()
            link.job_begin(access=access(link.buffer_import(fd=fd), READ), engine="mla")

        assert write(buffer, b"mine") == read(buffer, 0, 4)
