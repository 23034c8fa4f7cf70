"""The kernel's other DMA-BUF users: exporters, software fences, and an importing driver."""

import contextlib
import fcntl
import os
import select
import struct
import subprocess
from pathlib import Path

from lab.features import require

DMA_HEAP_IOCTL_ALLOC = 0xC0184800
DMA_BUF_IOCTL_SYNC = 0x40086200
SW_SYNC_IOC_CREATE_FENCE = 0xC0285700
SW_SYNC_IOC_INC = 0x40045701
IMPORTER_MAP, IMPORTER_FILL, IMPORTER_READ_FENCE, IMPORTER_WRITE_FENCE = range(0xEE00, 0xEE04)
EXPORTER_NEW = 0xEE10
UDMABUF_CREATE = 0x40187542
VIDIOC_REQBUFS, VIDIOC_QBUF, VIDIOC_EXPBUF = 0xC0145608, 0xC058560F, 0xC0405610
V4L2_CAPTURE, V4L2_OUTPUT = 1, 2
V4L2_MMAP, V4L2_DMABUF = 1, 4
#: neat's own platform device, which has no IOMMU and states no longest scatterlist entry.
PLAIN_DEVICE = "neat"
BIDIRECTIONAL, TO_DEVICE, FROM_DEVICE = 0, 1, 2
_MAPPED_AT = r"^DMA-API: Mapped at:$|^ \w*(map_sg|map_dma_buf|dma_buf_map_attachment)\w*\+0x"
#: Each import maps a heap's buffer again, and DMA debugging counts only eight mappings of a page.
#: One that leaked would still be reported, by the DMA-BUF's release.
HEAP_OVERLAP = (
    r"(?s)(cacheline tracking EEXIST|exceeded 7 overlapping mappings).*_heap_map_dma_buf"
    f"|{_MAPPED_AT}"
)
#: A heap syncs each mapping in the direction of the CPU's access, a read-only one too.
HEAP_DIRECTION = rf"(?s)mapped with DMA_TO_DEVICE.* system_heap_dma_buf_\w+_access|{_MAPPED_AT}"
UDMABUF_DIRECTION = (
    rf"(?s)mapped with DMA_TO_DEVICE.*_cpu_udmabuf|{_MAPPED_AT}|^ \w*(sg_table|udmabuf)"
)


def heap_buffer(nbytes, flags=os.O_RDWR):
    require("dma-heaps")
    with open("/dev/dma_heap/system", "rb", buffering=0) as heap:
        answer = fcntl.ioctl(heap, DMA_HEAP_IOCTL_ALLOC, struct.pack("QIIQ", nbytes, 0, flags, 0))
    return struct.unpack("QIIQ", answer)[1]


