"""Copies random bytes through the CPU and engines, and diagnoses any that arrive wrong."""

import mmap
import os
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from neatctl.admin import engines
from neatctl.errors import NeatError
from neatctl.memory.buffer import TensorBuffer
from neatctl.memory.mapping import MapMode

# Both ends of the range lie inside a cache line. Many DMA controllers want 16-byte alignment.
LENGTH = 2016
# A prime, so that a page in the wrong place does not match.
_PERIOD = 8191
_SLOW_COPY_S = 0.05


class WrongBytesError(NeatError):
    """Bytes did not arrive as they were sent."""


class Hop(NamedTuple):
    """One copy of a route: `engine` copies the previous hop's buffer, or the source, here."""

    engine: str
    buffer: TensorBuffer
    copy: "CopyFunction | None" = None
    """How userspace drives the engine. None if its kernel driver does the copy."""


CopyFunction = Callable[[int, int, int], object]
"""`function(to, source, nbytes)`, on the engine's addresses. It returns when the copy is done."""


def prove_cpu(buffer: TensorBuffer) -> str:
    """Check a buffer that was just carved."""
    if dirty := np.count_nonzero(_read(buffer, buffer.nbytes)):
        raise WrongBytesError(f"{dirty} bytes wrong in a new buffer, which must be zeroed")
    sent = _scramble(buffer, buffer.nbytes)
    if wrong := np.count_nonzero(_read(buffer, buffer.nbytes) != sent):
        raise WrongBytesError(f"{wrong} bytes wrong after the CPU wrote them")
    return "zeroed, written and read back"


def prove_route(source: TensorBuffer, hops: Sequence[Hop]) -> tuple[str, float]:
    """Send bytes along the hops. Return what was done, and the last hop's bytes per second.

    The CPU touches only the first and the last buffer.
    """
    size = min(buffer.nbytes for buffer in (source, *(hop.buffer for hop in hops)))
    offset = min(mmap.PAGESIZE, size // 2) - LENGTH // 2  # across two pages, if there are two
    # Send twice, to expose stale cache lines that the first copy leaves.
    _send(source, hops, offset, LENGTH)
    length, seconds = LENGTH, _send(source, hops, offset, LENGTH)
    # Longer copies cover more of the mapping, and outweigh the cost of starting one.
    while length < size and seconds < _SLOW_COPY_S:
        length = min(16 * length, size)
        seconds = _send(source, hops, 0, length)

    start = source.paddr_for(hops[0].engine) + offset
    end = hops[-1].buffer.paddr_for(hops[-1].engine) + offset
    detail = f"moved {LENGTH} bytes from {start:#x} to {end:#x}, twice"
    return detail + (f", then up to {length}" if length > LENGTH else ""), length / seconds


def _send(source: TensorBuffer, hops: Sequence[Hop], offset: int, length: int) -> float:
    window, moved = 2 * offset + length, slice(offset, offset + length)
    sent, before = _scramble(source, window), _scramble(hops[-1].buffer, window)
    for hop in hops:
        start = time.perf_counter()
        _copy(hop, source, offset, length)
        seconds, source = time.perf_counter() - start, hop.buffer

    got, wanted = _read(hops[-1].buffer, window), before.copy()
    wanted[moved] = sent[moved]
    wrong = np.flatnonzero(got != wanted)
    if not wrong.size:
        return seconds
    if np.array_equal(got, before):
        cause = (
            "The CPU sees nothing of the copy. Check the engine's addresses and flush, and "
            "that it is not wrongly taken as coherent"
        )
    elif np.array_equal(got[moved], sent[moved]):
        cause = "They lie beside the range. Check the engine's alignment and cache line size"
    else:
        cause = (
            "The engine read stale or other bytes. Check its invalidate and addresses, and "
            "that it is not wrongly taken as coherent"
        )
    raise WrongBytesError(
        f"{wrong.size} bytes wrong after a copy of {length}, the first at {wrong[0]}. {cause}"
    )


def _copy(hop: Hop, source: TensorBuffer, offset: int, length: int) -> None:
    if hop.copy is None:
        engines.copy(hop.engine, hop.buffer, source, offset, length)
        return
    with (
        source.use(hop.engine, MapMode.READ, offset, length) as source_paddr,
        hop.buffer.use(hop.engine, MapMode.WRITE, offset, length) as to_paddr,
    ):
        try:
            hop.copy(to_paddr, source_paddr, length)
        except Exception as error:
            raise NeatError(
                f"the function raised {error!r} in a copy of {length} bytes. Its buffers are in "
                f"quarantine: stop the device, then run: neatctl engines reset {hop.engine}"
            ) from error


def _scramble(buffer: TensorBuffer, length: int) -> NDArray[np.uint8]:
    data = np.resize(np.frombuffer(os.urandom(_PERIOD), np.uint8), length)
    with buffer.map(MapMode.WRITE, 0, length) as mapping:
        mapping.array[:] = data
    return data


def _read(buffer: TensorBuffer, length: int) -> NDArray[np.uint8]:
    with buffer.map(MapMode.READ, 0, length) as mapping:
        return np.array(mapping.array, np.uint8)
