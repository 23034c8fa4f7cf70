"""Count the instructions that preprocessing takes on Arm, beside libyuv.

The programs run under qemu-user, which logs each instruction. Nothing here is timed.
"""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import harness
from benchmarks.harness import ROOT, Row
from benchmarks.preprocess import picture
from tests.lab.runner import targets, userland
from tests.lab.runner.debian import Release
from tests.lab.runner.host import CACHE, call, need

# For each machine: the emulated core, and the flags with which the peer's NEON code compiles.
CORES = {
    targets.VIRT: ("cortex-a53", "-march=armv8.2-a+dotprod+i8mm"),
    targets.VIRT32: ("cortex-a7", "-mfpu=neon"),
}
LIBYUV = CACHE / "libyuv-trixie"


def libyuv(machine: targets.Machine) -> Path:
    """Build it from source, since Debian's package for armhf leaves out the NEON code."""
    library, prefix = LIBYUV / machine.name / "libyuv.a", machine.compiler_prefix
    if not library.exists():
        need(f"g++-{prefix.rstrip('-')}")
        Release("trixie", kind="deb-src").source("libyuv", LIBYUV)
        library.parent.mkdir(exist_ok=True)
        flags = "-O3", CORES[machine][1], "-DLIBYUV_DISABLE_SVE", "-I../include"
        call(f"{prefix}g++", "-c", *flags, *LIBYUV.glob("source/*.cc"), cwd=library.parent)
        call(f"{prefix}ar", "rcs", library, *library.parent.glob("*.o"))
    return library


def build(machine: targets.Machine) -> list[str]:
    """Return the command that runs arm.c."""
    need("qemu-user")
    (core, flag), folder = CORES[machine], userland.cross_build(machine)
    call(
        *(f"{machine.compiler_prefix}gcc", "-O3", "-static", flag, f"-I{LIBYUV}/include"),
        *(f"-I{ROOT}/libneat/include", ROOT / "benchmarks/arm.c", libyuv(machine)),
        *(folder / "libneat/libneat-objects.a", "-pthread", "-lm", "-o", folder / "bench"),
    )
    return [f"qemu-{machine.cpu}", "-cpu", core, "-d", "exec,nochain", str(folder / "bench")]


def run(command: list[str], times: int) -> tuple[int, bytes]:
    """Return how many instructions the program ran, and its output."""
    # The option for one instruction a block got its second name in QEMU 8.1.
    stepping = {"QEMU_SINGLESTEP": "1", "QEMU_ONE_INSN_PER_TB": "1"}
    with tempfile.TemporaryFile() as frame, tempfile.TemporaryFile() as tensor:
        picture("1080p", "NV12").tofile(frame)
        frame.seek(0)
        with subprocess.Popen(
            [*command, str(times)],
            stdin=frame,
            stdout=tensor,
            stderr=subprocess.PIPE,
            env=os.environ | stepping,
        ) as qemu:
            assert qemu.stderr
            count = sum(line.startswith(b"Trace") for line in qemu.stderr)
        if qemu.returncode:
            raise SystemExit(f"this failed: {' '.join(command)}")
        tensor.seek(0)
        return count, tensor.read()


def rows(machine: targets.Machine) -> Iterator[Row]:
    program = build(machine)
    for side, target in (640, 1.5), (960, None), (416, None):
        for dtype, level in ("int8", 1), ("float32", 1 / 255):
            counts, tensors = [], []
            for who in "neat", "libyuv":
                command = [*program, who, dtype, str(side)]
                count, tensor = run(command, 1)
                counts.append(count - run(command, 0)[0])
                tensors.append(np.frombuffer(tensor, dtype).astype(float))
            if (error := abs(tensors[0] - tensors[1]).mean() / level) > 3:
                raise SystemExit(f"libyuv makes another picture: the mean error is {error:.3g}")
            work = f"{machine.name}, counted: 1080p NV12 → {side} {dtype}"
            yield Row(work, "libyuv, with NEON", counts[0], counts[1], target, "instructions")


if __name__ == "__main__":
    harness.main({machine.name: partial(rows, machine) for machine in CORES})
