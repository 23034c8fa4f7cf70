"""Times the mapping, syncing, reading and writing of a buffer from Python: best of a few tries."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from neatctl.memory.buffer import TensorBuffer
from neatctl.memory.mapping import MapMode

_BUDGET_S = 0.02
_TRIES = range(2, 200)


class Cost(NamedTuple):
    """The measurements on one buffer. A field is None if it was not measured."""

    nbytes: int | None = None
    """The size of the buffer."""
    map_us: float | None = None
    """To begin and end an access to one byte: `map` for the CPU, `use` for an engine."""
    sync_us: float | None = None
    """To sync the whole buffer for a device after a CPU write, and then for the CPU again."""
    read_bytes_per_s: int | None = None
    write_bytes_per_s: int | None = None
    copy_bytes_per_s: int | None = None


def of_cpu(buffer: TensorBuffer) -> Cost:
    plain = np.ones(buffer.nbytes, np.uint8)
    with buffer.map(MapMode.READ_WRITE) as mapping:
        write = _best(lambda: _time(lambda: np.copyto(mapping.array, plain)))
        read = _best(lambda: _time(lambda: np.copyto(plain, mapping.array)))
    mapped = _best(lambda: _time(lambda: buffer.map(MapMode.READ, 0, 1).close()))
    synced = _best(lambda: _round_trip(buffer, lambda: None))
    size = buffer.nbytes
    return Cost(size, _us(mapped), _us(synced), round(size / read), round(size / write))


def of_engine(buffer: TensorBuffer, engine: str, mode: MapMode) -> Cost:
    """Time jobs that only begin and end. The device is never started."""

    def hand_over(length: int | None = None) -> None:
        with buffer.use(engine, mode, 0, length, stop=lambda: None):
            pass

    mapped = _best(lambda: _time(lambda: hand_over(1)))
    hidden = buffer.segment.cpu == "none"
    synced = _best(lambda: _time(hand_over) if hidden else _round_trip(buffer, hand_over))
    return Cost(buffer.nbytes, _us(mapped), _us(synced))


def best_time(work: Callable[[], object]) -> float:
    """The seconds that the quickest of a few calls takes, after one that warms up."""
    work()
    return _best(lambda: _time(work))


def _round_trip(buffer: TensorBuffer, between: Callable[[], None]) -> float:
    with buffer.map(MapMode.WRITE) as mapping:
        mapping.array.fill(1)  # Dirty the cache lines: clean ones are quicker to flush.
        start = time.perf_counter()
    between()
    buffer.map(MapMode.READ).close()
    return time.perf_counter() - start


def _us(seconds: float) -> float:
    return round(seconds * 1e6, 3)


def _time(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _best(attempt: Callable[[], float]) -> float:
    times: list[float] = []
    deadline = time.perf_counter() + _BUDGET_S
    while len(times) < _TRIES.start or (
        len(times) < _TRIES.stop and time.perf_counter() < deadline
    ):
        times.append(attempt())
    # A clock that ticks only with the jiffies reads 0 for all of this.
    return max(min(times), time.get_clock_info("perf_counter").resolution)
