"""neatctl engines: list, bind, unbind and reset."""

from importlib.util import find_spec

import click

from neatctl._text import count
from neatctl.admin import engines as devices
from neatctl.admin.engines import SOFTWARE, EngineStatus
from neatctl.cli import output
from neatctl.diagnosis.accelerators import list_accelerators
from neatctl.errors import BusyError


@click.group()
def engines() -> None:
    """List, bind, unbind and reset engines."""


@engines.command("list")
@output.json_option
def list_(as_json: bool) -> None:
    """List the device engines that are bound, the GPU and the scalers, and the software engines."""
    software = [EngineStatus(name, "software") for name in SOFTWARE if find_spec(SOFTWARE[name])]
    found = [*devices.engines(), *list_accelerators(), *software]
    if as_json:
        output.print_json([status._asdict() for status in found])
        return
    output.print_table(
        ["name", "kind", "device", "coherent", "iommu", "bits", "jobs"],
        map(_row, found),
        right=["bits", "jobs"],
    )
    _note_quarantines(found)


@engines.command()
@click.argument("name")
@click.argument("device", required=False)
@click.option(
    "--dma-bits",
    type=click.IntRange(24, 64),
    metavar="N",
    help="How many address bits it drives. [default: as its driver set, or 32]",
)
@click.option("--coherent", is_flag=True, help="It snoops the CPU's caches: skip maintenance.")
def bind(name: str, device: str | None, dma_bits: int | None, coherent: bool) -> None:
    """Make DEVICE the engine NAME.

    DEVICE is a PCI or platform device that has a driver, such as a UIO one, by its name in sysfs:
    0000:01:00.0, a0000000.dma. Leave it out for FPGA logic that has no device node, or to bring
    back an engine of a driver that was unbound.
    """
    devices.bind_engine(name, device, dma_bits=dma_bits, coherent=coherent)
    output.say(f"Bound engine '{name}'" + (f" to {device}." if device else "."))


@engines.command()
@click.argument("name")
@click.option("--force", is_flag=True, help="Leave jobs that nothing can stop in quarantine.")
def unbind(name: str, force: bool) -> None:
    """Revoke the addresses of the engine NAME, and end its jobs. Buffers stay valid.

    With neither an IOMMU nor a driver that can reset the device, nothing stops a job's DMA, so
    an engine that has jobs is refused.
    """
    try:
        devices.unbind_engine(name)
    except BusyError:
        if not force:
            raise
        devices.unbind_engine(name, force=True)
        output.note(
            "Its jobs' buffers stay in quarantine. "
            f"Stop the device, then run: neatctl engines reset {name}"
        )
    output.say(f"Unbound engine '{name}'.")


@engines.command()
@click.argument("name")
def reset(name: str) -> None:
    """Give back the buffers that are quarantined for the engine NAME.

    Root gets back everybody's, and has the engine's driver, if any, stop the device first. Other
    users get back those of their own jobs. Unless a driver does it, stop the device yourself.
    """
    devices.reset_engine(name)
    output.say(f"Reset engine '{name}'.")
    _note_quarantines([status for status in devices.engines() if status.name == name])


def _note_quarantines(found: list[EngineStatus]) -> None:
    for status in found:
        if status.quarantined:
            first = "Run" if status.driver else "Stop the device, then run"
            output.note(
                f"{status.name} has {count(status.quarantined, 'job')} in quarantine. "
                f"{first}, as root or as the jobs' user: neatctl engines reset {status.name}"
            )


def _row(status: EngineStatus) -> list[object]:
    if status.kind == "software":
        return [status.name, status.kind, status.device or "cpu", "yes", "-", "-", "-"]
    if status.kind == "external":
        return [status.name, status.kind, status.device, "-", "-", "-", "-"]
    flags = ["yes" if flag else "no" for flag in (status.coherent, status.iommu)]
    return [status.name, status.kind, status.device or "-", *flags, status.dma_bits, status.jobs]
