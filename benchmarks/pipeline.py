"""`neatctl run` on 1080p H.264, beside the usual Python loop and beside decoding alone."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import neatctl as neat
from benchmarks import harness, streams
from benchmarks.harness import ROOT
from neatctl._text import count

SIDE = 640
ROUNDS = 7


def clip() -> Path:
    """The demo clip as a camera would record it: 1080p, 4:2:0, 30 frames and 8 Mbit a second."""
    path = ROOT / "build" / "cockatoo-1080p.mp4"
    if not path.exists():
        partial = path.with_suffix(".partial.mp4")
        with av.open(ROOT / "examples/data/cockatoo.mp4") as old, av.open(partial, "w") as new:
            stream = new.add_stream("libx264", 30, {"preset": "veryfast"})
            stream.width, stream.height, stream.bit_rate = 1920, 1080, 8_000_000
            for index, frame in enumerate(old.decode(video=0)):
                large = frame.reformat(1920, 1080, "yuv420p")
                large.pts, large.time_base = index, Fraction(1, 30)
                new.mux(stream.encode(large))
            new.mux(stream.encode())
        partial.replace(path)
    return path


def tiny_model(path: Path, step: int) -> Path:
    """Averages every `step`th row of its 640x640 input, and does almost nothing else."""
    constants: dict[str, Any] = {
        "weights": np.random.default_rng(0).normal(size=(3, 10)).astype(np.float32),
        "rows": np.arange(0, SIDE, step),
    }
    pick = [helper.make_node("Gather", ["image", "rows"], ["some"], axis=2)] * (step > 1)
    graph = helper.make_graph(
        [
            *pick,
            helper.make_node("GlobalAveragePool", ["some" if pick else "image"], ["pooled"]),
            helper.make_node("Flatten", ["pooled"], ["colour"]),
            helper.make_node("MatMul", ["colour", "weights"], ["logits"]),
        ],
        "tiny",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, SIDE, SIDE])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, 10])],
        [numpy_helper.from_array(v, k) for k, v in constants.items() if pick or k != "rows"],
    )
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


def loop(video: Path, threads: int, work: Callable[[av.VideoFrame], object]) -> float:
    """Seconds a frame. As in `neatctl run`, the clock starts when the first frame is decoded."""
    with av.open(video) as container:
        stream = container.streams.video[0]
        stream.thread_type = "AUTO"
        stream.codec_context.thread_count = threads
        start, frames = 0.0, 0
        for frame in container.decode(stream):
            start = start or time.perf_counter()
            work(frame)
            frames += 1
        return (time.perf_counter() - start) / frames


def usual(model: Path) -> Callable[[av.VideoFrame], object]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # As neat.Model does, before the import.
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    cv2.setNumThreads(1)

    def work(frame: av.VideoFrame) -> Any:
        small = cv2.resize(frame.to_ndarray(format="bgr24"), (SIDE, 360))
        boxed = cv2.copyMakeBorder(small, 140, 140, 0, 0, cv2.BORDER_CONSTANT, value=(114,) * 3)
        blob = cv2.dnn.blobFromImage(boxed, 1 / 255, swapRB=True)
        return session.run(None, {"image": blob})[0].argmax()

    return work


def command(video: Path, model: Path, threads: int) -> list[str]:
    options = f"--model={model}", "--preset=yolo", f"--decoder-threads={threads}", "--threads=1"
    return [harness.NEATCTL, "run", str(video), *options, "--json"]


def neatctl_run(video: Path, model: Path, threads: int) -> float:
    done = subprocess.run(command(video, model, threads), capture_output=True, check=True)
    return 1 / float(json.loads(done.stdout)["fps"])


def run() -> Iterator[harness.Row]:
    video = clip()
    with tempfile.TemporaryDirectory() as folder:
        model = tiny_model(Path(folder, "tiny.onnx"), 32)
        # The time includes the model reading 4.9 MB of floats, which any real model does too.
        reader = tiny_model(Path(folder, "reader.onnx"), 1)
        work = usual(model)
        for threads in sorted({1, min(len(os.sched_getaffinity(0)), 4)}):
            # Interleave the contenders, so that background load affects all alike.
            rounds = [
                (
                    neatctl_run(video, model, threads),
                    neatctl_run(video, reader, threads),
                    loop(video, threads, work),
                    loop(video, threads, lambda _: None),
                )
                for _ in range(ROUNDS)
            ]
            own, reading, peer, decoding = map(min, zip(*rounds, strict=True))
            name = f"`neatctl run`, {count(threads, 'decoder thread')}"
            yield harness.Row(name, "PyAV, OpenCV and ONNX Runtime in a loop", own, peer, 1)
            yield harness.Row(name, "decoding alone", own, decoding, 0.9)
            name += ", a model that reads all"
            yield harness.Row(name, "decoding alone", reading, decoding)


class _Link(neat.Stage):
    """A stage with one of a few conflicting contracts, so that the planner has to search."""

    def __init__(self, number: int) -> None:
        self._number = number

    def contract(self, context: neat.StageContext) -> neat.MemoryContract:
        n = self._number
        return neat.MemoryContract(
            backings=[f"reserved:{(n + shift) % 4}" for shift in range(n % 3)],
            stride=(1, 64, 1, 256, 1)[n % 5],
            dense=n % 5 == 2,
            in_place=n % 7 == 0,
            writes=[neat.TensorSpec((100, 100))] * (n % 11 == 0),
        )

    def process(self, sample: neat.Sample, outputs: list[Any]) -> None:
        raise NotImplementedError("it is only planned")


def plan() -> Iterator[harness.Row]:
    stages = [_Link(number) for number in range(199)]
    branches = {f"b{i}": stages[99 + i * 10 : 109 + i * 10] for i in range(10)}
    source = neat.VideoFile(ROOT / "examples/data/cockatoo.mp4")
    pipe = neat.Pipeline(source, *stages[:99], neat.Parallel(**branches))

    def once() -> None:
        with pipe:
            pipe.plan()

    seconds = harness.race({"neat": once}, ROUNDS)["neat"]
    yield harness.Row("planning 200 stages in 10 branches", "one second", seconds, 1, 1)


if __name__ == "__main__":
    harness.main(
        {"run": run, "plan": plan, "overhead": streams.overhead, "streams": streams.streams}
    )
