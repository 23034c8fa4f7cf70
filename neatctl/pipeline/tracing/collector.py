"""Conversions: their kinds, the policy that allows them, and the collectors that record them."""

from __future__ import annotations

import collections
import contextlib
import contextvars
import enum
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from neatctl.memory.process import observers
from neatctl.memory.sizes import format_size
from neatctl.pipeline import fork
from neatctl.pipeline.errors import CopyError, PlanError
from neatctl.pipeline.tracing import meter, timeline


class ConversionKind(enum.Enum):
    """What a conversion does. `REINTERPRET` and `VIEW` copy nothing."""

    REINTERPRET = "reinterpret"
    """The same bytes, as another dtype or shape."""
    VIEW = "view"
    """A part of the same bytes, or their axes in another order."""
    PACK = "pack"
    """The same elements, copied to other strides or another alignment."""
    CONVERT = "convert"
    """A pass of its own into another format."""
    TRANSFER = "transfer"
    """The same bytes, copied to where the next stage can use them."""


class ConversionPolicy(enum.Enum):
    """Whether a pipeline may copy, and whether collectors hear of it."""

    STRICT = "strict"
    """Any copy is a PlanError."""
    ALLOW_WITH_TRACE = "allow_with_trace"
    """Copies are in the plan, and collectors hear of them."""
    ALLOW_SILENT = "allow_silent"
    """Copies are in the plan, but collectors do not hear of them."""


@dataclass(frozen=True, kw_only=True)
class Conversion:
    """A conversion that each sample needs, why, and the change that would remove it."""

    kind: ConversionKind
    src: str
    dst: str
    bytes_copied: int
    clash: tuple[str, str] | None = None
    """The two requirements that can't both be met by one buffer."""
    reason: str = ""
    remedy: str = ""

    def __str__(self) -> str:
        what = f"{self.kind.name} of {format_size(self.bytes_copied)}, {self.src} -> {self.dst}"
        if not self.bytes_copied:
            what = f"{self.kind.name}, {self.src} -> {self.dst}"
        return ". ".join(filter(None, (what, self.reason, self.remedy))) + "."


@dataclass(frozen=True, slots=True)
class ConversionRecord:
    """A conversion that ran."""

    stage: str
    kind: ConversionKind
    src: str
    dst: str
    bytes_copied: int
    elapsed_us: float
    reason: str = ""


policy = contextvars.ContextVar("policy", default=ConversionPolicy.ALLOW_WITH_TRACE)
# Planning reads the first frame early. What that cost is published when the run starts.
postponed = contextvars.ContextVar[list[ConversionRecord] | None]("postponed", default=None)
# For tensors that are pickled: a stack that ends with the copy, the stage, the src and the dst.
route = contextvars.ContextVar[tuple[contextlib.ExitStack, str, str, str]]("route")

# Not a context variable: a copy on a thread that the user started must not go unseen.
_collectors: list[ConversionTraceCollector] = []
_guards: list[list[str]] = []
_lock = threading.RLock()
fork.resets.append(lambda: globals().update(_lock=threading.RLock()))


class ConversionTraceCollector:
    """While entered, records the conversions of every thread of the process. Collectors nest.

    The totals count all conversions; `records` has the latest `max_records`.
    """

    def __init__(self, *, max_records: int | None = 100_000) -> None:
        self._records = collections.deque[ConversionRecord](maxlen=max_records)
        self._counts = collections.Counter[ConversionKind]()
        self._bytes_copied = 0
        self.paths: dict[str, tuple[str, str]] = {}
        """For each camera or stream: the path by which its frames last came, and why."""

    @property
    def records(self) -> list[ConversionRecord]:
        """The latest `max_records` conversions, oldest first."""
        with _lock:
            return list(self._records)

    @property
    def bytes_copied(self) -> int:
        """The bytes copied so far, by conversions of every kind."""
        return self._bytes_copied

    @property
    def transfers(self) -> int:
        """How many conversions of the kind `TRANSFER` have run."""
        return self.count(ConversionKind.TRANSFER)

    def count(self, kind: ConversionKind) -> int:
        """How many conversions of that kind have run."""
        return self._counts[kind]

    def __enter__(self) -> ConversionTraceCollector:
        with _lock:
            _collectors.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        with _lock:
            _collectors.remove(self)


