import contextlib
import json
import pickle
import shutil
import subprocess
import threading
from xml.etree import ElementTree

import numpy as np
import pytest
from support import media

import neatctl as neat
from neatctl.memory.process import observers

Kind, Spec = neat.ConversionKind, neat.TensorSpec
VALUES = np.arange(90, dtype=np.float32).reshape(1, 3, 5, 6)
TURNED = VALUES.transpose(0, 2, 3, 1)
TILED = Spec((1, 3, 5, 6), "int8", quant=(0.5, -100), tile=(4, 4))


def lending():
    return media.Arrays([VALUES])


def filling(spec=None, values=VALUES, **contract):
    class Filling(neat.Source):
        def samples(self):
            yield neat.Sample()

        def contract(self, context):
            return neat.MemoryContract(writes=[spec or Spec(values.shape)], **contract)

        def process(self, sample, outputs):
            mapping = outputs[0].map()
            (mapping.planes[0] if outputs[0].image else mapping.array)[:] = values

    return Filling()


def seen_by(source, **contract):
    """What a stage with that contract gets, what the application gets, and the conversions."""
    got = []
    stage = media.Custom(lambda s, _: got.append(s.frame or s.tensors[0]), **contract)
    pipe = neat.Pipeline(source, stage)
    planned = [(c.kind, c.bytes_copied) for c in pipe.plan().conversions]
    with neat.ConversionTraceCollector() as trace:
        (sample,) = pipe.run(1)
    assert [(record.kind, record.bytes_copied) for record in trace.records] == planned
    return got[0], sample.frame or sample.tensors[0], [kind for kind, _ in planned]


@pytest.mark.parametrize("source", [lending, filling])
@pytest.mark.parametrize(
    ("contract", "kind", "expected"),
    [
        ({"expects": Spec((3, 30))}, Kind.REINTERPRET, VALUES.reshape(3, 30)),
        ({"expects": Spec(360, "uint8")}, Kind.REINTERPRET, VALUES.ravel().view(np.uint8)),
        ({"layout": "NHWC"}, Kind.VIEW, TURNED),
        ({"layout": "NHWC", "dense": True}, Kind.CONVERT, TURNED),
        ({"expects": Spec(TURNED.shape, "float16")}, Kind.CONVERT, TURNED),
        (
            {"expects": Spec(90, "int8", quant=(0.5, 0))},
            Kind.CONVERT,
            (2 * VALUES.ravel()).clip(0, 127),
        ),
    ],
)
def test_a_stage_gets_the_form_that_it_asks_for(source, contract, kind, expected):
    got, after, kinds = seen_by(source(), **contract)
    assert kinds == [kind]
    assert np.array_equal(got, expected)
    assert np.array_equal(after, VALUES)
    assert np.shares_memory(np.asarray(got), np.asarray(after)) == (kind is not Kind.CONVERT)


def test_tiles_are_made_and_undone():
    tiled, _, _ = seen_by(lending(), expects=TILED)
    assert [tiled.peek(at) for at in np.ndindex(1, 3, 5, 6)] == list(range(-100, 80, 2))
    plain, _, kinds = seen_by(filling(TILED, np.asarray(tiled)), expects=Spec(VALUES.shape))
    assert (kinds, np.asarray(plain).tolist()) == ([Kind.CONVERT], VALUES.tolist())


def test_rows_are_padded_for_nothing_unless_the_writer_needs_them_dense():
    for source, kinds in (
        (filling(), []),
        (filling(dense=True), [Kind.PACK]),
        (lending(), [Kind.PACK]),
    ):
        got, _, found = seen_by(source, stride=64, alignment=256)
        assert (found, got.strides[2], got.map().address % 256) == (kinds, 64, 0)
        assert np.array_equal(got, VALUES)
    (pack,) = neat.Pipeline(filling(dense=True), media.Custom(stride=64)).plan().conversions
    assert pack.clash == (
        "Custom needs rows of a multiple of 64 bytes",
        "Filling takes only dense tensors",
    )


def test_a_frame_is_viewed_as_its_luma_or_converted(clip):
    luma, frame, kinds = seen_by(neat.VideoFile(clip), formats=["RGB", "GRAY8"])
    assert (kinds, luma.image.format, luma.image.range) == ([Kind.VIEW], "GRAY8", "limited")
    assert luma.map().plane_addresses == frame.map().plane_addresses[:1]

    bgr, frame, kinds = seen_by(neat.VideoFile(clip, rotation=90), formats="BGR", stride=256)
    assert (kinds, frame.image.format) == ([Kind.CONVERT], "I420")
    assert (bgr.image.strides, bgr.image.rotation) == ((256,), 90)
    assert np.abs(bgr.map().planes[0] - np.array(media.RED[::-1])).max() <= 4

    luma, _, kinds = seen_by(filling(Spec.picture(6, 4, "NV12"), 7), formats="GRAY8")
    assert (kinds, luma.map().planes[0].tolist()) == ([Kind.VIEW], [[7] * 6] * 4)


def test_a_form_that_can_not_be_made_is_refused(clip):
    for source, contract, message in [
        (lending(), {"expects": Spec((1, 3, 9, 9))}, "resizing is for Preprocess"),
        (lending(), {"expects": [None, None]}, "expects 2 tensors, but 1"),
        (lending(), {"layout": "NHWC", "in_place": True}, "as it is"),
        (neat.VideoFile(clip), {"formats": "YUYV"}, "Ask the source"),
        (lending(), {"backings": "heap", "contiguous": True}, "is contiguous"),
    ]:
        with pytest.raises(neat.PlanError, match=message):
            neat.Pipeline(source, media.Custom(**contract)).plan()


