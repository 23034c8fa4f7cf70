"""A stage that stands where an accelerator would, and reads each frame by DMA."""

from lab.data import move

import neatctl as neat


class Fetch(neat.Stage):
    """Copies up to `length` bytes from the start or the `end` of each frame to the tensor "dma"."""

    def __init__(self, engine, length, end=False):
        self.engine, self.length, self.end = engine, length, end

    def contract(self, context):
        return neat.MemoryContract(
            engine=self.engine.name,
            kind="device",
            cpu="none",
            reads="frame",
            keeps=True,
            writes=neat.TensorSpec(self.length, "uint8", name="dma"),
        )

    def process(self, sample, outputs):
        frame = sample.frame.buffer
        length = min(self.length, frame.nbytes)
        start = frame.nbytes - length if self.end else 0
        move(self.engine, outputs[0].buffer, frame, length, source_offset=start)
        sample.meta["read"] = frame.buffer_id
