import contextlib
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from support import media, tflite

import neatctl as neat
from neatctl.cli.cluster import _Recipe
from neatctl.cli.run import run
from neatctl.runtimes import litert_c

STRICT = neat.ConversionPolicy.STRICT
NAMES = {"labels.txt": "red\r\ngreen\r\nblue\r\n"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tflite"


@pytest.fixture(scope="module")
def delegate(tmp_path_factory):
    library = tmp_path_factory.mktemp("delegate") / "libgain.so"
    source = Path(__file__).with_name("delegate.c")
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-Wall", "-Werror", source, "-o", library], check=True
    )
    return library


def colours(path, *form):
    described = tflite.metadata([120, 110, 100], 64, "labels.txt")
    return tflite.classifier(path, *form, described=described, **NAMES)


def negation(path, shape=(1, 4)):
    tensors = [tflite.tensor("x", shape), tflite.tensor("y", shape)]
    return tflite.model(path, tensors, [("NEG", "x", "y")], "x", "y")


def outputs(model, *arrays):
    pipe = neat.Pipeline(media.Arrays(arrays), model)
    return [np.array(sample.tensors[0]).tolist() for sample in pipe]


@pytest.mark.parametrize("batch", [1, -1])
@pytest.mark.parametrize(
    ("dtype", "quant"), [("float32", None), ("int8", (0.02, -10)), ("uint8", (0.02, 118))]
)
def test_answers_agree_with_litert_fed_by_hand_and_nothing_is_copied(path, dtype, quant, batch):
    colours(path, dtype, quant, (batch, 32, 32, 3))
    pictures = [media.solid(colour, 32, 32) for colour in (media.RED, media.GREEN, media.BLUE)] * 4
    stages = media.Pictures(pictures), neat.Preprocess(), neat.Model(path), neat.Postprocess()
    with neat.zero_copy():
        got = [(s.top[0].label, np.array(s.tensors[0])) for s in neat.Pipeline(*stages)]
    assert [label for label, _ in got] == ["red", "green", "blue"] * 4

    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    scale, zero_point = quant or (1, 0)
    for picture, (_, scores) in zip(pictures, got, strict=True):
        values = (picture[None] - np.float32([120, 110, 100])) / 64 / scale + zero_point
        interpreter.set_tensor(0, (values.round() if quant else values).astype(dtype))
        interpreter.invoke()
        expected = (interpreter.get_tensor(5).astype(float) - zero_point) * scale
        assert scores == pytest.approx(expected, abs=1e-4)


def test_litert_is_given_the_addresses_of_neats_buffers(path, monkeypatch):
    given, own, create = [], [], litert_c._create

    def spy(name, *arguments):
        if name == "TensorBufferFromHostMemory":
            given.append(int(litert_c.ffi.cast("uintptr_t", arguments[1])))
        return create(name, *arguments)

    def note(sample, _):
        (tensor,) = sample.tensors
        # XNNPACK reads past the end, and 64x64x3 bytes are a whole number of pages.
        assert tensor.buffer.nbytes >= tensor.nbytes + 16
        with tensor.map(neat.MapMode.READ) as mapping:
            own.append(mapping.address)

    monkeypatch.setattr(litert_c, "_create", spy)
    model = neat.Model(colours(path, "int8", (0.02, 0), (1, 64, 64, 3)))
    stages = neat.Preprocess(), media.Custom(note), model, media.Custom(note)
    with neat.Pipeline(media.Pictures(media.noise(1)), *stages, policy=STRICT) as pipe:
        pipe.plan()
        given.clear()
        assert len(list(pipe)) == 1
    assert given == own


def test_an_array_that_litert_would_copy_or_read_past_is_copied_on_the_record(path):
    class Writer(media.Custom):
        def process(self, sample, outputs):
            np.asarray(outputs[0])[:] = 2

    model = neat.Model(negation(path, (1, 1024)))
    for padding, copied in (0, 4096), (16, 0):
        writer = Writer(writes=[neat.TensorSpec((1, 1024), padding=padding)])
        pipe = neat.Pipeline(media.Pictures(media.noise(1)), writer, model)
        assert pipe.plan().bytes_copied == copied
        with neat.ConversionTraceCollector() as trace:
            assert [np.asarray(sample.tensors[0]).max() for sample in pipe] == [-2]
        assert trace.bytes_copied == copied
    with neat.ConversionTraceCollector() as trace:
        unaligned = np.arange(5, dtype=np.float32)[None, 1:]
        assert outputs(neat.Model(negation(path)), unaligned) == [[[-1, -2, -3, -4]]]
    assert trace.bytes_copied == 16


@pytest.mark.parametrize("batch", [1, 3])
def test_a_request_that_ends_with_its_page_is_copied_only_once(path, batch):
    item = np.arange(1024, dtype=np.float32)[None]
    pipe = neat.Pipeline(neat.Input(), neat.Model(negation(path, (batch, 1024)), batch=batch))
    with neat.ConversionTraceCollector() as trace, pipe:
        assert (np.asarray(pipe.submit(item).result().tensors[0]) == -item).all()
        assert pipe.plan().bytes_copied == trace.bytes_copied == item.nbytes


