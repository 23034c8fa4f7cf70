"""Vendors' decoders, as fake_decoder.c plays them: none has its frames misread."""

import os

import pytest
from support import media

import neatctl as neat

AUTOPLUGGERS = ["decodebin", "decodebin3"]


@pytest.fixture
def vendor(fake_library):
    yield lambda how: fake_library.fake_decoder_play(how.encode())
    fake_library.fake_decoder_play(None)


@pytest.fixture
def film(tmp_path):
    return media.video(tmp_path / "v.mp4", [media.solid((0, 0, 0))] * 3)


def play(description, path, **options):
    """Return each frame's first luma sample, and the plan's settings."""
    source = neat.GstSource(description, properties={"filesrc": {"location": path}}, **options)
    with neat.Pipeline(source) as pipe:
        settings = pipe.plan().steps[0].contract.settings
        return [int(sample.frame.map().planes[0][0, 0]) for sample in pipe], settings


@pytest.mark.parametrize("how", ["nvmm", "tiled", "plain"])
@pytest.mark.parametrize("autoplugger", AUTOPLUGGERS)
def test_a_decoder_whose_frames_neat_cannot_take_is_passed_over(vendor, film, autoplugger, how):
    vendor(how)
    with neat.zero_copy():
        lumas, settings = play(f"filesrc ! {autoplugger}", film)
    assert (lumas, settings["decoder"]) == ([16] * 3, "avdec_h264")
    assert "fakedec" in settings["passed over"]


@pytest.mark.parametrize("autoplugger", AUTOPLUGGERS)
def test_compression_is_turned_off_in_a_decoder_that_was_not_named(vendor, film, autoplugger):
    vendor("afbc")
    lumas, settings = play(f"filesrc ! {autoplugger}", film, allow_cpu_fallback=True)
    assert (lumas, settings["decoder"]) == ([235] * 3, "fakedec")


@pytest.mark.parametrize(("how", "words"), [("afbc", "arm-afbc"), ("tiled", "0x100000000000002")])
def test_a_named_decoder_is_refused_and_not_replaced(vendor, film, how, words):
    vendor(how)
    with pytest.raises(neat.SourceError, match=f"compressed or tiled .*{words}"):
        play("filesrc ! qtdemux ! fakedec", film, allow_cpu_fallback=True)


def test_a_pipe_is_not_read_again_from_its_middle(vendor, tmp_path):
    vendor("tiled")
    data = media.video(tmp_path / "v.mkv", [media.solid(media.RED)] * 3).read_bytes()
    reader, writer = os.pipe()
    os.write(writer, data)
    os.close(writer)
    with pytest.raises(neat.SourceError, match="compressed or tiled"):
        neat.Pipeline(neat.GstSource(f"fdsrc fd={reader} ! decodebin")).plan()
    os.close(reader)


@pytest.mark.parametrize(
    ("field", "is_linear"),
    [
        ("arm-afbc=1", False),
        ("rfbc=1", False),
        ("compression=ubwc", False),
        ("drm-format=NV12:0x0700000000000004", False),
        ("arm-afbc=0", True),
        ("compression=linear", True),
        ("drm-format=NV12", True),
    ],
)
def test_caps_that_mark_frames_as_compressed_are_refused(field, is_linear):
    pattern = "videotestsrc num-buffers=1 ! video/x-raw,format=NV12 ! capssetter"
    properties = {"capssetter": {"caps": f"video/x-raw,{field}"}}
    pipe = neat.Pipeline(neat.GstSource(pattern, properties=properties, allow_cpu_fallback=True))
    if is_linear:
        assert len(list(pipe)) == 1
    else:
        with pytest.raises(neat.SourceError, match=f"compressed or tiled .*{field.split('=')[0]}"):
            pipe.plan()
