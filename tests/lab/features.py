"""What only some of the lab's kernels and boards have. The default has all but the boards' own."""

import os
from collections.abc import Callable
from pathlib import Path

import pytest


def _exists(pattern: str) -> Callable[[], bool]:
    return lambda: any(Path("/").glob(pattern))


_has_iommu = _exists("sys/bus/pci/devices/*/iommu_group")
_is_arm = _exists("sys/firmware/devicetree/base")

FEATURES: dict[str, Callable[[], bool]] = {
    "a non-coherent bus": _is_arm,
    "a coherent bus": lambda: not _is_arm(),
    "CMA": lambda: "CmaTotal" in Path("/proc/meminfo").read_text(),
    "dma-heaps": _exists("dev/dma_heap/system"),
    "DMA events": _exists("sys/kernel/tracing/events/dma"),
    "fault injection": _exists("proc/self/fail-nth"),
    # In 5.10 VT-d's driver goes around the IOMMU core, and has events of its own.
    "IOMMU events": lambda: not _exists("sys/kernel/tracing/events/intel_iommu/map_single")(),
    "no IOMMU": lambda: not _has_iommu(),
    "an IOMMU": _has_iommu,
    "sanitizers": _exists("sys/kernel/debug/kmemleak"),
    "sw_sync": _exists("sys/kernel/debug/sync/sw_sync"),
    "udmabuf": _exists("dev/udmabuf"),
    "vim2m": _exists(f"lib/modules/{os.uname().release}/kernel/**/vim2m.ko"),
    "vivid": _exists(f"lib/modules/{os.uname().release}/kernel/**/vivid.ko"),
    "x86": lambda: os.uname().machine == "x86_64",
    "the boards' overlays": _exists("sys/firmware/devicetree/base/window"),
}

#: For a test that is parametrised by backing.
SYSTEM_HEAP = pytest.param("dmabuf:system", marks=pytest.mark.needs("dma-heaps"))


def require(*features: str) -> None:
    """Skip the test unless the guest has these. `@pytest.mark.needs(...)` calls it too."""
    if missing := [feature for feature in features if not FEATURES[feature]()]:
        pytest.skip(f"needs {' and '.join(missing)}")
