"""GstSource and VideoFile show a model the same picture for the same file."""

from fractions import Fraction

import numpy as np
import pytest
from support import media

import neatctl as neat

HDR = {"colorspace": 9, "color_primaries": 9, "color_range": 1}
TEN_BITS = {"codec": "libx265", "pix_fmt": "yuv420p10le"}
MASTERING = "master-display=G(8500,39850)B(6550,2300)R(35400,14600)WP(15635,16450)L(40000000,50)"


def x265(*parameters):
    return {"options": {"x265-params": ":".join(["log-level=none", *parameters])}}


def first(source):
    stage = neat.Preprocess(size=32, fit="letterbox", mean=0, std=1)
    (sample,) = neat.Pipeline(source, stage).run(frames=1)
    return sample.frame.image, np.asarray(sample.tensors[0]) * 255


def gstreamer(path, description="decodebin"):
    return neat.GstSource(f"filesrc ! {description}", properties={"filesrc": {"location": path}})


@pytest.mark.parametrize(
    ("suffix", "encoding", "tags", "expected"),
    [
        ("mp4", {}, {}, {"matrix": "bt601", "range": "limited"}),
        ("mp4", {}, {"color_range": 2}, {"matrix": "bt601", "range": "full"}),
        ("mkv", {}, {"color_range": 2}, {"range": "full"}),
        ("mp4", {}, {"colorspace": 1}, {"matrix": "bt709", "range": "limited"}),
        ("mp4", {}, {"colorspace": 9, "color_trc": 14, "color_range": 2}, {"range": "full"}),
        ("mkv", {}, {"colorspace": 1, "color_range": 2}, {"matrix": "bt709", "range": "full"}),
        ("mp4", {}, {"sample_aspect_ratio": Fraction(3, 2)}, {"pixel_aspect": 1.5}),
        ("avi", {"codec": "mjpeg", "pix_fmt": "yuvj420p"}, {}, {"range": "full"}),
        ("webm", {"codec": "libvpx-vp9"}, {"color_range": 2}, {"range": "full"}),
        ("mp4", TEN_BITS, {**HDR, "color_trc": 18, **x265()}, {"transfer": "hlg"}),
        ("mp4", TEN_BITS, {**HDR, "color_trc": 16, **x265(MASTERING)}, {"peak_nits": 4000}),
        ("mkv", TEN_BITS, {**HDR, "color_trc": 16, **x265("max-cll=600,200")}, {"peak_nits": 600}),
    ],
    ids=str,
)
def test_the_files_tags_are_honoured_alike(tmp_path, suffix, encoding, tags, expected):
    def tag(stream):
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)

    path = media.video(
        tmp_path / f"v.{suffix}", [media.quadrants(64, 64)] * 5, prepare=tag, **encoding
    )
    (image, seen), (_, reference) = first(gstreamer(path)), first(neat.VideoFile(path))
    for name, value in expected.items():
        assert getattr(image, name) == (
            value if isinstance(value, str) else pytest.approx(value, 0.02)
        )
    assert np.abs(seen - reference).max() < 2.5  # JPEG decoders round differently.


def test_an_untagged_4k_stream_is_not_taken_for_bt2020():
    """GStreamer guesses that. Players, and VideoFile, take BT.709."""
    caps = "video/x-raw,format=I420,width=64,height=2160"
    untagged = f'videotestsrc ! {caps} ! capssetter caps="video/x-raw,colorimetry=2:0:0:0"'
    image, _ = first(neat.GstSource(untagged, allow_cpu_fallback=True))
    assert (image.matrix, image.assumed) == ("bt709", ("matrix",))


def test_a_crop_is_read_in_place(tmp_path):
    path = media.video(tmp_path / "v.mp4", media.noise(3))
    cropped = gstreamer(path, "qtdemux ! avdec_h264 ! videocrop left=6 top=4 right=10 bottom=8")
    with neat.zero_copy():
        frames = [sample.frame for sample in neat.Pipeline(cropped)]
    for frame, whole in zip(frames, neat.Pipeline(neat.VideoFile(path)), strict=True):
        luma, *chroma = whole.frame.map().planes
        expected = [luma[4:-8, 6:-10], *(plane[2:-4, 3:-5] for plane in chroma)]
        assert all(map(np.array_equal, frame.map().planes, expected))