def test_a_request_that_does_not_fit_a_batch_is_shown_as_it_was_given(path):
    for batch, dtype, text in (None, "f4", "give batch=3"), (3, "f8", "given 1x4 float64"):
        with neat.Pipeline(neat.Input(), neat.Model(negation(path, (3, 4)), batch=batch)) as pipe:
            assert text in str(pipe.submit(np.zeros((1, 4), dtype)).exception())


@pytest.mark.parametrize("signature", [None, {"z": "p", "a": "q", "minus": "s", "b_plus": "t"}])
def test_several_inputs_and_outputs_keep_their_names(path, signature):
    operators = [
        ("SUB", "p q", "s", schema.SubOptionsT()),
        ("ADD", "p q", "t", schema.AddOptionsT()),
    ]
    tensors = [tflite.tensor(name, (1,)) for name in "tsqp"]
    tflite.model(path, tensors, operators, "p q", "s t", signature=signature)
    p, q, s, t = signature or "pqst"

    def fill(_, outputs):
        np.asarray(outputs[0])[:], np.asarray(outputs[1])[:] = 1, 10

    writer = media.Custom(fill, writes=[neat.TensorSpec((1,), name=name) for name in (q, p)])
    (sample,) = neat.Pipeline(media.Pictures(media.noise(1)), writer, neat.Model(path))
    assert [np.asarray(sample.tensors[name]).item() for name in (s, t)] == [9, 11]


def test_an_open_batch_axis_takes_any_batch_in_place(path):
    model = neat.Model(negation(path, (-1, 4)))
    for batch in 3, 1, 5:
        writer = media.Custom(
            lambda _, outputs: np.asarray(outputs[0]).fill(1), writes=[neat.TensorSpec((batch, 4))]
        )
        (sample,) = neat.Pipeline(media.Pictures(media.noise(1)), writer, model, policy=STRICT)
        assert np.array_equal(sample.tensors[0], -np.ones((batch, 4)))


@pytest.mark.parametrize("batch", [1, -1])
@pytest.mark.parametrize("last", ["y", "z"])
def test_an_output_whose_shape_depends_on_the_data(path, batch, last):
    tensors = [tflite.tensor("x", (batch, 4)), tflite.tensor("y", (-1, 2), "int64")]
    tensors.append(tflite.tensor("z", (-1, 2)))
    operators = [("WHERE", "x", "y"), ("CAST", "y", "z")]
    model = neat.Model(tflite.model(path, tensors, operators, "x", last))
    with neat.ConversionTraceCollector() as trace:
        got = outputs(model, *np.float32([[[0, 1, 0, 1]], [[0, 0, 0, 0]], [[1, 0, 0, 0]]]))
    assert got == [[[0, 1], [0, 3]], [], [[0, 0]]]
    assert "shapes vary" in trace.records[0].reason


def test_a_16_bit_output_is_dequantised(path):
    tensors = [tflite.tensor("x", (1, 2)), tflite.tensor("y", (1, 2), "int16", (0.25, 0))]
    model = neat.Model(tflite.model(path, tensors, [("QUANTIZE", "x", "y")], "x", "y"))
    assert outputs(model, np.float32([[100.25, -3]])) == [[[100.25, -3]]]


def test_without_metadata_the_normalisation_is_not_guessed(path):
    source = media.Pictures([media.solid(media.BLUE)])
    with pytest.raises(neat.PlanError, match="--preset"):
        media.standard(source, tflite.classifier(path)).plan()
    packed = {
        "metadata.json": json.dumps({"author": "Ultralytics", "names": dict(enumerate("rgb"))})
    }
    (sample,) = media.standard(source, tflite.classifier(path, **packed))
    assert sample.top[0].label == "b"


def test_a_delegate_runs_the_graph_with_its_options_and_its_copies_are_recorded(path, delegate):
    model = neat.Model(negation(path), delegate=(delegate, {"gain": 3}))
    arrays = np.arange(40, dtype=np.float32).reshape(10, 1, 4)
    with neat.ConversionTraceCollector() as trace:
        assert outputs(model, *arrays) == (arrays * 3).tolist()
    assert (trace.transfers, trace.bytes_copied) == (20, 2 * arrays.nbytes)
    assert model.files == (str(path), str(delegate))
    with pytest.raises(neat.PlanError, match="With a delegate"):
        neat.Pipeline(media.Arrays(arrays), model, policy=STRICT).plan()


@pytest.mark.filterwarnings("error")
def test_a_delegate_that_fails_is_an_error(path, delegate):
    for given, message in [
        (delegate, "the only option is gain"),
        ((delegate, {"gain": 0}), "delegate"),
        (path.with_name("libnone.so"), "libnone.so.*No such file"),
        ("libm.so.6", "tflite_plugin_create_delegate"),
    ]:
        with pytest.raises(neat.ModelError, match=message):
            neat.Model(negation(path), delegate=given)
    with pytest.raises(neat.InvalidArgumentError, match=r"LiteRT.*'providers'"):
        neat.Model(path, ["CPUExecutionProvider"])


