"""The reference pipeline on stand-ins for a vision DSP and an accelerator.

Each stand-in computes on the CPU, in a scratch buffer that plays its local memory. It reaches the
pipeline's buffers only by its device's DMA, through the addresses that it is handed.
"""

import contextlib
import json
import os

import numpy as np
import pytest
from lab.data import read, write

import neatctl as neat

READ, WRITE = neat.MapMode.READ, neat.MapMode.WRITE
INPUT = neat.InputContract(size=(8, 8), dtype="int8", quant=(1 / 255, -128), tile=(4, 4))
FRAMES = np.random.default_rng(0).integers(16, 235, (2, 18, 16), np.uint8)


class Camera(neat.Source):
    def samples(self):
        return (neat.Sample() for _ in FRAMES)

    def contract(self, context):
        picture = neat.TensorSpec.picture(16, 12, "NV12")
        return neat.MemoryContract(writes=[picture], segment="nv12_decode")

    def process(self, sample, outputs):
        write(outputs[0].buffer, FRAMES[sample.index].tobytes())


class Local:
    def __init__(self, device, stack):
        self.device, self.name = device, device.name
        segment = neat.Segment.create(f"{self.name}-local", "4K", engines=[self.name])
        self.memory = stack.enter_context(stack.enter_context(segment).alloc(4096))

    def fetch(self, paddr, count):
        with self.memory.use(self.name, WRITE) as local:
            self.device.copy(local, paddr, count)
        return np.frombuffer(read(self.memory, 0, count), np.uint8)

    def store(self, paddr, array):
        write(self.memory, array.tobytes())
        with self.memory.use(self.name, READ) as local:
            self.device.copy(paddr, local, array.nbytes)


def reference(pixels):
    with neat.Segment.create(f"reference-{os.getpid()}", "4K") as segment:
        out = segment.tensor((1, 3, 8, 8), "int8", quant=INPUT.quant, tile=INPUT.tile)
        neat.preprocess(neat.Tensor.borrow(pixels, "NV12"), out, fit=INPUT.fit)
        return np.array(out)


class Dsp(Local, neat.PreprocessEngine):
    def run(self, job):
        assert (job.input, job.out.buffer.vaddr) == (INPUT, None)
        self.store(job.dst, reference(self.fetch(job.src, job.frame.nbytes).reshape(-1, 16)))


class Accelerator(Local, neat.Stage):
    """Its model is the identity, so every byte of its input shows in the result."""

    def wants(self):
        return INPUT

    def contract(self, context):
        return neat.MemoryContract(
            engine=self.name,
            kind="device",
            cpu="none",
            reads="tensors",
            input_segment="mla_input",
            writes=context.tensors,
        )

    def process(self, sample, outputs):
        (tensor,) = sample.tensors
        with pytest.raises(neat.AccessError):
            tensor.map(READ)
        with (
            tensor.buffer.use(self.name, READ) as src,
            outputs[0].buffer.use(self.name, WRITE) as dst,
        ):
            self.store(dst, self.fetch(src, tensor.nbytes))


def run(dsp, accelerator, tags):
    with contextlib.ExitStack() as stack:
        for name, cpu, engines in (
            ("nv12_decode", "direct", [f"{dsp.name}:ro"]),
            ("mla_input", "none", tags),
            ("model_output", "direct", []),
        ):
            stack.callback(neat.Segment.create(name, "1M", cpu=cpu, engines=engines).destroy, True)
        neat.register_engine(Dsp(dsp, stack))
        stages = neat.Preprocess(engine=dsp.name), Accelerator(accelerator, stack)
        pipe = stack.enter_context(neat.Pipeline(Camera(), *stages, neat.Postprocess()))
        plan = pipe.plan()
        with neat.ConversionTraceCollector() as trace:
            results = [np.array(sample.tensors[0]) for sample in pipe]
    assert {s.name for s in plan.segments if s.existing} == {
        "nv12_decode",
        "mla_input",
        "model_output",
    }
    assert (trace.transfers, trace.bytes_copied) == (2 * plan.transfers, 2 * plan.bytes_copied)
    for pixels, result in zip(FRAMES, results, strict=True):
        stored = reference(pixels).transpose(0, 3, 1, 4, 2, 5).reshape(1, 3, 8, 8)
        assert np.array_equal(np.rint(result * 255) - 128, stored)
    return plan


def test_no_transfer_with_mla_input_closed_to_the_cpu(ev74, mla, tmp_path):
    with neat.zero_copy(), neat.Timeline(tmp_path / "t.json"):
        assert run(ev74, mla, ["ev74", "mla:ro"]).conversions == []
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    syncs = [event["name"] for event in events if event["args"].get("segment") == "mla_input"]
    assert sorted(syncs) == sorted(
        f"{verb} {engine}" for verb in ("hand to", "take from") for engine in ("ev74", "mla") * 2
    )


@pytest.mark.parametrize(("kept", "missing"), [("ev74", "mla:ro"), ("mla", "ev74")])
def test_one_tag_less_costs_one_transfer_and_gives_the_same_output(ev74, mla, kept, missing):
    plan = run(ev74, mla, [kept])
    (copy,) = (copy for step in plan.steps for copy in step.copies)
    assert (copy.engine, copy.conversion.kind) == (kept, neat.ConversionKind.TRANSFER)
    assert copy.conversion.remedy == f"Add the tag {missing} to 'mla_input'"


def test_an_external_engine_gets_dma_bufs(cache0):
    class Npu(neat.Stage):
        def contract(self, context):
            return neat.MemoryContract(
                engine="cache0",
                kind="external",
                cpu="none",
                reads="tensors",
                writes=context.tensors,
            )

        def process(self, sample, outputs):
            with (
                sample.tensors[0].buffer.use_fd(READ) as src,
                outputs[0].buffer.use_fd(WRITE) as dst,
            ):
                cache0.submit(dst, src, outputs[0].nbytes)
                cache0.wait()

    def results(*stages):
        pipe = neat.Pipeline(Camera(), neat.Preprocess(size=8), *stages)
        return [np.asarray(sample.tensors[0]).tolist() for sample in pipe]

    with neat.zero_copy():
        assert results(Npu()) == results()
