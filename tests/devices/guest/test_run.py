"""Pipelines on the kernel backend."""

import json

from lab.data import move
from lab.engines import cpu_cache
from support import media

import neatctl as neat

COLOURS = (media.RED, media.GREEN, media.BLUE) * 2


def test_a_video_is_classified_with_no_copy_and_nothing_left(neatctl, tmp_path):
    pictures = [media.solid(colour) for colour in COLOURS]
    clip = media.video(tmp_path / "clip.mp4", pictures)
    model = media.classifier(tmp_path / "colours.onnx", names=["red", "green", "blue"])
    before = neat.segments()

    results = tmp_path / "results.jsonl"
    summary = json.loads(neatctl("run", clip, "--model", model, "-o", results, "--json").stdout)
    assert (summary["backend"], summary["frames"], summary["bytes_copied"]) == ("kernel", 6, 0)
    labels = [json.loads(line)["top"][0]["label"] for line in results.read_text().splitlines()]
    assert labels == ["red", "green", "blue"] * 2
    assert neat.segments() == before


class DeviceCopy(neat.Stage):
    """Stands where an accelerator would: it takes one paddr and fills another."""

    def __init__(self, engine):
        self.engine = engine

    def contract(self, context):
        return neat.MemoryContract(
            engine=self.engine.name,
            kind="device",
            cpu="none",
            reads="tensors",
            writes=context.tensors,
        )

    def process(self, sample, outputs):
        move(self.engine, outputs[0].buffer, sample.tensors[0].buffer, outputs[0].nbytes)


def test_frames_cross_two_caching_devices_in_a_pipeline(cache0, cache1):
    source = media.Pictures([media.solid(colour) for colour in COLOURS * 3])
    stages = neat.Preprocess(size=8), DeviceCopy(cache0), DeviceCopy(cache1)
    with cpu_cache(), neat.ConversionTraceCollector() as trace:
        seen = [
            tuple(round(255 * sample.tensors[0].peek((0, channel, 4, 4))) for channel in range(3))
            for sample in neat.Pipeline(source, *stages)
        ]
    assert seen == list(COLOURS * 3)
    assert trace.bytes_copied == 0
