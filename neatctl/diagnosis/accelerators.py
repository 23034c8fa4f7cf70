"""The preprocessing engines beside the CPU. Nothing requires one, so none can be a fault."""

import contextlib
from collections.abc import Iterator

from neatctl.admin.engines import EngineStatus
from neatctl.diagnosis.finding import Finding
from neatctl.diagnosis.machine import Machine
from neatctl.errors import UnsupportedError
from neatctl.stages.engines import v4l2, vulkan


def list_accelerators() -> Iterator[EngineStatus]:
    """Each has the name that `Preprocess(engine=...)` takes."""
    with contextlib.suppress(UnsupportedError):
        device = vulkan.find_device()
        yield _status("vulkan", device.name.partition(" (")[0], device.software)
    for scaler in v4l2.find_scalers():
        yield _status(scaler.engine, scaler.card, scaler.software)


def check_vulkan(machine: Machine) -> Iterator[Finding]:
    try:
        device = vulkan.find_device()
    except UnsupportedError as error:
        cause, _, way_out = str(error).partition(". ")
        yield Finding("vulkan", "note", cause, f"{way_out}.")
        return
    if device.software:
        fix = "For a GPU, install its driver, and let this user open /dev/dri/renderD*."
        yield Finding("vulkan", "note", f"{device.name} is software: it runs on the CPU", fix)
    else:
        way = "DMA-BUFs" if device.takes_fds else "host pointers"
        yield Finding("vulkan", "ok", f"{device.name}, which imports {way}")


def check_scalers(machine: Machine) -> Iterator[Finding]:
    for scaler in v4l2.find_scalers():
        card = f"{scaler.card}, software" if scaler.software else scaler.card
        formats = f"{', '.join(scaler.takes)} to {', '.join(scaler.makes)}"
        yield Finding("scalers", "ok", f"{scaler.engine} ({card}): {formats}")


def _status(name: str, device: str, software: bool) -> EngineStatus:
    return EngineStatus(name, "software" if software else "external", device, coherent=software)
