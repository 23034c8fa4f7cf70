"""Annotate and VideoWriter."""

import av
import numpy as np
import pytest
from support import media

import neatctl as neat

FORMATS = """NV12 NV21 NV16 NV24 P010 I420 YV12 I422 I444 I010 I210 I410 YUYV UYVY YVYU RGB BGR RGBA
BGRA ARGB ABGR RGBP BGRP GBRP""".split()  # noqa: SIM905
PINK = (255, 102, 102)  # The colour of class 0.


@pytest.fixture
def segment(name):
    with neat.Segment.create(name, "4M") as segment:
        yield segment


def shown(frame):
    """As libneat reads the frame, which shares no code with the drawing."""
    image = frame.image
    size = (image.height, image.width)[:: -1 if image.rotation % 180 else 1]
    neat.preprocess(frame, out := np.empty((1, *size, 3), np.uint8))
    return out[0].astype(int)


def drawn(frame, **answers):
    neat.Annotate().process(neat.Sample(frame, **answers), [])
    return shown(frame)


def found(box=(8, 8, 40, 40), **more):
    return neat.Detection(0, "a", 0.5, box, **more)


def finding(sample, _):
    sample.detections = [found()]


@pytest.mark.parametrize("box", [(200, 8, 240, 40), (8, -50, 40, -10)])
def test_a_box_outside_the_frame_gets_no_label(segment, box):
    frame = segment.image(97, 81, "RGB")
    before = shown(frame)
    assert (drawn(frame, detections=[found(box)]) == before).all()


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("matrix", "range"), [("bt601", "full"), ("bt709", None)])
def test_every_format_gets_the_same_colour_in_the_same_place(segment, format, matrix, range):
    frame = segment.image(97, 81, format, matrix=matrix, range=range)
    before = shown(frame)
    after = drawn(frame, detections=[found((20, 30, 60, 70), keypoints=np.float32([[40, 50]]))])
    assert np.abs(after[17, 21:23] - PINK).max() < 60  # The label's ground.
    assert np.abs(after[49, 39] - PINK).max() <= 3
    changed = np.abs(after - before).max(axis=2) > 8
    assert changed[30:70, [20, 59]].all()
    assert changed[[30, 69], 20:60].all()
    assert not changed[34:46, 24:56].any()
    assert not changed[72:].any()
    assert not changed[:, :18].any()


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
@pytest.mark.parametrize("mirror", [False, True])
def test_a_turned_frame_looks_as_an_upright_one_does(rotation, mirror):
    def picture(pixels, **tags):
        mask = pixels[..., 2] > 0
        (top, bottom), (left, right) = (each[[0, -1]] for each in np.nonzero(mask))
        box = left, top, right + 1, bottom + 1
        point = np.float32([[(left + right + 1) / 2, (top + bottom + 1) / 2, 1]])
        frame = neat.Tensor.borrow(pixels.copy(), "RGB", **tags)
        answers = {"top": [neat.Prediction(3, "best", 1)]}
        return drawn(frame, detections=[found(box, mask=mask, keypoints=point)], **answers)

    upright = np.zeros((80, 120, 3), np.uint8)
    upright[40:70, 10:50, 2] = 200
    stored = np.rot90(upright[:, ::-1] if mirror else upright, rotation // 90)
    expected = picture(upright)
    assert np.array_equal(picture(stored, rotation=rotation, mirror=mirror), expected)
    assert np.abs(expected[45, 15] - (115, 46, 156)).max() <= 1  # The mask lets the picture show.


def test_what_foreach_made_is_drawn_and_what_is_outside_is_not():
    def picture(**more):
        frame = neat.Tensor.borrow(np.zeros((64, 200, 3), np.uint8), "RGB")
        return drawn(frame, detections=[found((0, 20, 90, 60), **more)]).any(axis=2)

    plain = picture()
    for answers in {"top": [neat.Prediction(1, "red", 1)]}, {"meta": {"text": "AB 123"}}:
        assert picture(result=neat.Sample(**answers))[10].sum() > plain[10].sum() + 20
    inner = picture(result=neat.Sample(detections=[found((50, 45, 70, 55))]))
    assert (inner[50, 50], plain[50, 50]) == (True, False)
    unseen = np.float32([[40, 40, 0.1], [np.nan, 3, 1], [-50, 1e30, 1]])
    assert np.array_equal(picture(keypoints=unseen, mask=np.zeros((64, 200), bool)), plain)
    tiny = neat.Tensor.borrow(np.zeros((1, 1), np.uint8), "GRAY8")
    assert drawn(tiny, detections=[found((-np.inf, -5, 1e30, 9)), found((np.nan,) * 4)]).any()


def test_a_read_only_frame_costs_one_copy_and_a_writable_one_none(clip, tmp_path):
    class Camera(neat.Source):
        def samples(self):
            pool = self.request_buffers(neat.BufferRequest(neat.TensorSpec.picture(64, 48, "NV12")))
            for _ in range(3):
                yield neat.Sample(pool.acquire())

    for source, copies in (neat.VideoFile(clip), 1), (Camera(), 0):
        stages = media.Custom(finding), neat.Annotate(), neat.VideoWriter(tmp_path / "out.mkv")
        with neat.ConversionTraceCollector() as trace:
            frames = [shown(sample.frame) for sample in neat.Pipeline(source, *stages)]
        assert len(trace.records) == trace.transfers == copies * len(frames)
        with av.open(tmp_path / "out.mkv") as video:
            played = [shown(neat.Tensor.borrow(frame)) for frame in video.decode()]
        assert np.abs(np.subtract(played, frames)).mean() < 6
        assert all(np.abs(frame[30, 8] - PINK).max() <= 3 for frame in frames)


def test_frames_without_times_get_the_rate_and_the_first_size(tmp_path):
    pictures = [media.solid(media.RED, 64, 48), media.solid(media.GREEN, 30, 90)]
    list(neat.Pipeline(media.Pictures(pictures), neat.VideoWriter(tmp_path / "o.mp4", fps=2)))
    with av.open(tmp_path / "o.mp4") as video:
        frames = list(video.decode())
    assert [(f.time, f.width, f.height) for f in frames] == [(0, 64, 48), (0.5, 64, 48)]
    assert np.abs(shown(neat.Tensor.borrow(frames[1]))[24, 32] - media.GREEN).max() < 12


def test_no_file_is_lost_to_a_plan_a_failed_start_or_a_slip(clip, tmp_path):
    (old := tmp_path / "old.mp4").write_bytes(b"old")
    with neat.Pipeline(neat.VideoFile(clip), neat.VideoWriter(old)) as pipe:
        assert "old.mp4" in pipe.plan().render(400)
    with pytest.raises(neat.PlanError):
        list(neat.Pipeline(neat.VideoFile(clip), neat.VideoWriter(old), neat.Postprocess()))
    assert old.read_bytes() == b"old"
    before = clip.read_bytes()
    with pytest.raises(neat.InvalidArgumentError, match="is reading"):
        list(neat.Pipeline(neat.VideoFile(clip), neat.VideoWriter(clip)))
    assert clip.read_bytes() == before
    with pytest.raises(neat.InvalidArgumentError, match=r"\.mp4, \.mov or \.mkv"):
        neat.VideoWriter("out.txt")
    with pytest.raises(neat.InvalidArgumentError, match="font"):
        neat.Annotate(font=old)
