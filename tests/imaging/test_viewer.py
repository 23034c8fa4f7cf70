"""Pixel aspect, HDR, crop_pct and bicubic, against standards and other programs."""

import pickle
from fractions import Fraction

import av
import numpy as np
import pytest
from imaging import hdr
from PIL import Image

import neatctl as neat
from neatctl.memory.image import image_tags

TAGS = {"pixel_aspect": Fraction(64, 45), "transfer": "pq", "peak_nits": 1000}


def shown(image, width, height, **options):
    out = np.empty((1, height, width, 3), np.uint8)
    neat.preprocess(image, out, **options)
    return out[0].astype(int)


@pytest.mark.parametrize("aspect", [Fraction(64, 45), 4320 / 4739, 1 / 64])
def test_the_tags_survive_a_channel_and_pickling(segment, name, aspect):
    image = segment.image(64, 48, "P010", **TAGS | {"pixel_aspect": aspect})
    assert image.image.pixel_aspect == pytest.approx(aspect, rel=1e-5)
    assert (image.image.transfer, image.image.peak_nits) == ("pq", 1000)
    assert image_tags(pickle.loads(pickle.dumps(image)).image) == image_tags(image.image)
    with neat.Channel.publisher(name) as publisher, neat.Channel.subscriber(name) as subscriber:
        publisher.wait_for_subscribers(1, timeout=30)
        publisher.send(image)
        assert subscriber.recv(timeout=30).image == image.image


@pytest.mark.parametrize(
    ("formats", "transfer"), [((), "pq"), (("RGB",), "sdr"), (("GRAY8",), "sdr")]
)
def test_a_planners_copy_shows_what_the_frame_did(formats, transfer):
    frame = neat.Tensor.borrow(np.full((72, 64), 128, np.uint8), "NV12", **TAGS)
    seen = []

    class Camera(neat.Source):
        def samples(self):
            yield neat.Sample(frame=frame.share())

    class Device(neat.Stage):
        def contract(self, context):
            return neat.MemoryContract(reads=["frame"], formats=formats, stride=256)

        def process(self, sample, outputs):
            assert not sample.frame.borrowed
            seen.append((sample.frame.image.transfer, shown(sample.frame, 32, 32)))

    list(neat.Pipeline(Camera(), Device()))

    [(copied, pixels)] = seen
    assert copied == transfer
    assert abs(pixels - shown(frame, 32, 32)).max() <= 1


@pytest.mark.parametrize("rotation", [0, 90])
@pytest.mark.parametrize(("fit", "diameter"), [("letterbox", 40), ("crop", 80)])
def test_a_circle_of_wide_pixels_is_round(rotation, fit, diameter):
    y, x = np.mgrid[:100, :100] + 0.5
    pixels = np.where(np.hypot(2 * (x - 45), y - 50) < 40, 255, 0).astype(np.uint8)
    image = neat.Tensor.borrow(pixels, "GRAY8", pixel_aspect=2, rotation=rotation)
    out = np.empty((100, 100), np.uint8)
    affine = neat.preprocess(image, out, fit=fit, pad=0)
    rows, columns = np.nonzero(out > 127)
    assert (np.ptp(rows) + 1, np.ptp(columns) + 1) == pytest.approx((diameter,) * 2, abs=2)
    centre = affine.to_source((columns.mean() + 0.5, rows.mean() + 0.5))
    assert centre == pytest.approx((45, 50), abs=1)


@pytest.mark.parametrize(("format", "dtype"), [("I420", "u1"), ("I010", "u2")])
@pytest.mark.parametrize("left", [1, 3, 13])
def test_planes_may_start_at_any_sample(format, dtype, left):
    rng = np.random.default_rng(left)
    whole = [rng.integers(0, 256, (n, 2 * n + 20), dtype) for n in (40, 20, 20)]
    cropped = [plane[:, left : left + 2 * len(plane)] for plane in whole]
    images = (neat.Tensor.borrow(p, format) for p in (cropped, [p.copy() for p in cropped]))
    np.testing.assert_array_equal(*(shown(image, 33, 33) for image in images))


