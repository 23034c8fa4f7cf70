"""The doctor's checks, ordered so that a fault is reported before those that it causes."""

from collections.abc import Callable, Iterator

from neatctl.diagnosis import (
    accelerators,
    access,
    addressing,
    cma,
    config,
    engines,
    media,
    module,
    userland,
)
from neatctl.diagnosis.finding import Finding
from neatctl.diagnosis.machine import Machine

CHECKS: dict[str, Callable[[Machine], Iterator[Finding]]] = {
    "library": module.check_library,
    "module": module.check_module,
    "permissions": access.check_permissions,
    "abi": module.check_abi,
    "iommu": addressing.check_iommu,
    "cma": cma.check_cma,
    "swiotlb": addressing.check_swiotlb,
    "dma-heaps": access.check_heaps,
    "engines": engines.check_engines,
    "uio": access.check_uio,
    "segments": engines.check_segments,
    "device-tree": engines.check_tree,
    "config": config.check_config,
    "tmpfs": userland.check_tmpfs,
    "simd": userland.check_simd,
    "vulkan": accelerators.check_vulkan,
    "scalers": accelerators.check_scalers,
    "cameras": media.check_media,
}


def examine(machine: Machine) -> Iterator[Finding]:
    for name, check in CHECKS.items():
        try:
            yield from check(machine)
        except Exception as error:
            # A broken machine can raise anything, and the remaining checks must still run.
            detail = f"not checked: {type(error).__name__}: {error}"
            yield Finding(name, "warning", detail, "Report this, with the output of doctor --json.")
