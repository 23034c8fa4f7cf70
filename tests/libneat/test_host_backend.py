"""What only the host backend has: a folder of files that anything may happen to."""

import errno
import fcntl
import mmap
import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support.processes import Child

import neatctl as neat
from neatctl._native import ffi, lib

PAGE = mmap.PAGESIZE


def file_of(segment):
    return Path(os.environ["NEAT_RUNTIME_DIR"], f"{segment.name}.segment")


def test_a_tmpfs_that_is_too_small_is_an_error_at_creation(name, runtime_dir):
    size = shutil.disk_usage(runtime_dir).total
    with pytest.raises(
        neat.SegmentFullError, match=f"free of {neat.format_size(size)}.*--shm-size"
    ):
        neat.Segment.create(name, size)
    assert not os.listdir(runtime_dir)


def test_every_page_is_reserved_and_given_back(name, runtime_dir):
    with neat.Segment.create(name, "8M") as segment:
        assert file_of(segment).stat().st_blocks * 512 >= 8 << 20
    assert not os.listdir(runtime_dir)


def test_among_many_segments_a_lapsed_name_is_free_at_once_and_the_rest_go_soon(name, runtime_dir):
    kept = [neat.Segment.create(f"{name}{index}", PAGE) for index in range(100)]
    for index in range(20):
        for stem in f"again{index}", f"never{index}":
            Path(runtime_dir, f"{stem}.segment").touch()
        kept.append(neat.Segment.create(f"again{index}", PAGE))
    assert not Path(runtime_dir, "never0.segment").exists()
    for segment in kept:
        segment.close()
    assert neat.segments() == []


def test_a_folder_that_others_can_write_is_refused(name, runtime_dir):
    os.chmod(runtime_dir, 0o777)
    with pytest.raises(neat.AccessError, match="yours alone"):
        neat.Segment.create(name, PAGE)


def test_a_folder_that_cannot_be_made_is_named(name, monkeypatch, tmp_path):
    monkeypatch.setenv("NEAT_RUNTIME_DIR", str(tmp_path / "a" / "b"))
    with pytest.raises(neat.BackendError, match=r"a/b for segments.*NEAT_RUNTIME_DIR"):
        neat.segments()


def test_a_removed_file_is_noticed(segment):
    tensor = segment.tensor(1, "uint8")
    file_of(segment).unlink()
    with pytest.raises(neat.ReleasedError, match="RemoveIPC"):
        segment.alloc(1)
    assert tensor.peek(0) == 0


def test_a_half_made_file_is_swept_and_a_damaged_one_named(segment, runtime_dir):
    Path(runtime_dir, "half.segment").write_bytes(bytes(PAGE))
    Path(runtime_dir, "bad.segment").write_bytes(b"something else")
    with pytest.warns(RuntimeWarning, match=r"remove .*bad\.segment"):
        assert [status.name for status in neat.segments()] == [segment.name]
    assert not Path(runtime_dir, "half.segment").exists()


def test_the_limit_on_handles_is_named(segment):
    handles = [neat.Segment.open(segment.name) for _ in range(255)]
    with pytest.raises(neat.BackendError, match="open 256 times"):
        neat.Segment.open(segment.name)

    pool = segment.pool(1, shape=1, dtype="uint8")
    views = [np.asarray(pool.acquire())]
    views[0][0] = 1

    def child_without_a_seat():
        with pytest.raises(neat.ReleasedError, match="lost in fork"):
            segment.alloc(1)
        yield int(views[0][0])

    with Child(child_without_a_seat) as child:
        views.clear()
        pool.acquire().poke(0, 2)
        assert child.step() == 1
    handles.pop()
    assert neat.Segment.open(segment.name).size == segment.size


def test_a_lock_that_is_never_let_go_is_an_error(segment, runtime_dir):
    folder = os.open(runtime_dir, os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_EX)
    with file_of(segment).open("r+b") as file, ThreadPoolExecutor() as threads:
        fcntl.lockf(file, fcntl.LOCK_EX, 1)
        for call in (threads.submit(segment.alloc, 1), threads.submit(neat.segments)):
            with pytest.raises(neat.BusyError, match="locked for 5 seconds"):
                call.result()
    os.close(folder)
    assert segment.alloc(1).nbytes == 1


def test_a_segment_whose_holders_cannot_be_seen_is_destroyed_only_by_force(segment):
    path = file_of(segment)
    with path.open("r+b") as file:
        fcntl.lockf(file, fcntl.LOCK_EX, 1)
        with pytest.raises(neat.BusyError, match="locked for 5 seconds"):
            segment.destroy()
    assert path.exists()


def test_a_received_buffers_segment_is_destroyed_and_never_its_namesake(
    segment, monkeypatch, tmp_path
):
    path, received = file_of(segment), ffi.new("struct neat_buffer **")
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours, theirs, segment.alloc(1) as buffer:
        assert lib.neat_buffer_send(buffer._live(), theirs.fileno()) == 0
        assert lib.neat_buffer_recv(ours.fileno(), received) == 0
    handle = lib.neat_buffer_get_segment(received[0])
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("NEAT_RUNTIME_DIR", str(tmp_path))
        with neat.Segment.create(segment.name, 1) as namesake:
            assert lib.neat_segment_destroy(handle, True) == -errno.ENOENT
            assert file_of(namesake).exists()
    assert lib.neat_segment_destroy(handle, True) == 0
    assert not path.exists()
    lib.neat_buffer_release(received[0])


def test_dmabuf_needs_the_module(segment):
    with pytest.raises(neat.UnsupportedError, match="can't become a DMA-BUF"):
        segment.alloc(1).export_dmabuf()


@pytest.mark.parametrize(
    ("value", "words"),
    [("HOST", "host\n"), ("", "host\n"), ("kernel", "modprobe neat"), ("gpu", "host or kernel")],
)
def test_a_forced_backend_never_falls_back(value, words):
    code = "import neatctl; print(neatctl.backend())"
    environment = {**os.environ, "NEAT_BACKEND": value}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
    assert words in (done.stdout + done.stderr).decode()
