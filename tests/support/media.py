"""Small real videos and ONNX models, and stages for tests."""

import contextlib
import cProfile
import json
import struct
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import onnx
from onnx import helper, numpy_helper

import neatctl as neat

ROOT = Path(__file__).resolve().parents[2]
COCKATOO = ROOT / "examples/data/cockatoo.mp4"
RED, GREEN, BLUE, WHITE = (220, 20, 20), (20, 220, 20), (20, 20, 220), (230, 230, 230)


def solid(colour, width=64, height=48):
    return np.full((height, width, 3), colour, np.uint8)


def quadrants(width=64, height=48):
    picture = solid(WHITE, width, height)
    picture[: height // 2, : width // 2] = RED
    picture[: height // 2, width // 2 :] = GREEN
    picture[height // 2 :, : width // 2] = BLUE
    return picture


def noise(count, width=64, height=48):
    return list(np.random.default_rng(0).integers(0, 256, (count, height, width, 3), np.uint8))


def video(path, pictures, codec="libx264", pix_fmt="yuv420p", options=None, prepare=None):
    """Encode RGB pictures at 25 fps. YUV is untagged BT.601, as neat assumes at these sizes."""
    with av.open(f"file:{path}", "w", options=options) as container:
        stream = container.add_stream(codec, 25)
        stream.height, stream.width = pictures[0].shape[:2]
        stream.pix_fmt = pix_fmt
        if prepare:
            prepare(stream)
        for index, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), format="rgb24")
            frame = frame.reformat(format=pix_fmt)
            frame.pts, frame.time_base = index, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def add_to_sample_entry(path, kind, *numbers):
    """Put a box into an MP4's video description, in place of the one for its bit rate."""
    data = bytearray(path.read_bytes())
    box = struct.pack(f">I4s{len(numbers)}i", 8 + 4 * len(numbers), kind, *numbers)
    at = data.rindex(b"btrt") - 4
    data[at : at + 20] = box
    for parent in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        size_at = data.rindex(parent, 0, at) - 4
        (size,) = struct.unpack_from(">I", data, size_at)
        struct.pack_into(">I", data, size_at, size + len(box) - 20)
    path.write_bytes(data)


def audio(path):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("aac", 48000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 48000), np.float32), "fltp", "mono")
        frame.sample_rate = 48000
        container.mux([*stream.encode(frame), *stream.encode()])
    return path


def model(path, nodes, inputs, outputs, constants=None, *, bare=False, **metadata):
    """`nodes` are (op, inputs, output[, attributes]); a port is name: (dtype, shape).

    Unless it is `bare`, the model's metadata says that it takes RGB / 255.
    """
    declared = metadata.get("neat", {})
    if not bare and isinstance(declared, dict):
        plain = {"mean": 0, "std": 1}
        metadata["neat"] = declared | {"input": plain | declared.get("input", {})}

    def ports(described):
        return [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(t)), shape)
            for name, (t, shape) in described.items()
        ]

    graph = helper.make_graph(
        [helper.make_node(op, ins.split(), [out], **dict(*rest)) for op, ins, out, *rest in nodes],
        "test",
        ports(inputs),
        ports(outputs),
        [numpy_helper.from_array(np.asarray(v), name) for name, v in (constants or {}).items()],
    )
    made = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    props = {k: v if isinstance(v, str) else json.dumps(v) for k, v in metadata.items()}
    helper.set_model_props(made, props)
    onnx.save(made, path)
    return path


def identity(path, shape=(1, 3, 8, 8), dtype="float32", **metadata):
    """Gives back what it was given, so that a test sees what a model would."""
    port = dtype, shape
    return model(path, [("Identity", "x", "y")], {"x": port}, {"y": port}, **metadata)


def classifier(path, shape=(1, 3, 32, 32), output=(1, 3), **metadata):
    """Its three classes are the channels, scored by their means."""
    nodes = [("ReduceMean", "x", "m", {"axes": [2, 3], "keepdims": 0}), ("Mul", "m gain", "y")]
    ports = {"x": ("float32", shape)}, {"y": ("float32", output)}
    return model(path, nodes, *ports, {"gain": np.float32(10)}, **metadata)


def standard(source, path, labels=None, **preprocess):
    source = source if isinstance(source, neat.Source) else neat.VideoFile(source)
    stages = neat.Preprocess(**preprocess), neat.Model(path), neat.Postprocess(labels=labels)
    return neat.Pipeline(source, *stages)


class Pictures(neat.Source):
    def __init__(self, pictures):
        self.pictures = pictures

    def samples(self):
        for picture in self.pictures:
            yield neat.Sample(neat.Tensor.borrow(picture, "RGB").share(readonly=True))


class Arrays(neat.Source):
    def __init__(self, arrays):
        self.arrays = arrays

    def samples(self):
        for array in self.arrays:
            yield neat.Sample(tensors=[neat.Tensor.borrow(array).share(readonly=True)])


class Custom(neat.Stage):
    """A stage made of a function and the fields of its contract."""

    def __init__(self, work=None, **contract):
        self.work = work
        self.fields = contract
        self.events = []

    def open(self):
        self.events.append("open")

    def contract(self, context):
        return neat.MemoryContract(**self.fields)

    def process(self, sample, outputs):
        if self.work:
            self.work(sample, outputs)

    def close(self):
        self.events.append("close")


@contextlib.contextmanager
def board(name, size="1M", **options):
    segment = neat.Segment.create(name, size, **options)
    try:
        yield segment
    finally:
        segment.destroy(force=True)


def count_calls(function):
    with cProfile.Profile() as profile:
        function()
    return sum(entry.callcount for entry in profile.getstats())


ORANGE = (200, 120, 70)


def with_alpha(path, codec, pix_fmt, *alphas):
    """A frame for each pair of alphas: orange, with one at the left and one at the right."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, width=64, height=48, pix_fmt=pix_fmt)
        stream.options = {"auto-alt-ref": "0"} if codec == "libvpx" else {}
        for pair in alphas:
            alpha = np.broadcast_to(np.repeat(np.uint8(pair), 32), (48, 64))
            pixels = np.dstack([solid(ORANGE), alpha])
            frame = av.VideoFrame.from_ndarray(pixels, format="rgba")
            container.mux(stream.encode(frame.reformat(format=pix_fmt)))
        container.mux(stream.encode())
    return path
