"""Which mode is asked of a camera. The modes are those of a common USB webcam."""

from fractions import Fraction

import pytest

from neatctl.stages.gst.modes import Mode, Wish, choose


def mode(format, width, height, *rates, native=None, **more):
    sides = range(width, width + 1), range(height, height + 1)
    return Mode(format, format if native is None else native, *sides, rates, **more)


WEBCAM = [
    mode("H264", 1920, 1080, Fraction(30), native=""),
    mode("YUYV", 320, 240, Fraction(15), Fraction(30)),
    mode("YUYV", 640, 480, Fraction(15), Fraction(30000, 1001), Fraction(60)),
    mode("YUYV", 1920, 1080, Fraction(5)),
]


@pytest.mark.parametrize(
    ("wish", "chosen"),
    [
        (Wish(), (640, 480, Fraction(30000, 1001))),
        (Wish(fps=30), (640, 480, Fraction(30000, 1001))),
        (Wish(fps=5), (1920, 1080, 5)),
        (Wish(width=1920), (1920, 1080, 5)),
        (Wish(height=240, fps=15), (320, 240, 15)),
        (Wish(1920, 1080, 30), None),
        (Wish(fps=25), None),
        (Wish(format="NV12"), None),
    ],
    ids=str,
)
def test_what_is_given_is_met_and_the_rest_is_near_the_usual(wish, chosen):
    choice = choose(WEBCAM, wish)
    assert (choice and choice[1:]) == chosen


def test_jpeg_is_taken_only_where_it_is_nearer_than_any_raw_mode():
    sizes = (640, 480), (1920, 1080)
    modes = [mode("MJPG", *size, Fraction(30), native="image/jpeg") for size in sizes] + WEBCAM
    assert choose(modes, Wish()).caps() == "image/jpeg,width=1920,height=1080,framerate=30/1"
    assert choose(modes, Wish(width=640)).mode.format == "YUYV"


def test_a_range_of_sizes_keeps_to_its_steps():
    modes = [Mode("NV12", "NV12", range(32, 4097, 16), range(32, 1025, 16))]
    assert choose(modes, Wish())[1:3] == (1920, 1024)
    assert choose(modes, Wish(width=1280))[1:3] == (1280, 720)
    assert choose(modes, Wish(width=1281)) is None


def test_one_buffer_is_preferred_to_one_for_each_plane():
    modes = [mode("NV12", 640, 480, separate=True), mode("YUYV", 640, 480)]
    assert choose(modes, Wish()).mode.format == "YUYV"
