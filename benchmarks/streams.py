"""The CPU time around the models: for one small frame, and for many 1080p streams.

The frames are decoded beforehand and the models do almost nothing, so what is timed is the rest.
"""

import itertools
import mmap
import multiprocessing
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import av
import cv2
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import neatctl as neat
from benchmarks.harness import ROOT, Row

SIDE, CROP, BOXES, FPS = 640, 112, 8, 5
PEER = "PyAV, OpenCV and ONNX Runtime in a loop"
Done = Callable[[int], None]
"""Called with each frame's number in its stream, once it has all its answers."""


class Cost(NamedTuple):
    cpu: float
    """Seconds a frame, of all threads, less the models'."""
    memory: int
    p99: float


def _save(path: Path, shape: Sequence[Any], answer: np.ndarray[Any, Any]) -> Path:
    """A model that reads one pixel of each picture, and gives `answer` for it."""
    constants = {"zero": np.zeros(1, np.int64), "nothing": np.float32(0), "answer": answer}
    nodes = [
        helper.make_node("Gather", ["x", "zero"], ["row"], axis=2),
        helper.make_node("ReduceMax", ["row"], ["most"], axes=[1, 2, 3], keepdims=0),
        helper.make_node("Mul", ["most", "nothing"], ["zeros"]),
        helper.make_node("Unsqueeze", ["zeros", "axes"], ["column"]),
        helper.make_node("Add", ["column", "answer"], ["y"]),
    ]
    constants["axes"] = np.arange(1, answer.ndim)
    graph = helper.make_graph(
        nodes,
        "fixed",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [shape[0], *answer.shape[1:]])],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


def _classifier(folder: str, side: int) -> Path:
    scores = np.random.default_rng(0).normal(size=(1, 10)).astype(np.float32)
    return _save(Path(folder, "classifier.onnx"), ["n", 3, side, side], scores)


def _detector(folder: str) -> Path:
    head = np.zeros((1, 84, 8400), np.float32)
    for n in range(BOXES):
        head[0, :5, n * 1000] = 50 + 75 * n, 200 + 30 * n, 30 + 5 * n, 90 - 5 * n, 0.9
    return _save(Path(folder, "detector.onnx"), [1, 3, SIDE, SIDE], head)


def _session(path: Path) -> Any:
    from neatctl.runtimes.onnx import onnxruntime  # type: ignore[attr-defined]

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    cv2.setNumThreads(1)
    return onnxruntime.InferenceSession(path, options)


def _cpu(call: Callable[[], object], count: int) -> float:
    start = time.process_time()
    for _ in range(count):
        call()
    return (time.process_time() - start) / count


class _Replay(neat.Source):
    def __init__(self, frames: Callable[[], Iterator[neat.Tensor]]) -> None:
        self._frames = frames

    def samples(self) -> Iterator[neat.Sample]:
        return map(neat.Sample, self._frames())


def overhead() -> Iterator[Row]:
    pixels = np.zeros((32, 32, 3), np.uint8)
    frame = neat.Tensor.borrow(pixels, "RGB").share(readonly=True)
    with tempfile.TemporaryDirectory() as folder:
        session = _session(path := _classifier(folder, 32))
        model = neat.Model(path, threads=1)

    def plain() -> object:
        blob = cv2.dnn.blobFromImage(pixels, 1 / 255, (32, 32))
        return np.argsort(session.run(None, {"x": blob})[0][0])[::-1][:5]

    stages = neat.Preprocess(mean=0, std=1), model, neat.Postprocess()
    with neat.Pipeline(_Replay(lambda: itertools.repeat(frame)), *stages) as pipe:
        samples = iter(pipe)
        rounds = [(_cpu(samples.__next__, 2000), _cpu(plain, 2000)) for _ in range(7)]
    own, peer = map(min, zip(*rounds, strict=True))
    yield Row("CPU time for a 32x32 frame", "OpenCV and ONNX Runtime in a loop", own, peer, 1 / 3)


def _with_neat(
    folder: str, frames: Callable[[], Iterator[Any]], streams: int, done: Done
) -> Callable[[], None]:
    def borrowed() -> Iterator[neat.Tensor]:
        return map(neat.Tensor.borrow, frames())

    sources: Any = {str(number): _Replay(borrowed) for number in range(streams)}
    pipe = neat.Pipeline(
        neat.Merge(**sources),
        neat.Preprocess(preset="yolo", threads=1),
        neat.Model(_detector(folder), threads=1),
        neat.Postprocess(detector="yolov8"),
        neat.ForEach(
            neat.Preprocess(mean=0, std=1, threads=1),
            neat.Model(_classifier(folder, CROP), threads=1),
            neat.Postprocess(),
        ),
        queue_size=1,
    )

    def run() -> None:
        for sample in pipe:
            assert sum(bool(found.result) for found in sample.detections or ()) == BOXES
            done(sample.index)

    return run


