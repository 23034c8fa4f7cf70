"""Time neat.preprocess beside its peers, on one thread. Run: python -m benchmarks.preprocess"""

import itertools
import os
import statistics
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import av
import numpy as np

import neatctl as neat
from benchmarks import preprocess_peers as peers
from benchmarks.harness import Row, main, race
from benchmarks.preprocess_peers import Array, Job, Step

CLIP = Path(__file__).parents[1] / "examples/data/cockatoo.mp4"
SOURCES = {"4K": (3840, 2160), "1080p": (1920, 1080), "720p": (1280, 720)}
_serial = itertools.count()


@cache
def picture(source: str, format: str) -> Array:
    """Return a frame of the demo clip as OpenCV holds it: the planes' rows end to end."""
    with av.open(str(CLIP)) as clip:
        frame = next(clip.decode(video=0))
    name = {"NV12": "nv12", "I420": "yuv420p", "YUYV": "yuyv422"}[format]
    return np.array(frame.reformat(*SOURCES[source], name).to_ndarray())


def new_tensor(shape: tuple[int, ...], dtype: str) -> neat.Tensor:
    with neat.Segment.create(f"bench-{next(_serial)}-{os.getpid()}", "8MiB") as segment:
        return segment.tensor(shape, dtype)


def prepare(source: str, format: str, side: int, dtype: str, **options: Any) -> tuple[Step, Job]:
    """Return neat's call, and the job for a peer. Size 224 is stretched, others letterboxed."""
    image = neat.Tensor.borrow(picture(source, format), format, matrix="bt601")
    shape = (1, 3, side, side) if dtype == "float32" else (1, side, side, 3)
    out = new_tensor(shape, dtype)
    fit = "stretch" if side == 224 else "letterbox"
    ours = partial(neat.preprocess, image, out, fit=fit, threads=1, **options)
    return ours, Job(format, image.map().planes, np.asarray(out)[0], ours().content)


def checked(ours: Step, job: Job, ways: Mapping[str, Step | None]) -> dict[str, Step]:
    """Check that each peer makes the picture that neat does, and return them all."""
    present = {name: way for name, way in ways.items() if way}
    ours()
    wanted = job.out.astype(float)
    for name, way in present.items():
        job.out[...] = 0
        made = way()
        error = abs((job.out if made is None else made) - wanted).mean()
        if error > (3 / 255 if job.out.dtype == np.float32 else 3):
            raise SystemExit(f"{name} makes another picture: the mean error is {error:.3g}")
    return {"neat": ours, **present}


def memory_traffic(job: Job) -> Step:
    """A lower bound: only read the source rows that the filter uses, and write the tensor."""
    reads = []
    for plane in job.planes:
        step = len(plane) / job.size[1]
        centres = (np.arange(job.size[1]) + 0.5) * step - 0.5
        used = len({*np.floor(centres), *np.ceil(centres)})
        # Read that many adjacent rows, which is the fastest pattern.
        reads.append(partial(np.max, plane[:used]))
    return peers.chain(*reads, partial(job.out.view(np.uint8).fill, 1))


def detector() -> Iterator[Row]:
    for side in 640, 416:
        work = f"1080p NV12 → {side} letterboxed float32"
        ours, job = prepare("1080p", "NV12", side, "float32")
        usual = peers.usual_opencv(job, picture("1080p", "NV12"))
        times = race(checked(ours, job, {"usual": usual, "tuned": peers.tuned_opencv(job)}))
        yield Row(work, "usual OpenCV", times["neat"], times["usual"], 6 if side == 640 else None)
        yield Row(work, "tuned OpenCV", times["neat"], times["tuned"], 2)
        lazy = peers.tuned_opencv(replace(job, pads=False))
        times = race({"neat": ours, "lazy": lazy, "memory": memory_traffic(job)})
        yield Row(work, "tuned OpenCV, borders not written", times["neat"], times["lazy"])
        target = 0.5 if side == 640 else None
        yield Row(work, "memory traffic alone", times["neat"], times["memory"], target)


def grid() -> Iterator[Row]:
    cells = {}
    for cell in itertools.product(
        SOURCES, ("NV12", "I420", "YUYV"), (224, 640), ("float32", "int8")
    ):
        ours, job = prepare(*cell)
        ways = {
            "tuned OpenCV": peers.tuned_opencv(job),
            "libyuv": peers.libyuv(job),
            "EdgeFirst HAL": peers.edgefirst(job),
        }
        cells["{} {} → {} {}".format(*cell)] = checked(ours, job, ways)
    # Time all cells together, so that each one's rounds are spread over the whole run.
    took = race({(work, name): way for work in cells for name, way in cells[work].items()})
    mine, best = [], []
    for work, contenders in cells.items():
        times = {name: took[work, name] for name in contenders}
        mine.append(times.pop("neat"))
        best.append(min(times.values()))
        for peer, theirs in times.items():
            yield Row(work, peer, mine[-1], theirs, 1, table="grid")
    means = statistics.geometric_mean(mine), statistics.geometric_mean(best)
    yield Row(f"the grid's {len(mine)} cells, geometric mean", "the fastest in each", *means)


def antialias() -> Iterator[Row]:
    ours, job = prepare("1080p", "I420", 224, "float32", antialias=True)
    ways = {"Pillow": peers.pillow(job), "OpenCV INTER_AREA": peers.tuned_opencv(job, area=True)}
    times = race(checked(ours, job, ways))
    for name in ways:
        yield Row("1080p I420 → 224 float32, antialiased", name, times["neat"], times[name], 2)


def regions() -> Iterator[Row]:
    frame, rng = picture("1080p", "NV12"), np.random.default_rng(0)
    sizes = rng.integers(60, 301, (32, 2))
    corners = rng.integers(0, SOURCES["1080p"] - sizes)
    boxes = np.hstack([corners, corners + sizes]).tolist()
    image = neat.Tensor.borrow(frame, "NV12", matrix="bt601")
    batch = new_tensor((32, 3, 112, 112), "float32")
    ours = partial(neat.preprocess, image, batch, regions=boxes, fit="stretch", threads=1)
    job = Job("NV12", image.map().planes, np.asarray(batch), (0, 0, 112, 112))
    times = race(checked(ours, job, {"OpenCV": peers.opencv_regions(job, frame, boxes)}))
    work = "32 regions of 1080p NV12 → 112 float32"
    yield Row(work, "OpenCV: cvtColor, slices, blobFromImages", times["neat"], times["OpenCV"], 8)


def depth() -> Iterator[Row]:
    """The same pictures in 10 bits. Tone mapping takes as long whatever the samples are."""
    for narrow, wide, shift in ("NV12", "P010", 8), ("I420", "I010", 2):
        image = neat.Tensor.borrow(picture("1080p", narrow), narrow)
        words = picture("1080p", narrow).astype(np.uint16) << shift
        images = {t: neat.Tensor.borrow(words, wide, transfer=t) for t in ("sdr", "pq", "hlg")}
        for dtype, shape in ("float32", (1, 3, 640, 640)), ("int8", (1, 640, 640, 3)):
            run = partial(neat.preprocess, out=new_tensor(shape, dtype), threads=1)
            times = race({k: partial(run, v) for k, v in {"8 bits": image, **images}.items()})
            for transfer in images:
                work = f"1080p {wide} {transfer.upper()} → 640 {dtype}"
                target = 1 / 2 if transfer == "sdr" else 1 / 3
                yield Row(work, f"neat from {narrow}", times[transfer], times["8 bits"], target)


if __name__ == "__main__":
    main({group.__name__: group for group in (detector, grid, antialias, regions, depth)})
