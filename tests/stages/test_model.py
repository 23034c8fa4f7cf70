import contextlib
import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto
from support import media

import neatctl as neat

PIXEL = np.array([200, 100, 50])
IMAGENET = (PIXEL / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def pipeline(path, **options):
    return media.standard(media.Pictures([media.solid(PIXEL, 16, 16)]), path, **options)


def given_to(path, **options):
    """What an identity model is given for a frame of PIXEL."""
    (sample,) = pipeline(path, **options)
    return np.array(sample.tensors["y"])


@pytest.mark.parametrize(
    ("shape", "dtype", "first_pixel", "expected"),
    [
        ((1, 3, 6, 8), "float32", np.s_[0, :, 0, 0], PIXEL / 255),
        ((1, 6, 8, 3), "float32", np.s_[0, 0, 0], PIXEL / 255),
        ((1, 3, 6, 8), "float16", np.s_[0, :, 0, 0], PIXEL / 255),
        ((1, 6, 8, 3), "uint8", np.s_[0, 0, 0], PIXEL),
        ((1, 6, 8, 3), "int8", np.s_[0, 0, 0], PIXEL - 128),
        ((3, 6, 8), "float32", np.s_[:, 0, 0], PIXEL / 255),
        ((6, 8, 3), "uint8", np.s_[0, 0], PIXEL),
        ((1, 1, 6, 8), "float32", np.s_[0, 0, 0, 0], PIXEL @ (0.299, 0.587, 0.114) / 255),
    ],
)
def test_the_declared_input_drives_preprocessing(path, shape, dtype, first_pixel, expected):
    got = given_to(media.identity(path, shape, dtype))
    assert (got.shape, got.dtype) == (shape, dtype)
    assert got[first_pixel] == pytest.approx(expected, abs=0.02 if shape[1] == 1 else 0.005)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"preset": "imagenet"}, IMAGENET),
        ({"preset": "yolo"}, PIXEL / 255),
        ({"mean": 0.5, "std": 0.5}, PIXEL / 127.5 - 1),
        ({"bgr": True}, PIXEL[::-1] / 255),
        ({"preset": "imagenet", "bgr": True}, IMAGENET[::-1]),
        ({"preset": "imagenet", "mean": 0, "std": 1 / 255}, PIXEL),
    ],
)
def test_presets_and_overrides(path, options, expected):
    got = given_to(media.identity(path), **options)
    assert got[0, :, 4, 4] == pytest.approx(expected, rel=0.01, abs=0.01)


def test_only_guesses_are_shown_as_assumed(path):
    def assumed(**options):
        return set(pipeline(path, **options).plan().steps[1].contract.assumed)

    media.identity(path, ("n", 3, "h", "w"), bare=True)
    assert assumed(mean=0, std=1) == {"size", "bgr", "fit"}
    assert assumed(mean=0.5, size=8) == {"std", "bgr", "fit"}
    assert assumed(preset="yolo") == set()
    media.identity(path, bare=True, neat={"input": {"mean": [0.5] * 3, "fit": "crop"}})
    assert assumed() == {"std", "bgr"}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("options", [{}, {"size": 8, "fit": "crop", "bgr": True}])
def test_a_normalisation_that_nothing_states_is_refused(path, dtype, options):
    media.identity(path, dtype=dtype, bare=True, names=["a", "b"])
    with pytest.raises(neat.PlanError, match=r"--preset imagenet.*yolo.*--mean.*config.json"):
        pipeline(path, **options).plan()


