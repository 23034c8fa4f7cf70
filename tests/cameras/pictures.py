"""What the test cameras show."""

import numpy as np

import neatctl as neat

# vivid's bars, at 75 %: white, yellow, cyan, green, magenta, red, blue and black.
BARS = 191 * np.array(
    [[1, 1, 1], [1, 1, 0], [0, 1, 1], [0, 1, 0], [1, 0, 1], [1, 0, 0], [0, 0, 1], [0, 0, 0]]
)


def assert_bars(tensor, bars=BARS):
    """The bottom row of an NHWC tensor has one sample in the middle of each bar."""
    with tensor.map(neat.MapMode.READ) as mapping:
        np.testing.assert_allclose(mapping.array[0, -1].copy(), bars, atol=4)


def to_bars():
    return neat.Preprocess(size=(8, 4), layout="NHWC", dtype="uint8", fit="stretch")


def assert_painted(sample):
    """It is the frame that fake.c painted under that number."""
    with sample.frame.map(neat.MapMode.READ) as mapping:
        luma, chroma = (plane.copy() for plane in mapping.planes)
    rows = (sample.sequence + np.arange(len(luma))) % 256
    assert (luma == rows[:, None]).all()
    assert (chroma == 200).all()


def pixels(frame):
    with frame.map(neat.MapMode.READ) as mapping:
        return mapping.array.tobytes()
