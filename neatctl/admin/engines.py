"""Device engines: listing them, binding them, and emptying their quarantine."""

from typing import TYPE_CHECKING, NamedTuple

from neatctl._native import check, encode, ffi, integer, lib, nanoseconds
from neatctl.admin.listing import backend
from neatctl.errors import InvalidArgumentError
from neatctl.memory.mapping import MapMode

if TYPE_CHECKING:
    from neatctl.memory.buffer import TensorBuffer

# enum neat_abi_engine_flags
_COHERENT, _IOMMU, _DRIVER, _COPY = 1, 2, 4, 8

# The engines of the built-in stages, and the package that each needs.
SOFTWARE = {"ffmpeg": "av", "onnxruntime": "onnxruntime", "postproc": "numpy", "preproc": "numpy"}


class EngineStatus(NamedTuple):
    """An engine at one moment."""

    name: str
    kind: str
    """"device", or "software" for one that runs on the CPU."""
    device: str | None = None
    """Its name in sysfs, if it has one."""
    coherent: bool = True
    iommu: bool = False
    dma_bits: int | None = None
    driver: bool = False
    """Whether a kernel driver registered it; if not, userspace drives it."""
    can_copy: bool = False
    """Whether its driver lets `neatctl selftest` move bytes with it."""
    jobs: int = 0
    """How many jobs are running or quarantined."""
    quarantined: int = 0


def engines() -> list[EngineStatus]:
    """Return the device engines that are bound, by name. The host backend has none."""
    if backend() != "kernel":
        return []
    from neatctl.admin import netlink

    found = []
    for message in netlink.dump(netlink.Command.GET_ENGINES):
        get = message.get_attr
        status = EngineStatus(
            name=get("ENGINE"),
            kind="device",
            device=get("DEVICE") or None,
            coherent=bool(get("FLAGS") & _COHERENT),
            iommu=bool(get("FLAGS") & _IOMMU),
            dma_bits=get("DMA_BITS"),
            driver=bool(get("FLAGS") & _DRIVER),
            can_copy=bool(get("FLAGS") & _COPY),
            jobs=get("JOBS"),
            quarantined=get("QUARANTINED"),
        )
        found.append(status)
    return sorted(found, key=lambda status: status.name)


def bind_engine(
    name: str, device: str | None = None, *, dma_bits: int | None = None, coherent: bool = False
) -> None:
    """Make a PCI or platform device, named as in sysfs, the engine `name`. Needs root.

    With no `device`, it is logic that has no device node and no IOMMU, or an engine of a driver
    that was unbound. `coherent` declares that the device snoops the CPU's caches.
    """
    if device == "":
        raise InvalidArgumentError("the device's name is empty. Give one from sysfs, or none")
    bits = 0 if dma_bits is None else integer(dma_bits, "dma_bits", 24, 64)
    flags = lib.NEAT_BIND_COHERENT if coherent else 0
    where = ffi.NULL if device is None else encode(device)
    check(lib.neat_engine_bind(encode(name), where, bits, flags))


def unbind_engine(name: str, *, force: bool = False) -> None:
    """Revoke the engine's addresses and end its jobs. Buffers stay valid. Needs root.

    With neither an IOMMU nor a driver that can reset the device, nothing stops a job's DMA. Jobs
    then raise `BusyError`; with `force` they stay in quarantine until `reset_engine`.
    """
    unbind = lib.neat_engine_force_unbind if force else lib.neat_engine_unbind
    check(unbind(encode(name)))


def reset_engine(name: str) -> None:
    """Release the buffers that are quarantined for the engine.

    For root this covers all users' jobs, and the engine's driver, if any, stops the device first.
    For other users it covers their own jobs. Unless a driver stops the device, do so yourself.
    """
    check(lib.neat_engine_reset(encode(name)))


def copy(engine: str, to: "TensorBuffer", source: "TensorBuffer", offset: int, length: int) -> None:
    """Have an engine that `can_copy` move a range of one buffer to the same place in another."""
    to._check_mode(MapMode.WRITE)
    ranges = to._live(), offset, source._live(), offset, length
    check(lib.neat_engine_copy_buffer(encode(engine), *ranges, nanoseconds(30)))