@pytest.mark.parametrize("source", [(640, 427), (333, 500), (97, 61), (300, 300)])
@pytest.mark.parametrize(("side", "shorter"), [(224, 256), (64, 80), (96, 96), (112, 117)])
@pytest.mark.parametrize("rotation", [0, 90, 180])
def test_crop_pct_with_bicubic_is_pillows_resize_and_crop(source, side, shorter, rotation):
    pixels = np.random.default_rng(0).integers(0, 256, (*source[::-1], 3), np.uint8)
    width, height = (int(shorter * length / min(source)) for length in source)
    left, top = (width - side) // 2, (height - side) // 2
    theirs = Image.fromarray(pixels).resize((width, height), Image.Resampling.BICUBIC)
    theirs = theirs.crop((left, top, left + side, top + side))
    image = neat.Tensor.borrow(np.rot90(pixels, rotation // 90).copy(), "RGB", rotation=rotation)
    ours = shown(image, side, side, crop_pct=side / shorter, interpolation="bicubic")
    assert abs(ours - theirs).max() <= 2
    assert (ours == theirs).mean() > 0.98  # One exact pass would give about 0.8.


@pytest.mark.parametrize("transfer", ["pq", "hlg"])
def test_the_light_is_that_which_ffmpeg_decodes(transfer):
    """Its colorimetric intent keeps light as it is, and encodes it with a plain gamma of 2.4."""
    if av.library_versions["libswscale"] < (9,):
        pytest.skip("this FFmpeg has no colour management")
    nits = np.geomspace(2, 80, 64)[None, :, None] * np.ones((4, 1, 3))
    frame = hdr_frame(nits, transfer)
    frame.colorspace, frame.color_primaries, frame.color_range = 9, 9, 1
    frame.color_trc = {"pq": 16, "hlg": 18}[transfer]
    graph = av.filter.Graph()
    graph.link_nodes(
        graph.add_buffer(width=64, height=4, format=frame.format, time_base=Fraction(1)),
        graph.add("scale", "out_transfer=bt709:out_primaries=bt709:intent=relative_colorimetric"),
        graph.add("format", "rgb24"),
        graph.add("buffersink"),
    ).configure()
    graph.push(frame)
    light = (graph.pull().to_ndarray() / 255) ** 2.4
    ours = shown(neat.Tensor.borrow(frame, transfer=transfer, peak_nits=1000), 64, 4)
    assert abs(ours - 255 * hdr.encode(light)).max() <= 3


def test_the_reference_has_the_levels_that_the_standards_state():
    """BT.2408's table of reference levels: an 18% grey card, and diffuse white."""
    assert hdr.pq_eotf(np.array([0.38, 0.58, 1])) == pytest.approx([26, 203, 10000], rel=0.02)
    greys = np.outer([0.38, 0.75, 1], np.ones(3))
    assert hdr.hlg_eotf(greys)[:, 0] == pytest.approx([26, 203, 1000], rel=0.02)


def hdr_frame(nits, transfer):
    """Return a PyAV frame of rows of BT.709 light."""
    light = nits @ np.linalg.solve(hdr.BT2020, hdr.BT709).T
    if transfer == "pq":
        signal = hdr.pq_inverse_eotf(light)
    else:
        scene = light / 1000 / np.maximum(light @ hdr.BT2020[1] / 1000, 1e-9)[..., None] ** (1 / 6)
        curved = hdr.A * np.log(np.maximum(12 * scene - hdr.B, 1e-9)) + hdr.C
        signal = np.where(scene <= 1 / 12, np.sqrt(3 * scene), curved)
    y = signal @ hdr.BT2020[1]
    u, v = (signal[..., 2] - y) / 1.8814, (signal[..., 0] - y) / 1.4746
    frame = av.VideoFrame(*y.shape[::-1], "yuv444p10le")
    planes = 64 + 876 * y, 512 + 896 * u, 512 + 896 * v
    for plane, values in zip(frame.planes, planes, strict=True):
        np.frombuffer(plane, "<u2").reshape(plane.height, -1)[:, : plane.width] = values.round()
    return frame


@pytest.mark.parametrize("transfer", ["pq", "hlg"])
def test_light_below_the_knee_is_shown_as_srgb_would(transfer):
    srgb = np.random.default_rng(0).integers(40, 160, (16, 64, 3))
    nits = 203 * ((srgb / 255 + 0.055) / 1.055) ** 2.4
    tags = {"matrix": "bt2020", "range": "limited", "transfer": transfer, "peak_nits": 1000}
    image = neat.Tensor.borrow(hdr_frame(nits, transfer), **tags)
    assert abs(shown(image, 64, 16) - srgb).max() <= 3
