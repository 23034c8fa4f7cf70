"""Transparency, wide gamuts and uncommon colour tags come out as in a viewer, or are refused."""

import struct

import av
import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image, PngImagePlugin
from support import media

import neatctl as neat

ORANGE = media.ORANGE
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
    pictures = seen(media.with_alpha(tmp_path / name, codec, pix_fmt, *alphas))
    for picture, pair in zip(pictures, alphas, strict=True):
        expected = 255 - np.outer(pair, np.subtract(255, ORANGE)) / 255
        assert picture[24, [8, 56]] == pytest.approx(expected, abs=5)


@pytest.mark.parametrize("alpha", [0, 255])
def test_an_alpha_that_is_opaque_or_unset_costs_no_copy(tmp_path, alpha):
    path = media.with_alpha(tmp_path / "v.avi", "rawvideo", "bgra", (alpha, alpha))
    with neat.zero_copy():
        assert tuple(seen(path)[0][0, 0]) == ORANGE


@pytest.mark.parametrize("primaries", [9, 12])
def test_a_wide_gamut_becomes_srgb_with_no_copy(tmp_path, primaries):
    path = tagged(tmp_path / "v.mp4", color_primaries=primaries, color_trc=1)
    with neat.zero_copy():
        stored = seen(path, transfer="sdr")[0][0, 0]
        assert stored == pytest.approx(ORANGE, abs=3)
        assert seen(path, primaries="bt709")[0][0, 0] == pytest.approx(stored, abs=0)
        assert seen(path)[1][-1, -1] == pytest.approx(in_srgb(stored, primaries), abs=2)


@pytest.mark.parametrize("primaries", ["bt2020", "display-p3", "dci-p3"])
def test_a_wide_gamut_keeps_its_greys(primaries):
    ramp = np.repeat(np.arange(256, dtype=np.uint8), 3).reshape(1, 256, 3)
    out = np.empty_like(ramp)
    neat.preprocess(neat.Tensor.borrow(ramp, "RGB", primaries=primaries), out)
    assert out == pytest.approx(ramp.astype(int), abs=1)


def test_a_borrowed_frame_has_its_primaries_unless_they_are_overridden():
    frame = av.VideoFrame(16, 16, "yuv420p")
    frame.color_primaries = 12
    assert neat.Tensor.borrow(frame).image.primaries == "display-p3"
    assert neat.Tensor.borrow(frame).clone().image.primaries == "display-p3"
    assert neat.Tensor.borrow(frame, primaries="DCI-P3").image.primaries == "dci-p3"
    assert neat.Tensor.borrow(frame, transfer="sdr").image.primaries == "bt709"
    assert neat.Tensor.borrow(frame, transfer="hlg").image.primaries == "bt2020"


def test_a_wide_gamut_is_annotated_and_written_in_its_true_colours(tmp_path):
    path, copy = tagged(tmp_path / "v.mp4", color_primaries=9), tmp_path / "copy.mp4"
    stages = neat.VideoFile(path), neat.Annotate(), neat.VideoWriter(copy)
    assert {sample.frame.image.primaries for sample in neat.Pipeline(*stages)} == {"bt2020"}
    assert seen(copy)[0][-1, -1] == pytest.approx(in_srgb(ORANGE, 9), abs=6)


@pytest.mark.parametrize("kind", ["png", "heic", "avif"])
def test_a_picture_that_states_its_primaries_by_a_code_becomes_srgb(tmp_path, kind):
    pillow_heif.register_heif_opener()
    chunks, path = PngImagePlugin.PngInfo(), tmp_path / f"p.{kind}"
    chunks.add(b"cICP", bytes([9, 13, 0, 1]))
    Image.fromarray(media.solid(ORANGE)).save(path, pnginfo=chunks, color_primaries=9, quality=95)
    if kind == "avif":
        path.write_bytes(path.read_bytes().replace(b"nclx\0\1", b"nclx\0\x09"))
    assert seen(path)[0][0, 0] == pytest.approx(in_srgb(ORANGE, 9), abs=4)


def test_a_pngs_gamma_and_chromaticities_leave_its_values_as_training_reads_them(tmp_path):
    chunks, path = PngImagePlugin.PngInfo(), tmp_path / "p.png"
    chunks.add(b"gAMA", struct.pack(">I", 100000))
    chunks.add(b"cHRM", struct.pack(">8I", 31270, 32900, 70800, 29200, 17000, 79700, 13100, 4600))
    Image.fromarray(media.solid(ORANGE)).save(path, pnginfo=chunks)
    assert seen(path)[0][0, 0] == pytest.approx(cv2.imread(str(path))[0, 0, ::-1], abs=0.5)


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
