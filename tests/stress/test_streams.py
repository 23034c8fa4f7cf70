"""Sixteen streams through one model, while the camera behind one is killed and restarted."""

import collections
import gc
import subprocess
import sys
import time

import numpy as np
import pytest
from stress.effort import amount
from stress.test_soak import footprint
from support import media

import neatctl as neat

STREAMS, WARM_UP = 16, 500
CAMERA = "import sys\nwhile True: sys.stdout.buffer.write(bytes([200]) * int(sys.argv[1]))"


class Decoder(neat.Source):
    """Fills buffers of the run's, at a size of its own, with its number."""

    def __init__(self, number):
        self.number = number

    def samples(self):
        spec = neat.TensorSpec.picture(32 + 2 * self.number, 48 - 2 * self.number, "RGB")
        pool = self.request_buffers(neat.BufferRequest(spec))
        while True:
            frame = pool.acquire()
            with frame.map(neat.MapMode.WRITE) as mapping:
                mapping.planes[0][...] = self.number
            yield neat.Sample(frame)
            del frame, mapping


class Camera(neat.Source):
    """Reads another process's frames. When that dies it starts another, which has another size."""

    live, number, lives, is_over = True, 200, 0, False

    def interrupt(self):
        self.is_over = True

    def samples(self):
        while not self.is_over:
            self.lives += 1
            life, shape = self.lives, (24, 32 + 16 * (self.lives % 2), 3)
            command = sys.executable, "-SIc", CAMERA, str(np.prod(shape))
            with subprocess.Popen(command, stdout=subprocess.PIPE) as self.child:
                try:
                    while len(data := self.child.stdout.read(np.prod(shape))) == np.prod(shape):
                        pixels = np.frombuffer(data, np.uint8).reshape(shape)
                        yield neat.Sample(neat.Tensor.borrow(pixels, "RGB"), meta={"life": life})
                        time.sleep(0.001)
                finally:
                    self.child.kill()


@pytest.mark.timeout(1800)
def test_sixteen_streams_stay_flat_while_one_restarts(tmp_path, record_property):
    frames, restarts = amount((2000, 2), (10_000, 10))
    sources = {str(number): Decoder(number) for number in range(STREAMS - 1)}
    camera = sources["camera"] = Camera()
    model = neat.Model(media.identity(tmp_path / "m.onnx", ("n", 3, 8, 8)), batch=4, threads=1)
    pipe = neat.Pipeline(neat.Merge(**sources), neat.Preprocess(mean=0, std=1 / 255), model)
    seen, last = collections.Counter(), dict.fromkeys(sources, -1)

    def run(count, life):
        """At least so many frames, and until that life of the camera has been heard."""
        for done, sample in enumerate(samples, 1):
            assert sample.tensors[0].peek((0, 1, 4, 4)) == pytest.approx(
                sources[sample.stream].number, abs=0.01
            )
            step, last[sample.stream] = sample.index - last[sample.stream], sample.index
            assert step == 1 or (step > 1 and sample.stream == "camera")
            seen[sample.stream] += 1
            if done >= count and sample.meta.get("life", -1) >= life:
                return
            assert done < count + 20_000, "the camera did not come back"

    with neat.zero_copy(), pipe:
        samples = iter(pipe)
        run(WARM_UP, 1)
        gc.collect()
        before = footprint()
        for life in range(1, restarts + 1):
            camera.child.kill()
            run(frames // restarts, life + 1)
        gc.collect()
        after = footprint()
    assert camera.lives == restarts + 1
    assert after[:2] == before[:2]
    grown = after[2] - before[2]
    assert grown < 1 << 20
    assert len(seen) == STREAMS
    recordings = [count for name, count in seen.items() if name != "camera"]
    assert min(recordings) > 0.7 * max(recordings)
    figures = f"{seen.total():,} frames, {restarts} restarts, memory {grown >> 10:+} KiB"
    record_property(f"{STREAMS} merged streams", figures)
