"""Builds driver.c for each CPU, and sends it jobs."""

import os
import platform
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
from imaging import reference

from neatctl._native import ffi, lib, new_struct

ROOT = Path(__file__).parents[2]
FLAGS = ["-std=gnu11", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-pthread"]
FLAGS += [f"-I{ROOT}/libneat/include", f"-I{ROOT}/libneat/src"]
SANITIZE = ["-O1", "-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
# target: the compiler with its flags, and the emulator
TARGETS = {
    "native": (["cc", *SANITIZE], []),
    "arm64": (["aarch64-linux-gnu-gcc", "-O3", "-static"], ["qemu-aarch64"]),
    "armhf": (["arm-linux-gnueabihf-gcc", "-O3", "-static"], ["qemu-arm"]),
}
FILLER = 0xA5


def native_simd():
    if platform.machine() == "aarch64":
        return "neon"
    return "avx2" if "avx2" in Path("/proc/cpuinfo").read_text().split() else "off"


def build(target, folder):
    """Return the command that runs the driver for `target`."""
    compiler, emulator = TARGETS[target]
    for tool in compiler[0], *emulator:
        if not shutil.which(tool):
            pytest.skip(f"{tool} is missing; `make test` installs it")
    sources = [*ROOT.glob("libneat/preproc/*.c"), ROOT / "libneat/src/error.c"]
    sources.append(ROOT / "libneat/postproc/head.c")
    program, driver = folder / target, Path(__file__).with_name("driver.c")
    subprocess.run([*compiler, *FLAGS, driver, *sources, "-lm", "-o", program], check=True)
    return [*emulator, program]


def _struct(name, **fields):
    return ffi.buffer(new_struct(name, **fields))[:]


def _constant(kind, name):
    return getattr(lib, f"NEAT_{kind}_{name.upper()}")


def _lay_out(plane, gap, upside_down):
    """Return the bytes from a plane's first sample to its last, its stride, and its top row."""
    rows = np.pad(plane[::-1] if upside_down else plane, ((0, 0), (0, gap)), constant_values=FILLER)
    stride = rows.shape[1] * rows.itemsize
    data = rows.tobytes()[: rows.nbytes - gap * rows.itemsize]
    return (data, -stride, stride * (len(rows) - 1)) if upside_down else (data, stride, 0)


def _strided(case, gap):
    """Return the tensor's shape and strides, with `gap` elements after each row and channel."""
    (width, height), size = case.size, np.dtype(case.dtype).itemsize
    if case.tile:
        whole = height + -height % case.tile[0], width + -width % case.tile[1], case.channels
        packed = np.empty(
            reference.stored(np.empty(whole), case.layout, case.tile).shape, case.dtype
        )
        return packed.shape, packed.strides, {}
    if case.layout == "NHWC":
        row = (width * case.channels + gap) * size
        strides = 0, row, case.channels * size, size
        return (1, height, width, case.channels), strides, {"row_stride": row}
    row = (width + gap) * size
    channel = row * height + gap * size
    fields = {"row_stride": row, "channel_stride": channel}
    return (1, case.channels, height, width), (0, channel, row, size), fields


def _describe(case, strides, tops, tensor_strides):
    display = new_struct("neat_image")
    transfer = _constant("TRANSFER", case.transfer)
    assert lib.neat_image_set_pixel_aspect(display, float(case.pixel_aspect)) == 0
    assert lib.neat_image_set_transfer(display, transfer, case.peak_nits) == 0
    if case.primaries:
        primaries = _constant("PRIMARIES", case.primaries.replace("-", "_"))
        assert lib.neat_image_set_primaries(display, primaries) == 0
    image = _struct(
        "neat_image",
        format=_constant("FORMAT", case.format),
        width=case.source[0],
        height=case.source[1],
        matrix=_constant("MATRIX", case.matrix),
        range=_constant("RANGE", case.range),
        siting=_constant("SITING", case.siting),
        rotation=case.rotation,
        mirror=case.mirror,
        display=display.display,
        strides=strides,
        offsets=tops,
    )
    tensor = _struct(
        "neat_tensor",
        dtype=_constant("DTYPE", case.dtype),
        layout=_constant("LAYOUT", case.layout),
        channels=case.channels,
        width=case.size[0],
        height=case.size[1],
        **dict(zip(("tile_height", "tile_width"), case.tile or (), strict=False)),
        **dict(zip(("scale", "zero_point"), case.quant or (), strict=False)),
        **tensor_strides,
    )
    names = "antialias", "bgr", "threads", "mean", "std", "pad"
    options = {name: getattr(case, name) for name in names}
    options["crop_pct"] = float(case.crop_pct)
    options["interpolation"] = _constant("INTERPOLATION", case.interpolation)
    return (
        image
        + tensor
        + _struct("neat_preprocess_options", fit=_constant("FIT", case.fit), **options)
    )


class Driver:
    def __init__(self, command, simd, environment):
        self._command, self._simd = command, simd
        self._environment = {**os.environ, "NEAT_SIMD": "", **environment}
        self._process = None

    def _start(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen(self._command, env=self._environment, **pipes)
        assert self._process.stdout.readline().decode().strip() == self._simd

    def stop(self):
        """Fails if the driver crashed, or if the sanitizer found a leak."""
        process, self._process = self._process, None
        if process:
            process.communicate()
            assert process.returncode == 0

    def decode_head(self, rows, **fields):
        """Return the records that `neat_head_decode` makes of `rows`, which may be transposed."""
        head = _struct(
            "neat_head",
            dtype=_constant("DTYPE", rows.dtype.name),
            candidates=len(rows),
            classes=rows.shape[1] - 4,
            candidate_stride=rows.strides[0],
            field_stride=rows.strides[1],
            **fields,
        )
        request = head + struct.pack("Q", rows.nbytes) + rows.tobytes("A")
        command = [*self._command, "head"]
        output = subprocess.check_output(command, input=request, env=self._environment)
        return np.frombuffer(output, "4f4, f4, u4, u4")

    def run(self, case, components, gaps=(0, 0, 0), out_gap=0, upside_down=False, before=False):
        """Return the tensor and the `struct neat_affine`. Gaps are samples after each row."""
        planes = reference.pack(case.format, components)
        laid = [_lay_out(p, gap, upside_down) for p, gap in zip(planes, gaps, strict=False)]
        data, strides, tops = zip(*laid, strict=True)
        shape, steps, tensor_strides = _strided(case, out_gap)
        span = int(np.dot(np.subtract(shape, 1), steps)) + np.dtype(case.dtype).itemsize
        untouched = bytes([FILLER]) * span
        box = struct.pack("4dQ", *case.box or (0, 0, 0, 0), case.box is not None)
        sizes = struct.pack("6Q", before, span, *map(len, data), *[0] * (4 - len(data)))

        if not self._process:
            self._start()
        request = _describe(case, strides, tops, tensor_strides), box, sizes, untouched, *data
        self._process.stdin.write(b"".join(request))
        self._process.stdin.flush()
        affine, memory = ffi.new("struct neat_affine *"), bytearray(span)
        self._process.stdout.readinto(ffi.buffer(affine))
        if self._process.stdout.readinto(memory) != span:
            self.stop()

        view = np.ndarray(shape, case.dtype, memory, strides=steps)
        result = view.copy()
        view[...] = np.frombuffer(untouched, case.dtype, 1)
        assert memory == untouched, "a byte between the tensor's rows was written"
        return result, affine
