import json
import tracemalloc

import numpy as np
import pytest
from support import media

import neatctl as neat

LOGITS = np.float32([1, 3, -2, 2])
SOFTMAX = np.exp(LOGITS) / np.exp(LOGITS).sum()


@pytest.mark.parametrize("shape", [(4,), (1, 4), (1, 1, 4), (1, 4, 1, 1), (1, 1, 1, 4)])
@pytest.mark.parametrize("scores", [LOGITS, LOGITS + 1000, SOFTMAX, SOFTMAX.astype(np.float16)])
def test_softmax_is_applied_once(shape, scores):
    top = neat.postprocess([scores.reshape(shape)], None, top=3).top
    assert [(p.index, p.label) for p in top] == [(1, "1"), (3, "3"), (0, "0")]
    assert [p.score for p in top] == pytest.approx(SOFTMAX[[1, 3, 0]], abs=1e-3)


@pytest.mark.parametrize("top", [1, 2, 7, 499, 500, 2**62])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("order", [np.s_[:500], np.s_[::2], np.s_[::-2]])
def test_ranking_agrees_with_numpy_and_ties_go_to_the_first(top, dtype, order):
    scores = np.random.default_rng(0).integers(-40, 40, 1000).astype(dtype)[order]
    shares = np.exp(scores, dtype=float) / np.exp(scores, dtype=float).sum()
    best = np.argsort(-scores, kind="stable")[:top]
    found = neat.postprocess(scores, top=top).top
    assert [p.index for p in found] == list(best)
    assert [p.score for p in found] == pytest.approx(shares[best])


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
    assert neat.postprocess(np.float32([bad, *range(99)]), top=1).top == []


@pytest.mark.parametrize("shape", [(1, 84, 8400), (1, 1), (2, 5), (1, 3, 8, 8), ()])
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
        json.dumps({"blau": 2, "rot": 0, "grün": 1}),
        json.dumps({"0": ["n01", "rot"], "1": ["n02", "grün"], "2": ["n03", "blau"]}),
        json.dumps({"arch": "x", "labels": ["rot", "grün", "blau"]}),
        "{0: 'rot',\n 1: 'grün',\n 2: 'blau'}",
        "rot\r\ngrün\r\nblau".encode("utf-16"),
        "['rot', \"gr\\xfcn\",  # (2: 'x')\n 'blau',]",
        "rot,0\nblau,2\ngrün,1",
        "Colours\n\ndisplay_name\tindex\tnote\nrot\t0.0\tx\ngrün\t1.0\t\nblau\t2.0\t",
        "0 rot\n1  grün\n\n2\tblau\n",
        "Colours\r\n2: blau\r\n0: 'rot'\r\n1: grün",
        'id;name\n"0";"rot"\n"1";"grün"\n"2";"blau"\n;\n',
    ],
)
def test_label_files(tmp_path, clip, colours, content):
    (tmp_path / "labels").write_bytes(content.encode() if isinstance(content, str) else content)
    pipe = media.standard(clip, colours, labels=tmp_path / "labels")
    assert [sample.top[0].label for sample in pipe][::4] == ["rot", "grün", "blau"]


@pytest.mark.parametrize(
    ("names", "label"),
    [
        ("{0: 'a', 1: \"b's\", 2: 'c'}", "b's"),
        ("['a', 'b']", "1"),
        ("{1: 'a', 2: 'b', 3: 'c'}", "1"),
        ("__import__('os')", "1"),
    ],
)
def test_names_in_the_metadata(tmp_path, names, label):
    path = media.classifier(tmp_path / "m.onnx", names=names)
    (sample,) = media.standard(media.Pictures([media.solid(media.GREEN)]), path)
    assert sample.top[0].label == label


@pytest.mark.parametrize(
    ("content", "why"),
    [
        (b'{"a": 0, "b": 0, "c": 2}', "two entries have the number 0"),
        (b"0 a\n1 b\n1 c", "two entries have the number 1"),
        (b"id,name\n0,a\nx,b", "line 3 has no index"),
        (b"0 a\nb\n2 c", "line 2 does not"),
        (b"0 a\n9999999 b", "not from 0 to"),
        (b"item {\n  id: 1\n  name: 'a'\n}", "TensorFlow label map"),
        (b'{"arch": "x", "n": 3, "k": 1}', "not numbered"),
        (b'["a",\n"b",\n"c"', "not valid"),
        (b'```json\n["a", "b", "c"]\n```', "not valid"),
        (b'// exported\r\n{"0": "a", "1": "b"}', "not valid"),
        (b"path: coco\nnames:\n  0: person\n", "YAML"),
        (b'[{"id": 0, "name": "a"}]', "entry 0 is not a name"),
        ("a\nb\nc".encode("utf-16le"), "not UTF-8"),
        (b"\n\n", "empty"),
    ],
)
def test_unclear_label_files_are_refused(tmp_path, content, why):
    (tmp_path / "labels").write_bytes(content)
    with pytest.raises(neat.InvalidArgumentError, match=why):
        neat.Postprocess(labels=tmp_path / "labels")


@pytest.mark.parametrize("labels", [{"a", "b", "c"}, b"abc"])
def test_labels_that_would_name_the_wrong_classes_are_refused(labels):
    with pytest.raises(neat.InvalidArgumentError, match="list"):
        neat.Postprocess(labels=labels)


