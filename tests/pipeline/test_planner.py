import os
import re
import threading

import numpy as np
import pytest
from support import media

import neatctl as neat

TRANSFER = neat.ConversionKind.TRANSFER


def blank(sample, _):
    with sample.frame.map(neat.MapMode.READ_WRITE) as mapping:
        mapping.planes[0][:8] = 16


def test_the_plan_shows_where_each_buffer_lives(clip, colours):
    plan = media.standard(clip, colours).plan()
    private = rf"\.{os.getpid()}-\d+"
    assert re.search(r"VideoFile +64x48 I420 +borrowed from the decoder", str(plan))
    assert re.search(rf"Preprocess +1x3x32x32 float32 +mla_input{private}", str(plan))
    assert re.search(rf"Model +1x3 float32 +model_output{private}", str(plan))
    assert "onnxruntime (software)" in str(plan)
    assert str(plan).endswith("0 transfers, 0 bytes copied")
    assert max(map(len, str(plan).splitlines())) <= 80
    assert [segment.cpu for segment in plan.segments] == ["explicit", "direct"]
    assert not {s.name for s in plan.segments} & {s.name for s in neat.segments()}


def test_a_run_takes_what_was_planned_and_two_runs_never_collide(clip, colours):
    pipes = [media.standard(clip, colours) for _ in range(2)]
    planned = {s.name: (s.size, s.cpu) for pipe in pipes for s in pipe.plan().segments}
    assert len(planned) == 4
    for a, b in zip(*pipes, strict=True):
        assert a.top == b.top
        assert planned.items() <= {s.name: (s.used, s.cpu) for s in neat.segments()}.items()


def test_the_boards_segments_are_used_where_they_fit(clip, colours):
    with media.board("mla_input", cpu="explicit") as inputs, media.board("model_output") as outputs:
        pipe = media.standard(clip, colours)
        assert [(s.name, s.existing) for s in pipe.plan().segments] == [
            ("mla_input", True),
            ("model_output", True),
        ]
        for sample in pipe:
            assert sample.tensors[0].segment.name == "model_output"
            assert inputs.status().buffers == 3
        del sample
        assert inputs.status().used == outputs.status().used == 0


@pytest.mark.parametrize(
    ("name", "options", "why"),
    [
        ("mla_input", {"size": "16K"}, "it has 16.0 KiB free, and 36.0 KiB is needed"),
        ("mla_input", {"cpu": "none"}, "its CPU level is none, and explicit is needed"),
        ("model_output", {"cpu": "explicit"}, "its CPU level is explicit, and direct is needed"),
    ],
)
def test_a_boards_segment_that_does_not_fit_is_explained(clip, colours, name, options, why):
    with media.board(name, **options):
        pipe = media.standard(clip, colours)
        assert not any(segment.existing for segment in pipe.plan().segments)
        assert f"{name!r} is not used: {why}" in " ".join(str(pipe.plan()).split())
        assert len(list(pipe)) == 12


def test_a_boards_segment_that_fills_after_planning(clip, colours):
    with media.board("mla_input") as segment:
        pipe = media.standard(clip, colours)
        assert pipe.plan().segments[0].existing
        with segment.alloc(segment.size - 20000):
            notes = [pipe.plan().segments[0].note for _ in pipe]
            assert segment.status().buffers == 1
        assert len(notes) == 12
        assert "'mla_input' is not used" in notes[0]


def test_a_private_name_that_is_taken_is_passed_over(clip, colours):
    pipe = media.standard(clip, colours)
    with media.board(pipe.plan().segments[0].name) as other:
        assert [other.status().buffers for _ in pipe] == [0] * 12


def test_a_plan_that_does_not_fit_fails_before_the_first_frame(clip):
    stage = media.Custom(writes=[neat.TensorSpec((1 << 15, 1 << 20), "uint8")])
    with pytest.raises(
        neat.SegmentFullError, match=r"(?s)plan takes 128.0 GiB.*4 buffers of.*queue_size"
    ):
        next(iter(neat.Pipeline(neat.VideoFile(clip), neat.Preprocess(size=8), stage)))
    assert stage.events == ["open", "close"]


