"""Cameras that have no DMA-BUFs, or that misbehave. These need no kernel driver."""

import itertools
import json
import subprocess
import sys
import time
import types

import pytest
from cameras.pictures import assert_painted
from support.processes import Child, ends_at_ctrl_c, eventually

import neatctl as neat
from neatctl.stages.gst.bridge import Idle
from neatctl.stages.gst.cameras import can_export

FRAME_BYTES = 64 * 48 * 3 // 2


def test_plain_memory_is_refused_with_the_way_out(fake):
    with pytest.raises(neat.SourceError, match=r"pool: .*import: .*plain.*allow_cpu_fallback=True"):
        neat.Pipeline(fake("plain")).plan()


def test_the_fallback_is_one_transfer_a_frame_into_a_pooled_buffer(fake):
    pipe = neat.Pipeline(fake("plain", allow_cpu_fallback=True))
    plan, ids = pipe.plan(), set()
    assert (plan.transfers, plan.bytes_copied) == (1, FRAME_BYTES)
    assert plan.steps[0].contract.settings["path"] == "copy"
    with neat.ConversionTraceCollector() as trace:
        for sample in pipe.run(frames=20):
            assert_painted(sample)
            assert sample.pts == pytest.approx(sample.sequence * 0.02)
            assert sample.frame.segment.name.startswith("nv12_decode.")
            ids.add(sample.frame.buffer.buffer_id)
    assert trace.transfers == len(trace.records) == sample.index + 1
    assert trace.bytes_copied == trace.transfers * FRAME_BYTES
    assert len(ids) <= plan.steps[0].outputs[0].count
    assert trace.paths["CameraInput"][0] == "copy"


def test_a_strict_pipeline_refuses_the_fallback(fake):
    camera = fake("plain", allow_cpu_fallback=True)
    with pytest.raises(neat.PlanError, match="STRICT"):
        neat.Pipeline(camera, policy=neat.ConversionPolicy.STRICT).plan()


@pytest.mark.parametrize(
    ("camera", "fault"),
    [
        ("short", "plane 1 takes 1536 bytes, but has only 1535"),
        ("overlap", "overlap"),
        ("stride", "stride of 63 bytes, but a row takes 64"),
        ("offset", "plane 1 starts at byte"),
    ],
)
def test_a_frame_with_bad_planes_is_never_read(fake, camera, fault):
    with pytest.raises(neat.SourceError, match=fault):
        neat.Pipeline(fake(camera, allow_cpu_fallback=True)).plan()


def test_only_libcamera_has_its_strides_told_by_its_lengths(fake):
    description = "othersrc camera-name=roomy ! video/x-raw,format=NV12,width=64,height=48"
    source = neat.GstSource(description, allow_cpu_fallback=True)
    assert_painted(next(neat.Pipeline(source).run(frames=1)))


def test_each_device_behind_a_tee_copies_a_frame_that_is_no_dmabuf(fake):
    ends = "fakesink", "devicesink", "devicesink"
    sink = neat.GstSink(" ".join(["tee name=t", *(f"t. ! queue ! {end}" for end in ends)]))
    with neat.ConversionTraceCollector() as trace:
        list(neat.Pipeline(fake("plain", allow_cpu_fallback=True), sink).run(frames=3))
    copies = [record for record in trace.records if record.stage == "GstSink"]
    assert len(copies) == (0 if can_export() else 6)


def test_a_name_is_a_value_and_not_a_description(fake):
    camera = fake('a "name" ! fakesink \\', allow_cpu_fallback=True)
    assert_painted(next(neat.Pipeline(camera).run(frames=1)))


def test_a_silent_camera_times_out(fake):
    with pytest.raises(neat.SourceError, match=r"no frame came for 0.3 s"):
        neat.Pipeline(fake("silent", timeout=0.3)).plan()


def test_ctrl_c_ends_the_wait_for_a_silent_camera(fake):
    pipe = neat.Pipeline(fake("silent", timeout=None))
    with ends_at_ctrl_c():
        pipe.plan()


def test_a_stalled_consumer_loses_the_oldest_frames_and_each_is_counted(fake):
    pipe, seen = neat.Pipeline(fake("plain", allow_cpu_fallback=True)), []
    for sample in pipe.run(frames=8):
        if not seen:
            eventually(lambda: pipe.dropped >= 5)
        assert_painted(sample)
        seen.append(sample.sequence)
    assert seen == sorted(set(seen))
    missed = seen[-1] - seen[0] + 1 - len(seen)
    assert missed <= pipe.dropped <= missed + seen[0]  # Those before the first may count too.


