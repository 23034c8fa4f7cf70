import json

import numpy as np
import pytest
from pipeline import media

import neatctl as neat

LOGITS = np.float32([1, 3, -2, 2])
SOFTMAX = np.exp(LOGITS) / np.exp(LOGITS).sum()


@pytest.mark.parametrize("shape", [(4,), (1, 4), (1, 4, 1, 1), (1, 1, 1, 4)])
@pytest.mark.parametrize("scores", [LOGITS, LOGITS + 1000, SOFTMAX, SOFTMAX.astype(np.float16)])
def test_softmax_is_applied_once(shape, scores):
    top = neat.postprocess([scores.reshape(shape)], None, top=3).top
    assert [(p.index, p.label) for p in top] == [(1, "1"), (3, "3"), (0, "0")]
    assert [p.score for p in top] == pytest.approx(SOFTMAX[[1, 3, 0]], abs=1e-3)


def test_quantised_scores(segment):
    tensor = segment.tensor((1, 4), "int8", quant=(0.5, 10))
    np.asarray(tensor)[:] = LOGITS * 2 + 10
    result = neat.postprocess(tensor, labels=list("abcd"))
    assert np.array_equal(result.tensors[0], [LOGITS])
    assert (result.top[0].label, result.top[0].score) == ("b", pytest.approx(SOFTMAX[1]))
    assert neat.postprocess(np.uint8([[64, 192]])).top[0] == neat.Prediction(1, "1", 0.75)
    segment.destroy()


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_scores_that_are_no_numbers_give_no_answer(bad):
    assert neat.postprocess(np.float32([1, bad])).top == []


@pytest.mark.parametrize("shape", [(1, 84, 8400), (1, 1, 6), (1, 1), (2, 5), (1, 3, 8, 8), ()])
def test_other_outputs_pass_through(shape):
    array = np.ones(shape, np.float32)
    result = neat.postprocess([array])
    assert result.top is None
    assert np.shares_memory(np.asarray(result.tensors[0]), array)


@pytest.mark.parametrize(
    "content",
    [
        "rot\ngrün\nblau",
        "\ufeffrot\r\ngrün \r\nblau\r\n\r\n",
        json.dumps(["rot", "grün", "blau"]),
        json.dumps({"id2label": {"2": "blau", "0": "rot", "1": "grün"}}),
    ],
)
def test_label_files(tmp_path, clip, colours, content):
    (tmp_path / "labels").write_bytes(content.encode())
    pipe = media.standard(clip, colours, labels=tmp_path / "labels")
    assert [sample.top[0].label for sample in pipe][::4] == ["rot", "grün", "blau"]


@pytest.mark.parametrize(
    ("names", "label"),
    [("{0: 'a', 1: \"b's\", 2: 'c'}", "b's"), ("['a', 'b']", "1"), ("__import__('os')", "1")],
)
def test_names_in_the_metadata(tmp_path, names, label):
    path = media.classifier(tmp_path / "m.onnx", names=names)
    (sample,) = media.standard(media.Pictures([media.solid(media.GREEN)]), path)
    assert sample.top[0].label == label


def test_labels_that_do_not_fit(clip, colours):
    with pytest.raises(neat.InvalidArgumentError, match=r"2 labels.*3 classes.*background"):
        media.standard(clip, colours, labels=["a", "b"]).plan()
    with pytest.raises(neat.InvalidArgumentError, match="holds no labels"):
        neat.Postprocess(labels=clip)