@pytest.mark.parametrize(
    ("metadata", "options", "sides"),
    [
        ({}, {}, (224, 224)),
        ({}, {"size": (40, 24)}, (24, 40)),
        ({}, {"preset": "yolo"}, (640, 640)),
        ({"imgsz": "[24, 40]"}, {"preset": "yolo"}, (24, 40)),
    ],
)
def test_a_dynamic_size_is_chosen_and_its_output_still_bound(path, metadata, options, sides):
    (sample,) = pipeline(media.identity(path, ("n", 3, "h", "w"), **metadata), **options)
    assert sample.tensors[0].shape == (1, 3, *sides)
    assert sample.tensors[0].segment.name.startswith("model_output.")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mean": 123.675}, "0 to 255.*0.485"),
        ({"std": (58.395, 57.12, 57.375)}, "0 to 255.*0.229,0.224,0.225"),
        ({"std": 0}, "above 0"),
        ({"mean": (0.1, 0.2)}, "one or three"),
        ({"mean": float("nan")}, "one or three"),
        ({"size": 0}, "from 1 to"),
        ({"size": 10**9}, "from 1 to"),
        ({"fit": "squash"}, "letterbox, stretch, crop"),
        ({"preset": "coco"}, "imagenet, yolo"),
    ],
)
def test_bad_options_are_refused_at_once(options, message):
    with pytest.raises(neat.InvalidArgumentError, match=message):
        neat.Preprocess(**options)


def test_options_that_the_model_rules_out(path):
    with pytest.raises(neat.PlanError, match=r"takes 'x', 1x3x8x8 float32.*1x3x9x9"):
        pipeline(media.identity(path), size=9).plan()
    with pytest.raises(neat.InvalidArgumentError, match="mean and std do not apply"):
        pipeline(media.identity(path, dtype="uint8"), mean=0.5).plan()
    with pytest.raises(neat.InvalidArgumentError, match="one number"):
        pipeline(media.identity(path, (1, 1, 8, 8)), preset="imagenet").plan()


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_int8_tiles_go_in_and_come_out_as_floats(path, layout):
    """The tiles are not square and do not divide the picture."""
    logical, stored = (1, 3, 10, 20), (1, 3, 3, 3, 4, 8)
    if layout == "NHWC":
        logical, stored = (1, 10, 20, 3), (1, 3, 3, 4, 8, 3)
    coding = {"layout": layout, "tile": [4, 8], "scale": 1 / 255, "zero_point": -128}
    declared = {
        "input": {"size": [20, 10], **coding},
        "outputs": {"y": {"shape": logical, **coding}},
    }
    media.identity(path, stored, "int8", neat=declared)
    (picture,) = media.noise(1, 20, 10)
    pipe = media.standard(media.Pictures([picture]), path)
    names = [segment.name.partition(".")[0] for segment in pipe.plan().segments]
    (sample,) = pipe
    assert names == ["mla_input", "mla_output", "model_output"]
    got = np.array(sample.tensors["y"])[0]
    assert got.dtype == np.float32
    got = got.transpose(1, 2, 0) if layout == "NCHW" else got
    assert np.abs(got * 255 - picture).max() < 0.6
    with pytest.raises(neat.PlanError, match="can't be overridden"):
        pipeline(path, size=(19, 9)).plan()  # As many tiles, but not what the model reads.


def test_plain_outputs_pass_beside_dequantised_ones(path):
    nodes = [("Identity", "x", "plain"), ("QuantizeLinear", "x scale zero", "coded")]
    shape = (1, 3, 8, 8)
    media.model(
        path,
        nodes,
        {"x": ("float32", shape)},
        {"coded": ("uint8", shape), "plain": ("float32", shape)},
        {"scale": np.float32(0.01), "zero": np.uint8(7)},
        neat={"outputs": {"coded": {"scale": 0.01, "zero_point": 7}}},
    )
    (sample,) = pipeline(path)
    assert sample.tensors.names == ("coded", "plain")
    assert np.abs(np.array(sample.tensors[0]) - np.array(sample.tensors[1])).max() <= 0.0051
    assert sample.top is None


