"""Build the demo model from the weights of timm/resnet18.a1_in1k, and print its path.

    python examples/resnet18.py [FOLDER]

Two files are written, by default to ~/.cache/neat. resnet18-fp32.onnx is an ordinary export.
resnet18.onnx is the same network behind the input that an accelerator would ask for: INT8 tiles,
declared in the model's metadata. Both take a batch of any size.
"""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

WEIGHTS = "timm/resnet18.a1_in1k"
CLASS_NAMES = "microsoft/resnet-50"
SIDE = 224
TILE = 32
MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)

# One scale covers every channel, from the blackest red to the whitest blue.
_LOW = min(-mean / std for mean, std in zip(MEAN, STD, strict=True))
_HIGH = max((1 - mean) / std for mean, std in zip(MEAN, STD, strict=True))
SCALE = float(np.float32((_HIGH - _LOW) / 254))
ZERO_POINT = round(-127.5 - _LOW / SCALE)

Weights = dict[str, NDArray[Any]]


class Graph:
    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def op(self, kind: str, *inputs: str | NDArray[Any], name: str = "", **attributes: Any) -> str:
        """Add a node, whose inputs are earlier results or constants."""
        name = name or f"{kind.lower()}{len(self.nodes)}"
        names = []
        for index, value in enumerate(inputs):
            names.append(value if isinstance(value, str) else f"{name}.{index}")
            if not isinstance(value, str):
                self.constants.append(numpy_helper.from_array(value, names[-1]))
        self.nodes.append(helper.make_node(kind, names, [name], **attributes))
        return name

    def conv(self, x: str, conv: str, norm: str, stride: int = 1) -> str:
        """A convolution, with the batch normalisation that follows it folded in."""
        w = self.weights
        gain = w[f"{norm}.weight"] / np.sqrt(w[f"{norm}.running_var"] + np.float32(1e-5))
        kernel = w[f"{conv}.weight"] * gain[:, None, None, None]
        bias = w[f"{norm}.bias"] - w[f"{norm}.running_mean"] * gain
        pads = [kernel.shape[-1] // 2] * 4
        return self.op("Conv", x, kernel, bias, strides=[stride] * 2, pads=pads)

    def block(self, x: str, name: str) -> str:
        shrinks = f"{name}.downsample.0.weight" in self.weights
        y = self.op("Relu", self.conv(x, f"{name}.conv1", f"{name}.bn1", 2 if shrinks else 1))
        y = self.conv(y, f"{name}.conv2", f"{name}.bn2")
        if shrinks:
            x = self.conv(x, f"{name}.downsample.0", f"{name}.downsample.1", 2)
        return self.op("Relu", self.op("Add", x, y))

    def resnet(self, x: str) -> None:
        x = self.op("Relu", self.conv(x, "conv1", "bn1", 2))
        x = self.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for layer in range(1, 5):
            x = self.block(self.block(x, f"layer{layer}.0"), f"layer{layer}.1")
        x = self.op("Flatten", self.op("GlobalAveragePool", x))
        fc = self.weights["fc.weight"], self.weights["fc.bias"]
        self.op("Gemm", x, *fc, transB=1, name="logits")


def build(weights: Weights, names: list[str], tiled: bool) -> onnx.ModelProto:
    graph = Graph(weights)
    # The usual centre crop would throw away nearly half of a wide frame.
    declared = {"mean": MEAN, "std": STD, "bgr": False, "fit": "letterbox", "antialias": True}
    if tiled:
        shape: list[str | int] = ["batch", SIDE // TILE, SIDE // TILE, 3, TILE, TILE]
        image = helper.make_tensor_value_info("image", TensorProto.INT8, shape)
        declared |= {"layout": "NCHW", "size": (SIDE, SIDE), "tile": (TILE, TILE)}
        declared |= {"scale": SCALE, "zero_point": ZERO_POINT}
        x = graph.op("Transpose", "image", perm=[0, 3, 1, 4, 2, 5])
        x = graph.op("Reshape", x, np.array([-1, 3, SIDE, SIDE], np.int64))
        quant = np.array(SCALE, np.float32), np.array(ZERO_POINT, np.int8)
        graph.resnet(graph.op("DequantizeLinear", x, *quant))
    else:
        image = helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, SIDE, SIDE])
        graph.resnet("image")

    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", len(names)])
    model = helper.make_model(
        helper.make_graph(graph.nodes, "resnet18", [image], [logits], graph.constants),
        opset_imports=[helper.make_opsetid("", 17)],
        ir_version=8,
        doc_string=f"{WEIGHTS} by Ross Wightman, Apache-2.0",
    )
    metadata = {"neat": {"version": 1, "input": declared}, "names": names}
    helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    onnx.checker.check_model(model)
    return model


def download() -> tuple[Weights, list[str]]:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    try:
        weights = hf_hub_download(WEIGHTS, "model.safetensors")
        config = hf_hub_download(CLASS_NAMES, "config.json")
    except Exception as error:  # The hub passes on whatever its HTTP client raises.
        sys.exit(f"error: can't download {WEIGHTS} and {CLASS_NAMES} from Hugging Face: {error}")
    synonyms = json.loads(Path(config).read_text())["id2label"]
    return load_file(weights), [synonyms[str(i)].split(",")[0] for i in range(len(synonyms))]


def main() -> None:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "neat")
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, default=cache)
    folder = parser.parse_args().folder

    demo = folder / "resnet18.onnx"
    paths = [demo, folder / "resnet18-fp32.onnx"]
    recipe = Path(__file__).stat().st_mtime
    if not all(path.exists() and path.stat().st_mtime >= recipe for path in paths):
        print(f"Building {demo} from {WEIGHTS} (45 MB)", file=sys.stderr)
        weights, names = download()
        folder.mkdir(parents=True, exist_ok=True)
        for path in paths:
            # An interrupted build must not leave half a model in the cache.
            partial = path.with_suffix(f".{os.getpid()}.partial")
            partial.write_bytes(build(weights, names, tiled=path == demo).SerializeToString())
            partial.replace(path)
    print(demo)


if __name__ == "__main__":
    main()
