"""The Vulkan engine on DMA-BUFs. Run it with tests/lab/vulkan, which brings the driver."""

import os
from pathlib import Path

import numpy as np
import pytest
from engines import by_hand
from engines.validation import validation_is_silent, validation_layer  # noqa: F401
from imaging import reference

import neatctl as neat
from neatctl.stages.engines import vulkan
from neatctl.stages.engines.base import submit


@pytest.mark.needs("vivid")
def test_a_camera_frame_reaches_a_real_model_with_no_copy():
    model = os.environ["NEAT_TEST_MODEL"]
    options = {"mean": (0.5,) * 3, "std": (0.5,) * 3, "fit": "letterbox"}
    camera = neat.CameraInput(0, 320, 180, 10, "NV12", timeout=120)
    pipe = neat.Pipeline(camera, neat.Preprocess(engine="vulkan", **options), neat.Model(model))
    with pipe, neat.zero_copy(), neat.ConversionTraceCollector() as trace:
        frames = iter(pipe)
        for _ in range(3):
            sample = next(frames)
            image, (luma, chroma) = sample.frame.image, by_hand.planes(sample.frame)
            got = by_hand.arrays(sample.tensors)
        assert "vulkan (external)" in str(pipe.plan())
    assert trace.bytes_copied == 0

    colour = image.matrix, image.range, image.siting
    case = reference.Case("NV12", (320, 180), *colour, size=(128, 128), layout="NHWC", **options)
    values, _ = reference.expected(case, {"Y": luma, "U": chroma[..., 0], "V": chroma[..., 1]})
    assert values.std() > 0.3
    for output, wanted in zip(got, by_hand.litert(model, values.astype("f4")), strict=True):
        np.testing.assert_allclose(output, wanted, rtol=1e-3, atol=1e-2)


def dmabufs_open():
    links = [os.path.realpath(fd) for fd in Path("/proc/self/fd").iterdir()]
    return sum("dmabuf" in link for link in links)


def test_an_import_is_kept_for_a_pool_and_goes_with_the_buffer(segment):
    wish, engine = neat.InputContract(size=(8, 8)), vulkan.VulkanEngine()
    contract = engine.contract(neat.TensorSpec.picture(16, 16, "NV12"), wish)
    before, counts = dmabufs_open(), set()
    with (
        segment.pool(1, width=16, height=16, format="NV12", range="full") as pool,
        segment.tensor(wish.spec.shape, "float32") as out,
    ):
        for level in 0, 51, 255:
            with pool.acquire(timeout=0) as frame:
                with frame.map(neat.MapMode.WRITE) as mapping:
                    mapping.planes[0][:], mapping.planes[1][:] = level, 128
                submit(engine, contract, frame, out, wish)
            np.testing.assert_allclose(by_hand.arrays([out])[0], level / 255, atol=1e-4)
            counts.add(dmabufs_open())
    assert len(counts) == 1
    assert counts.pop() > before
    assert (dmabufs_open(), segment.status().used) == (before, 0)
