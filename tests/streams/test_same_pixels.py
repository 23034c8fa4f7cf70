"""GstSource and VideoFile show a model the same picture for the same file."""

import sys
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


def gstreamer(path, description="decodebin", **options):
    properties = {"filesrc": {"location": path}}
    return neat.GstSource(f"filesrc ! {description}", properties=properties, **options)


@pytest.mark.parametrize(
    ("suffix", "encoding", "tags", "expected"),
    [
        ("mp4", {}, {}, {"matrix": "bt601", "range": "limited"}),
        ("mp4", {}, {"color_range": 2}, {"matrix": "bt601", "range": "full"}),
        ("mkv", {}, {"color_range": 2}, {"range": "full"}),
        ("mp4", {}, {"colorspace": 1}, {"matrix": "bt709", "range": "limited"}),
        ("mp4", {}, {**HDR, "color_trc": 14, "color_range": 2}, {"range": "full"}),
        ("mkv", {}, {**HDR, "color_trc": 1}, {"primaries": "bt2020"}),
        ("mp4", {}, {"colorspace": 9, "color_trc": 14}, {"primaries": "bt709"}),
        ("mp4", {}, {"colorspace": 1, "color_primaries": 12}, {"primaries": "display-p3"}),
        ("mkv", {}, {"colorspace": 1, "color_primaries": 11}, {"primaries": "dci-p3"}),
        (
            "mp4",
            TEN_BITS,
            {"colorspace": 1, "color_primaries": 1, "color_trc": 18, **x265()},
            {"primaries": "bt709"},
        ),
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


@pytest.mark.parametrize(
    ("name", "codec", "tags", "primaries"),
    [
        ("v.mp4", "libx264", {}, "bt709"),
        ("v.mp4", "libx264", {**HDR, "color_trc": 14}, "bt2020"),
        ("v.webm", "libvpx-vp9", {}, "bt709"),
        ("v.webm", "libvpx", {}, "bt709"),
        ("v.webm", "libvpx-vp9", {"colorspace": 1}, "bt709"),
        ("v.avi", "mpeg4", {}, "bt709"),
    ],
    ids=str,
)
def test_a_4k_file_has_bt2020_primaries_only_if_it_says_so(tmp_path, name, codec, tags, primaries):
    def tag(stream):
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)

    path = media.video(
        tmp_path / name, [media.quadrants(2160, 2160)[:, :64]] * 2, codec, prepare=tag
    )
    image, _ = first(gstreamer(path, allow_cpu_fallback=True))
    assert (image.height, image.primaries) == (2160, primaries)
    assert image.matrix == primaries


@pytest.mark.parametrize(
    ("name", "codec", "pix_fmt"),
    [
        ("v.mov", "qtrle", "argb"),
        ("v.mov", "prores_ks", "yuva444p10le"),
        ("v.mkv", "ffv1", "yuva420p"),
        ("v.webm", "libvpx-vp9", "yuva420p"),
    ],
)
def test_transparency_is_refused_and_the_way_out_works(tmp_path, name, codec, pix_fmt):
    path = media.with_alpha(tmp_path / name, codec, pix_fmt, (0, 102), (0, 102))
    with pytest.raises(neat.NeatError, match=r"transparent.*compositor background=white"):
        first(gstreamer(path, allow_cpu_fallback=True))
    over_white = "decodebin ! compositor background=white"
    _, seen = first(gstreamer(path, over_white, allow_cpu_fallback=True))
    assert np.abs(seen - first(neat.VideoFile(path))[1])[..., 16, [4, 28]].max() < 4


def test_alpha_can_be_ignored(tmp_path):
    path = media.with_alpha(tmp_path / "v.mov", "qtrle", "argb", (0, 102), (0, 102))
    as_padding = "decodebin ! videoconvert ! video/x-raw,format=BGRx"
    _, seen = first(gstreamer(path, as_padding, allow_cpu_fallback=True))
    assert seen[0, :, 16, 4] == pytest.approx(media.ORANGE, abs=1)


@pytest.mark.parametrize(
    ("format", "colour"), [("BGRA", 0xFF102030), ("ARGB", 0x00102030), ("BGRx", 0x80102030)]
)
def test_a_fourth_byte_that_is_opaque_unset_or_padding_is_ignored(format, colour):
    solid = f"videotestsrc pattern=solid-color foreground-color={colour}"
    _, seen = first(
        neat.GstSource(f"{solid} ! video/x-raw,format={format}", allow_cpu_fallback=True)
    )
    assert seen[0, :, 16, 16] == pytest.approx((0x10, 0x20, 0x30), abs=1)


def test_a_crop_is_read_in_place(tmp_path):
    path = media.video(tmp_path / "v.mp4", media.noise(3))
    cropped = gstreamer(path, "qtdemux ! avdec_h264 ! videocrop left=6 top=4 right=10 bottom=8")
    with neat.zero_copy():
        frames = [sample.frame for sample in neat.Pipeline(cropped)]
    for frame, whole in zip(frames, neat.Pipeline(neat.VideoFile(path)), strict=True):
        luma, *chroma = whole.frame.map().planes
        expected = [luma[4:-8, 6:-10], *(plane[2:-4, 3:-5] for plane in chroma)]
        assert all(map(np.array_equal, frame.map().planes, expected))


def turned(path, turns=0, mirror=True):
    def tag(stream):
        stream.set_display_rotation(90 * turns, hflip=mirror)

    return media.video(path, [media.quadrants()] * 3, prepare=tag)


def with_clap(path, left=10, top=4, width=40, height=30, **encoding):
    media.video(path, media.noise(3), **encoding)
    centre = 2 * left + width - 64, 2, 2 * top + height - 48, 2
    media.add_to_sample_entry(path, b"clap", width, 1, height, 1, *centre)
    return path


@pytest.mark.parametrize("name", ["a b%.mp4", "v.mkv"])
@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_the_containers_orientation_is_honoured_alike(tmp_path, name, turns, mirror):
    path = turned(tmp_path / name, turns, mirror)
    image, reference = first(neat.VideoFile(path))
    assert image.mirror == mirror
    for source in gstreamer(path), neat.GstSource(path.as_uri()):
        assert np.abs(first(source)[1] - reference).max() < 2.5


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv422p10le"])
@pytest.mark.parametrize("after", ["", "! identity drop-allocation=true"])
@pytest.mark.parametrize("crop", [(10, 4, 40, 30), (3, 1, 61, 47)])
def test_the_containers_crop_is_honoured_alike(tmp_path, crop, after, pix_fmt):
    path = with_clap(tmp_path / "v.mp4", *crop, pix_fmt=pix_fmt)
    source = gstreamer(path, f"decodebin {after}", allow_cpu_fallback=bool(after))
    for ours, theirs in zip(
        neat.Pipeline(source), neat.Pipeline(neat.VideoFile(path)), strict=True
    ):
        assert (ours.frame.image.width, ours.frame.image.height) == crop[2:]
        assert all(map(np.array_equal, ours.frame.map().planes, theirs.frame.map().planes))


@pytest.mark.parametrize(
    ("make", "after", "words"),
    [
        (lambda path: turned(path, 1), "videoflip method=clockwise", "mirror.*videoflip"),
        (with_clap, "videocrop left=2", "crop.*videocrop"),
        (with_clap, "videoscale ! video/x-raw,width=32,height=24", "crop.*32x24"),
    ],
)
def test_a_mirror_or_a_crop_is_refused_once_the_picture_has_changed(tmp_path, make, after, words):
    source = gstreamer(make(tmp_path / "v.mp4"), f"decodebin ! {after}", allow_cpu_fallback=True)
    with pytest.raises(neat.SourceError, match=f"{words}.*VideoFile"):
        first(source)


@pytest.mark.parametrize(
    ("make", "after"),
    [
        (lambda path: turned(path.with_suffix(".mkv"), 1, mirror=False), "videorate"),
        (lambda path: turned(path.with_suffix(".mkv"), 1, mirror=False), "videocrop left=0"),
        (lambda path: turned(path, 1), "videobalance"),
        (with_clap, "videorate"),
        (with_clap, "deinterlace"),
    ],
)
def test_the_tags_hold_after_an_effect_that_leaves_them_true(tmp_path, make, after):
    path = make(tmp_path / "v.mp4")
    ours, _ = first(gstreamer(path, f"decodebin ! {after}", allow_cpu_fallback=True))
    theirs, _ = first(neat.VideoFile(path))
    for name in "width", "height", "rotation", "mirror":
        assert getattr(ours, name) == getattr(theirs, name)


def test_an_orientation_that_the_description_states_stands(tmp_path):
    stated = "decodebin ! taginject tags=image-orientation=flip-rotate-180"
    image, _ = first(gstreamer(turned(tmp_path / "v.mp4"), stated))
    assert (image.rotation, image.mirror) == (180, True)


def test_dolby_vision_with_no_plain_base_layer_is_refused(tmp_path):
    path = media.video(tmp_path / "v.mp4", media.noise(2))
    media.add_to_sample_entry(path, b"dvcC", 1 << 24 | 5 << 9 | 0b1101, 0, 0)
    with pytest.raises(neat.SourceError, match="Dolby Vision of profile 5"):
        first(gstreamer(path))


def test_a_file_is_read_without_pyav(tmp_path, monkeypatch):
    path = turned(tmp_path / "v.mp4", 1, mirror=False)
    monkeypatch.setitem(sys.modules, "av", None)
    assert first(gstreamer(path))[0].rotation == 270
