"""Whether each engine can address its memory, and the device tree's nodes took effect."""

import contextlib
import errno
import mmap
import shlex
from collections.abc import Iterator

from neatctl._text import count
from neatctl.admin.engines import SOFTWARE, EngineStatus
from neatctl.diagnosis import cma
from neatctl.diagnosis.addressing import is_bouncing_forced
from neatctl.diagnosis.finding import Finding, as_root, from_error
from neatctl.diagnosis.machine import TREE, Machine, exists, is_enabled, read, scratch, tagged
from neatctl.errors import NeatError
from neatctl.memory.segment import Segment
from neatctl.memory.status import SegmentStatus


def check_engines(machine: Machine) -> Iterator[Finding]:
    if machine.backend != "kernel" or not machine.loaded:
        return
    if not machine.engines:
        fix = "Load a driver that registers one, or bind a device (docs/engines.md)."
        commands = as_root("neatctl engines bind NAME DEVICE")
        yield Finding("engines", "note", "no device engine is bound", fix, commands)
    for engine in machine.engines:
        yield _examine(machine, engine)


def _examine(machine: Machine, engine: EngineStatus) -> Finding:
    name = f"engine/{engine.name}"
    state = (
        f"{engine.device or 'no device'}, {engine.dma_bits}-bit, "
        f"{'' if engine.coherent else 'not '}coherent, {'' if engine.iommu else 'no '}IOMMU"
    )
    if engine.quarantined:
        detail = f"{state}: {count(engine.quarantined, 'job')} in quarantine"
        fix = "Reset it." if engine.driver else "Stop the device, and only then reset it."
        return Finding(name, "failed", detail, fix, as_root(f"neatctl engines reset {engine.name}"))
    if machine.usable:
        try:
            scratch(2 * mmap.PAGESIZE, engine.name).close()
        except NeatError as error:
            if error.errno != errno.EOPNOTSUPP or engine.iommu:
                return from_error(name, error)
            return _out_of_reach(machine, engine, name, state)
    if engine.coherent and not engine.driver and _tree_denies_coherence(machine, engine):
        detail = f"{state}: it was bound as coherent, but the device tree does not say so"
        fix = "If it snoops the CPU's caches, mark its node dma-coherent. If not, it corrupts data:"
        bind = f"bind {engine.name} {shlex.quote(engine.device or '')} --dma-bits {engine.dma_bits}"
        commands = as_root(f"neatctl engines unbind {engine.name}", f"neatctl engines {bind}")
        return Finding(name, "warning", detail, fix, commands)
    return Finding(name, "ok", state)


def _out_of_reach(machine: Machine, engine: EngineStatus, name: str, state: str) -> Finding:
    if is_bouncing_forced(machine):
        detail = f"{state}: all of its buffers would bounce"
        return Finding(name, "failed", detail, "Boot without swiotlb=force.")
    arguments = cma.boot_argument(machine)
    fix = "Put the CMA area within its reach" if arguments else "Reserve a region that it reaches"
    if engine.driver:
        fix += ", or have its driver set a wider DMA mask."
    else:
        fix += ". If it has more address bits, bind it again with its true --dma-bits."
    detail = f"{state}: no contiguous memory lies within its DMA mask"
    return Finding(name, "failed", detail, fix, (), arguments)


def _tree_denies_coherence(machine: Machine, engine: EngineStatus) -> bool:
    """On Arm, DMA is coherent only under a dma-coherent node. Elsewhere that is the default."""
    folder = machine.sysfs(engine)
    if not folder or not machine.architecture.startswith(("arm", "aarch64")):
        return False
    folder = folder.resolve()
    described = [each / "of_node" for each in (folder, *folder.parents) if exists(each / "of_node")]
    if not described or not machine.has(TREE):
        return False
    node = described[0].resolve()
    return not any(exists(each / "dma-coherent") for each in (node, *node.parents))


def check_segments(machine: Machine) -> Iterator[Finding]:
    """An engine that is bound after its segment was made may be unable to map it."""
    yield from (from_error("segments", why) for why in machine.damaged)
    if machine.backend != "kernel" or not machine.segments:
        return
    bound = {engine.name: engine for engine in machine.engines}
    faults = [
        fault
        for segment in machine.segments
        for name in tagged(segment)
        if name in bound and (fault := _unmapped(segment, bound[name]))
    ]
    yield from faults
    named = {name for segment in machine.segments for name in tagged(segment)}
    if waiting := sorted(named - bound.keys() - SOFTWARE.keys()):
        detail = f"no device engine is bound for the tags {', '.join(waiting)}"
        fix = "For each that is a device, load its driver or bind it."
        commands = as_root(f"neatctl engines bind {waiting[0]} DEVICE")
        yield Finding("segments", "note", detail, fix, commands)
    elif not faults:
        yield Finding("segments", "ok", count(len(machine.segments), "segment"))


def _unmapped(status: SegmentStatus, engine: EngineStatus) -> Finding | None:
    name = f"segment/{status.name}"
    if status.backing == "heap" and not engine.iommu:
        detail = f"its pages are scattered, and {engine.name} has no IOMMU"
        fix = "Make it again in contiguous memory, and name that backing wherever it is declared."
        tags = "".join(f" --engine {tag}" for tag in status.engines)
        commands = as_root(
            f"neatctl segments destroy {status.name}",
            f"neatctl segments create {status.name} {status.size} --backing cma "
            f"--cpu {status.cpu}{tags}",
        )
        return Finding(name, "failed", detail, fix, commands if status.persistent else ())
    # Test with a buffer's address. Skip a segment that is full, gone, or denied to this user.
    if status.largest_free <= mmap.PAGESIZE:
        return None
    with contextlib.suppress(NeatError), Segment.open(status.name) as segment:  # noqa: SIM117
        with segment.alloc(1) as buffer:
            try:
                buffer.paddr_for(engine.name)
            except NeatError as error:
                return from_error(name, error)
    return None


def check_tree(machine: Machine) -> Iterator[Finding]:
    """The module leaves out a faulty node, and an engine whose device has no driver."""
    if not machine.tree_node or machine.backend != "kernel" or not machine.loaded:
        return
    present = {
        "segment": {segment.name for segment in machine.segments},
        "engine": {engine.name for engine in machine.engines},
    }
    nodes = [node for node in sorted(machine.tree_node.iterdir()) if node.is_dir()]
    nodes = [node for node in nodes if is_enabled(node)]
    missing = [
        f"{node.name} ({read(node / 'label') or 'no label'})"
        for node in nodes
        if read(node / "label") not in present.get(node.name.partition("-")[0], ())
    ]
    if missing:
        fix = (
            "The log says what is wrong with a node. An engine that it does not name waits for "
            "its device's driver."
        )
        detail = f"declared, but missing: {', '.join(missing)}"
        yield Finding("device-tree", "failed", detail, fix, as_root("dmesg | grep neat:"))
    else:
        yield Finding("device-tree", "ok", f"{count(len(nodes), 'node')}, all in effect")