def test_an_output_that_depends_on_the_data_is_borrowed_afresh(path):
    """Exporters often call such an axis "batch", like the input's."""
    nodes = [("Greater", "x half", "bright"), ("NonZero", "bright", "t"), ("Transpose", "t", "y")]
    ports = {"x": ("float32", ("batch", 3, 4, 4))}, {"y": ("int64", ("batch", 4))}
    media.model(path, nodes, *ports, {"half": np.float32(0.5)})
    colours = [media.RED, (0, 0, 0), media.WHITE, media.BLUE]
    pipe = media.standard(media.Pictures(map(media.solid, colours)), path)
    assert "borrowed from onnxruntime" in str(pipe.plan())
    found = [np.asarray(sample.tensors[0]) for sample in pipe]
    assert [len(array) for array in found] == [16, 0, 48, 16]
    assert [set(array[:, 1]) for array in found] == [{0}, set(), {0, 1, 2}, {2}]


def test_a_batch_axis_with_a_name_of_its_own_is_still_a_classifier(path):
    nodes = [
        ("ReduceMean", "x", "m", {"axes": [2, 3]}),
        ("Shape", "m", "s"),
        ("Abs", "s", "a"),
        ("Slice", "a from to", "flat"),
        ("Reshape", "m flat", "y"),
    ]
    ports = {"x": ("float32", ("unk1", 3, 8, 8))}, {"y": ("float32", ("unk2", 3))}
    (sample,) = pipeline(media.model(path, nodes, *ports, {"from": [0], "to": [2]}))
    assert sample.top[0].index == 0
    assert not sample.tensors[0].borrowed


@pytest.mark.parametrize(
    "view",
    [np.s_[:, :, ::2, ::2], np.s_[:, ::-1, 15:7:-1, 8:], np.s_[:, :, 3:11, 5:13], "transposed"],
)
def test_a_strided_array_is_packed_and_that_is_recorded(path, view):
    whole = np.arange(3 * 16 * 16, dtype=np.float32).reshape(1, 3, 16, 16)
    array = whole[:, :, :8, :8].copy().swapaxes(2, 3) if view == "transposed" else whole[view]
    pipe = neat.Pipeline(media.Arrays([array.copy(), array]), neat.Model(media.identity(path)))
    with neat.ConversionTraceCollector() as trace:
        assert [np.array_equal(sample.tensors[0], array) for sample in pipe] == [True, True]
    assert [(r.kind, r.bytes_copied) for r in trace.records] == [(neat.ConversionKind.PACK, 768)]


def test_a_tensor_swapped_behind_the_plan_never_reaches_the_runtime(path):
    def swap(sample, _):
        sample.tensors = [neat.Tensor.borrow(np.zeros(1, np.float32))]

    stages = neat.Preprocess(), media.Custom(swap), neat.Model(media.identity(path))
    with pytest.raises(neat.PlanError, match="replaced the sample's frame or tensors"):
        list(neat.Pipeline(media.Pictures(media.noise(1)), *stages))


@pytest.mark.parametrize(
    ("shape", "dtype", "message"),
    [
        ((1, 128), "int64", "does not take an image.*1x128 int64"),
        ((1, 80, 3000), "float32", "does not take an image"),
        ((1, 4, 64, 64), "float32", "no axis of 3 or 1 channels"),
        ((1, 3, 8, 8), "float64", "float64, but preprocessing makes only"),
        ((1, 3, 4, 8, 8), "float32", "does not take an image"),
        ((1,), "object", "type string"),
    ],
)
def test_a_model_that_takes_no_image(path, shape, dtype, message):
    with pytest.raises(neat.ModelError, match=message):
        pipeline(media.identity(path, shape, dtype)).plan()


def test_a_model_with_two_inputs_needs_a_stage_that_gives_both(path):
    port = "float32", (2,)
    media.model(path, [("Sub", "a b", "y")], {"a": port, "b": port}, {"y": port})
    with pytest.raises(neat.ModelError, match=r"2 inputs.*'a'.*'b'"):
        pipeline(path).plan()

    def second(_, outputs):
        np.asarray(outputs[0])[:] = 1

    stage = media.Custom(second, writes=[neat.TensorSpec((2,))], keeps=True)
    (sample,) = neat.Pipeline(media.Arrays([np.float32([5, 7])]), stage, neat.Model(path))
    assert list(np.asarray(sample.tensors[0])) == [4, 6]


