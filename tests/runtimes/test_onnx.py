import ctypes

import numpy as np
import onnx
import onnxruntime
import pytest
from support import media

import neatctl as neat

PIXEL = np.array([200, 100, 50])
IMAGENET = (PIXEL / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
NCHW, NHWC = (1, 3, 4, 6), (1, 4, 6, 3)
SCALES, ZEROS = np.float32([0.018, 0.025, 0.03]), np.array([-14, 0, 20])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def first_pixel(path, **options):
    (sample,) = media.standard(media.Pictures([media.solid(PIXEL)]), path, **options)
    return np.array(sample.tensors[0])[0, :, 0, 0]


def output(path, *arrays):
    stages = media.Arrays(arrays), neat.Model(path), neat.Postprocess()
    return [np.array(sample.tensors[0]) for sample in neat.Pipeline(*stages)]


def quantised_input(path, dtype, scale, zero, shape=NCHW, **metadata):
    order = {"perm": [0, 1, 2, 3] if shape == NCHW else [0, 3, 1, 2]}
    nodes = [("Transpose", "x", "t", order), ("DequantizeLinear", "t scale zero", "y", {"axis": 1})]
    constants = {"scale": np.float32(scale), "zero": np.asarray(zero).astype(dtype)}
    ports = {"x": (dtype, shape)}, {"y": ("float32", NCHW)}
    return media.model(path, nodes, *ports, constants, bare=True, **metadata)


@pytest.mark.parametrize("bgr", [False, True])
@pytest.mark.parametrize("shape", [NCHW, NHWC])
@pytest.mark.parametrize(("dtype", "shift"), [("int8", 0), ("uint8", 128)])
@pytest.mark.parametrize("which", [0, slice(None)], ids=["one", "by channel"])
def test_an_inputs_scales_come_from_the_graph(path, which, dtype, shift, shape, bgr):
    quantised_input(path, dtype, SCALES[which], ZEROS[which] + shift, shape)
    got = first_pixel(path, preset="imagenet", bgr=bgr)
    assert got == pytest.approx(IMAGENET[::-1] if bgr else IMAGENET, abs=0.016)


@pytest.mark.parametrize(
    ("dtype", "scale", "zero", "expected"),
    [
        ("uint8", 1 / 255, 0, PIXEL / 255),
        ("int8", 1 / 255, -128, PIXEL / 255),
        ("uint8", 1 / 128, 128, PIXEL / 128 - 1),
        ("uint8", 1, 0, PIXEL),
    ],
)
def test_a_scale_that_fits_the_pixels_exactly_tells_the_normalisation(
    path, dtype, scale, zero, expected
):
    assert first_pixel(quantised_input(path, dtype, scale, zero)) == pytest.approx(expected)


@pytest.mark.parametrize("preset", ["imagenet", "yolo"])
def test_a_normalisation_that_leaves_a_few_levels_is_refused(path, preset):
    with pytest.raises(neat.PlanError, match=r"holds 0 to 255.*fewer than 16 levels"):
        first_pixel(quantised_input(path, "uint8", 1, 0), preset=preset)


def test_an_int8_input_with_no_scale_needs_its_mean_and_std(path):
    media.identity(path, dtype="int8", bare=True)
    with pytest.raises(neat.PlanError, match=r"no scale.*128/255.*--mean"):
        first_pixel(path)
    with pytest.raises(neat.PlanError, match="levels"):
        first_pixel(path, preset="imagenet")
    assert first_pixel(path, mean=128 / 255, std=1 / 255) == pytest.approx(PIXEL - 128)
    assert first_pixel(path, mean=0, std=1 / 102) == pytest.approx(PIXEL * 0.4, abs=0.5)


def test_no_other_scale_does_and_one_that_contradicts_the_user_is_refused(path):
    with pytest.raises(neat.PlanError, match="--preset"):
        first_pixel(quantised_input(path, "int8", 0.0187, -14))
    with pytest.raises(neat.PlanError, match=r"holds 0 to 1.*clipped"):
        first_pixel(quantised_input(path, "uint8", 1 / 255, 0), preset="imagenet")


@pytest.mark.parametrize("rows", [2, "n"])
@pytest.mark.parametrize("which", [0, slice(None)], ids=["one", "by channel"])
def test_an_outputs_scales_come_from_the_graph(path, which, rows):
    nodes = [("QuantizeLinear", "x scale zero", "q", {"axis": -1}), ("Transpose", "q", "y")]
    constants = {"scale": SCALES[which], "zero": np.int8(ZEROS[which])}
    media.model(path, nodes, {"x": ("float32", (rows, 3))}, {"y": ("int8", (3, rows))}, constants)
    values = np.float32([[1, -2, 0.5], [0, 2, -1]])
    assert output(path, values)[0] == pytest.approx(values.T, abs=0.016)


def test_the_scale_of_a_quantised_operator(path):
    nodes = [("QLinearConv", "x half zero w one zero tenth five", "y")]
    constants = {"half": np.float32(0.5), "one": np.float32(1), "tenth": np.float32(0.1)}
    constants |= {"zero": np.uint8(0), "five": np.uint8(5)}
    constants["w"] = np.eye(3, dtype=np.uint8).reshape(3, 3, 1, 1)
    media.model(path, nodes, {"x": ("uint8", NCHW)}, {"y": ("uint8", NCHW)}, constants)
    assert first_pixel(path, mean=0, std=0.05) == pytest.approx(PIXEL / 255 * 20, abs=0.26)


def test_a_scale_that_is_computed_is_refused_unless_it_is_declared(path):
    nodes = [("ReduceMax", "x", "s", {"keepdims": 0}), ("QuantizeLinear", "x s", "y")]
    ports = {"x": ("float32", (1, 2))}, {"y": ("uint8", (1, 2))}
    values = np.float32([[0, 2]])
    with pytest.raises(neat.ModelError, match="computed while the model runs"):
        output(media.model(path, nodes, *ports), values)
    media.model(path, nodes, *ports, neat={"outputs": {"y": {"scale": 2}}})
    assert output(path, values)[0].tolist() == [[0, 2]]


def test_a_tensor_of_another_scale_is_requantised(path, tmp_path):
    floats, bytes_ = {"x": ("float32", (1, 2))}, {"y": ("uint8", (1, 2))}
    media.model(path, [("QuantizeLinear", "x s", "y")], floats, bytes_, {"s": np.float32(0.5)})
    nodes, scale = [("DequantizeLinear", "y s", "x")], {"s": np.float32(0.25)}
    second = media.model(tmp_path / "second.onnx", nodes, bytes_, floats, scale)
    source = media.Arrays([np.float32([[1, 3]])])
    (sample,) = neat.Pipeline(source, neat.Model(path), neat.Model(second))
    assert np.array(sample.tensors[0]).tolist() == [[1, 3]]


@pytest.mark.parametrize("side", [3, "unknown"])
def test_a_bfloat16_output_becomes_float32(path, side):
    nodes = [
        ("Greater", "x floor", "keep"),
        ("Compress", "x keep", "kept") if side == "unknown" else ("Identity", "x", "kept"),
        ("Cast", "kept", "y", {"to": onnx.TensorProto.BFLOAT16}),
        ("Neg", "x", "other"),
    ]
    outputs = {"y": ("bfloat16", (side,)), "other": ("float32", (3,))}
    media.model(path, nodes, {"x": ("float32", (3,))}, outputs, {"floor": np.float32(-9)})
    arrays = np.float32([[1.5, -2, 2**100], [0, 1, 2]])
    with neat.ConversionTraceCollector() as trace:
        assert np.array_equal(output(path, *arrays), arrays)
    assert trace.bytes_copied == arrays.nbytes


def test_files_has_the_external_weights(path):
    port = "float32", (1, 400)
    constants = {"a": np.ones(400, np.float32), "b": np.ones(400, np.float32)}
    media.model(path, [("Sum", "x a b", "y")], {"x": port}, {"y": port}, constants)
    assert neat.Model(path).files == (str(path),)
    onnx.save(onnx.load(path), path, save_as_external_data=True, all_tensors_to_one_file=False)
    assert neat.Model(path).files == (str(path), str(path.parent / "a"), str(path.parent / "b"))


def test_a_provider_that_fails_to_load_is_an_error(path, monkeypatch):
    """A GPU build lists each provider that it was built with, whether or not that can start."""
    real = onnxruntime.InferenceSession

    def fall_back(path, options, providers, **more):
        return real(path, options, ["CPUExecutionProvider"], **more)

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "InferenceSession", fall_back)
    with pytest.raises(neat.ModelError, match="CUDAExecutionProvider, which failed to load"):
        neat.Model(media.identity(path), ["CUDAExecutionProvider"])