@pytest.mark.parametrize(
    ("text", "first"), [("\nb\nc\n", "0"), ("[PAD]\nb\nc", "[PAD]"), ("#\nb\nc", "#")]
)
def test_every_line_keeps_its_place(tmp_path, text, first):
    (tmp_path / "labels").write_text(text)
    top = neat.postprocess(np.float32([3, 2, 1]), labels=tmp_path / "labels").top
    assert [p.label for p in top] == [first, "b", "c"]


def test_numbers_that_belong_to_the_names_stay(tmp_path):
    (tmp_path / "labels").write_text("30 km/h\n50 km/h\n70 km/h\nstop")
    top = neat.postprocess(np.float32([1, 4, 2, 3]), labels=tmp_path / "labels").top
    assert [p.label for p in top] == ["50 km/h", "stop", "70 km/h", "30 km/h"]


def test_labels_that_count_from_one_do_not_shift_the_classes():
    with pytest.raises(neat.InvalidArgumentError, match="count from 1"):
        neat.postprocess(np.float32([3, 2, 1]), labels={1: "a", 2: "b", 3: "c"})


def test_a_long_literal_takes_little_memory(tmp_path):
    (tmp_path / "labels").write_text("[" + "1," * 50_000 + "'a']")
    tracemalloc.start()
    neat.Postprocess(labels=tmp_path / "labels")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 24 << 20  # Of which 16 MiB is the buffer that it is read into.


def test_an_output_called_logits_gets_a_softmax_even_if_it_looks_like_probabilities():
    small = np.float32([0.75, 0.5, 0])
    assert neat.postprocess({"logits": small}).top == neat.postprocess(small - 1).top
    assert neat.postprocess({"logits": SOFTMAX}).top[0].score == SOFTMAX.max()


def test_integer_logits_with_no_scale_are_refused():
    with pytest.raises(neat.InvalidArgumentError, match="no scale"):
        neat.postprocess(np.int8([[20, -3, 5, 0]]))


@pytest.mark.parametrize(
    ("others", "name", "options"),
    [
        ({}, "embedding", {}),
        ({}, "y", {"task": "embed"}),
        ({}, "y", {"metadata": {"task": "feature-extraction"}}),
        ({"last_hidden_state": (1, 257, 4)}, "pooler_output", {}),
        ({"pooler_output": (1, 8)}, "image_embeds", {}),
        ({"logits": (1, 8)}, "features", {"task": "embed"}),
    ],
)
def test_an_embedding_is_no_classifier(others, name, options):
    outputs = {key: np.ones(shape, np.float32) for key, shape in others.items()}
    vector = LOGITS[None].copy()
    result = neat.postprocess(outputs | {name: vector}, **options)
    vector[:] = 0  # As when a pool's buffer is used again.
    assert result.top is None
    assert result.embedding.tolist() == LOGITS.tolist()


def test_a_classifier_that_also_gives_its_features():
    result = neat.postprocess({"features": np.ones((1, 8), "f4"), "logits": LOGITS[None]})
    assert (result.top[0].index, result.embedding) == (1, None)
    assert neat.postprocess({"features": LOGITS}, task="classify").top == result.top
    assert neat.postprocess(LOGITS, task="none").top is None


def test_a_list_that_has_one_entry_in_some_frames_is_no_classifier(tmp_path):
    nodes = [("Greater", "x zero", "used"), ("Compress", "table used", "y", {"axis": 0})]
    ports = {"x": ("float32", (2,))}, {"y": ("float32", ("n", 7))}
    constants = {"zero": np.float32(0), "table": np.ones((2, 7), np.float32)}
    path = media.model(tmp_path / "m.onnx", nodes, *ports, constants)
    arrays = [np.float32([1, 1]), np.float32([1, 0])]
    pipe = neat.Pipeline(media.Arrays(arrays), neat.Model(path), neat.Postprocess())
    assert [sample.top for sample in pipe] == [None, None]


def test_independent_probabilities_are_left_alone():
    assert [p.score for p in neat.postprocess(np.float32([0.75, 1, 0.5])).top] == [1, 0.75, 0.5]


def test_scores_after_the_index_of_the_best(tmp_path):
    nodes = [("ArgMax", "x", "best", {"axis": 1}), ("Identity", "x", "y")]
    row = "float32", (1, 4)
    path = media.model(
        tmp_path / "m.onnx", nodes, {"x": row}, {"best": ("int64", (1, 1)), "y": row}
    )
    (sample,) = neat.Pipeline(media.Arrays([LOGITS[None]]), neat.Model(path), neat.Postprocess())
    assert sample.top == neat.postprocess(sample.tensors).top == neat.postprocess(LOGITS).top


def test_labels_that_do_not_fit(clip, colours):
    with pytest.raises(neat.InvalidArgumentError, match=r"2 labels.*3 classes.*background"):
        media.standard(clip, colours, labels=["a", "b"]).plan()
    with pytest.raises(neat.InvalidArgumentError, match="holds no labels"):
        neat.Postprocess(labels=clip)


def test_several_rows_are_no_classifier_unless_one_is_said_to_be():
    points = np.linspace(0, 200, 63, dtype=np.float32)[None]
    outputs = {"Identity": points, "Identity_1": points[:, :1], "Identity_2": points / 200}
    assert neat.postprocess(outputs).top is None
    assert neat.postprocess(outputs, task="classify").top[0].index == 62
    assert neat.postprocess({"logits": points, "aux": points}).top[0].index == 62