def test_an_output_that_is_no_number_is_left_out(path):
    nodes = [("Cast", "x", "text", {"to": 8}), ("Identity", "x", "y")]
    row = "float32", (1, 3)
    media.model(path, nodes, {"x": row}, {"text": ("object", (1, 3)), "y": row})
    source = media.Arrays([np.float32([[1, 5, 2]])])
    (sample,) = neat.Pipeline(source, neat.Model(path), neat.Postprocess())
    assert (sample.tensors.names, sample.top[0].index) == (("y",), 1)

    media.model(path, nodes[:1], {"x": row}, {"text": ("object", (1, 3))})
    with pytest.raises(neat.ModelError, match="'text' of type string"):
        neat.Model(path)


def test_a_file_that_is_no_model(path, capfd):
    with pytest.raises(neat.ModelError, match="no such file"):
        neat.Model(path)
    for content in (b"garbage", media.identity(path).read_bytes()[:40]):
        path.write_bytes(content)
        with pytest.raises(neat.ModelError, match="not an ONNX model that can be loaded: Protobuf"):
            neat.Model(path)
    assert capfd.readouterr().err == ""


def test_an_unknown_provider_is_no_quiet_fall_back(path):
    with pytest.raises(neat.InvalidArgumentError, match=r"no provider 'Npu'.*CPUExecutionProvider"):
        neat.Model(media.identity(path), ["Npu"])


def test_a_failure_inside_the_model_names_the_frame(path):
    nodes = [
        ("ReduceMax", "x", "m", {"keepdims": 0}),
        ("Cast", "m", "i", {"to": TensorProto.INT64}),
        ("Gather", "table i", "y"),
    ]
    ports = {"x": ("float32", (2,))}, {"y": ("float32", ())}
    media.model(path, nodes, *ports, {"table": np.float32([3, 4])})
    got = []
    source = media.Arrays(np.float32([[0, 0], [0, 1], [0, 9]]))
    with pytest.raises(neat.ModelError, match=r"failed on frame 2.*out of"):
        got.extend(float(np.array(s.tensors[0])) for s in neat.Pipeline(source, neat.Model(path)))
    assert got == [3, 4]


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ("{", "Expecting"),
        ({"version": 2}, "upgrade"),
        ({"input": {"maen": 0}}, "unknown key 'maen'"),
        ({"input": {"mean": 123}}, "0 to 255"),
        ({"input": {"size": [9, 9]}}, "describes 1x3x9x9"),
        ({"input": {"tile": [4, 4]}}, "6 axes"),
        ({"input": {"scale": 0.1}}, "can't be quantised"),
        ({"outputs": {"z": {}}}, "unknown key 'z'"),
        ({"outputs": {"y": {"shape": [1, 3, 8, 8], "tile": [4, 4]}}}, "describes"),
    ],
)
def test_wrong_metadata(path, declared, message):
    with pytest.raises(neat.ModelError, match=f"metadata.*{message}"):
        pipeline(media.identity(path, neat=declared)).plan()


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["NCHW", "crop", ""]),
    lambda inner: st.lists(inner, max_size=4) | st.fixed_dictionaries({"a": inner}),
    max_leaves=4,
)
keys = [
    "size",
    "shape",
    "layout",
    "tile",
    "mean",
    "std",
    "bgr",
    "fit",
    "pad",
    "scale",
    "zero_point",
]
tables = st.dictionaries(st.sampled_from(keys), values, max_size=2)


@settings(max_examples=300)
@given(tables, st.booleans(), values, st.sampled_from(["int8", "float32"]))
def test_no_metadata_gives_any_error_but_neats(path, table, is_input, other, dtype):
    declared = {"input": table} if is_input else {"outputs": {"y": table}}
    other = json.dumps(other)
    media.identity(path, ("n", 3, 8, 8), dtype, neat=declared, names=other, imgsz=other)
    with contextlib.suppress(neat.NeatError):
        assert given_to(path).size == 192


