"""neatctl buffers dump, on the buffers of another process."""

import os

import numpy as np
import pytest
from PIL import Image
from support import media
from support.commands import call, call_json, refusal
from support.processes import Child

import neatctl as neat
from neatctl.memory.process import layouts


def dumped(buffer_id, tmp_path, *flags):
    call("buffers", "dump", buffer_id, tmp_path / "out.png", *flags)
    with Image.open(tmp_path / "out.png") as picture:
        return np.array(picture).astype(int)


def assert_quadrants(picture, turns=0):
    expected = np.rot90(media.quadrants(), turns)
    assert picture.shape == expected.shape
    assert np.abs(picture[8::32, 8::32] - expected[8::32, 8::32]).max() <= 6


def test_a_running_decoders_frame_is_tapped_upright_and_given_back(tmp_path):
    def tag(stream):
        stream.set_display_rotation(90)

    path = media.video(tmp_path / "v.mp4", [media.quadrants()] * 40, prepare=tag)

    def play():
        device = media.Custom(backings="heap")  # As a device would, it keeps frames in a segment.
        for sample in neat.Pipeline(neat.VideoFile(path, threads=1), device):
            if sample.index == 3:
                yield sample.frame.buffer.buffer_id
        yield sample.index

    with Child(play) as child:
        assert_quadrants(dumped(child.step(), tmp_path), turns=1)
        assert os.getpid() not in {h.pid for status in neat.buffers() for h in status.holders}
        assert child.step() == 39


@pytest.mark.parametrize("made_by", ["pool", "segment", "buffer"])
def test_any_picture_tells_its_layout(name, tmp_path, made_by):
    def hold():
        picture = {"width": 64, "height": 48, "format": "BGR", "strides": [256]}
        with neat.Segment.create(name, "1M", cpu="explicit") as segment:
            pool = segment.pool(2, **picture)
            make = {"segment": segment.image, "buffer": segment.alloc("64K").image}
            frame = make[made_by](**picture) if made_by in make else pool.acquire()
            # So many that the list is written anew.
            for _ in range(3 * layouts._LATEST if made_by == "pool" else 5):
                segment.image(2, 2, "GRAY8")
            with frame.map(neat.MapMode.WRITE) as mapping:
                mapping.planes[0][:] = media.quadrants()[..., ::-1]
            yield frame.buffer.buffer_id

    with Child(hold) as child:
        buffer_id = child.step()
        assert np.array_equal(dumped(buffer_id, tmp_path), media.quadrants())
        report = call_json("buffers", "dump", buffer_id, tmp_path / "out.png")
    assert report == {"buffer_id": buffer_id, "holds": "64x48 BGR", "width": 64, "height": 48}


@pytest.mark.parametrize("shape", [(1, 3, 48, 64), (1, 48, 64, 3)])
@pytest.mark.parametrize("tile", [None, (32, 20)])
def test_a_models_input_is_untiled_and_stretched(segment, tmp_path, shape, tile):
    pool = segment.pool(1, shape=shape, dtype="int8", quant=(1 / 255, -128), tile=tile)
    with pool.acquire() as tensor:
        neat.preprocess(neat.Tensor.borrow(media.quadrants(), "RGB"), tensor)
        picture = dumped(tensor.buffer.buffer_id, tmp_path)
    assert np.abs(picture - (media.quadrants() - 20.0) * 255 / 210).max() <= 1


def test_plain_bytes_need_a_layout_that_fits(segment, tmp_path):
    out = tmp_path / "out.png"
    with segment.alloc(64 * 48 * 3) as buffer:
        buffer.map().array[:] = media.quadrants().ravel()
        dump = "buffers", "dump", buffer.buffer_id
        assert "give --resolution and --format" in refusal(*dump, out, status=1)
        too_large = "--resolution", "640x480", "--format", "RGB"
        assert "but the buffer has" in refusal(*dump, out, *too_large, status=2)
        assert "end in .png" in refusal(*dump, tmp_path / "out.jpg", status=2)
        assert not out.exists()
        flags = "--resolution", "64x48", "--format", "RGB"
        assert_quadrants(dumped(buffer.buffer_id, tmp_path, *flags))
        (tmp_path / "full.png").symlink_to("/dev/full")
        assert "full.png: No space" in refusal(*dump, tmp_path / "full.png", *flags, status=1)
    assert "neatctl buffers list" in refusal(*dump, out, status=1)


def test_a_segment_that_is_closed_to_the_cpu_stays_so(name, tmp_path):
    with neat.Segment.create(name, "1M", cpu="none") as segment, segment.image(8, 8, "RGB") as x:
        message = refusal("buffers", "dump", x.buffer.buffer_id, tmp_path / "x.png", status=1)
    assert "closed to the CPU" in message


def test_raw_gives_the_bytes_of_any_buffer(segment, tmp_path):
    data, path = os.urandom(5001), tmp_path / "out.bin"
    with segment.alloc(len(data)) as buffer:
        with buffer.map() as mapping:
            mapping.array[:] = list(data)
        assert "--raw" in refusal("buffers", "dump", buffer.buffer_id, path, status=2)
        call("buffers", "dump", buffer.buffer_id, path, "--raw")
    assert path.read_bytes() == data
