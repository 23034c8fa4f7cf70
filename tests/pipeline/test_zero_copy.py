"""Zero copy, shown without the ledger: by addresses, and by the memory that a run touches."""

import os
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
from support import media

import neatctl as neat
from neatctl._native import _frames


def test_each_engine_is_given_the_address_that_the_one_before_wrote(clip, colours, monkeypatch):
    import onnxruntime

    seen = {key: [] for key in ("decoded", "read", "written", "input", "output", "result")}

    def kernel(job, planes, out, pads, real=_frames.preprocess):
        seen["read"].append(list(planes))
        seen["written"].append(out)
        real(job, planes, out, pads)

    def borrow(source, *args, real=neat.Tensor.borrow, **options):
        if isinstance(source, av.VideoFrame):
            seen["decoded"].append([plane.buffer_ptr for plane in source.planes])
        return real(source, *args, **options)

    def run(session, binding, options, real=onnxruntime.InferenceSession.run_with_iobinding):
        real(session, binding, options)
        seen["input"].append(binding.address)
        seen["output"].append(binding.get_outputs()[0].data_ptr())

    def bind(binding, *args, real=onnxruntime.IOBinding.bind_input):
        binding.address = args[-1]
        real(binding, *args)

    monkeypatch.setattr(_frames, "preprocess", kernel)
    monkeypatch.setattr(neat.Tensor, "borrow", borrow)
    monkeypatch.setattr(onnxruntime.InferenceSession, "run_with_iobinding", run)
    monkeypatch.setattr(onnxruntime.IOBinding, "bind_input", bind)
    pipe = media.standard(clip, colours)
    pipe.plan()
    seen["input"], seen["output"] = [], []  # Planning ran the model on zeros.
    for sample in pipe:
        seen["result"].append(np.asarray(sample.tensors[0]).ctypes.data)
        assert seen["result"][-1] == sample.tensors[0].buffer.vaddr
        with open("/proc/self/maps") as maps:
            ranges = [line.split()[0].split("-") for line in maps if "neat" in line]
        at = seen["input"][sample.index]
        assert any(int(start, 16) <= at < int(end, 16) for start, end in ranges)

    assert len(seen["decoded"]) == 12
    assert seen["read"] == seen["decoded"]
    assert seen["input"] == seen["written"]
    assert seen["result"] == seen["output"]


def test_a_frame_touches_no_more_memory_than_its_own_work_needs(tmp_path):
    """One frame at a time, the kernel counts the pages touched: a copy can't hide from it."""
    pictures = [media.solid(16 * n, 3840, 2160) for n in range(2)] * 8
    video = media.video(tmp_path / "v.mov", pictures, "mjpeg", "yuvj420p")
    model = media.classifier(tmp_path / "m.onnx", (1, 3, 1024, 1024))
    frame, tensor = 3840 * 2160 * 3 // 2, 3 * 1024 * 1024 * 4

    def traffic(video, model, *extra):
        # With a fixed threshold, malloc maps each large block afresh, so that it faults.
        env = os.environ | {"MALLOC_MMAP_THRESHOLD_": "65536"}
        command = [sys.executable, Path(__file__).with_name("traffic.py"), video, model, *extra]
        return float(subprocess.check_output(command, env=env))

    # What the interpreter and the libraries touch, whatever the size.
    small = media.video(tmp_path / "s.mov", media.noise(16), "mjpeg", "yuvj420p")
    idle = traffic(small, media.classifier(tmp_path / "s.onnx"))
    plain = traffic(video, model) - idle
    assert 0.7 * (frame + tensor) < plain < 1.2 * (frame + tensor)
    # The measure does see a copy: into a pooled buffer, or into a temporary one.
    assert traffic(video, model, "transfer") - idle > 1.3 * (frame + tensor)
    assert traffic(video, model, "hidden") - idle > 1.3 * (frame + tensor)
