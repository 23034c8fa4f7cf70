"""Small real .tflite files, with the TFLite metadata that the converter's tools add."""

import zipfile

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers


def tensor(name, shape, dtype="float32", quant=None, data=None, axis=0):
    """A side of -1 is open. `quant` is a scale and a zero point, or a list of each."""
    made = schema.TensorT()
    made.name, made.type = name, getattr(schema.TensorType, dtype.upper())
    made.shape = [abs(side) for side in shape]
    if -1 in shape:
        made.shapeSignature = list(shape)
    if quant:
        made.quantization = schema.QuantizationParametersT()
        made.quantization.scale = np.ravel(quant[0]).tolist()
        made.quantization.zeroPoint = np.ravel(quant[1]).tolist()
        made.quantization.quantizedDimension = axis
    return made, None if data is None else np.asarray(data, dtype).tobytes()


def model(path, tensors, operators, inputs, outputs, described=None, signature=None, **files):
    """`operators` are (op, inputs, outputs[, options]), with tensors by name.

    `described` is from `metadata`, and `files` are packed after the model.
    """
    made, graph = schema.ModelT(), schema.SubGraphT()
    made.version, made.subgraphs, made.buffers = 3, [graph], [schema.BufferT()]

    def buffer(data):
        made.buffers.append(schema.BufferT())
        made.buffers[-1].data = np.frombuffer(data, np.uint8)
        return len(made.buffers) - 1

    def indices(names):
        return [[each.name for each in graph.tensors].index(name) for name in names.split()]

    graph.tensors = [each for each, _ in tensors]
    for each, data in tensors:
        each.buffer = buffer(data) if data else 0
    graph.inputs, graph.outputs = indices(inputs), indices(outputs)
    graph.operators, made.operatorCodes = [], []
    for kind, reads, writes, *options in operators:
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, kind, schema.BuiltinOperator.CUSTOM)
        if code.builtinCode == schema.BuiltinOperator.CUSTOM:
            code.customCode, operator.customOptions = kind, list(flexbuffers.Dumps(options.pop()))
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        operator.opcodeIndex = len(made.operatorCodes)
        operator.inputs, operator.outputs = indices(reads), indices(writes)
        for each in options:
            operator.builtinOptions = each
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(each).__name__[:-1])
        made.operatorCodes.append(code)
        graph.operators.append(operator)
    if signature:
        made.signatureDefs = [definition := schema.SignatureDefT()]
        definition.signatureKey, definition.inputs, definition.outputs = "serving_default", [], []
        for alias, name in signature.items():
            entry = schema.TensorMapT()
            entry.name, (entry.tensorIndex,) = alias, indices(name)
            (definition.inputs if name in inputs.split() else definition.outputs).append(entry)
    if described:
        made.metadata = [entry := schema.MetadataT()]
        entry.name, entry.buffer = "TFLITE_METADATA", buffer(described)
    builder = flatbuffers.Builder()
    builder.Finish(made.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    if files:
        with zipfile.ZipFile(path, "a") as archive:
            for name, text in files.items():
                archive.writestr(name, text)
    return path


def metadata(mean, std, labels=None, position=0):
    """A ModelMetadata with `labels` on one output. The numbers are slots of metadata_schema.fbs."""
    builder = flatbuffers.Builder()

    def table(fields, enums=None):
        builder.StartObject(8)
        for slot, offset in fields.items():
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        for slot, value in (enums or {}).items():
            builder.PrependUint8Slot(slot, value, 0)
        return builder.EndObject()

    def vector(*offsets):
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    mean, std = (builder.CreateNumpyVector(np.float32(values).ravel()) for values in (mean, std))
    image = table({4: vector(table({1: table({0: mean, 1: std})}, {0: 1}))})
    scores = table({6: vector(table({0: builder.CreateString(labels)}, {2: 2}))} if labels else {})
    builder.Finish(
        table({3: vector(table({2: vector(image), 3: vector(*[table({})] * position, scores)}))}),
        b"M001",
    )
    return bytes(builder.Output())


def classifier(path, dtype="float32", quant=None, shape=(1, 32, 32, 3), **more):
    """Its three classes are the channels, scored by their means after a 1x1 convolution."""
    convolution = schema.Conv2DOptionsT()
    convolution.strideH = convolution.strideW = 1
    weights = ("int8", (1.0, 0)) if dtype == "int8" else (dtype, quant and (1.0, 0))
    bias = ("int32", (quant[0], 0)) if quant else ("float32", None)
    tensors = [
        tensor("x", shape, dtype, quant),
        tensor("weights", (3, 1, 1, 3), *weights, data=np.eye(3)),
        tensor("bias", (3,), *bias, data=[0, 0, 0]),
        tensor("same", shape, dtype, quant),
        tensor("axes", (2,), "int32", data=[1, 2]),
        tensor("y", (shape[0], 3), dtype, quant),
    ]
    operators = [
        ("CONV_2D", "x weights bias", "same", convolution),
        ("MEAN", "same axes", "y", schema.ReducerOptionsT()),
    ]
    return model(path, tensors, operators, "x", "y", **more)
