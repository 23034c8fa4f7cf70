"""The lab's engines, as a test drives them. It goes straight to the kernel, around libneat."""

import contextlib
import fcntl
import os
import select
import struct
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

DEVICES = {
    "mla": "0000:00:10.0",
    "ev74": "0000:00:11.0",
    "cache0": "0000:00:13.0",
    "cache1": "0000:00:14.0",
}
UIO_EDU = "0000:00:12.0"

NEAT_IOC_BUFFER_COPY = 0xB90F
NEAT_IOC_ENGINE_COPY = 0xB918
EDU_IOC_COPY = 0x401845ED
SYNC_IOC_FILE_INFO = 0xC0383E04


@contextlib.contextmanager
def cpu_cache(
    without: Literal["flush", "invalidate"] | None = None, unflushed: bool = False
) -> Iterator[None]:
    """Model the CPU's cache too, for up to 1024 pages.

    A page joins the model, in sync, when cache0 or cache1 first touches it. With `unflushed`
    it joins at its first sync too, with every line dirty and other bytes in DRAM.
    """
    parameter = Path("/sys/module/neat_cache/parameters/cpu_cache")
    parameter.write_text(f"no-{without}" if without else "unflushed" if unflushed else "on")
    try:
        yield
    finally:
        parameter.write_text("off")


class Stats(NamedTuple):
    """What neat has asked of a caching engine since its driver was bound."""

    flushes: int
    last_flush: tuple[int, int]  #: address and length
    invalidates: int
    last_invalidate: tuple[int, int]
    resets: int
    waiting: int  #: copies that `paused` is holding now


class Engine:
    """mla and ev74 do real DMA, at 0.2 s for each 4095 bytes. cache0 and cache1 are models."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.device = DEVICES[name]
        self._sysfs = Path("/sys/bus/pci/devices", self.device)
        self._fences: list[int] = []

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, *exception: object) -> None:
        while self._fences:
            with contextlib.suppress(OSError):
                self.wait()

    def _call(self, request: int, layout: str, *fields: int) -> bytearray:
        layout = "II64s" + layout
        size = struct.calcsize(layout)
        argument = bytearray(struct.pack(layout, size, 0, self.name.encode(), *fields))
        # Opened for each call, so that a fixture does not keep the module loaded.
        with open("/dev/neat", "r+b", buffering=0) as link:
            fcntl.ioctl(link, request, argument)
        return argument

    def copy(self, dst_paddr: int, src_paddr: int, n: int) -> None:
        """Move bytes between two addresses, unchecked, as a driver in userspace would."""
        self._call(NEAT_IOC_ENGINE_COPY, "QQQ", dst_paddr, src_paddr, n)

    def submit(
        self,
        dst_fd: int,
        src_fd: int,
        n: int,
        dst_offset: int = 0,
        src_offset: int = 0,
        timeout: float = 10,
    ) -> int:
        """Start a job on two DMA-BUFs. Return its sync_file, which `wait` closes."""
        fields = (dst_fd, src_fd, dst_offset, src_offset, n, int(timeout * 1e9), -1, 0)
        argument = self._call(NEAT_IOC_BUFFER_COPY, "iiQQQqiI", *fields)
        self._fences.append(struct.unpack_from("i", argument, -8)[0])
        return self._fences[-1]

    def wait(self, timeout: float = 30) -> None:
        """Wait for the submitted jobs, and raise the errno of the first that failed."""
        while self._fences:
            with open(self._fences.pop(0), "rb", buffering=0) as fence:
                poller = select.poll()
                poller.register(fence, select.POLLIN)
                assert poller.poll(timeout * 1000), f"a job of {self.name} did not end"
                info = fcntl.ioctl(fence, SYNC_IOC_FILE_INFO, bytes(56))
            if (status := struct.unpack_from("i", info, 32)[0]) < 0:
                raise OSError(-status, os.strerror(-status))

    def run(
        self, dst_fd: int, src_fd: int, n: int, dst_offset: int = 0, src_offset: int = 0
    ) -> None:
        """mla and ev74: a blocking job through their driver's own ioctl, and so engine.h."""
        unit = ("mla", "ev74").index(self.name)
        request = struct.pack("IiiIII", unit, dst_fd, src_fd, dst_offset, src_offset, n)
        with open("/dev/neat-edu", "rb", buffering=0) as driver:
            fcntl.ioctl(driver, EDU_IOC_COPY, request)

    @contextlib.contextmanager
    def unbound(self) -> Iterator[None]:
        """Take the device from its driver, as unplugging would."""
        driver = (self._sysfs / "driver").resolve()
        (driver / "unbind").write_text(self.device)
        try:
            yield
        finally:
            (driver / "bind").write_text(self.device)

    # The rest is for cache0 and cache1.

    @contextlib.contextmanager
    def _switched(self, control: str, inside: str, after: str) -> Iterator[None]:
        (self._sysfs / control).write_text(inside)
        try:
            yield
        finally:
            if (self._sysfs / control).exists():
                (self._sysfs / control).write_text(after)

    def paused(self) -> contextlib.AbstractContextManager[None]:
        """Jobs take their buffers but move nothing, until the block ends or a reset fails them."""
        return self._switched("paused", "1", "0")

    def without(
        self, op: Literal["flush", "invalidate"]
    ) -> contextlib.AbstractContextManager[None]:
        """The engine ignores that callback. Afterwards its cache is empty."""
        return self._switched(op, "0", "1")

    @contextlib.contextmanager
    def job_timeout(self, seconds: float) -> Iterator[None]:
        """Register the engine anew, with this timeout in place of ten seconds."""
        parameter = Path("/sys/module/neat_cache/parameters/timeout_ms")
        with self.unbound():
            parameter.write_text(str(round(seconds * 1000)))
        parameter.write_text("0")
        try:
            yield
        finally:
            with self.unbound():
                pass

    def stats(self) -> Stats:
        n = [int(word, 0) for word in (self._sysfs / "stats").read_text().split()]
        return Stats(n[0], (n[1], n[2]), n[3], (n[4], n[5]), n[6], n[7])

    def wait_until_held(self, timeout: float = 30) -> None:
        """Return once a copy, of any process, has reached the pause."""
        deadline = time.monotonic() + timeout
        while not self.stats().waiting:
            assert time.monotonic() < deadline, f"no copy reached {self.name}"
            time.sleep(0.02)
