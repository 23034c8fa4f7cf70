"""A zero-copy source of your own, for a camera SDK that fills the buffers it is given.

The SDK here is a few V4L2 ioctls, for a 64-bit machine and a single-planar driver. For a real V4L2
camera, use neat.CameraInput. In the lab:

    tests/lab/run -- python examples/camera_sdk.py /dev/video0
"""

import contextlib
import fcntl
import os
import select
import struct
import sys
from collections.abc import Iterator

import neatctl as neat

S_FMT, REQBUFS, QBUF, DQBUF = 0xC0D05605, 0xC0145608, 0xC058560F, 0xC0585611
STREAMON, STREAMOFF = 0x40045612, 0x40045613
CAPTURE, DMABUF, DAMAGED = 1, 4, 0x40
# Of struct v4l2_buffer: index, type, flags, sequence, memory and fd.
BUFFER = struct.Struct("II4xI40xIIi20x")
SLOTS = 4


class Sdk:
    """Captures YUYV into DMA-BUFs. It knows nothing of neat."""

    def __init__(self, path: str, width: int, height: int) -> None:
        self._node = open(path, "r+b", buffering=0)  # noqa: SIM115
        wish = struct.pack("I4xII4s188x", CAPTURE, width, height, b"YUYV")
        mode = struct.unpack_from("8xII8xII", fcntl.ioctl(self._node, S_FMT, wish))
        self.width, self.height, self.stride, self.nbytes = mode
        fcntl.ioctl(self._node, REQBUFS, struct.pack("III8x", SLOTS, CAPTURE, DMABUF))

    def give(self, slot: int, fd: int) -> None:
        fcntl.ioctl(self._node, QBUF, BUFFER.pack(slot, CAPTURE, 0, 0, DMABUF, fd))

    def start(self) -> None:
        fcntl.ioctl(self._node, STREAMON, struct.pack("I", CAPTURE))

    def wait(self, wake: int) -> tuple[int, int, bool] | None:
        """Return the next filled slot, its frame number and whether it is whole; None if woken."""
        if wake in select.select([self._node.fileno(), wake], [], [])[0]:
            return None
        done = fcntl.ioctl(self._node, DQBUF, BUFFER.pack(0, CAPTURE, 0, 0, DMABUF, 0))
        slot, _, flags, sequence, _, _ = BUFFER.unpack(done)
        return slot, sequence, not flags & DAMAGED

    def close(self) -> None:
        """After this the camera writes to no buffer."""
        with self._node:
            fcntl.ioctl(self._node, STREAMOFF, struct.pack("I", CAPTURE))


class SdkCamera(neat.Source):
    live = True

    def __init__(self, path: str, width: int = 640, height: int = 360) -> None:
        self._arguments = path, width, height

    def open(self) -> None:
        self._sdk = Sdk(*self._arguments)
        self._wake = os.eventfd(0)
        self._queued: dict[int, tuple[neat.TensorBuffer, contextlib.ExitStack]] = {}

    def samples(self) -> Iterator[neat.Sample]:
        sdk = self._sdk
        request = neat.BufferRequest(
            neat.TensorSpec.picture(sdk.width, sdk.height, "YUYV", matrix="bt601"),
            nbytes=sdk.nbytes,  # The driver decides the size and the stride.
            writer=neat.MemoryContract(kind="external", cpu="explicit"),  # It takes DMA-BUFs.
            spare=SLOTS,
        )
        self._pool = self.request_buffers(request)
        for slot in range(SLOTS):
            self._queue(slot)
        sdk.start()
        while filled := sdk.wait(self._wake):
            slot, sequence, is_whole = filled
            if is_whole:
                yield neat.Sample(self._replace(slot), sequence=sequence)
            else:
                self._replace(slot)
                self.dropped += 1

    def _queue(self, slot: int) -> None:
        """Give the camera a free buffer, and tell neat that a device is writing to it."""
        buffer, job = self._queued[slot] = self._pool.acquire(), contextlib.ExitStack()
        self._sdk.give(slot, job.enter_context(buffer.use_fd(neat.MapMode.WRITE)))

    def _replace(self, slot: int) -> neat.Tensor:
        """Take the frame out of a filled slot, and put a free buffer in."""
        sdk, (buffer, job) = self._sdk, self._queued.pop(slot)
        job.close()  # The camera is done, so neat does the cache maintenance.
        self._queue(slot)
        return buffer.image(sdk.width, sdk.height, "YUYV", [sdk.stride], matrix="bt601")

    def interrupt(self) -> None:
        os.eventfd_write(self._wake, 1)

    def close(self) -> None:
        try:
            self._sdk.close()  # First, so that no buffer is freed while the camera writes to it.
        finally:
            os.close(self._wake)
            while self._queued:
                self._queued.popitem()[1][1].close()


def main(path: str) -> None:
    pipe = neat.Pipeline(SdkCamera(path), neat.Preprocess(size=224))
    print(pipe.plan())
    with neat.zero_copy():
        for sample in pipe.run(frames=3):
            assert sample.frame is not None
            assert sample.frame.buffer is not None
            print(f"frame {sample.sequence} is in buffer {sample.frame.buffer.buffer_id}")


if __name__ == "__main__":
    main(*sys.argv[1:])
