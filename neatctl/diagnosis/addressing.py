"""How devices reach memory: through an IOMMU, directly, or by bouncing."""

from collections.abc import Iterator

from neatctl._text import count
from neatctl.diagnosis.finding import Finding, Result, write_as_root
from neatctl.diagnosis.machine import TREE, Machine, is_enabled, read
from neatctl.memory.sizes import format_size

_GROUPS = "/sys/kernel/iommu_groups"
_SLOT = 2048  # IO_TLB_SIZE


def check_iommu(machine: Machine) -> Iterator[Finding]:
    units = machine.names("/sys/class/iommu")
    if not units:
        yield _switched_off(machine)
        return
    bypassing = {
        engine.name: folder
        for engine in machine.untranslated
        if (folder := machine.sysfs(engine)) and read(folder / "iommu_group/type") == "identity"
    }
    if bypassing:
        commands: tuple[str, ...] = ()
        for folder in bypassing.values():
            driver, group = (folder / "driver").resolve(), (folder / "iommu_group").resolve()
            commands += (
                write_as_root(folder.name, f"{driver}/unbind"),
                write_as_root("DMA", f"{group}/type"),
                write_as_root(folder.name, f"{driver}/bind"),
            )
        detail = f"in passthrough for {', '.join(bypassing)}: no heap segments, and no isolation"
        fix = "Boot without iommu=pt. Until then, while the device is idle:"
        yield Finding("iommu", "warning", detail, fix, commands, ("iommu.passthrough=0",))
        return

    kinds = {machine.read(f"{_GROUPS}/{group}/type") for group in machine.names(_GROUPS)}
    detail = f"{units[0]}" + (f" and {len(units) - 1} more" if units[1:] else "")
    if kinds == {"identity"}:
        detail += ", in passthrough: devices need contiguous memory"
        yield Finding("iommu", "note", detail, "Turn translation on.", (), ("iommu.passthrough=0",))
    elif "DMA-FQ" in kinds:
        yield Finding("iommu", "ok", f"{detail}; it unmaps lazily, unless iommu.strict=1")
    else:
        yield Finding(
            "iommu", "ok", f"{detail}, with {count(len(machine.names(_GROUPS)), 'group')}"
        )


def _switched_off(machine: Machine) -> Finding:
    """Distinguish a board without an IOMMU from one whose IOMMU is disabled."""
    switches = ("iommu", "intel_iommu", "amd_iommu")
    off = [f"{name}=off" for name in switches if "off" in machine.booted_with(name)]
    nodes = list(machine.tree_nodes("#iommu-cells"))
    fix = f"Boot without {' and '.join(off)}." if off else ""
    arguments: tuple[str, ...] = ()
    if machine.has("/sys/firmware/acpi/tables/DMAR"):
        fix, arguments = fix or "Turn it on. It takes CONFIG_INTEL_IOMMU.", ("intel_iommu=on",)
    elif machine.has("/sys/firmware/acpi/tables/IVRS"):
        fix = fix or "Build the kernel with CONFIG_AMD_IOMMU."
    elif enabled := [node for node in nodes if is_enabled(node)]:
        driver = read(enabled[0] / "compatible").split("\0")[-1]
        fix = f"Load or build the kernel's driver for {driver}."
    elif nodes:
        path = nodes[0].relative_to(machine.path(TREE))
        fix = f'Apply the overlay &{{/{path}}} {{ status = "okay"; }}; and give the device iommus.'
    else:
        return Finding("iommu", "note", "none, so device engines need contiguous memory")
    result: Result = "warning" if any(each.device for each in machine.untranslated) else "note"
    detail = "the firmware describes one, but it is off: device engines need contiguous memory"
    return Finding("iommu", result, detail, fix, (), arguments)


def is_bouncing_forced(machine: Machine) -> bool:
    return "force" in machine.booted_with("swiotlb")


def check_swiotlb(machine: Machine) -> Iterator[Finding]:
    if is_bouncing_forced(machine):
        detail = "swiotlb=force bounces all DMA that has no IOMMU, and neat refuses to bounce"
        result: Result = "failed" if machine.untranslated else "note"
        yield Finding("swiotlb", result, detail, "Boot without swiotlb=force.")
        return
    short = [e.name for e in machine.untranslated if 1 << (e.dma_bits or 64) < machine.ram.stop]
    if short:
        detail = (
            f"memory ends at {format_size(machine.ram.stop)}, out of reach of {', '.join(short)}: "
            "an imported DMA-BUF from there would bounce, and is refused"
        )
        fix = "Have cameras and decoders write into a segment that names the engine."
        yield Finding("swiotlb", "note", detail, fix)
        return
    detail = "no engine's buffers would bounce"
    slots, used = (
        machine.read(f"/sys/kernel/debug/swiotlb/io_tlb_{name}") for name in ("nslabs", "used")
    )
    if slots and used and int(used):
        detail += f"; other drivers use {format_size(int(used) * _SLOT)} of "
        detail += format_size(int(slots) * _SLOT)
    yield Finding("swiotlb", "ok", detail)
