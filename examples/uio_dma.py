"""Drive a DMA controller from Python alone, through UIO.

The device is QEMU's edu, where a board would have logic in an FPGA. In the lab:

    tests/lab/run -- sh -c 'neatctl engines bind fpga 0000:00:12.0 --dma-bits 28 &&
                            python examples/uio_dma.py fpga'
"""

import mmap
import os
import sys
import time
import weakref
from pathlib import Path

import numpy as np

import neatctl as neat

# The device's registers, as indices of 32-bit words, and its own buffer.
SOURCE, DESTINATION, COUNT, COMMAND = 0x80 // 4, 0x88 // 4, 0x90 // 4, 0x98 // 4
RUN, TO_MEMORY = 1, 2
SCRATCH = 0x40000

PCI_COMMAND, BUS_MASTER = 4, 4


class Edu:
    """The register-level driver. It knows nothing of neat."""

    def __init__(self, address: str) -> None:
        device = Path("/sys/bus/pci/devices", address)
        (node,) = (device / "uio").iterdir()
        # uio_pci_generic turns DMA off when this is closed, so also if the process dies.
        weakref.finalize(self, os.close, os.open(f"/dev/{node.name}", os.O_RDWR))
        # Through sysfs, since the driver of Linux 5.10 maps nothing.
        with open(device / "resource0", "r+b", buffering=0) as bar:
            self.registers = np.frombuffer(mmap.mmap(bar.fileno(), mmap.PAGESIZE), np.uint32)
        with open(device / "config", "r+b", buffering=0) as config:
            command = config.read(PCI_COMMAND + 1)[PCI_COMMAND]
            config.seek(PCI_COMMAND)
            config.write(bytes([command | BUS_MASTER]))

    def copy(self, to: int, source: int, count: int) -> None:
        """Move up to 4095 bytes, by way of the device's buffer."""
        self.start(SCRATCH, source, count, RUN)
        self.halt()
        self.start(to, SCRATCH, count, RUN | TO_MEMORY)
        self.halt()

    def start(self, to: int, source: int, count: int, command: int) -> None:
        self.registers[SOURCE] = source
        self.registers[DESTINATION] = to
        self.registers[COUNT] = count
        self.registers[COMMAND] = command

    @property
    def busy(self) -> bool:
        return bool(self.registers[COMMAND] & RUN)

    def halt(self) -> None:
        """Return once no DMA is running. This device can't cancel a transfer, so wait for it."""
        while self.busy:
            time.sleep(0.01)


def main(engine: str) -> None:
    address = next((each.device for each in neat.engines() if each.name == engine), None)
    if address is None:
        sys.exit(f"first run: neatctl engines bind {engine} DEVICE")
    edu = Edu(address)

    with neat.Segment.create("uio-example", "1MiB", engines=[engine]) as segment:
        sent, received = segment.alloc(256), segment.alloc(256)
        with sent.map(neat.MapMode.WRITE) as mapping:
            mapping.array[:] = np.arange(256)

        # Inside the block the buffers are the device's. It must be done before the block ends.
        # After an exception or Ctrl-C, neat calls `stop`; without one it quarantines the buffer.
        with (
            sent.use(engine, neat.MapMode.READ, stop=edu.halt) as source,
            received.use(engine, neat.MapMode.WRITE, stop=edu.halt) as to,
        ):
            edu.copy(to, source, sent.nbytes)

        with received.map(neat.MapMode.READ) as mapping:
            print(f"{engine} moved {source:#x} to {to:#x}; the sum is {mapping.array.sum()}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "fpga")
