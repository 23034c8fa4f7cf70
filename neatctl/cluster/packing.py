"""Pickling what leaves a node, with a Transfer for each tensor in it."""

from __future__ import annotations

import contextlib
import contextvars

from neatctl.memory import pickling
from neatctl.memory.tensor import Tensor
from neatctl.pipeline import trace

_STAGE = "Ray"
_listener = contextvars.ContextVar[tuple[contextlib.ExitStack, str, str]]("listener")


def pack(value: object, src: str, dst: str) -> bytes:
    """Pickle `value` under the conversion policy in force.

    The bytes are copied now. Left out of band for Ray to collect, they would keep their pool's
    buffers for as long as the other side is slow.
    """
    from ray import cloudpickle

    with contextlib.ExitStack() as copies:
        token = _listener.set((copies, src, dst))
        try:
            return bytes(cloudpickle.dumps(value, protocol=5))
        finally:
            _listener.reset(token)


def _record(_: Tensor, nbytes: int) -> None:
    if listener := _listener.get(None):
        copies, src, dst = listener
        transfer = trace.Conversion(
            kind=trace.ConversionKind.TRANSFER,
            src=src,
            dst=dst,
            bytes_copied=nbytes,
            reason="A tensor lives in its node's memory, and is wanted in another process",
            remedy="Send only what was made of it",
        )
        copies.enter_context(trace.recording(_STAGE, transfer))


pickling.copy_hooks.append(_record)
