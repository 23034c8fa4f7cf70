"""The kernel's log, for a test that provokes a message on purpose."""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

from .runner import log

#: VT-d's driver prints about three faults in this many seconds, and drops the rest.
FAULT_INTERVAL = 5.5


def _mark(text: str) -> None:
    Path("/dev/kmsg").write_text(f"<0>{text}\n")


class KernelLog:
    """The messages since this object was made."""

    _faults: tuple[float, float] = (-FAULT_INTERVAL, -FAULT_INTERVAL)  # when the last two were

    def __init__(self) -> None:
        self._fd = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
        os.lseek(self._fd, 0, os.SEEK_END)
        self._messages: list[log.Message] = []

    def close(self) -> None:
        os.close(self._fd)

    def messages(self) -> list[log.Message]:
        with contextlib.suppress(BlockingIOError):
            while record := os.read(self._fd, 8192).decode():
                header, _, text = record.partition("\n")[0].partition(";")
                text = re.sub(r"\\x(..)", lambda code: chr(int(code[1], 16)), text)
                self._messages.append(log.Message(int(header.split(",")[0]) & 7, text))
        return self._messages

    def complaints(self) -> list[str]:
        return log.complaints(self.messages())

    @contextlib.contextmanager
    def allow(self, pattern: str) -> Iterator[None]:
        """Inside the block, messages that match do not fail the test or the run."""
        _mark(log.ALLOW + pattern)
        try:
            yield
        finally:
            _mark(log.FORBID + pattern)

    @contextlib.contextmanager
    def expect(self, pattern: str, timeout: float = 5) -> Iterator[None]:
        """As `allow`, but a message must match, by `timeout` seconds after the block."""
        with self.allow(pattern):
            start = len(self.messages())
            yield
            deadline = time.monotonic() + timeout
            while not any(
                re.search(pattern, message.text) and not message.text.startswith("lab: ")
                for message in self.messages()[start:]
            ):
                assert time.monotonic() < deadline, f"the kernel did not log {pattern!r}"
                time.sleep(0.05)

    @contextlib.contextmanager
    def iommu_fault(self, device: object, access: str = "(Read|Write)") -> Iterator[None]:
        """The block must make `device`, an `Engine` or a PCI address, fault once."""
        slot = str(getattr(device, "device", device)).removeprefix("0000:")
        address = re.escape(slot)
        # Two to an interval leaves room for a third, which nobody asked for, to be seen.
        older, newer = KernelLog._faults
        smmu = Path("/sys/bus/platform/drivers/arm-smmu-v3").exists()
        # QEMU's SMMU reports each word of a transfer, which uses a whole interval up.
        time.sleep(max(0, (newer if smmu else older) + FAULT_INTERVAL - time.monotonic()))
        if smmu:
            # An event's first word has the stream, then the kind: unmapped, or not permitted.
            stream = int(slot[3:5], 16) << 3
            noise, fault = "arm-smmu-v3|arm_smmu", rf"0x{stream:08x}0000001[03]"
        else:
            noise = "DMAR: DRHD: handling fault status"
            fault = rf"DMAR: \[DMA {access}.*device \[(0000:)?{address}\] .*fault"
        with self.allow(noise), self.expect(fault):
            yield
        KernelLog._faults = (newer, time.monotonic())
