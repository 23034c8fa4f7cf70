"""The V4L2 engine on vim2m, the kernel's own mem2mem driver. It scales by nearest neighbour."""

import json
import os
import signal
import subprocess
import time

import numpy as np
import pytest
from diagnosis.visits import invoke
from engines import by_hand
from support import tflite

import neatctl as neat
from neatctl.diagnosis import accelerators
from neatctl.stages.engines import m2m, v4l2
from neatctl.stages.engines.base import submit

pytestmark = pytest.mark.needs("vivid")

PIXELS = {"size": (64, 36), "dtype": "uint8", "layout": "NHWC"}
NOISE = np.random.default_rng(0).integers(0, 256, (72, 128, 3), np.uint8)
TRANSACTION_MS = 0x00980900 + 0x1000


@pytest.fixture(scope="module")
def scaler():
    subprocess.run(["modprobe", "vim2m"], check=True)
    (found,) = v4l2.find_scalers()
    yield found
    subprocess.run(["modprobe", "-r", "vim2m"], check=True)


def noise(segment, **tags):
    frame = segment.image(128, 72, "RGB", **tags)
    with frame.map(neat.MapMode.WRITE) as mapping:
        mapping.planes[0][:] = NOISE
    return frame


def test_a_camera_frame_reaches_a_uint8_model_with_no_copy(scaler, tmp_path):
    model = tflite.classifier(tmp_path / "m.tflite", "uint8", (1 / 255, 0), (1, 36, 64, 3))
    camera = neat.CameraInput(0, 320, 180, 10, "RGB", timeout=120)
    stages = neat.Preprocess(engine=scaler.engine, mean=0, std=1), neat.Model(model)
    pipe = neat.Pipeline(camera, *stages)
    with pipe, neat.zero_copy(), neat.ConversionTraceCollector() as trace:
        frames = iter(pipe)
        for _ in range(3):
            sample = next(frames)
            (pixels,) = by_hand.planes(sample.frame)
            wanted = by_hand.litert(model, np.ascontiguousarray(pixels[None, ::5, ::5]))
            assert wanted[0].min() > 50
            np.testing.assert_array_equal(by_hand.arrays(sample.tensors), wanted)
        assert "vim2m, software" in str(pipe.plan())
    assert trace.bytes_copied == 0


@pytest.mark.parametrize(
    ("tags", "options", "wanted"),
    [
        ({}, {}, NOISE[::2, ::2]),
        ({}, {"bgr": True}, NOISE[::2, ::2, ::-1]),
        ({"mirror": True}, {}, NOISE[::2, ::-2]),
        ({"rotation": 180}, {}, NOISE[-2::-2, ::-2]),
    ],
    ids=["plain", "bgr", "mirror", "upside down"],
)
def test_the_pixels(scaler, segment, tags, options, wanted):
    engine, wish = v4l2.V4l2Engine(scaler.path), neat.InputContract(**PIXELS, **options)
    with noise(segment, **tags) as frame, segment.tensor(wish.spec.shape, "uint8") as out:
        submit(engine, engine.contract(neat.TensorSpec.of(frame), wish), frame, out, wish)
        np.testing.assert_array_equal(by_hand.arrays([out])[0][0], wanted)
    engine.end_run()
    deadline = time.monotonic() + 10  # The kernel releases a DMA-BUF a little after its last user.
    while segment.status().used:
        assert time.monotonic() < deadline


@pytest.mark.parametrize(
    ("frame", "options", "part"),
    [
        ({"format": "NV12"}, {}, "read NV12: it reads RGB, BGR"),
        ({"width": 1280}, {}, "read 1280x72: the nearest that it offers is 640x72"),
        ({"rotation": 90}, {}, "turn a frame by 90"),
        ({"transfer": "pq"}, {}, "tone-map"),
        ({"primaries": "bt2020"}, {}, "bt2020 primaries"),
        ({}, {"size": (16, 16)}, "write 16x16"),
        ({}, {"dtype": "float32"}, "only untiled uint8 NHWC"),
        ({}, {"layout": "NCHW"}, "only untiled uint8 NHWC"),
        ({}, {"quant": (1 / 128, 0)}, "normalise"),
        ({}, {"antialias": True}, "antialias"),
        ({}, {"interpolation": "bicubic"}, "bicubic"),
        ({}, {"size": (64, 64), "fit": "crop"}, "crop the frame to 72x72"),
        ({}, {"size": (64, 64), "fit": "letterbox"}, "letterbox the picture at 64x36"),
    ],
)
def test_what_it_cannot_do_is_named(scaler, frame, options, part):
    spec = neat.TensorSpec.picture(**{"width": 128, "height": 72, "format": "RGB"} | frame)
    with pytest.raises(neat.PlanError, match=part):
        v4l2.V4l2Engine(scaler.path).contract(spec, neat.InputContract(**PIXELS | options))


def test_a_camera_is_no_scaler():
    with pytest.raises(neat.UnsupportedError, match="not a mem2mem device"):
        m2m.Context("/dev/video0")


def test_nothing_is_written_after_ctrl_c(scaler, segment, monkeypatch):
    start, dequeue = m2m.Context.start, m2m.Context._dequeue
    kept_open = []

    def start_slowly(context):
        context._ioctl(m2m.S_CTRL, m2m._Control(TRANSACTION_MS, 500))
        start(context)

    def interrupt(context, *arguments):
        os.kill(os.getpid(), signal.SIGINT)
        return dequeue(context, *arguments)

    engine, wish = v4l2.V4l2Engine(scaler.path), neat.InputContract(**PIXELS)
    with noise(segment) as frame, segment.tensor(wish.spec.shape, "uint8") as out:
        contract = engine.contract(neat.TensorSpec.of(frame), wish)
        with monkeypatch.context() as patch:
            patch.setattr(m2m.Context, "start", start_slowly)
            patch.setattr(m2m.Context, "_dequeue", interrupt)
            # Closing would wait too.
            patch.setattr(m2m.Context, "close", lambda context: kept_open.append(context))
            with pytest.raises(KeyboardInterrupt):
                submit(engine, contract, frame, out, wish)
        with out.map(neat.MapMode.WRITE) as mapping:
            mapping.array[:] = 7
        time.sleep(1)
        assert (by_hand.arrays([out])[0] == 7).all()
        for context in kept_open:
            context.close()
        submit(engine, contract, frame, out, wish)
        np.testing.assert_array_equal(by_hand.arrays([out])[0][0], NOISE[::2, ::2])
    engine.end_run()


def test_the_commands_know_it(scaler):
    listed = {each["name"]: each for each in json.loads(invoke("engines", "list", "--json")[1])}
    assert (listed[scaler.engine]["kind"], listed[scaler.engine]["device"]) == ("software", "vim2m")
    (finding,) = accelerators.check_scalers(None)
    assert f"{scaler.engine} (vim2m, software)" in finding.detail
    status, text = invoke("selftest", scaler.engine, "preproc", "postproc", "--json")
    assert (status, [each["result"] for each in json.loads(text)["timings"]]) == (0, ["ok"] * 5)