def test_a_source_that_lends_neat_buffers_is_planned_as_they_lie(name):
    class Camera(neat.Source):
        def samples(self):
            yield neat.Sample(segment.image(6, 4, "NV12", strides=[64, 64]))

    def reasons(**contract):
        with neat.Pipeline(Camera(), media.Custom(**contract)) as pipe:
            return [conversion.remedy for conversion in pipe.plan().conversions]

    device = {"kind": "device", "cpu": "none", "stride": 64}
    with neat.Segment.create(name, "1M", engines=["dsp"]) as segment:
        assert reasons(engine="dsp", in_place=True, **device) == []
        assert reasons(engine="npu", **device) == [f"Add the tag npu:ro to {name!r}"]


def two_devices():
    device = {"kind": "device", "cpu": "none"}
    npu = media.Custom(engine="npu", input_segment="mla_input", writes=Spec(1), **device)
    return neat.Pipeline(filling(engine="dsp", segment="mla_input", **device), npu).plan()


@pytest.mark.parametrize(("tags", "missing"), [(["dsp"], "npu:ro"), (["npu:ro"], "dsp")])
def test_hardware_keeps_to_the_segment_that_the_board_gives_it(tags, missing):
    with media.board("mla_input", cpu="explicit", engines=tags):
        (transfer,) = two_devices().conversions
    assert transfer.kind is Kind.TRANSFER
    assert f"lacks the tag {missing}" in transfer.clash[1]
    assert transfer.remedy == f"Add the tag {missing} to 'mla_input'"
    with media.board("mla_input", cpu="none", engines=[*tags, missing]):
        assert two_devices().conversions == []
    with (
        media.board("mla_input", cpu="none", engines=tags),
        pytest.raises(neat.PlanError, match="closed to the CPU"),
    ):
        two_devices()


def test_such_a_segment_that_is_too_small_fails_the_plan():
    numbers = r"3 buffers of 1x3x5x6 float32.*8.0 KiB free, and 12.0 KiB is needed"
    with (
        media.board("mla_input", "8K", engines=["dsp", "npu"]),
        pytest.raises(neat.PlanError, match=numbers),
    ):
        two_devices()


def copying(**options):
    return neat.Pipeline(lending(), media.Custom(in_place=True), **options)


def test_zero_copy_fails_at_a_copy_however_it_is_hidden():
    def swallowed():
        with contextlib.suppress(neat.CopyError):
            list(copying())

    def elsewhere():
        thread = threading.Thread(target=swallowed)
        thread.start()
        thread.join()

    for work in (
        lambda: list(copying()),
        lambda: list(copying(policy=neat.ConversionPolicy.ALLOW_SILENT)),
        lambda: pickle.dumps(neat.Tensor.borrow(VALUES)),
        swallowed,
        elsewhere,
    ):
        with pytest.raises(AssertionError, match=r"zero_copy.* forbids"), neat.zero_copy():
            work()
        work()
    with neat.zero_copy():
        seen_by(lending(), layout="NHWC")


def test_pickling_a_tensor_is_a_recorded_transfer():
    with neat.ConversionTraceCollector() as trace:
        pickle.dumps(neat.Tensor.borrow(VALUES))
    assert (trace.transfers, trace.bytes_copied) == (1, VALUES.nbytes)


def test_a_timeline_has_stages_with_their_syncs_and_copies_inside(clip, colours, tmp_path):
    stages = media.Custom(in_place=True), neat.Preprocess(), neat.Model(colours)
    with neat.Timeline(tmp_path / "t.json"):
        assert len(list(neat.Pipeline(neat.VideoFile(clip), *stages))) == 12
    assert not observers.syncs
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    spans = [event for event in events if event.get("cat") == "stage"]

    def inside(stage):
        (span,) = (s for s in spans if (s["name"], s["args"]["frame"]) == (stage, 5))
        return [
            event["name"]
            for event in events
            if event.get("cat") in ("sync", "copy")
            and event["tid"] == span["tid"]
            and span["ts"] <= event["ts"] <= span["ts"] + span["dur"]
        ]

    assert inside("Model") == ["map READ", "map WRITE", "unmap", "unmap"]
    assert [e["args"]["bytes_copied"] for e in events if e["name"] == "TRANSFER"] == [4608] * 12


def test_a_timeline_reports_a_full_disk_at_its_end_and_stops_observing():
    with pytest.raises(OSError, match=r"No space.*/dev/full"), neat.Timeline("/dev/full"):
        done = list(copying())
    assert len(done) == 1
    assert not observers.syncs


def test_a_drawing_shows_every_stage_and_copy_whatever_their_names(clip):
    odd = media.Custom(in_place=True)
    odd.name = '<b>&"\\N é\x1b'
    plan = neat.Pipeline(neat.VideoFile(clip), neat.Parallel(a=odd, b=media.Custom())).plan()
    if not shutil.which("dot"):
        pytest.skip("needs Graphviz")
    graphviz = subprocess.check_output(["dot", "-Tsvg"], input=plan.to_dot().encode())
    for drawing in (plan.to_svg(), graphviz):
        text = "".join(ElementTree.fromstring(drawing).itertext())
        for words in ('a/<b>&"\\N é\\x1b', "b/Custom", "TRANSFER of 4.5 KiB", "the application"):
            assert words in text
    assert plan.to_dot().count(" -> s") == 4
