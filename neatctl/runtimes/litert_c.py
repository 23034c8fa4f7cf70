"""LiteRT's CompiledModel, through the C library that its wheel ships.

The wheel's Python class can't be used in place: it describes outside memory as having one axis, and
then refuses it for any input that has more.
"""

from __future__ import annotations

import contextlib
import functools
import os
import weakref
from collections.abc import Sequence
from typing import Any

import ai_edge_litert
import cffi

import neatctl as neat

ffi = cffi.FFI()
# From the headers in litert/c/. Every handle is an opaque pointer, and every status an enum.
ffi.cdef("""
typedef struct { int type; union { int64_t integer; double real; void *pointer; }; } Any;
typedef struct { int tag; Any value; } EnvOption;
typedef struct {
    unsigned rank : 7; unsigned has_strides : 1; int32_t dimensions[8]; uint32_t strides[8];
} Layout;
typedef struct { int element_type; Layout layout; } RankedTensorType;

int LiteRtCreateEnvironment(int count, const EnvOption *options, void **environment);
int LiteRtCreateModelFromBuffer(void *environment, const void *data, size_t size, void **model);
int LiteRtCreateOptions(void **options);
int LiteRtSetOptionsHardwareAccelerators(void *options, int accelerators);
int LiteRtCreateOpaqueOptions(const char *name, void *payload, void (*free)(void *), void **made);
int LiteRtAddOpaqueOptions(void *options, void *opaque);
int LiteRtCreateCompiledModel(void *environment, void *model, void *options, void **compiled);
int LiteRtCompiledModelResizeInputTensor(void *compiled, size_t signature, size_t input,
                                         const int *sides, size_t rank);
int LiteRtGetCompiledModelOutputTensorLayouts(void *compiled, size_t signature, size_t count,
                                              Layout *layouts, bool update_allocation);
int LiteRtCreateTensorBufferFromHostMemory(const RankedTensorType *type, void *address, size_t size,
                                           void (*free)(void *), void **buffer);
int LiteRtRunCompiledModel(void *compiled, size_t signature, size_t input_count, void **inputs,
                           size_t output_count, void **outputs);
void LiteRtDestroyTensorBuffer(void *buffer);
void LiteRtDestroyCompiledModel(void *compiled);
void LiteRtDestroyOptions(void *options);
void LiteRtDestroyModel(void *model);

char *strdup(const char *text);
void free(void *memory);
""")
_CPU = 1  # kLiteRtHwAcceleratorCpu
_INTEGER = 2  # kLiteRtAnyTypeInt
_AUTO_REGISTER, _MIN_SEVERITY, _SILENT = 24, 25, 4
_ELEMENT_TYPES = {
    "float32": 1,
    "int32": 2,
    "uint8": 3,
    "int64": 4,
    "bool": 6,
    "int16": 7,
    "int8": 9,
    "float16": 10,
    "float64": 11,
    "uint64": 13,
    "uint32": 16,
    "uint16": 17,
}
_libc: Any = ffi.dlopen(None)
_lib: Any = ffi.dlopen(os.path.join(ai_edge_litert.__path__[0], "libLiteRt.so"))


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_lib, f"LiteRt{name}")(*arguments):
        raise neat.ModelError(f"LiteRt{name} returned the status {status}")


def _create(name: str, *arguments: Any) -> Any:
    handle = ffi.new("void **")
    _call(f"Create{name}", *arguments, handle)
    return handle[0]


@functools.cache
def _environment() -> Any:
    """Only the CPU's accelerator, and no log: LiteRT prints twenty lines for each model."""
    options = [(_AUTO_REGISTER, _CPU), (_MIN_SEVERITY, _SILENT)]
    array = [{"tag": tag, "value": {"type": _INTEGER, "integer": value}} for tag, value in options]
    return _create("Environment", len(array), ffi.new("EnvOption[]", array))


def _destroy(stack: contextlib.ExitStack, pid: int) -> None:
    if pid == os.getpid():  # A forked child would wait for XNNPACK's threads, which it lacks.
        stack.close()


class CompiledModel:
    """One signature of a model, compiled for the CPU."""

    def __init__(self, data: bytes, signature: int, threads: int) -> None:
        self._signature = signature
        stack = contextlib.ExitStack()
        # Not at exit, when a pipeline's thread may still be in `run`.
        weakref.finalize(self, _destroy, stack, os.getpid()).atexit = False
        memory = stack.enter_context(ffi.from_buffer(data))
        model = _create("ModelFromBuffer", _environment(), memory, len(data))
        stack.callback(_lib.LiteRtDestroyModel, model)
        options = _create("Options")
        stack.callback(_lib.LiteRtDestroyOptions, options)
        _call("SetOptionsHardwareAccelerators", options, _CPU)
        toml = _libc.strdup(f"num_threads = {threads}\n".encode())
        _call("AddOpaqueOptions", options, _create("OpaqueOptions", b"xnnpack", toml, _libc.free))
        self._handle = _create("CompiledModel", _environment(), model, options)
        stack.callback(_lib.LiteRtDestroyCompiledModel, self._handle)

    def resize(self, index: int, shape: Sequence[Any]) -> None:
        self._call("CompiledModelResizeInputTensor", index, list(shape), len(shape))

    def output_shapes(self, count: int, *, update: bool) -> list[tuple[int, ...]]:
        """The outputs' shapes in the last run, or with `update`, for the inputs' present sizes."""
        layouts = ffi.new("Layout[]", count)
        self._call("GetCompiledModelOutputTensorLayouts", count, layouts, update)
        return [tuple(layout.dimensions[0 : layout.rank]) for layout in layouts]

    def run(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        """Run on dense arrays whose addresses are multiples of 64."""
        buffers = []
        try:
            for array in (*inputs, *outputs):
                layout = {"rank": array.ndim, "dimensions": array.shape}
                kind = ffi.new("RankedTensorType *", [_ELEMENT_TYPES[array.dtype.name], layout])
                address = ffi.cast("void *", array.ctypes.data)
                buffers.append(
                    _create("TensorBufferFromHostMemory", kind, address, array.nbytes, ffi.NULL)
                )
            ins, outs = buffers[: len(inputs)], buffers[len(inputs) :]
            self._call("RunCompiledModel", len(ins), ins, len(outs), outs)
        finally:
            for buffer in buffers:
                _lib.LiteRtDestroyTensorBuffer(buffer)
        # LiteRT lets an operator shrink an output, which would leave stale bytes at its end.
        shapes = self.output_shapes(len(outputs), update=False)
        if shapes != [array.shape for array in outputs]:
            raise neat.ModelError(f"its outputs changed their shapes to {shapes}")

    def _call(self, name: str, *arguments: Any) -> None:
        _call(name, self._handle, self._signature, *arguments)