def test_a_tap_raises_the_cpu_level_and_costs_no_copy(clip, colours):
    class Peek(neat.Stage):
        def process(self, sample, outputs):
            sample.meta["red"] = sample.tensors[0].peek((0, 0, 0, 0))

    pipe = neat.Pipeline(neat.VideoFile(clip), neat.Preprocess(), Peek(), neat.Model(colours))
    assert (pipe.plan().segments[0].cpu, pipe.plan().bytes_copied) == ("direct", 0)
    assert [sample.meta["red"] > 0.5 for sample in pipe] == [True] * 4 + [False] * 8


def test_working_in_place_on_a_borrowed_frame_costs_one_transfer(tmp_path):
    path = media.video(tmp_path / "v.mp4", [media.quadrants(70, 50)] * 10)
    stages = [media.Custom(blank, in_place=True) for _ in range(2)]
    pipe = neat.Pipeline(neat.VideoFile(path), *stages)
    (transfer,) = pipe.plan().conversions
    assert transfer.kind is TRANSFER
    assert re.search("in place.*decoder.*read-only.*output of its own", str(transfer))
    with neat.ConversionTraceCollector() as trace:
        for sample, original in zip(pipe, neat.Pipeline(neat.VideoFile(path)), strict=True):
            new, old = sample.frame.map().planes, original.frame.map().planes
            assert (new[0][:8] == 16).all()
            assert all(np.array_equal(a[8:], b[8:]) for a, b in zip(new, old, strict=True))
            assert sample.frame.image.matrix == original.frame.image.matrix == "bt601"
    assert (trace.transfers, trace.bytes_copied) == (10, 10 * 70 * 50 * 3 // 2)
    assert all(r.stage == "Custom" and r.elapsed_us > 0 for r in trace.records)


def test_policies(clip):
    def pipeline(policy):
        stage = media.Custom(blank, in_place=True)
        return neat.Pipeline(neat.VideoFile(clip), stage, policy=policy)

    with pytest.raises(neat.PlanError, match=r"STRICT.*TRANSFER of 4.5 KiB.*in place"):
        pipeline(neat.ConversionPolicy.STRICT).plan()
    with neat.ConversionTraceCollector() as trace:
        assert len(list(pipeline(neat.ConversionPolicy.ALLOW_SILENT))) == 12
    assert trace.records == []


def test_collectors_nest_and_hear_every_thread(clip):
    def run():
        list(neat.Pipeline(neat.VideoFile(clip), media.Custom(in_place=True)))

    with neat.ConversionTraceCollector(max_records=5) as outer:
        with neat.ConversionTraceCollector() as inner:
            threads = [threading.Thread(target=run) for _ in range(3)]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        run()
    run()
    assert (inner.transfers, len(inner.records)) == (36, 36)
    assert (outer.transfers, len(outer.records)) == (48, 5)


def test_a_device_stage_gets_tags_and_syncs(clip):
    spec = neat.TensorSpec((16,))
    device = {"kind": "device", "cpu": "none", "reads": ["tensors"], "writes": [spec]}
    stages = media.Custom(engine="dsp", **device), media.Custom(engine="npu", **device)
    with media.board("mla_input", engines=["npu"]):
        plan = neat.Pipeline(neat.VideoFile(clip), neat.Preprocess(size=8), *stages).plan()
    assert [(s.cpu, s.engines) for s in plan.segments] == [
        ("explicit", ("dsp:ro",)),
        ("none", ("dsp", "npu:ro")),
        ("direct", ("npu",)),
    ]
    assert "lacks the engine tag dsp:ro" in plan.segments[0].note
    assert plan.syncs == (("preproc", "dsp"), ("dsp", "npu"), ("npu", "cpu"))
    assert plan.transfers == 0


def test_what_a_device_or_a_backing_can_not_reach_is_transferred(clip):
    device = media.Custom(engine="dsp", kind="device", cpu="none")
    (transfer,) = neat.Pipeline(media.Pictures([media.solid(0)]), device).plan().conversions
    assert transfer.kind is TRANSFER
    assert "dsp reaches only segments" in transfer.reason

    readers = [
        media.Custom(reads="tensors", backings=backings)
        for backings in (["cma", "heap"], ["heap"], ["cma"])
    ]
    plan = neat.Pipeline(neat.VideoFile(clip), neat.Preprocess(size=8), *readers).plan()
    assert [segment.backing for segment in plan.segments] == ["heap", "cma"]
    assert [len(step.copies) for step in plan.steps] == [0, 1, 0, 0, 0]


def test_a_source_can_fill_the_plans_buffers(colours):
    class Pattern(neat.Source):
        def samples(self):
            return (neat.Sample() for _ in range(3))

        def contract(self, context):
            return neat.MemoryContract(writes=[neat.TensorSpec.picture(16, 8, "RGB")])

        def process(self, sample, outputs):
            with outputs[0].map(neat.MapMode.WRITE) as mapping:
                mapping.planes[0][:] = np.eye(3)[sample.index] * 255

    stages = media.Custom(in_place=True), neat.Preprocess(), neat.Model(colours)
    pipe = neat.Pipeline(
        Pattern(), *stages, neat.Postprocess(), policy=neat.ConversionPolicy.STRICT
    )
    assert [sample.top[0].label for sample in pipe] == ["red", "green", "blue"]


def test_a_users_stage_can_ask_preprocess_for_its_input(clip):
    class Npu(media.Custom):
        def wants(self):
            return neat.InputContract(size=(6, 4), layout="NHWC", dtype="uint8", bgr=True)

    sample = next(iter(neat.Pipeline(neat.VideoFile(clip), neat.Preprocess(), Npu())))
    assert sample.tensors[0].shape == (1, 4, 6, 3)
    assert np.abs(np.array(sample.tensors[0])[0, 0, 0] - np.array(media.RED[::-1])).max() <= 4


def put(value):
    return lambda _, outputs: outputs.__setitem__(0, value)


@pytest.mark.parametrize(
    ("work", "allocator", "message"),
    [
        (None, "me", "must put a Tensor"),
        (put(neat.Tensor.borrow(np.zeros(3, np.float32))), "me", "gave 3 float32"),
        (put(neat.Tensor.borrow(np.zeros(8, np.float32)[::2])), "me", "gave a strided"),
        (put(neat.Tensor.borrow(np.zeros(4, np.float32))), None, "replaced an output"),
    ],
)
def test_a_broken_contract_is_caught(clip, work, allocator, message):
    stage = media.Custom(work, writes=[neat.TensorSpec((4,))], allocator=allocator)
    with pytest.raises(neat.PlanError, match=message):
        list(neat.Pipeline(neat.VideoFile(clip), stage))


def test_stages_that_do_not_go_together(clip, colours):
    video = neat.VideoFile(clip)
    for stages, message in [
        ([video, neat.Model(colours)], r"Put Preprocess\(\) before"),
        ([video, neat.Preprocess()], "Put a Model after it"),
        ([video, neat.Postprocess()], "Put a Model before"),
        ([media.Arrays([np.zeros(1)]), neat.Preprocess(size=8)], "needs a frame"),
        ([neat.Preprocess()], "starts with a source"),
        ([video, neat.Preprocess], "not an instance"),
        ([video, video], "must come first"),
        ([video, *[media.Custom()] * 2], "instance of its own"),
        ([media.Pictures([])], "has no frames"),
    ]:
        with pytest.raises(neat.NeatError, match=message):
            neat.Pipeline(*stages).plan()