def test_a_driver_that_keeps_its_last_buffer_times_out_only_if_the_application_waits(fake):
    """None of the kernel's virtual cameras does that, so the bridge is played here."""

    def wait(application_waits):
        events = iter([Idle.QUIET] * 3 + [Idle.END])
        camera.is_awaited = lambda: application_waits
        return camera._wait(
            types.SimpleNamespace(
                pull=lambda _: time.sleep(0.02) or next(events),
                status=lambda: types.SimpleNamespace(
                    imports=4, in_flight=3, awaits_key_frame=False
                ),
            )
        )

    camera = fake("plain", timeout=0.01)
    camera.open()
    assert wait(False) is Idle.END
    with pytest.raises(neat.SourceError, match="no frame came"):
        wait(True)


def test_an_unsupported_mode_lists_the_supported_ones(fake):
    with pytest.raises(neat.SourceError, match=r"(?s)640x480.*NV12:.*64x48 to 320x48"):
        neat.Pipeline(fake("plain", width=640, height=480)).plan()


@pytest.mark.parametrize(
    ("device", "message"),
    [
        ("libcamera:99", "no such camera.*libcamera:0"),
        ("/dev/video4242", "no such device"),
        ("/dev/null", "not a V4L2 device"),
        ("cam\x1b[2J", r"cam\\x1b"),
    ],
)
def test_a_wrong_device_is_named(fake, device, message):
    with pytest.raises(neat.SourceError, match=message):
        neat.Pipeline(neat.CameraInput(device)).plan()


@pytest.mark.parametrize(
    "options",
    [
        {"device": "rtsp://me:secret@localhost/"},
        {"device": ""},
        {"device": -1},
        {"device": True},
        {"width": 0},
        {"height": 2.5},
        {"fps": 0},
        {"fps": float("nan")},
        {"format": "H264"},
        {"timeout": -1},
    ],
    ids=str,
)
def test_bad_arguments_are_refused_at_once(options):
    with pytest.raises(neat.InvalidArgumentError) as refusal:
        neat.CameraInput(**options)
    assert "secret" not in str(refusal.value)


def test_the_listing_has_each_mode_that_neat_reads(fake, neatctl):
    first = next(
        c for c in json.loads(neatctl("cameras", "--json").stdout) if c["name"] == "vendor"
    )
    assert (first["device"], first["driver"], first["problem"]) == (
        "libcamera:0",
        "libcamera",
        None,
    )
    assert first["modes"] == [
        {"format": "NV12", "width": 320, "height": 48, "min_width": 64, "min_height": 48, "fps": []}
    ]
    assert "64x48 to 320x48" in neatctl("cameras").stdout


@pytest.mark.parametrize("source", ["camera", "stream"])
def test_a_child_forked_after_a_run_gets_an_error_not_a_hang(fake, source):
    def child():
        # Any call could meet a lock that another thread held at the fork, so none may be made.
        del sys.modules["_neat_gst"].lib
        with pytest.raises(neat.UnsupportedError, match="spawn"):
            neat.Pipeline(fake("plain") if source == "camera" else neat.GstSource("fakesrc")).plan()
        yield

    list(neat.Pipeline(fake("plain", allow_cpu_fallback=True)).run(frames=1))
    with Child(child) as forked:
        forked.step()


@pytest.mark.parametrize("reuses", [False, True])
@pytest.mark.parametrize("kind", ["camera", "stream"])
def test_a_child_that_closes_a_running_source_leaves_the_run_to_the_parent(fake, kind, reuses):
    def child():
        source._bridge._lib = None
        if reuses:
            with pytest.raises(neat.UnsupportedError, match="spawn"):
                neat.Pipeline(source).plan()
        source.interrupt()
        yield source.close()

    if kind == "camera":
        source = fake("plain", allow_cpu_fallback=True)
    else:
        source = neat.GstSource("videotestsrc is-live=true", allow_cpu_fallback=True)
    with neat.Pipeline(source) as pipe:
        samples = iter(pipe)
        next(samples)
        before = [segment.name for segment in neat.segments()]
        with Child(child) as forked:
            forked.step()
        assert [segment.name for segment in neat.segments()] == before != []
        assert sum(1 for _ in itertools.islice(samples, 20)) == 20


def test_without_the_bridge_a_camera_says_what_to_install(monkeypatch, neatctl):
    monkeypatch.setitem(sys.modules, "_neat_gst", None)
    with pytest.raises(neat.UnsupportedError, match=r"apt install .*-dev && pip install"):
        neat.CameraInput()
    assert "apt install" in neatctl("cameras").stderr


def test_gstreamer_is_loaded_only_for_a_camera():
    program = """if True:
        import neatctl as neat
        names = [getattr(neat, name) for name in neat.__all__]
        assert "libgst" not in open("/proc/self/maps").read()
        neat.CameraInput()
        assert "libgst" in open("/proc/self/maps").read()
    """
    subprocess.run([sys.executable, "-c", program], check=True)