def _with_opencv(
    folder: str, frames: Callable[[], Iterator[Any]], streams: int, done: Done
) -> Callable[[], None]:
    detector, classifier = _session(_detector(folder)), _session(_classifier(folder, CROP))
    boxed = np.full((SIDE, SIDE, 3), 114, np.uint8)
    rgb, blob = np.empty((1080, 1920, 3), np.uint8), np.empty((1, 3, SIDE, SIDE), np.float32)

    def work(frame: av.VideoFrame) -> None:
        cv2.cvtColor(frame.to_ndarray(), cv2.COLOR_YUV2RGB_I420, rgb)
        cv2.resize(rgb, (SIDE, 360), boxed[140:500])
        for plane, channel in zip(blob[0], cv2.split(boxed), strict=True):
            np.multiply(channel, np.float32(1 / 255), out=plane)  # Quicker than blobFromImage.
        head = detector.run(None, {"x": blob})[0][0]
        likely = np.flatnonzero(head[4:].max(0) >= 0.25)
        boxes, scores = head[:4, likely].T.copy(), head[4:, likely]
        boxes[:, :2] -= boxes[:, 2:] / 2 + (0, 140)
        kept = cv2.dnn.NMSBoxesBatched(boxes, scores.max(0), scores.argmax(0), 0.25, 0.45)
        crops = [rgb[y : y + h, x : x + w] for x, y, w, h in (boxes[kept] * 3).astype(int)]
        batch = cv2.dnn.blobFromImages(crops, 1 / 255, (CROP, CROP))
        assert len(np.argsort(classifier.run(None, {"x": batch})[0])) == BOXES

    def run() -> None:
        for number, frame in enumerate(frames()):
            for _ in range(streams):
                work(frame)
                done(number)

    return run


def _time_models() -> list[float]:
    """From now on, list the CPU time of each run of a model in this process.

    A model that is timed apart, with warm caches, takes about half as long.
    """
    from neatctl.runtimes.onnx import onnxruntime  # type: ignore[attr-defined]

    times: list[float] = []

    def timed(run: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            start = time.thread_time()
            result = run(*args)
            times.append(time.thread_time() - start)
            return result

        return call

    session = onnxruntime.InferenceSession
    session.run, session.run_with_iobinding = timed(session.run), timed(session.run_with_iobinding)
    return times


def _resident() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def _measure(program: Callable[..., Callable[[], None]], streams: int, count: int) -> Cost:
    """Run each stream for `count` frames. Together they give as many a second as four at `FPS`."""
    with av.open(ROOT / "examples/data/cockatoo.mp4") as video:
        first = itertools.islice(video.decode(video=0), 8)
        pictures = [frame.reformat(1920, 1080, "yuv420p") for frame in first]
    period, warm_up = streams / 4 / FPS, 2
    in_models = _time_models()
    latencies: list[float] = []
    clocks: list[float] = []
    sizes: list[int] = []

    def frames() -> Iterator[Any]:
        for number in range(warm_up + count):
            if number >= warm_up:
                time.sleep(max(start + number * period - time.monotonic(), 0))
            yield pictures[number % len(pictures)]

    def done(number: int) -> None:
        if number >= warm_up:
            latencies.append(time.monotonic() - start - number * period)
            clocks.append(time.process_time() - sum(in_models))
            if len(clocks) % streams == 1:
                sizes.append(_resident())

    with tempfile.TemporaryDirectory() as folder:
        run = program(folder, frames, streams, done)
        before, start = _resident(), time.monotonic() + 0.5
        run()
    cpu = (clocks[-1] - clocks[streams - 1]) / (len(clocks) - streams)
    return Cost(cpu, max(sizes) - before, float(np.percentile(latencies, 99)))


def _apart(program: Callable[..., Callable[[], None]], streams: int, count: int) -> Cost:
    """In a process of its own, so that no other's heap hides the memory that it takes."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure, program, streams, count).result()


def streams() -> Iterator[Row]:
    own, peer = _apart(_with_neat, 4, 25), _apart(_with_opencv, 4, 25)
    work = "4 streams of 1080p, a detector and 8 regions"
    yield Row(f"{work}: CPU time a frame, less the models'", PEER, own.cpu, peer.cpu, 4)
    yield Row(f"{work}: memory", PEER, own.memory, peer.memory, 1, "B")
    yield Row(f"{work}: p99 latency", PEER, own.p99, peer.p99, 1)
    many = _apart(_with_neat, 40, 6)
    yield Row("40 such streams: CPU time a frame", "4 streams", many.cpu, own.cpu, 0.9)
    yield Row("40 such streams: memory", "4 streams", many.memory, own.memory, 0.1, "B")
