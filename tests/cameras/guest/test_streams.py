"""GStreamer's decoder and a real V4L2 driver, on the kernel backend."""

import av
from devices.guest.test_decode import Fetch, decoded_planes, fetched_planes
from lab.engines import cpu_cache
from support import media
from support.commands import call_json

import neatctl as neat


def test_a_caching_device_reads_what_gst_libav_decoded(cache0, tmp_path):
    clip = media.video(tmp_path / "v.mp4", media.noise(8, 32, 16))
    properties = {"filesrc": {"location": str(clip)}}
    source = neat.GstSource("filesrc ! qtdemux ! avdec_h264", properties=properties, timeout=None)
    with neat.Segment.create("nv12_decode", "1M", engines=["cache0:ro"]) as board:
        with cpu_cache(), neat.zero_copy():
            pipe = neat.Pipeline(source, Fetch(cache0, 32768))
            got = [(s.frame.segment.name, fetched_planes(s)) for s in pipe]
        assert board.status().buffers == 0
    assert got == [("nv12_decode", planes) for planes in decoded_planes(clip)]


def test_the_command_line_runs_a_camera(tmp_path):
    colours = media.classifier(tmp_path / "colours.onnx")
    camera = "/dev/video0", "-m", colours, "--resolution", "320x180", "--format", "YUYV"
    report = call_json("run", *camera, "--frames", 2, "--preview", tmp_path / "out.mp4")
    assert (report["frames"], report["path"], report["bytes_copied"]) == (2, "pool", 0)
    with av.open(str(tmp_path / "out.mp4")) as preview:
        assert [(frame.width, frame.height) for frame in preview.decode()] == [(320, 180)] * 2
