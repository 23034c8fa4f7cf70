"""What cameras, disks and numpy ask of a segment that devices use too."""

import errno
import fcntl
import os
import resource
import struct

import numpy as np
import pytest
from lab.data import read

import neatctl as neat

PAGE = os.sysconf("SC_PAGESIZE")
VIDIOC_G_FMT, VIDIOC_REQBUFS, VIDIOC_QBUF = 0xC0D05604, 0xC0145608, 0xC058560F
VIDIOC_DQBUF, VIDIOC_STREAMON = 0xC0585611, 0x40045612
CAPTURE, USERPTR = 1, 2


def test_a_thousand_mode_switches_do_not_fragment_a_full_segment(name):
    with neat.Segment.create(name, (3 * 8 + 1) * PAGE, engines=["mla"]) as segment:
        tables = segment.alloc(PAGE)
        for switch in range(1000):
            with segment.pool(count=3, nbytes=8 * PAGE if switch % 2 else 3 * PAGE - 1) as pool:
                pool.acquire().release()
        tables.release()
        assert segment.status().largest_free == segment.size


def test_a_failure_tells_free_from_largest_run(name):
    with neat.Segment.create(name, "4MiB", engines=["mla"]) as segment:
        held = [segment.alloc("1MiB") for _ in range(4)]
        del held[::2]
        with pytest.raises(neat.SegmentFullError, match=r"2\.0 MiB free, largest run 1\.0 MiB"):
            segment.alloc("2MiB")


def test_unaligned_access_works_and_a_second_pass_takes_no_fault(name):
    with neat.Segment.create(name, "2MiB", engines=["mla"]) as segment:
        words = segment.alloc("2MiB").tensor(200_000, "uint64", offset=3)

        def sweep(value):
            before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
            with words.map() as mapping:
                assert not mapping.array.flags.aligned
                mapping.array[:] = value
                assert mapping.array.sum() == value * 200_000
            return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

        sweep(1)
        # Python's own heap may fault a few times; the tensor has 390 pages.
        assert sweep(2**40 + 1) < 50


def read_disk(buffer):
    data = os.urandom(buffer.nbytes)
    with open("/dev/ram0", "wb") as disk:
        disk.write(data)
    fd = os.open("/dev/ram0", os.O_RDONLY | os.O_DIRECT)
    with open(fd, "rb", buffering=0), buffer.map(neat.MapMode.WRITE) as mapping:
        assert os.readv(fd, [mapping.array]) == len(data)
    assert read(buffer) == data


def capture(buffer):
    """One frame of vivid's colour bars, as YUYV."""
    with open("/dev/video0", "r+b", buffering=0) as camera, buffer.map() as mapping:
        mode = fcntl.ioctl(camera, VIDIOC_G_FMT, struct.pack("I204x", CAPTURE))
        width, size = struct.unpack_from("8xI16xI", mode)
        fcntl.ioctl(camera, VIDIOC_REQBUFS, struct.pack("III8x", 4, CAPTURE, USERPTR))
        frames = [
            struct.pack(
                "II52xIQI12x", index, CAPTURE, USERPTR, mapping.address + index * size, size
            )
            for index in range(4)
        ]
        assert 4 * size <= buffer.nbytes
        for frame in frames:
            fcntl.ioctl(camera, VIDIOC_QBUF, frame)
        fcntl.ioctl(camera, VIDIOC_STREAMON, struct.pack("I", CAPTURE))
        fcntl.ioctl(camera, VIDIOC_DQBUF, frames[0])
    bars = np.frombuffer(read(buffer, size - 2 * width, 2 * width), np.uint8)[:: width // 4]
    assert (np.diff(bars.astype(int)) < 0).all(), f"not eight bars from light to dark: {bars}"


@pytest.mark.parametrize(
    "pin", [read_disk, pytest.param(capture, marks=pytest.mark.needs("vivid"))]
)
def test_a_mapping_is_pinned_only_if_its_segment_opted_in(name, pin):
    with neat.Segment.create(name, "2MiB", "heap", engines=["mla"], pinnable=True) as segment:
        pin(segment.alloc("2MiB"))
    with neat.Segment.create(f"{name}-plain", "2MiB", "heap", engines=["mla"]) as segment:
        buffer = segment.alloc("2MiB")
        with pytest.raises(OSError, match=os.strerror(errno.EFAULT)):
            pin(buffer)
        assert not any(read(buffer))
