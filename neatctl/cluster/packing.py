"""Pickling what leaves a node, with a Transfer for each tensor in it."""

from __future__ import annotations

import contextlib

from neatctl.pipeline.tracing import collector

_STAGE = "Ray"


def pack(value: object, src: str, dst: str) -> bytes:
    """Pickle `value` under the conversion policy in force.

    The bytes are copied now. Left out of band for Ray to collect, they would keep their pool's
    buffers for as long as the other side is slow.
    """
    from ray import cloudpickle

    with contextlib.ExitStack() as copies:
        token = collector.route.set((copies, _STAGE, src, dst))
        try:
            return bytes(cloudpickle.dumps(value, protocol=5))
        finally:
            collector.route.reset(token)
