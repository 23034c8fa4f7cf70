"""Transparency, wide gamuts and uncommon colour tags come out as in a viewer, or are refused."""

import struct

import av
import numpy as np
import pillow_heif
import pytest
from PIL import Image, PngImagePlugin
from support import media

import neatctl as neat

ORANGE = (200, 120, 70)
D65 = 0.3127, 0.3290
CHROMATICITIES = {
    1: ((0.64, 0.33), (0.30, 0.60), (0.15, 0.06)),
    9: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)),
    12: ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060)),
}


def in_srgb(colour, primaries):
    def to_xyz(code):
        xyz = np.array([(x / y, 1, (1 - x - y) / y) for x, y in (*CHROMATICITIES[code], D65)]).T
        return xyz[:, :3] * np.linalg.solve(xyz[:, :3], xyz[:, 3])

    light = ((np.divide(colour, 255) + 0.055) / 1.055) ** 2.4
    return 255 * (
        1.055 * np.linalg.solve(to_xyz(1), to_xyz(primaries) @ light) ** (1 / 2.4) - 0.055
    )


def seen(path, size=(64, 48), **options):
    stage = neat.Preprocess(size=size, dtype="uint8", layout="NHWC")
    samples = neat.Pipeline(neat.VideoFile(path, **options), stage)
    return [np.array(sample.tensors[0])[0].astype(int) for sample in samples]


def tagged(path, **tags):
    def tag(stream):
        for name, value in tags.items():
            setattr(stream, name, value)

    return media.video(path, [media.solid(ORANGE)] * 2, prepare=tag)


