"""What the module owes to engines' drivers, and to the rules of the kernel around them."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest
from kmod.guest.abi import PAGE
from lab.data import exported, read, write
from lab.trace import Trace

import neatctl as neat


@contextlib.contextmanager
def awkward_driver(kind):
    subprocess.run(["/sbin/modprobe", "neat_awkward", f"kind={kind}"], check=True)
    try:
        yield Path("/sys/module/neat_awkward/parameters")
    finally:
        subprocess.run(["/sbin/rmmod", "neat_awkward"], check=True)


@pytest.mark.needs("CMA")
def test_a_departing_drivers_ops_run_while_its_device_has_power(name):
    with (
        awkward_driver("power") as counts,
        neat.Segment.create(name, PAGE, engines=["powered"]) as segment,
        segment.alloc(PAGE) as buffer,
    ):
        job = buffer.begin("powered")
        Path("/sys/bus/platform/drivers/neat-powered/unbind").write_text("neat-powered")
        calls = [int((counts / f"calls_{power}").read_text()) for power in ("on", "off")]
        with pytest.raises(neat.BackendError, match="unbound"):
            job.end()
    # One reset, and one flush of the job's range.
    assert calls == [2, 0]


@pytest.mark.needs("an IOMMU")
def test_a_device_in_its_drivers_own_domain_is_not_bound(uio_edu, cleanup):
    cleanup.callback(lambda: [neat.unbind_engine("own") for e in neat.engines() if e.name == "own"])
    with awkward_driver("domain"), pytest.raises(neat.BackendError, match="own IOMMU domain"):
        neat.bind_engine("own", uio_edu)


@pytest.mark.needs("an IOMMU")
def test_no_job_begins_while_the_driver_has_switched_domains(name, uio_edu, cleanup):
    neat.bind_engine("own", uio_edu)
    cleanup.callback(neat.unbind_engine, "own")
    with neat.Segment.create(name, PAGE, engines=["own"]) as segment, segment.alloc(1) as buffer:
        with (
            awkward_driver("domain"),
            pytest.raises(neat.BackendError, match="domain of its own"),
            buffer.use("own"),
        ):
            pass
        with buffer.use("own") as paddr:
            assert paddr == buffer.paddr


@pytest.mark.parametrize("buffers", [1, 2])
def test_nothing_blocks_between_publishing_a_fence_and_starting_the_device(name, cache0, buffers):
    """Reclaim may wait for a published fence, so its signalling must not depend on reclaim."""
    symbols = Path("/proc/kallsyms").read_text()
    adders = [f"dma_resv_add_{kind}fence" for kind in ("", "shared_", "excl_")]
    probes = {f"publish{i}": f for i, f in enumerate(adders) if f" {f}\n" in symbols}
    with neat.Segment.create(name, "1MiB", engines=["cache0"]) as segment:
        source = segment.alloc(2 * PAGE)
        target = source if buffers == 1 else segment.alloc(2 * PAGE)
        data = write(source, os.urandom(PAGE))
        events = "kmem:kmalloc", "kmem:kmem_cache_alloc", "workqueue:workqueue_queue_work"
        with exported(target, source) as fds, Trace(*events, **probes) as trace:
            cache0.submit(*fds, PAGE, dst_offset=PAGE)
        cache0.wait()
        assert read(target, PAGE) == data
    first = next(i for i, event in enumerate(trace.events) if event.name in probes)
    started = next(i for i, event in enumerate(trace.events) if "run_copy" in event.text)
    between = trace.events[first:started]
    assert sum(event.name in probes for event in between) >= 2
    assert [event.text for event in between if "GFP_KERNEL" in event.text] == []
