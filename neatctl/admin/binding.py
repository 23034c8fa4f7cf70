"""Bind the engines that a segments.toml declares."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from neatctl import errors
from neatctl.admin import listing
from neatctl.admin.config import EngineConfig
from neatctl.admin.engines import EngineStatus, bind_engine, engines


class Binding(NamedTuple):
    """The action for one declared engine: "bind", "keep", "wait" for its device, or "conflict"."""

    config: EngineConfig
    action: str
    reasons: tuple[str, ...] = ()


def plan(configs: Sequence[EngineConfig]) -> list[Binding]:
    """Compare the engines that are bound with `configs`. Nothing is changed."""
    bound = {status.name: status for status in engines()}
    return [_compare(config, bound.get(config.name)) for config in configs]


def bind(binding: Binding) -> None:
    """Carry out one step of the plan. An error names the table's line."""
    name, device, dma_bits, coherent, places = binding.config
    try:
        if binding.action == "conflict":
            # Unbinding would take the addresses from an application that is using them.
            raise errors.BusyError(
                f"it is bound otherwise ({'; '.join(binding.reasons)}). Stop its users, run "
                f"'neatctl engines unbind {name}', and apply again"
            )
        if binding.action == "bind":
            bind_engine(name, device, dma_bits=dma_bits, coherent=coherent)
    except errors.NeatError as error:
        error.args = (f"{places['']}: engine '{name}': {error}",)
        raise


def _compare(config: EngineConfig, status: EngineStatus | None) -> Binding:
    if status is None:
        why = _why_wait(config.device)
        return Binding(config, "wait", (why,)) if why else Binding(config, "bind")
    reasons = []
    if status.device != config.device:
        reasons.append(f"device {status.device or 'none'} -> {config.device or 'none'}")
    if config.dma_bits not in (None, status.dma_bits):
        reasons.append(f"dma_bits {status.dma_bits} -> {config.dma_bits}")
    # The reverse is no conflict: the platform may make a device coherent that is not declared so.
    if config.coherent and not status.coherent:
        reasons.append("coherent false -> true")
    return Binding(config, "conflict" if reasons else "keep", tuple(reasons))


def _why_wait(device: str | None) -> str | None:
    if listing.backend() != "kernel":
        return "the host backend has no device engines"
    if device is None:
        return None
    for bus in ("platform", "pci"):
        if os.path.exists(folder := f"/sys/bus/{bus}/devices/{device}"):
            return None if os.path.exists(f"{folder}/driver") else f"{device} has no driver"
    return f"there is no PCI or platform device {device}"