def test_a_gpu_provider_sees_each_frame_and_its_copies_are_recorded(path, monkeypatch):
    """The stand-in takes its copy when an input is bound, as the WebGPU provider does."""
    gpu, real = "CUDAExecutionProvider", onnxruntime.InferenceSession.__init__
    bind = onnxruntime.IOBinding.bind_input

    def upload(binding, name, device, number, dtype, shape, address):
        binding.copy = np.frombuffer(ctypes.string_at(address, 768), dtype)
        bind(binding, name, device, number, dtype, shape, binding.copy.ctypes.data)

    def load(session, path, options, providers, **more):
        real(session, path, options, ["CPUExecutionProvider"], **more)
        session.get_providers = lambda: [gpu]

    monkeypatch.setattr(
        onnxruntime, "get_available_providers", lambda: [gpu, "CPUExecutionProvider"]
    )
    monkeypatch.setattr(onnxruntime.InferenceSession, "__init__", load)
    monkeypatch.setattr(onnxruntime.IOBinding, "bind_input", upload)
    levels = list(range(0, 240, 20))
    source = media.Pictures([media.solid(level) for level in levels])
    stages = source, neat.Preprocess(), neat.Model(media.identity(path), [gpu])
    with neat.Pipeline(*stages) as pipe, neat.ConversionTraceCollector() as trace:
        assert pipe.plan().bytes_copied == 2 * 768
        assert [round(255 * np.asarray(sample.tensors[0]).max()) for sample in pipe] == levels
    assert (trace.transfers, trace.bytes_copied) == (24, 24 * 768)
    with pytest.raises(neat.PlanError, match="memory of its own"):
        neat.Pipeline(*stages, policy=neat.ConversionPolicy.STRICT).plan()
