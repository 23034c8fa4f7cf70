"""What ONNX Runtime does not tell of a model: the scales of its tensors, and its other files."""

from __future__ import annotations

import collections
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message
from onnx import helper, numpy_helper

from neatctl.memory.geometry import Quant

# Operators whose output has the scale of their first input. (Concat's has that of each input.)
# With those of the first set, each axis keeps its meaning too.
_KEEP_AXES = {"Identity", "Transpose", "MaxPool", "GlobalMaxPool", "Resize", "Pad", "Relu", "Clip"}
_MOVE_AXES = {
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Slice", "Split", "Gather", "Concat", "Tile"),
    *("Expand", "DepthToSpace", "SpaceToDepth", "ReduceMax", "ReduceMin"),
}
# Which input of an operator is the scale of its output. The zero point comes next.
_OUTPUT_SCALE = {
    "QuantizeLinear": 1,
    "QLinearConcat": 0,
    **dict.fromkeys(("QLinearConv", "QLinearConvTranspose", "QLinearMatMul"), 6),
    **dict.fromkeys(("QLinearAdd", "QLinearMul"), 6),
    **dict.fromkeys(("QGemm", "QLinearWhere"), 7),
    **dict.fromkeys(("QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax"), 3),
    **dict.fromkeys(("QLinearAveragePool", "QLinearGlobalAveragePool", "QLinearReduceMean"), 3),
}
_HIDDEN_SCALE = {"ConvInteger", "MatMulInteger", "DynamicQuantizeLinear"}

# For each axis of a tensor inside the graph, the axis of the model's input or output that it is.
# None once a reshape has mixed them.
_Axes = tuple[int, ...] | None
_Quantisation = tuple[tuple[Quant, ...], int]


def load_graph(path: str) -> Graph | None:
    if not os.path.isfile(path):
        return None
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        return None
    return Graph(model, os.path.dirname(path)) if model.HasField("graph") else None


class Graph:
    def __init__(self, model: onnx.ModelProto, folder: str) -> None:
        self._model, self._folder = model, folder
        self._constants = {tensor.name: tensor for tensor in model.graph.initializer}
        self._writers = {name: node for node in model.graph.node for name in node.output}
        self._readers = collections.defaultdict[str, list[tuple[onnx.NodeProto, int]]](list)
        for node in model.graph.node:
            for index, name in enumerate(node.input):
                self._readers[name].append((node, index))

    def external_files(self) -> list[str]:
        """The files of external weights, relative to the model's folder."""
        entries = (entry for tensor in _tensors(self._model) for entry in tensor.external_data)
        return sorted({entry.value for entry in entries if entry.key == "location"})

    def quantisation(self, name: str, rank: int, is_input: bool) -> _Quantisation:
        """Return the scales of an input or an output, and their axis.

        Follows the tensor to the operators that dequantise it, or back to those that quantise it.
        Raises ValueError if it has scales that can't be stated.
        """
        found: set[_Quantisation] = set()
        pending: list[tuple[str, _Axes]] = [(name, tuple(range(rank)))]
        seen = set(pending)
        while pending:
            tensor, axes = pending.pop()
            writer = [(self._writers[tensor], 0)] if tensor in self._writers else []
            for node, index in self._readers[tensor] if is_input else writer:
                kind = node.op_type
                if kind in _HIDDEN_SCALE:
                    raise ValueError(f"its {kind} operator has no constant scale")
                if is_input and (kind == "DequantizeLinear" or kind in _OUTPUT_SCALE):
                    found.add(self._scales(node, index + 1, axes))
                elif kind in _OUTPUT_SCALE:
                    found.add(self._scales(node, _OUTPUT_SCALE[kind], axes))
                elif kind in _KEEP_AXES | _MOVE_AXES and (index == 0 or kind == "Concat"):
                    sources = node.input if kind == "Concat" else node.input[:1]
                    further = _axes_across(node, axes, is_input)
                    steps = {(each, further) for each in (node.output if is_input else sources)}
                    pending += steps - seen
                    seen |= steps
        if len(found) > 1:
            raise ValueError("the graph gives it several different scales")
        return found.pop() if found else ((), 0)

    def _scales(self, node: onnx.NodeProto, index: int, axes: _Axes) -> _Quantisation:
        scale_name, zero_name, *_ = *list(node.input)[index:], "", ""
        scales = self._constant(scale_name).ravel()
        zeros = self._constant(zero_name).ravel() if zero_name else np.zeros(1)
        pairs = np.broadcast(scales, zeros)
        quant = tuple(Quant(float(scale), int(zero)) for scale, zero in pairs)
        if len(set(quant)) == 1:
            return quant[:1], 0
        if _attribute(node, "block_size", 0) or not node.op_type.endswith("Linear"):
            raise ValueError(f"its {node.op_type} operator has scales by block or by row")
        if not axes:
            raise ValueError("it has a scale for each channel, but is reshaped on the way")
        return quant, axes[_attribute(node, "axis", 1)]

    def _constant(self, name: str) -> Any:
        while (node := self._writers.get(name)) and node.op_type == "Identity":
            name = node.input[0]
        if node and node.op_type == "Constant":
            value = helper.get_attribute_value(node.attribute[0])
        elif (value := self._constants.get(name)) is None:
            raise ValueError("its scale or zero point is computed while the model runs")
        if isinstance(value, onnx.TensorProto):
            return numpy_helper.to_array(value, self._folder)
        return np.asarray(value)


def _axes_across(node: onnx.NodeProto, axes: _Axes, forwards: bool) -> _Axes:
    if axes is None or node.op_type in _MOVE_AXES:
        return None
    if node.op_type != "Transpose" or not axes:
        return axes
    order = list(_attribute(node, "perm", reversed(range(len(axes)))))
    return tuple(axes[index] for index in (order if forwards else np.argsort(order)))


def _attribute(node: onnx.NodeProto, name: str, default: Any) -> Any:
    values = (helper.get_attribute_value(each) for each in node.attribute if each.name == name)
    return next(values, default)


def _tensors(message: Message) -> Iterator[onnx.TensorProto]:
    """Every tensor under a message: initialisers, attributes, and those of subgraphs."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if isinstance(value, Message) else value:
                yield from _tensors(child)