def with_alpha(path, codec, pix_fmt, *alphas):
    """A frame for each pair of alphas: orange, with one at the left and one at the right."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, width=64, height=48, pix_fmt=pix_fmt)
        stream.options = {"auto-alt-ref": "0"} if codec == "libvpx" else {}
        for pair in alphas:
            alpha = np.broadcast_to(np.repeat(np.uint8(pair), 32), (48, 64))
            pixels = np.dstack([media.solid(ORANGE), alpha])
            frame = av.VideoFrame.from_ndarray(pixels, format="rgba")
            container.mux(stream.encode(frame.reformat(format=pix_fmt)))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize(
    ("name", "codec", "pix_fmt"),
    [
        ("v.mov", "qtrle", "argb"),
        ("v.mov", "prores_ks", "yuva444p10le"),
        ("v.mkv", "ffv1", "yuva420p"),
        ("v.webm", "libvpx-vp9", "yuva420p"),
        ("v.webm", "libvpx", "yuva420p"),
    ],
)
def test_a_transparent_video_is_shown_over_white(tmp_path, name, codec, pix_fmt):
    alphas = (255, 255), (0, 255), (255, 102), (255, 255)
    pictures = seen(with_alpha(tmp_path / name, codec, pix_fmt, *alphas))
    for picture, pair in zip(pictures, alphas, strict=True):
        expected = 255 - np.outer(pair, np.subtract(255, ORANGE)) / 255
        assert picture[24, [8, 56]] == pytest.approx(expected, abs=5)


@pytest.mark.parametrize("alpha", [0, 255])
def test_an_alpha_that_is_opaque_or_unset_costs_no_copy(tmp_path, alpha):
    path = with_alpha(tmp_path / "v.avi", "rawvideo", "bgra", (alpha, alpha))
    with neat.zero_copy():
        assert tuple(seen(path)[0][0, 0]) == ORANGE


@pytest.mark.parametrize("primaries", [9, 12])
def test_a_wide_gamut_becomes_srgb_by_a_recorded_conversion(tmp_path, primaries):
    path = tagged(tmp_path / "v.mp4", color_primaries=primaries, color_trc=1)
    with neat.zero_copy():
        stored = seen(path, transfer="sdr")[0][0, 0]
    assert stored == pytest.approx(ORANGE, abs=3)
    with neat.ConversionTraceCollector() as trace:
        assert seen(path)[1][-1, -1] == pytest.approx(in_srgb(stored, primaries), abs=1)
    assert [record.bytes_copied for record in trace.records] == [64 * 48 * 3] * 2


@pytest.mark.parametrize("primaries", [9, 11, 12])
def test_a_converted_frame_keeps_its_greys_and_its_shape(tmp_path, primaries):
    def tag(stream):
        stream.color_primaries = primaries

    ramp = np.broadcast_to(np.arange(256, dtype=np.uint8)[None, :, None], (48, 256, 3))
    path = media.video(tmp_path / "v.mkv", [ramp], "ffv1", "bgr0", prepare=tag)
    (sample,) = neat.Pipeline(neat.VideoFile(path, rotation=90, mirror=True, pixel_aspect=2))
    image = sample.frame.image
    assert (image.format, image.rotation, image.mirror, image.pixel_aspect) == ("RGB", 90, True, 2)
    assert np.array_equal(sample.frame.map().planes[0], ramp)


def test_borrowing_a_frame_of_a_wide_gamut_needs_the_callers_word():
    frame = av.VideoFrame(16, 16, "yuv420p")
    frame.color_primaries = 12
    with pytest.raises(neat.UnsupportedError, match=r'Display P3.*transfer="sdr"'):
        neat.Tensor.borrow(frame)
    assert neat.Tensor.borrow(frame, transfer="sdr").image.format == "I420"


@pytest.mark.parametrize("kind", ["png", "heic", "avif"])
def test_a_picture_that_states_its_primaries_by_a_code_becomes_srgb(tmp_path, kind):
    pillow_heif.register_heif_opener()
    chunks, path = PngImagePlugin.PngInfo(), tmp_path / f"p.{kind}"
    chunks.add(b"cICP", bytes([9, 13, 0, 1]))
    Image.fromarray(media.solid(ORANGE)).save(path, pnginfo=chunks, color_primaries=9, quality=95)
    if kind == "avif":
        path.write_bytes(path.read_bytes().replace(b"nclx\0\1", b"nclx\0\x09"))
    assert seen(path)[0][0, 0] == pytest.approx(in_srgb(ORANGE, 9), abs=4)


@pytest.mark.parametrize(
    ("tags", "cause", "override"),
    [
        ({"colorspace": 8}, "YCgCo.*--matrix", {"matrix": "bt601"}),
        ({"colorspace": 14}, "ICtCp.*--matrix", {"matrix": "bt601"}),
        ({"color_trc": 8}, "linear.*--transfer", {"transfer": "sdr"}),
    ],
)
def test_a_colour_tag_that_cannot_be_applied_is_refused(tmp_path, tags, cause, override):
    path = tagged(tmp_path / "v.mp4", **tags)
    with pytest.raises(neat.SourceError, match=cause):
        seen(path)
    with av.open(str(path)) as container, pytest.raises(neat.UnsupportedError, match=cause):
        neat.Tensor.borrow(next(container.decode(video=0)))
    assert seen(path, **override)[0][0, 0] == pytest.approx(ORANGE, abs=3)


@pytest.mark.parametrize(
    ("profile", "compatibility", "is_read"), [(5, 0, False), (10, 0, False), (8, 2, True)]
)
def test_dolby_vision_needs_a_base_layer_in_plain_colours(
    tmp_path, profile, compatibility, is_read
):
    path = tagged(tmp_path / "v.mp4")
    data = bytearray(path.read_bytes())
    # In place of the box for the bit rate: a version, the profile, its flags and its compatibility.
    record = 1, 0, profile << 9 | 0b1101, compatibility << 4
    struct.pack_into(">4sBBHB7x", data, data.rindex(b"btrt"), b"dvcC", *record)
    path.write_bytes(data)
    if is_read:
        assert len(seen(path)) == 2
    else:
        with pytest.raises(neat.SourceError, match=f"Dolby Vision of profile {profile}"):
            seen(path)
