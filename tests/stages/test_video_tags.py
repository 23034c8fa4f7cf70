"""What a video's stream and container say about its shape, its light, its times and its end."""

import os
import struct
import threading
from fractions import Fraction

import av
import numpy as np
import pytest
from av.bitstream import BitStreamFilterContext
from PIL import Image, ImageCms
from support import media

import neatctl as neat

DISPLAY = "G(8500,39850)B(6550,2300)R(35400,14600)WP(15635,16450)L(40000000,1)"


def samples(path, *stages, **options):
    return list(neat.Pipeline(neat.VideoFile(path, **options), *stages))


def planes(sample):
    return [np.array(plane) for plane in sample.frame.map().planes]


def device():
    return media.Custom(engine="dsp", kind="device", cpu="none")


def remux(source, path, bitstream_filter="null", change=None, options=None):
    with av.open(str(source)) as old, av.open(path, "w", options=options) as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        edit = BitStreamFilterContext(bitstream_filter, old.streams.video[0], stream)
        for index, original in enumerate(packet for packet in old.demux() if packet.size):
            for packet in edit.filter(original):
                packet.stream = stream
                if change:
                    change(index, packet)
                new.mux(packet)
    return path


def test_side_data_with_metadata_does_no_harm(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(media.quadrants()).save(tmp_path / "p.png", icc_profile=profile)
    for _ in range(20):
        with av.open(str(tmp_path / "p.png")) as container:
            tensor = neat.Tensor.borrow(next(container.decode(video=0)))
        assert np.array_equal(tensor.map().planes[0], media.quadrants())


@pytest.mark.parametrize("stages", [[], [device()]])
def test_the_streams_crop_is_exact(tmp_path, stages):
    whole = media.video(tmp_path / "whole.mp4", media.noise(2))
    cropped = remux(whole, tmp_path / "v.mp4", "h264_metadata=crop_left=6:crop_top=4")
    y, u, _ = planes(samples(whole)[0])
    got = planes(samples(cropped, *stages)[0])
    assert np.array_equal(got[0], y[4:, 6:])
    assert np.array_equal(got[1], u[2:, 3:])


@pytest.mark.parametrize("stages", [[], [device()]])
@pytest.mark.parametrize(("left", "top", "width", "height"), [(10, 4, 40, 30), (3, 1, 61, 47)])
def test_the_containers_crop_is_exact(tmp_path, stages, left, top, width, height):
    path = media.video(tmp_path / "v.mp4", media.noise(2))
    y, u, _ = planes(samples(path)[0])
    centre = 2 * left + width - 64, 2, 2 * top + height - 48, 2
    media.add_to_sample_entry(path, b"clap", width, 1, height, 1, *centre)
    sample = samples(path, *stages)[0]
    assert np.array_equal(planes(sample)[0], y[top : top + height, left : left + width])
    assert planes(sample)[1][0, 0] == u[top // 2, left // 2]
    assert sample.frame.borrowed == (not stages)


def numbered(path, count=14, codec="libx264"):
    def b_frames(stream):
        stream.codec_context.max_b_frames = 3
        stream.options = {"x264-params": "b-adapt=0:scenecut=0:keyint=9"}

    pictures = [media.solid(16 * n) for n in range(count)]
    return media.video(path, pictures, codec, prepare=b_frames)


def stamp_in_decoding_order(index, packet):
    packet.pts = packet.dts = round(index / (25 * packet.time_base))


@pytest.mark.parametrize(
    "make",
    [
        *[lambda at, kind=kind: numbered(at / f"v.{kind}") for kind in ("avi", "asf", "mp4", "ts")],
        lambda at: numbered(at / "v.avi", codec="mpeg4"),
        lambda at: remux(numbered(at / "a.mkv"), at / "v.mkv", change=stamp_in_decoding_order),
    ],
)
def test_times_rise_evenly_with_b_frames(tmp_path, make):
    got = samples(make(tmp_path))
    assert np.all(np.diff([planes(sample)[0].mean() for sample in got]) > 0)
    assert np.diff([sample.pts for sample in got]) == pytest.approx([0.04] * 13)


def test_times_go_on_rising_where_files_were_joined(tmp_path):
    (tmp_path / "v.ts").write_bytes(numbered(tmp_path / "part.ts", 16).read_bytes() * 2)
    times = [sample.pts for sample in samples(tmp_path / "v.ts")]
    assert np.diff(times) == pytest.approx([0.04] * 31)


def test_a_gap_in_the_times_is_kept(tmp_path):
    def pause(index, packet):
        packet.pts = packet.dts = 40 * index + (1000 if index > 1 else 0)

    source = media.video(tmp_path / "a.mkv", media.noise(4), "ffv1")
    times = [sample.pts for sample in samples(remux(source, tmp_path / "v.mkv", change=pause))]
    assert times == pytest.approx([0, 0.04, 1.08, 1.12])


def through_pipe(path):
    os.mkfifo(pipe := path.with_name("pipe"))
    threading.Thread(target=pipe.write_bytes, args=[path.read_bytes()], daemon=True).start()
    return pipe


def test_a_file_whose_stated_duration_is_too_long_is_whole(tmp_path):
    path = media.video(tmp_path / "v.mkv", media.noise(5))
    data = bytearray(path.read_bytes())
    struct.pack_into(">d", data, data.index(b"\x44\x89\x88") + 3, 60_000)
    path.write_bytes(data)
    assert len(samples(path)) == len(samples(through_pipe(path))) == 5


@pytest.mark.parametrize("kind", ["avi", "mkv", "flv"])
def test_a_recording_that_could_not_seek_is_whole(tmp_path, kind):
    source = media.video(tmp_path / f"a.{kind}", media.noise(5))

    class Unseekable:
        name = f"v.{kind}"

    with (tmp_path / Unseekable.name).open("wb") as file:
        Unseekable.write = staticmethod(file.write)
        remux(source, Unseekable())
    assert len(samples(tmp_path / Unseekable.name)) == 5


@pytest.mark.parametrize("kind", ["avi", "mkv", "flv"])
@pytest.mark.parametrize("how", ["last frame", "zeros", "pipe"])
def test_a_missing_end_is_noticed(tmp_path, kind, how):
    path = media.video(tmp_path / f"v.{kind}", media.noise(10))
    with av.open(str(path)) as container:
        positions = [packet.pos for packet in container.demux() if packet.size]
    size = path.stat().st_size
    os.truncate(path, positions[-1 if how == "last frame" else 5])
    if how == "zeros":
        os.truncate(path, size)
    with pytest.raises(neat.SourceError, match="is cut short"):
        samples(through_pipe(path) if how == "pipe" else path)


def test_half_a_jpeg_through_a_pipe_is_refused(tmp_path):
    Image.fromarray(media.noise(1)[0]).save(path := tmp_path / "p.jpg")
    os.truncate(path, path.stat().st_size * 7 // 10)
    with pytest.raises(neat.SourceError):
        samples(through_pipe(path))


def test_an_old_pyav_is_named(clip, monkeypatch):
    monkeypatch.setattr(av, "__version__", "10.0.0")
    with pytest.raises(neat.UnsupportedError, match=r"too old \(10.0.0, not 14.1"):
        neat.VideoFile(clip)


def wide_pixels(stream):
    stream.codec_context.sample_aspect_ratio = Fraction(4, 3)


@pytest.mark.parametrize("stages", [[], [device()]])
def test_the_aspect_ratio_is_the_users_then_the_containers_then_the_streams(tmp_path, stages):
    def aspect(path, **options):
        return samples(path, *stages, **options)[0].frame.image.pixel_aspect

    raw = media.video(tmp_path / "v.h264", media.noise(1), prepare=wide_pixels)
    assert aspect(raw) == pytest.approx(4 / 3, 1e-3)
    with av.open(str(raw)) as container:
        borrowed = neat.Tensor.borrow(next(container.decode(video=0)))
    assert borrowed.image.pixel_aspect == aspect(raw)

    path = media.video(tmp_path / "v.mp4", media.noise(1), prepare=wide_pixels)
    data = bytearray(path.read_bytes())
    struct.pack_into(">2I", data, data.rindex(b"pasp") + 4, 1, 2)
    path.write_bytes(data)
    assert (aspect(path), aspect(path, pixel_aspect=3)) == (0.5, 3)


@pytest.mark.parametrize("pix_fmt", ["yuv420p10le", "yuv420p12le"])
@pytest.mark.parametrize(
    ("code", "settings", "transfer", "peak"),
    [
        (18, "", "hlg", None),
        (16, "", "pq", None),
        (16, f"master-display={DISPLAY}", "pq", 4000),
        (16, f"master-display={DISPLAY}:max-cll=600,100", "pq", 600),
    ],
)
def test_hdr_tags_reach_every_frame(tmp_path, pix_fmt, code, settings, transfer, peak):
    def tag(stream):
        wide_pixels(stream)
        stream.options = {"x265-params": f"log-level=none:{settings}"}
        stream.color_primaries, stream.color_trc, stream.colorspace = 9, code, 9

    path = media.video(tmp_path / "v.mp4", [media.solid(128)] * 3, "libx265", pix_fmt, prepare=tag)
    for sample in samples(path):
        image = sample.frame.image
        assert (image.transfer, image.peak_nits, image.matrix) == (transfer, peak, "bt2020")
        assert image.pixel_aspect == pytest.approx(4 / 3, 1e-3)
        assert planes(sample)[0].mean() == pytest.approx(504, abs=4)
    assert samples(path, transfer="sdr")[0].frame.image.transfer == "sdr"
