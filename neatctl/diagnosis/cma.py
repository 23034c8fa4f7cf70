"""Whether there is enough contiguous memory, and how to get more."""

import errno
from collections.abc import Iterator

from neatctl.diagnosis.access import cma_heap
from neatctl.diagnosis.finding import Finding, Result
from neatctl.diagnosis.machine import MIB, Machine, scratch
from neatctl.errors import NeatError
from neatctl.memory.sizes import format_size

#: Ten 1080p frames. The probe takes no more, since drivers allocate from the area meanwhile.
_ENOUGH = 32 * MIB
_USUAL = 256 * MIB
_OVERLAY = "Or reserve a region for neat in the device tree (docs/boards.md)."


def boot_argument(machine: Machine, size: int = 0) -> tuple[str, ...]:
    """Return a cma= argument for an area that all engines without an IOMMU can address, if any."""
    limit = 1 << min((engine.dma_bits or 32 for engine in machine.untranslated), default=64)
    if limit <= machine.ram.start:
        return ()
    # Other drivers allocate from the area too, and many of their devices have 32-bit DMA masks.
    limit = min(limit, 1 << 32 if machine.ram.start < 1 << 32 else machine.ram.stop)
    # The kernel and the firmware's tables live in low memory too.
    room = min(limit - machine.ram.start, machine.meminfo("MemTotal") or limit)
    size = min(size or max(machine.meminfo("CmaTotal"), _USUAL), max(room // 4, 4 * MIB))
    end = f"{limit >> 30}G" if limit % (1 << 30) == 0 else f"{limit // MIB}M"
    return (f"cma={size // (4 * MIB) * 4}M@0-{end}",)


def check_cma(machine: Machine) -> Iterator[Finding]:
    total, free = machine.meminfo("CmaTotal"), machine.meminfo("CmaFree")
    regions = "reserved:" in machine.read("/sys/class/misc/neat/backings")
    needy = "" if regions else ", ".join(engine.name for engine in machine.untranslated)
    if not total:
        yield _absent(machine, needy)
        return
    if needy and total < _ENOUGH:
        detail = f"only {format_size(total)}, for all the buffers of {needy} and of other drivers"
        fix = f"Enlarge it. {_OVERLAY}"
        yield Finding("cma", "warning", detail, fix, (), boot_argument(machine))
        return

    # CmaFree is unreliable: the page cache's pages in the area are migrated on demand, while a few
    # pinned pages can fragment all the free ones. So try an allocation.
    ours = sum(segment.size for segment in machine.segments if segment.backing == "cma")
    state = f"{format_size(total)}, {format_size(free)} free"
    state += f", {format_size(ours)} in segments" if ours else ""
    wanted = min(_ENOUGH, (total - ours) // 2) // MIB * MIB
    if wanted <= 0:
        yield Finding("cma", "ok", state)
        return
    run = _longest_run(machine, wanted)
    if run is None:
        yield Finding("cma", "ok", f"{state}; this user can't test it for fragmentation")
    elif run == wanted:
        yield Finding("cma", "ok", f"{state}; gave a run of {format_size(run)}")
    else:
        cause = "fragmented" if free >= wanted else "used up"
        detail = f"{state}, but {cause}: it has no run of {format_size(max(2 * run, MIB))}"
        fix = (
            "Stop what holds pieces of it, or make the large segments first, at boot "
            "(docs/config.md). Or enlarge it."
        )
        # A display or a codec may fill it on a board where neat needs none of it.
        result: Result = "warning" if needy or cause == "fragmented" else "note"
        yield Finding("cma", result, detail, fix, (), boot_argument(machine, 2 * total))


def _absent(machine: Machine, needy: str) -> Finding:
    asked = next((word for word in machine.booted_with("cma")[-1:] if word[:1] != "0"), None)
    detail, fix = "none", "Set some aside at boot."
    if "CmaTotal" not in machine.read("/proc/meminfo"):
        fix = "Build the kernel with CONFIG_CMA and CONFIG_DMA_CMA, and set some aside."
    elif asked:
        detail = f"none, though the kernel was booted with cma={asked}"
        fix = "Ask for less, or elsewhere. It also takes CONFIG_DMA_CMA."
    result: Result = "failed" if needy else "warning" if asked else "note"
    if needy:
        detail, fix = (
            f"{detail}, but engines without an IOMMU need it: {needy}",
            f"{fix} {_OVERLAY}",
        )
    elif not asked:
        return Finding("cma", result, "none. Only devices without an IOMMU need it")
    return Finding("cma", result, detail, fix, (), boot_argument(machine))


def _longest_run(machine: Machine, size: int) -> int | None:
    """Halve `size` until CMA can allocate it. None if this user can't allocate from CMA."""
    if not machine.usable and not cma_heap(machine.names("/dev/dma_heap")):
        return None
    while size >= MIB:
        try:
            with scratch(size, backing="cma" if machine.usable else "dmabuf:cma") as segment:
                segment.alloc(1 if machine.usable else size).release()
        except NeatError as error:
            if error.errno != errno.ENOMEM:
                return None
            size //= 2
        else:
            return size
    return 0
