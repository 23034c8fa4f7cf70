"""Reaching a Ray cluster that is already running."""

from __future__ import annotations

import logging
import os
import re
import socket
import sys
from collections.abc import Mapping
from typing import Any

from neatctl._libraries import require
from neatctl.errors import InvalidArgumentError, NeatError
from neatctl.stages._support import quoted

_REACH_SECONDS = 5
_HOW = "Start one with `ray start --head`, and give the HOST:PORT that it prints"

_joined: str | None = None


class ClusterError(NeatError):
    """A Ray cluster can't be reached or has no worker to give, or sources failed on it."""


def connect(address: str | None) -> Any:
    """Return the module `ray`, connected. As with `ray.init`, that lasts until exit."""
    global _joined
    ray = require("ray", "running on a cluster", extra="ray")
    if ray.is_initialized():
        if address not in (None, "auto", _joined, ray.get_runtime_context().gcs_address):
            raise InvalidArgumentError(
                f"this process is connected to a Ray cluster already, so it can't join "
                f"{quoted(str(address))}. Leave the address out, or call ray.shutdown() first"
            )
        return ray
    if address in (None, "auto"):
        address = os.environ.get("RAY_ADDRESS") or "auto"
    if address != "auto":
        _reach(str(address))
    try:
        # The workers' output would land among the results on stdout.
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except Exception as error:  # Its exceptions share no base class.
        raise ClusterError(
            f"can't join the Ray cluster {quoted(str(address))}: {gist(error)}"
        ) from None
    _joined = address
    return ray


def disconnect() -> None:
    """Leave the cluster, if it was `connect` that joined it."""
    global _joined
    if _joined is not None:
        _joined = None
        sys.modules["ray"].shutdown()


def _reach(address: str) -> None:
    """Ray itself would retry for minutes, or start a cluster of its own for "" or "local"."""
    host, _, port = address.removeprefix("ray://").rpartition(":")
    if not (host and port.isdecimal() and len(port) <= 5 and 0 < int(port) < 1 << 16):
        raise InvalidArgumentError(
            f'{quoted(address)} is not "auto" or the address of a Ray cluster. {_HOW}'
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), _REACH_SECONDS).close()
    except (OSError, ValueError) as error:
        why = str(getattr(error, "strerror", None) or error).lower()
        raise ClusterError(f"no Ray cluster answers at {quoted(address)}: {why}. {_HOW}") from None


def capacity(ray: Any, resources: Mapping[str, float]) -> int:
    """How many workers with these needs the live nodes could hold, if nothing else ran."""
    return sum(
        min(
            int(node["Resources"].get(name, 0) / amount + 1e-9)
            for name, amount in resources.items()
        )
        for node in ray.nodes()
        if node["Alive"]
    )


def node_name(ray: Any) -> str:
    """The host, and the start of Ray's id for the node, since a host may run several."""
    return f"{socket.gethostname()}/{ray.get_runtime_context().get_node_id()[:8]}"


def gist(error: BaseException) -> str:
    """One line of an error of Ray's, which may be a page long."""
    text = re.sub(r"\x1b\[\d+m", "", str(error))
    lines = text.strip().splitlines() or [type(error).__name__]
    # After a traceback, the cause comes last.
    return lines[-1 if '  File "' in text else 0].strip().rstrip(".")[:400]
