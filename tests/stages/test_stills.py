"""Pictures and animations reach a model as a viewer shows them."""

import io
import os
import struct
import sys

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms, ImageOps, PngImagePlugin
from support import media

import neatctl as neat

PICTURE = Image.fromarray(media.quadrants())
COLOURS = [media.RED, media.GREEN, media.BLUE]


def seen(path, size=(64, 48), **options):
    stage = neat.Preprocess(size=size, dtype="uint8", layout="NHWC")
    samples = neat.Pipeline(neat.VideoFile(path, **options), stage)
    return [np.array(sample.tensors[0])[0].astype(int) for sample in samples]


def error(picture, reference):
    return np.abs(picture - np.asarray(reference))[12::24, 12::24].max()


def save(path, picture, **options):
    pillow_heif.register_heif_opener()
    picture.save(path, **options)
    return path


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        *[(f"p.{kind}", "RGB", {}) for kind in ("jpg", "png", "bmp", "webp", "avif", "ppm", "tga")],
        ("p.heic", "RGB", {"tile_size": 64}),
        ("p.tif", "RGB", {"compression": "jpeg"}),
        ("p.jpg", "CMYK", {}),
        ("p.tif", "CMYK", {}),
        ("p.png", "P", {}),
        ("p.gif", "P", {}),
        ("no suffix", "RGB", {"format": "JPEG"}),
        ("p.mp4", "RGB", {"format": "PNG"}),
        ("p.mpo", "RGB", {"save_all": True, "append_images": [PICTURE.rotate(180)]}),
    ],
)
def test_each_kind_gives_its_pixels(tmp_path, name, mode, options):
    large = PICTURE.resize((192, 144), Image.NEAREST)
    stored = large.quantize() if mode == "P" else large.convert(mode)
    (picture,) = seen(save(tmp_path / name, stored, **options))
    assert error(picture, PICTURE) <= 6


@pytest.mark.parametrize("kind", ["jpg", "png", "tif", "webp", "avif", "heic"])
def test_every_exif_orientation_is_made_upright(tmp_path, kind):
    for orientation in range(1, 9):
        stored = PICTURE.copy()
        stored.getexif()[274] = orientation
        upright = ImageOps.exif_transpose(stored)
        path = save(tmp_path / f"p.{kind}", stored, exif=stored.getexif().tobytes())
        assert error(*seen(path, upright.size), upright) <= 6, orientation


def test_the_users_rotation_overrides_exif(tmp_path):
    exif = Image.Exif()
    exif[274] = 3
    assert error(*seen(save(tmp_path / "p.png", PICTURE, exif=exif), rotation=0), PICTURE) == 0