@contextlib.contextmanager
def zero_copy() -> Iterator[None]:
    """Raise `CopyError` at any copy that neat makes in the block, whatever the policy or thread.

    If that error is swallowed, or was raised on another thread, the block's end raises it again.
    """
    copies: list[str] = []
    with _lock:
        _guards.append(copies)
    try:
        yield
    finally:
        with _lock:
            _guards[:] = [guard for guard in _guards if guard is not copies]
    if copies:
        raise CopyError(copies[0])


def _pickled(nbytes: int) -> None:
    """Record a tensor's pickling. The copy comes later, so it is timed only under a `route`."""
    with contextlib.ExitStack() as untimed:
        copies, stage, src, dst = route.get((untimed, "pickle", "this process", "a pickle"))
        transfer = Conversion(
            kind=ConversionKind.TRANSFER,
            src=src,
            dst=dst,
            bytes_copied=nbytes,
            reason="A tensor lives in its node's memory, and is wanted in another process",
            remedy="Send only what was made of it",
        )
        copies.enter_context(recording(stage, transfer))


def _copied(
    method: str, src: str, dst: str, nbytes: int
) -> contextlib.AbstractContextManager[None]:
    conversion = Conversion(
        kind=ConversionKind.PACK if method == "contiguous" else ConversionKind.TRANSFER,
        src=src,
        dst=dst,
        bytes_copied=nbytes,
        reason=f"The program called {method}()",
    )
    return recording(f"Tensor.{method}", conversion)


observers.pickles.append(_pickled)
observers.copies.append(_copied)


def _guard(stage: str, what: object) -> None:
    message = f"zero_copy() forbids the copy that {stage} needs: {what}"
    with _lock:
        for copies in _guards:
            copies[:] = copies or [message]
    raise CopyError(message)


def check_allowed(stage: str, conversion: Conversion, under: ConversionPolicy) -> None:
    if under is ConversionPolicy.STRICT and conversion.bytes_copied:
        raise PlanError(f"the STRICT policy forbids the copy that {stage} needs: {conversion}")


@contextlib.contextmanager
def recording(stage: str, conversion: Conversion) -> Iterator[None]:
    """Apply the running pipeline's policy to the conversion made in the block, and record it."""
    check_allowed(stage, conversion, policy.get())
    if _guards and conversion.bytes_copied:
        _guard(stage, conversion)
    start = time.perf_counter_ns()
    yield
    meter.copied(conversion.bytes_copied)
    if timeline.current:
        facts = {
            name: getattr(conversion, name) for name in ("src", "dst", "bytes_copied", "reason")
        }
        timeline.add(
            "copy" if facts["bytes_copied"] else "view", conversion.kind.name, start, **facts
        )
    if policy.get() is ConversionPolicy.ALLOW_SILENT:
        return
    record = ConversionRecord(
        stage,
        conversion.kind,
        conversion.src,
        conversion.dst,
        conversion.bytes_copied,
        (time.perf_counter_ns() - start) / 1000,
        conversion.reason,
    )
    if (later := postponed.get()) is None:
        publish(record)
    else:
        later.append(record)


def publish_path(stage: str, settings: Mapping[str, str]) -> None:
    """Record a source's "path" and "why" settings, if it has them, when its plan takes effect."""
    if "path" in settings and "why" in settings:
        path, why = settings["path"], settings["why"]
        timeline.add("path", f"{stage}: {path}", time.perf_counter_ns(), path=path, why=why)
        with _lock:
            for collector in _collectors:
                collector.paths[stage] = path, why


def publish(record: ConversionRecord) -> None:
    with _lock:
        for collector in set(_collectors):
            collector._records.append(record)
            collector._counts[record.kind] += 1
            collector._bytes_copied += record.bytes_copied
    if _guards and record.bytes_copied:  # It was made earlier, or in another process.
        _guard(record.stage, f"{record.kind.name} of {format_size(record.bytes_copied)}")
