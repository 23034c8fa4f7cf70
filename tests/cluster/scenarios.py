"""What the tests run in the cluster's driver, and the stages that its workers import."""

import collections
import os
import re
import signal
import threading
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from cluster import nodes
from support import media
from support.processes import eventually

import neatctl as neat

FRAMES = 12
FRAME_BYTES = 64 * 48 * 3


class Counter(neat.Source):
    """Frame n is a solid n. Until `gate` exists, it stalls half way."""

    def __init__(self, gate=None, frames=FRAMES):
        self.gate, self.frames = gate, frames
        self.woken = threading.Event()

    def samples(self):
        for n in range(self.frames):
            while self.gate and n == FRAMES // 2 and not self.gate.exists():
                if self.woken.wait(0.02):
                    return
            frame = neat.Tensor.borrow(media.solid(n % 256), "RGB")
            yield neat.Sample(frame, meta={"n": n, "pid": os.getpid()})

    def interrupt(self):
        self.woken.set()


def counting(source=None, policy=neat.ConversionPolicy.ALLOW_WITH_TRACE):
    return neat.Pipeline(source or Counter(), neat.Preprocess(size=8), policy=policy)


def by_source(results):
    grouped = collections.defaultdict(list)
    for source, result in results:
        grouped[source].append(result)
    return grouped


def killing(address, gate, kill, live=False):
    """When both nodes are half way through a source, kill on the second."""
    run = neat.run_on_ray(lambda _: counting(Counter(gate)), list("abcd"), address, live=live)
    results, halfway = [], {}
    for source, sample in run:
        results.append((source, sample))
        if sample.index == FRAMES // 2 - 1 and not gate.exists():
            halfway[source] = sample.meta["pid"]
            if len(halfway) == 2:
                (victim,) = (r for r in run.reports if nodes.second_id()[:8] in (r.node or ""))
                if kill == "worker":
                    os.kill(halfway[victim.source], signal.SIGKILL)
                else:
                    nodes.kill_second()
                eventually(lambda pid=halfway[victim.source]: not is_running(pid), 60)
                gate.touch()
    return by_source(results), run.reports, victim.source


def kill_workers(_):
    """Those of this cluster, which are this process's descendants."""
    import psutil  # Ray brings it.

    workers = [p for p in psutil.Process().children(True) if p.name().startswith("ray::Worker")]
    for worker in workers:
        worker.kill()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def leaving(address):
    def build(source):
        return counting(policy=neat.ConversionPolicy[source.partition(" ")[0]])

    def levels(sample):
        with sample.frame.map() as mapping:
            return mapping.planes[0].max(), round(np.asarray(sample.tensors[0]).max() * 255)

    sources = ["ALLOW_WITH_TRACE 1", "ALLOW_WITH_TRACE 2", "ALLOW_SILENT", "STRICT"]
    results = []
    with neat.ConversionTraceCollector() as trace:
        run = neat.run_on_ray(build, sources, address, collect=lambda sample: sample, frames=3)
        with pytest.raises(neat.ClusterError, match="1 of 4 sources failed"):
            results.extend((source, levels(sample)) for source, sample in run)
    return by_source(results), run.reports, trace.records


def staying(address):
    weights = neat.Tensor.borrow(np.ones(100, np.uint8))

    def build(_):
        return counting(Counter(frames=int(np.asarray(weights).sum()) * 10))

    with neat.ConversionTraceCollector() as trace:
        samples = [sample for _, sample in neat.run_on_ray(build, ["a"], address)]
    return samples, trace.records


def failing(address):
    class Own(Exception):
        def __init__(self, one, two):
            super().__init__(f"{one} {two}")

    def build(source):
        def work(sample, _):
            if sample.index == 2 and source == "raises":
                raise Own("bad", "frame")

        if source == "crashes":
            os.kill(os.getpid(), signal.SIGKILL)
        first = neat.VideoFile("/no/such.mp4") if source == "missing" else Counter()
        return None if source == "nothing" else neat.Pipeline(first, media.Custom(work))

    sources = ["crashes", "raises", "missing", "nothing", "good"]
    run = neat.run_on_ray(build, sources, address, retries=1)
    with pytest.raises(neat.ClusterError) as raised:
        list(run)
    return run.reports, str(raised.value)


def leaving_early(address, folder):
    import ray

    class Camera(Counter):
        def close(self):
            (folder / f"closed {os.getpid()}").touch()

    def build(source):
        return counting(Camera(folder / "never" if source == "stalls" else None, 10**9))

    pids = set()
    for _, sample in neat.run_on_ray(build, ["stalls", "floods"], address):
        pids.add(sample.meta["pid"])
        if len(pids) == 2:
            break
    eventually(lambda: ray.available_resources().get("CPU") == 2, 60)
    eventually(lambda: not any(map(is_running, pids)), 60)
    return pids, [status.name for status in neat.segments()]


def failing_to_close(address, frames):
    class Writer(Counter):
        def close(self):
            raise OSError("flush failed")

    run = neat.run_on_ray(lambda _: counting(Writer(frames=frames)), ["a"], address)
    next(run)
    with pytest.raises(neat.ClusterError, match=r"'a' failed to close.*flush failed"):
        run.close()


def never_starting(address):
    class Broken:
        def __init__(self):
            raise ImportError("libneat is missing")

        def node(self):
            return "unreached"

    with mock.patch("neatctl.cluster.dispatcher.Worker", Broken):
        run = neat.run_on_ray(counting, ["a"], address, workers=1, retries=0)
    with pytest.raises(
        neat.ClusterError, match="no worker starts: ImportError: libneat is missing"
    ):
        list(run)


def manual(address, clip, model):
    names = {"address": address, "paths": [clip], "model": model}
    for block in re.findall(
        r"```python\n(.*?)```", (media.ROOT / "docs/cluster.md").read_text(), re.S
    ):
        exec(block, names)
    return [int(np.argmax(tensor)) for tensor in names["outputs"]]


def placing(address):
    def run(**options):
        made = neat.run_on_ray(lambda _: counting(), ["a", "b", "c"], address, frames=1, **options)
        return {sample.meta["pid"] for _, sample in made}, {r.node for r in made.reports}

    pids, (node,) = run(resources={"second": 1})
    assert len(pids) == 1
    assert node.endswith(nodes.second_id()[:8])
    with pytest.raises(neat.ClusterError, match="no node of the cluster has 1 CPU and 1 mla"):
        run(resources={"mla": 1})
    with pytest.raises(neat.ClusterError, match=r"no worker with 2 CPU in 0\.5 s"):
        run(resources={"CPU": 2}, workers=1, timeout=0.5)
    cameras = neat.run_on_ray(
        lambda _: counting(Counter(Path("/never"))),
        ["a", "b"],
        address,
        live=True,
        workers=1,
        timeout=4,
    )
    with cameras, pytest.raises(neat.ClusterError, match="live source 'b' has had no worker"):
        collections.deque(cameras, maxlen=0)
    with pytest.raises(neat.InvalidArgumentError, match="a source can't be sent"):
        neat.run_on_ray(counting, [threading.Lock()], address)
    with pytest.raises(neat.InvalidArgumentError, match="connected to a Ray cluster already"):
        neat.run_on_ray(counting, [], f"ray://{address}")
    assert list(neat.run_on_ray(counting, [])) == []