def swapped_profile():
    """sRGB, with the red and the blue primaries exchanged."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")


@pytest.mark.parametrize("kind", ["jpg", "png", "tif", "webp"])
def test_an_icc_profile_is_applied_unless_it_is_damaged(tmp_path, kind):
    path = save(tmp_path / f"p.{kind}", PICTURE, icc_profile=swapped_profile())
    assert error(*seen(path), media.quadrants()[..., ::-1]) <= 6
    assert error(*seen(save(path, PICTURE, icc_profile=b"not a profile")), PICTURE) <= 6


@pytest.mark.parametrize(
    ("mode", "colour", "options", "shown"),
    [
        ("RGBA", (0, 0, 0, 0), {}, (255, 255, 255)),
        ("RGBA", (255, 0, 0, 128), {}, (255, 127, 127)),
        ("LA", (0, 64), {}, (191, 191, 191)),
        ("P", 0, {"transparency": 0}, (255, 255, 255)),
        ("RGB", (1, 2, 3), {"transparency": (1, 2, 3)}, (255, 255, 255)),
        ("I;16", 1000, {"transparency": 1000}, (255, 255, 255)),
        ("1", 1, {}, (255, 255, 255)),
        ("L", 16, {}, (16, 16, 16)),
    ],
)
def test_transparency_is_over_white(tmp_path, mode, colour, options, shown):
    path = save(tmp_path / "p.png", Image.new(mode, (64, 48), colour), **options)
    assert error(*seen(path), media.solid(shown)) <= 1


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        *[(kind, np.uint16(90 * 257)) for kind in ("png", "tif", "pgm")],
        ("tif", np.float32(90 / 255)),
    ],
)
def test_deep_grey_is_scaled_and_not_clipped(tmp_path, kind, value):
    path = save(tmp_path / f"p.{kind}", Image.fromarray(np.full((48, 64), value)))
    assert error(*seen(path), media.solid(90)) == 0


def test_values_with_no_white_are_refused(tmp_path):
    path = save(tmp_path / "depth.tif", Image.fromarray(np.full((48, 64), 7.5, np.float32)))
    with pytest.raises(neat.SourceError, match="nothing says which is white"):
        seen(path)


def animation(path, pictures, **options):
    first, *rest = map(Image.fromarray, pictures)
    return save(path, first, save_all=True, append_images=rest, **options)


@pytest.mark.parametrize("kind", ["gif", "png", "webp", "avif"])
def test_an_animation_gives_each_frame_at_its_time(tmp_path, kind):
    pictures = [media.solid(colour) for colour in COLOURS]
    path = animation(tmp_path / f"a.{kind}", pictures, duration=[40, 200, 40])
    assert max(map(error, seen(path), pictures)) <= 6
    assert [sample.pts for sample in neat.Pipeline(neat.VideoFile(path))] == [0, 0.04, 0.24]


def test_a_tiff_gives_each_page(tmp_path):
    path = animation(tmp_path / "a.tif", [media.solid(colour) for colour in COLOURS])
    assert [tuple(picture[0, 0]) for picture in seen(path)] == COLOURS


@pytest.mark.parametrize(
    ("name", "kind"), [("v.mjpeg", "JPEG"), ("frames", "PNG"), ("v.ppm", "PPM")]
)
def test_pictures_end_to_end_are_a_video(tmp_path, name, kind):
    with (tmp_path / name).open("wb") as file:
        for colour in COLOURS:
            Image.fromarray(media.solid(colour)).save(data := io.BytesIO(), kind)
            file.write(data.getvalue())
    assert len(seen(tmp_path / name)) == 3


@pytest.mark.parametrize("kind", ["jpg", "png", "gif", "webp", "bmp", "tif", "avif", "heic"])
def test_a_picture_that_is_cut_short_is_refused(tmp_path, kind):
    path = save(tmp_path / f"p.{kind}", Image.fromarray(media.noise(1)[0]))
    fds = os.listdir("/proc/self/fd")
    for tenths in (9, 5, 1):
        os.truncate(path, path.stat().st_size * tenths // 10)
        with pytest.raises(neat.SourceError, match=path.name):
            seen(path)
    assert os.listdir("/proc/self/fd") == fds


@pytest.mark.parametrize(
    ("kind", "start"), [("gif", b"\x21\xf9\x04"), ("png", struct.pack(">I", 26) + b"fcTL")]
)
def test_an_animation_that_is_cut_between_frames_says_so(tmp_path, kind, start):
    path = animation(tmp_path / f"a.{kind}", [media.solid(c) for c in COLOURS], duration=40)
    os.truncate(path, path.read_bytes().rindex(start))
    with pytest.raises(neat.SourceError, match="cut short"):
        seen(path)


def test_heic_without_its_package_names_the_extra(tmp_path, monkeypatch):
    path = save(tmp_path / "p.heic", PICTURE)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(neat.UnsupportedError, match=r"\[heif\]"):
        seen(path)


@pytest.mark.parametrize("kind", ["png", "heic", "avif"])
def test_an_hdr_picture_is_tagged_for_tone_mapping(tmp_path, kind):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"cICP", bytes([9, 16, 0, 1]))
    path = save(tmp_path / f"p.{kind}", PICTURE, pnginfo=chunks, transfer_characteristics=16)
    if kind == "avif":
        path.write_bytes(path.read_bytes().replace(b"nclx\0\1\0\x0d", b"nclx\0\x09\0\x10"))
    (sample,) = neat.Pipeline(neat.VideoFile(path))
    assert sample.frame.image.transfer == "pq"


@pytest.mark.parametrize(("suffix", "codec"), [("dpx", "dpx"), ("pam", "pam"), ("ljpg", "ljpeg")])
def test_ffmpeg_reads_the_kinds_that_pillow_lacks(tmp_path, suffix, codec):
    pix_fmt = "bgr24" if codec == "ljpeg" else "rgb24"
    path = media.video(tmp_path / f"p.{suffix}", [media.quadrants()], codec, pix_fmt)
    assert error(*seen(path), PICTURE) == 0


def test_a_picture_reaches_a_device_by_a_recorded_copy(tmp_path):
    device = media.Custom(engine="dsp", kind="device", cpu="none")
    pipe = neat.Pipeline(neat.VideoFile(save(tmp_path / "p.png", PICTURE)), device)
    assert "Pillow" in pipe.plan().steps[0].contract.settings["why"]
    with neat.ConversionTraceCollector() as trace:
        assert len(list(pipe)) == trace.transfers == 1