def test_the_kind_of_file_is_told_by_its_bytes_too(path):
    model = neat.Model(negation(path.with_suffix(".bin")))
    assert outputs(model, np.ones((1, 4), np.float32)) == [[[-1] * 4]]


def test_a_damaged_file_is_a_model_error(path):
    whole = colours(path).read_bytes()
    for damaged in b"garbage", whole[:8], whole[:200], whole[:700]:
        path.write_bytes(damaged)
        with pytest.raises(neat.ModelError, match=r"\.tflite file"):
            neat.Model(path)
    for position in range(8, len(whole), 13):
        path.write_bytes(whole[:position] + b"\xf7" + whole[position + 1 :])
        with contextlib.suppress(neat.NeatError):
            neat.Model(path)


def test_the_command_line(path, clip, delegate):
    command = ["neatctl", "run", clip, "--model"]
    done = subprocess.run([*command, colours(path), "--strict"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "green" in done.stdout
    assert done.stderr.count("INFO") <= 1  # LiteRT has no way to turn off its line on XNNPACK.
    more = ["--preset=yolo", "--delegate", delegate, "--delegate-option", "gain=2", "--json"]
    report = subprocess.check_output([*command, negation(path, (1, 8, 8, 3)), *more])
    assert json.loads(report)["transfers"] == 24


def test_a_cluster_worker_finds_a_delegate_in_the_users_folder(path, clip, delegate, monkeypatch):
    model = negation(path, (1, 8, 8, 3))
    arguments = [str(clip), f"--model={model}", "--preset=yolo", f"--delegate=./{delegate.name}"]
    options = run.make_context("run", [*arguments, "--delegate-option=gain=2"]).params
    monkeypatch.chdir(delegate.parent)
    recipe = _Recipe(options, None)
    monkeypatch.chdir(path.parent)
    with recipe.build(str(clip)) as pipe:
        assert pipe.plan().steps[2].contract.settings["delegate"] == str(delegate)


def test_a_forked_child_can_use_a_model_and_exit(path, clip):
    script = """
import os, signal, sys, neatctl as neat
used, idle = (neat.Model(sys.argv[2], threads=2) for _ in range(2))
pipe = neat.Pipeline(neat.VideoFile(sys.argv[1]), neat.Preprocess(), used)
assert len(list(pipe)) == 12
if not os.fork():
    signal.alarm(30)
    del idle
    sys.exit(len(list(pipe)) != 12)
assert os.wait()[1] == 0
"""
    subprocess.run([sys.executable, "-Wignore", "-c", script, clip, colours(path)], check=True)


@pytest.mark.parametrize("has_signature", [False, True])
def test_the_detection_operator_of_ssd_models_runs_in_place(path, has_signature):
    """Such a file leaves the shapes of its outputs unstated."""
    options = {"max_detections": 2, "max_classes_per_detection": 1, "num_classes": 2}
    options |= {"nms_score_threshold": 0.3, "nms_iou_threshold": 0.5}
    options |= {f"{axis}_scale": 1.0 for axis in "xyhw"}
    names = [f"TFLite_Detection_PostProcess{suffix}" for suffix in ("", ":1", ":2", ":3")]
    tensors = [
        tflite.tensor("x", (1, 1, 2, 3)),
        tflite.tensor("shape", (3,), "int32", data=[1, 2, 3]),
        tflite.tensor("scores", (1, 2, 3)),
        tflite.tensor("offsets", (1, 2, 4), data=np.zeros(8)),
        tflite.tensor("anchors", (2, 4), data=[[0.5, 0.25, 1, 0.5], [0.5, 0.75, 1, 0.5]]),
        *(tflite.tensor(name, ()) for name in names),
    ]
    operators = [
        ("RESHAPE", "x shape", "scores"),
        (names[0], "offsets scores anchors", " ".join(names), options),
    ]
    signature = {"images": "x"} | {f"output_{3 - i}": name for i, name in enumerate(names)}
    described = tflite.metadata(0, 255, "labels.txt", position=1)
    more = described, signature if has_signature else None
    tflite.model(path, tensors, operators, "x", " ".join(names), *more, **{"labels.txt": "a\nb"})
    # The two pixels' green and blue score the two classes.
    pictures = np.uint8([[[[0, 255, 0], [0, 0, 204]]], [[[0, 0, 0], [0, 255, 0]]]])
    with neat.zero_copy():
        pipe = media.standard(media.Pictures(pictures), path)
        got = [[(d.label, d.box) for d in sample.detections] for sample in pipe]
    assert got == [[("a", (0, 0, 1, 1)), ("b", (1, 0, 2, 1))], [("a", (1, 0, 2, 1))]]
