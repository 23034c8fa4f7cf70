"""A word or a number is taken, or refused, alike wherever it is given."""

import numpy as np
import pytest
from support import media

import neatctl as neat


def test_choices_may_be_in_any_letter_case(clip):
    typed = neat.InputContract(size=8, fit="Letterbox", layout="nhwc", dtype="UINT8")
    assert typed == neat.InputContract(size=8, fit="letterbox", layout="NHWC", dtype="uint8")
    typed = neat.MemoryContract(kind="Device", cpu="NONE", reads="Frame", layout="nchw")
    assert typed == neat.MemoryContract(kind="device", cpu="none", reads="frame", layout="NCHW")
    assert neat.TensorSpec((None, 3, 4, 4), layout="nchw").layout == "NCHW"
    assert neat.postprocess(np.zeros((1, 84, 8400), "f4"), detector="YOLOv8").detections == []
    (sample,) = neat.Pipeline(neat.VideoFile(clip), neat.Preprocess(size=8, preset="YOLO")).run(1)
    assert sample.affine.content == (0, 1, 8, 6)


def test_a_models_layout_may_be_in_any_letter_case(tmp_path):
    path = media.identity(tmp_path / "m.onnx", (1, 3, 3, 3), neat={"input": {"layout": "nhwc"}})
    assert neat.Model(path).wants().layout == "NHWC"


def test_numpys_types_will_do(clip):
    stages = neat.VideoFile(clip), neat.Preprocess(size=8, dtype=np.int8)
    samples = neat.Pipeline(*stages, max_held=np.int64(3)).run(np.int64(2))
    assert [sample.tensors[0].dtype for sample in samples] == [np.int8] * 2
    assert neat.TensorSpec(np.int64(3)).shape == (3,)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("queue_size", lambda source: neat.Pipeline(source, queue_size=2.0)),
        ("frames", lambda source: list(neat.Pipeline(source).run(2.5))),
        ("frames", lambda source: list(neat.Pipeline(source).run("2"))),
        ("nbytes", lambda _: neat.format_size(-1)),
    ],
)
def test_what_is_no_count_is_refused_by_name(name, call):
    with pytest.raises(neat.InvalidArgumentError, match=f"{name} is .*whole number"):
        call(media.Pictures([]))


def test_a_picture_takes_only_the_arguments_that_it_keeps(segment):
    with pytest.raises(TypeError, match=r"image\(\) got .*'assumed'"):
        segment.image(4, 4, "NV12", assumed=("matrix",))
    with pytest.raises(TypeError, match=r"picture\(\) got .*'strides'"):
        neat.TensorSpec.picture(4, 4, "NV12", strides=(8, 8))
