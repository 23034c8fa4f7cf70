"""What a .tflite file declares: its inputs and outputs, and its TFLite metadata."""

from __future__ import annotations

import dataclasses
import io
import json
import struct
import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers.table import Table

import neatctl as neat
from neatctl._text import decode_text

_TYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
_PACKED_MAX = 16 << 20

# The slots of fields in metadata_schema.fbs, for which LiteRT has no generated reader.
_MODEL_SUBGRAPHS = 3
_SUBGRAPH_INPUTS, _SUBGRAPH_OUTPUTS = 2, 3
_TENSOR_PROCESS_UNITS, _TENSOR_FILES = 4, 6
_UNIT_KIND, _UNIT_OPTIONS = 0, 1
_MEAN, _STD = 0, 1
_FILE_NAME, _FILE_KIND = 0, 2
# The values of its enums.
_NORMALISATION = 1
_LABEL_FILES = (2, 3)  # TENSOR_AXIS_LABELS and TENSOR_VALUE_LABELS


class TfliteFile:
    """Describes the first subgraph, which is the one that runs."""

    def __init__(self, data: bytes) -> None:
        if not schema.Model.ModelBufferHasIdentifier(data, 0):
            raise neat.ModelError("is not a .tflite file: it lacks the identifier TFL3")
        self._data = data
        try:
            self._read(schema.Model.GetRootAs(data))
        except (
            struct.error,
            zipfile.BadZipFile,
            AttributeError,
            LookupError,
            TypeError,
            ValueError,
        ):
            raise neat.ModelError("is a damaged or incomplete .tflite file") from None

    def _read(self, model: Any) -> None:
        graph = model.Subgraphs(0)
        signatures = [model.SignatureDefs(i) for i in range(model.SignatureDefsLength())]
        self.signature = next((i for i, s in enumerate(signatures) if not s.SubgraphIndex()), 0)
        # A signature has the names that the model's author chose.
        names = {}
        for each in signatures[self.signature : self.signature + 1]:
            entries = [
                *map(each.Inputs, range(each.InputsLength())),
                *map(each.Outputs, range(each.OutputsLength())),
            ]
            names = {entry.TensorIndex(): entry.Name() for entry in entries}
        self.inputs, self.outputs = (
            [_port(graph.Tensors(index), names.get(index)) for index in map(at, range(count))]
            for at, count in (
                (graph.Inputs, graph.InputsLength()),
                (graph.Outputs, graph.OutputsLength()),
            )
        )
        self.metadata = self._exporter_metadata()
        for entry in map(model.Metadata, range(model.MetadataLength())):
            if entry.Name() == b"TFLITE_METADATA":
                self._read_metadata(self._buffer(model, entry.Buffer()))
            elif entry.Name() == b"neat":
                self.metadata["neat"] = decode_text(self._buffer(model, entry.Buffer()))

    def _buffer(self, model: Any, index: int) -> bytes:
        buffer = model.Buffers(index)
        if buffer.Offset() > 1:  # Large models keep their buffers after the flatbuffer.
            return self._data[buffer.Offset() : buffer.Offset() + buffer.Size()]
        return bytes(buffer.DataAsNumpy().tobytes())

    def _read_metadata(self, data: bytes) -> None:
        root = Table(data, struct.unpack_from("<I", data)[0])
        for graph in list(_tables(root, _MODEL_SUBGRAPHS))[:1]:
            for index, tensor in enumerate(_tables(graph, _SUBGRAPH_INPUTS)):
                for unit in _tables(tensor, _TENSOR_PROCESS_UNITS):
                    if _byte(unit, _UNIT_KIND) == _NORMALISATION:
                        options = Table(data, unit.Indirect(unit.Pos + _field(unit, _UNIT_OPTIONS)))
                        # The file's are for pixels in 0 to 255, and its colour images are RGB.
                        mean, std = (_floats(options, slot) / 255 for slot in (_MEAN, _STD))
                        stated = {"mean": mean.tolist(), "std": std.tolist(), "bgr": False}
                        port = self.inputs[index]
                        self.inputs[index] = dataclasses.replace(port, preprocessing=stated)
            for index, tensor in enumerate(_tables(graph, _SUBGRAPH_OUTPUTS)):
                files = _tables(tensor, _TENSOR_FILES)
                # Any later files are translations of the first.
                for file in [f for f in files if _byte(f, _FILE_KIND) in _LABEL_FILES][:1]:
                    text = self._packed(file.String(file.Pos + _field(file, _FILE_NAME)).decode())
                    lines = enumerate(text.rstrip().splitlines())
                    labels = tuple(line.strip() or str(number) for number, line in lines)
                    self.outputs[index] = dataclasses.replace(self.outputs[index], labels=labels)

    def _exporter_metadata(self) -> dict[str, str]:
        """Ultralytics packs the keys that an ONNX export has as metadata into a JSON file."""
        try:
            table = json.loads(self._packed("metadata.json"))
            return {k: v if isinstance(v, str) else json.dumps(v) for k, v in table.items()}
        except (ValueError, AttributeError, RecursionError):
            return {}

    def _packed(self, name: str) -> str:
        """A text file in the ZIP archive that follows the model. Empty if there is none."""
        if not zipfile.is_zipfile(stream := io.BytesIO(self._data)):
            return ""
        with zipfile.ZipFile(stream) as archive:
            if name not in archive.namelist():
                return ""
            if archive.getinfo(name).file_size > _PACKED_MAX:
                raise neat.ModelError(f"holds the file {name!r}, which is larger than 16 MiB")
            return decode_text(archive.read(name))


def _port(tensor: Any, alias: bytes | None) -> neat.ModelPort:
    shape = list(map(tensor.ShapeSignature, range(tensor.ShapeSignatureLength())))
    shape = shape or list(map(tensor.Shape, range(tensor.ShapeLength())))
    dtype, quant, axis = _TYPES[tensor.Type()], [], 0
    if (scales := tensor.Quantization()) and "int" in dtype:
        count, axis = scales.ScaleLength(), scales.QuantizedDimension()
        quant = [neat.Quant(scales.Scale(i), scales.ZeroPoint(i)) for i in range(count)]
    return neat.ModelPort(
        decode_text(alias or tensor.Name() or b""),
        tuple(None if side < 0 else side for side in shape),
        dtype,
        quant=tuple(each for each in quant if each.scale),  # Converters write 0 for "none".
        axis=axis,
    )


def _field(table: Any, slot: int) -> int:
    """Where a field is, from the start of its table. 0 if it is absent."""
    return int(table.Offset(4 + 2 * slot))


def _byte(table: Any, slot: int) -> int:
    offset = _field(table, slot)
    return int(table.Bytes[table.Pos + offset]) if offset else 0


def _floats(table: Any, slot: int) -> Any:
    if not (offset := _field(table, slot)):
        return np.empty(0)
    values = np.frombuffer(table.Bytes, "<f4", table.VectorLen(offset), table.Vector(offset))
    return values.astype(np.float64)


def _tables(table: Any, slot: int) -> Iterator[Any]:
    if offset := _field(table, slot):
        for index in range(table.VectorLen(offset)):
            yield Table(table.Bytes, table.Indirect(table.Vector(offset) + 4 * index))