def test_an_input_that_is_also_an_output_is_refused(tmp_path):
    port = "float32", (1, 3, 8, 8)
    path = media.model(
        tmp_path / "m.onnx", [("Neg", "x", "y")], {"x": port}, {"y": port, "x": port}
    )
    with pytest.raises(neat.ModelError, match="both an input and an output"):
        neat.Model(path)


def test_a_forked_child_can_use_a_model_and_exit(clip, colours):
    script = """
import os, signal, sys, neatctl as neat
used, idle = (neat.Model(sys.argv[2], threads=2) for _ in range(2))
pipe = neat.Pipeline(neat.VideoFile(sys.argv[1]), neat.Preprocess(), used)
assert len(list(pipe)) == 12
if not os.fork():
    signal.alarm(30)
    sys.exit(len(list(pipe)) != 12)
assert os.wait()[1] == 0
"""
    subprocess.run([sys.executable, "-Wignore", "-c", script, clip, colours], check=True)


@pytest.mark.parametrize(
    ("names", "expected"),
    [("ab", 9), ("ba", -9), ("xy", 9), ("bx", -9), ("xa", -9), ("bxa", 90)],
)
def test_inputs_are_bound_by_name_and_else_in_order(path, names, expected):
    def fill(_, outputs):
        for tensor, value in zip(outputs, (10, 1, 100), strict=False):
            np.asarray(tensor)[:] = value

    port = "float32", (1,)
    media.model(path, [("Sub", "a b", "y")], {"a": port, "b": port}, {"y": port})
    stage = media.Custom(fill, writes=[neat.TensorSpec((1,), name=name) for name in names])
    (sample,) = neat.Pipeline(media.Pictures(media.noise(1)), stage, neat.Model(path))
    assert np.asarray(sample.tensors[0]).item() == expected


def test_a_branch_feeds_the_input_of_its_name(path):
    port = "float32", (1,)
    media.model(path, [("Sub", "left right", "y")], {"left": port, "right": port}, {"y": port})
    eyes = neat.Parallel(
        right=media.Arrays(np.float32([[1]])), left=media.Arrays(np.float32([[10]]))
    )
    (sample,) = neat.Pipeline(eyes, neat.Model(path))
    assert np.asarray(sample.tensors[0]).item() == 9


def test_one_models_normalisation_is_not_taken_for_anothers(path, tmp_path):
    bare = media.identity(tmp_path / "bare.onnx", bare=True)
    both = neat.Parallel(a=neat.Model(media.identity(path)), b=neat.Model(bare))
    with pytest.raises(neat.PlanError, match="--preset"):
        neat.Pipeline(media.Pictures(media.noise(1)), neat.Preprocess(), both).plan()


TRIAL = """
import re, sys, numpy, neatctl as neat
class One(neat.Source):
    def samples(self):
        yield neat.Sample(neat.Tensor.borrow(numpy.zeros((16, 16, 3), "u1"), "RGB"))
def anonymous_kib():
    return int(re.search(r"RssAnon:\\s*(\\d+)", open("/proc/self/status").read())[1])
pipe = neat.Pipeline(One(), neat.Preprocess(mean=0, std=1), neat.Model(sys.argv[1]))
before = anonymous_kib()
for _ in pipe:
    print(anonymous_kib() - before)
"""


def test_the_memory_of_the_trial_run_is_given_back(path):
    """In a process of its own, since a heap that earlier tests have grown keeps what is freed."""
    # The output takes 48 MiB. An arena keeps its first block, which is the small tensor's here.
    nodes, port = [("ReduceMax", "x", "most"), ("Sub", "x most", "y")], ("f4", (1, 3, 2048, 2048))
    model = media.model(path, nodes, {"x": port}, {"y": port})
    assert int(subprocess.check_output([sys.executable, "-c", TRIAL, model])) < 24 << 10