def udmabuf(data):
    """A udmabuf of a file that was filled with write(), and never synced."""
    require("udmabuf")
    memfd = os.memfd_create("pages", os.MFD_ALLOW_SEALING)
    with open(memfd, "wb", buffering=0) as pages, open("/dev/udmabuf", "r+b", buffering=0) as dev:
        pages.write(data)
        fcntl.fcntl(pages, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
        return fcntl.ioctl(
            dev, UDMABUF_CREATE, bytearray(struct.pack("IIQQ", memfd, 1, 0, len(data)))
        )


def camera_buffer():
    """A buffer of vivid's, from videobuf2-vmalloc, which has no begin_cpu_access."""
    require("vivid")
    with open("/dev/video0", "r+b", buffering=0) as camera:
        fcntl.ioctl(camera, VIDIOC_REQBUFS, struct.pack("5I", 1, V4L2_CAPTURE, V4L2_MMAP, 0, 0))
        request = struct.pack("4Ii44x", V4L2_CAPTURE, 0, 0, os.O_RDWR, -1)
        return struct.unpack_from("i", fcntl.ioctl(camera, VIDIOC_EXPBUF, request), 16)[0]


@contextlib.contextmanager
def queued_to_vim2m(fd):
    """A V4L2 scaler has a DMA-BUF of 1 MiB for the block, by a kernel mapping and with no fence."""
    require("vivid")
    subprocess.run(["/sbin/modprobe", "vim2m"], check=True)
    nodes = Path("/sys/class/video4linux").iterdir()
    node = next(node for node in nodes if (node / "name").read_text().strip() == "vim2m")
    with open(f"/dev/{node.name}", "r+b", buffering=0) as scaler:
        fcntl.ioctl(scaler, VIDIOC_REQBUFS, struct.pack("5I", 1, V4L2_OUTPUT, V4L2_DMABUF, 0, 0))
        request = struct.pack(
            "3I48xIqI12x", 0, V4L2_OUTPUT, 640 * 480 * 2, V4L2_DMABUF, fd, 1 << 20
        )
        fcntl.ioctl(scaler, VIDIOC_QBUF, request)
        yield


def watchful_buffer(as_videobuf2_dma_sg=False):
    """A page whose exporter logs an error if it is synced while it is being mapped or unmapped."""
    subprocess.run(["/sbin/modprobe", "neat_exporter"], check=True)
    with open("/dev/neat-exporter", "rb", buffering=0) as driver:
        return fcntl.ioctl(driver, EXPORTER_NEW, int(as_videobuf2_dma_sg))


@contextlib.contextmanager
def exporter_stalled():
    """Hold each begin of a `watchful_buffer`. Yields a function that tells if one is held."""
    parameters = Path("/sys/module/neat_exporter/parameters")
    (parameters / "stall").write_text("1")
    try:
        yield lambda: (parameters / "stalled").read_text().startswith("Y")
    finally:
        (parameters / "stall").write_text("0")


@contextlib.contextmanager
def cpu_access(fd, mode):
    fcntl.ioctl(fd, DMA_BUF_IOCTL_SYNC, struct.pack("Q", mode))
    yield
    fcntl.ioctl(fd, DMA_BUF_IOCTL_SYNC, struct.pack("Q", mode | 4))


def is_ready(fd, event):
    """POLLIN: no fence of a writer is pending. POLLOUT: none at all."""
    poller = select.poll()
    poller.register(fd, event)
    return bool(poller.poll(0))


@contextlib.contextmanager
def fenced(fd, mode):
    """Another driver's fence is pending on the DMA-BUF until the block ends."""
    require("sw_sync")
    # DMA_BUF_IOCTL_IMPORT_SYNC_FILE would do, but only from 6.0 on.
    subprocess.run(["/sbin/modprobe", "neat_importer"], check=True)
    with open("/sys/kernel/debug/sync/sw_sync", "r+b", buffering=0) as timeline:
        made = fcntl.ioctl(timeline, SW_SYNC_IOC_CREATE_FENCE, struct.pack("I32si", 1, b"", 0))
        fence = struct.unpack("I32si", made)[2]
        with open("/dev/neat-importer", "rb", buffering=0) as driver:
            _ask_importer(
                driver, IMPORTER_WRITE_FENCE if mode & 2 else IMPORTER_READ_FENCE, fd, fence
            )
        os.close(fence)
        yield
        fcntl.ioctl(timeline, SW_SYNC_IOC_INC, struct.pack("I", 1))


def _ask_importer(driver, request, fd, value, device=""):
    argument = bytearray(struct.pack("iI16sQ", fd, value, device.encode(), 0))
    fcntl.ioctl(driver, request, argument)
    return struct.unpack("iI16sQ", argument)


@contextlib.contextmanager
def attached(fd, device, direction=BIDIRECTIONAL):
    """A driver that knows nothing of neat maps the DMA-BUF. Yields the device's address."""
    with open("/dev/neat-importer", "rb", buffering=0) as driver:
        yield _ask_importer(driver, IMPORTER_MAP, fd, direction, device)[3]


def mapped_entries(fd, device):
    """How many scatterlist entries such a driver is given."""
    with open("/dev/neat-importer", "rb", buffering=0) as driver:
        return _ask_importer(driver, IMPORTER_MAP, fd, BIDIRECTIONAL, device)[1]


def fill_by_vmap(fd, byte):
    with open("/dev/neat-importer", "rb", buffering=0) as driver:
        _ask_importer(driver, IMPORTER_FILL, fd, byte)
