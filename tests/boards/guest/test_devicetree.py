"""What kmod/dts/example.dtso and the overlays in tests/lab/boards declare."""

import os
import re
import runpy
import subprocess
from pathlib import Path

import pytest
from lab import modules
from lab.data import move, read, write

import neatctl as neat

pytestmark = pytest.mark.needs("the boards' overlays")

MIB = 1 << 20


def declared():
    return {s.name: (s.backing, s.size, s.cpu, list(s.engines)) for s in neat.segments()}


def engines():
    return {engine.name: engine for engine in neat.engines()}


def test_the_segments_exist_once_the_module_has_loaded():
    assert declared() == {
        "nv12_decode": ("reserved:frames", 64 * MIB, "direct", ["decoder", "resize:ro"]),
        "mla_input": ("reserved:tensors", 16 * MIB, "explicit", ["preproc", "mla"]),
        "model_output": ("reserved:tensors", 8 * MIB, "direct", ["postproc"]),
        "rings": ("reserved:rings", 1 << 16, "none", ["mla"]),
    }


def test_the_regions_leave_room_for_cma():
    """Or the page allocator would quietly stand in for it, in every test of that backing."""
    assert re.search(r"CmaTotal: +[1-9]", Path("/proc/meminfo").read_text())


def test_udev_can_tell_which_module_the_node_wants():
    alias = Path("/sys/devices/platform/tensor-memory/modalias").read_text().strip()
    assert subprocess.check_output(["/sbin/modprobe", "--resolve-alias", alias]) == b"neat\n"


def test_an_engine_whose_driver_came_later_works_on_its_segment(mla):
    with neat.Segment.open("mla_input") as segment:
        source, target = segment.alloc(1000), segment.alloc(1000)
        data = write(source, os.urandom(1000))
        move(mla, target, source)
        assert read(target) == data


def test_a_declared_uio_device_is_an_engine(uio_edu, capsys):
    assert (engines()["resize"].device, engines()["resize"].coherent) == (uio_edu, False)
    with neat.Segment.open("nv12_decode") as segment, segment.alloc(1) as frame:
        assert frame.paddr == frame.paddr_for("resize")
        with pytest.raises(neat.AccessError), frame.use("resize", neat.MapMode.WRITE):
            pass
    runpy.run_path(str(Path(__file__).parents[3] / "examples/uio_dma.py"))["main"]("resize")
    assert "the sum is 32640" in capsys.readouterr().out


def test_logic_without_a_device_is_as_declared():
    logic = engines()["logic"]
    assert (logic.device, logic.coherent, logic.iommu, logic.dma_bits) == (None, True, False, 31)


def test_an_engine_goes_and_comes_with_its_devices_driver():
    device = engines()["dsp"].device
    driver = Path("/sys/bus/platform/devices", device, "driver").resolve()
    (driver / "unbind").write_text(device)
    assert "dsp" not in engines()
    (driver / "bind").write_text(device)
    assert engines()["dsp"].device == device


def test_faulty_nodes_are_named_and_left_out_and_a_reload_starts_afresh(kernel_log):
    before = declared()
    neat.Segment.open("rings").destroy()
    with kernel_log.allow("^neat: "), modules.unloaded():
        pass
    logged = "\n".join(message.text for message in kernel_log.messages())
    for node, reason in {
        "pool@68000000": "the kernel or a driver allocates from it",
        "ragged@68100000": "it is not made of whole pages",
        "segment-11": "it needs a usable 'memory-region'",
        "segment-13": "its region has no room",
        "segment-14": "'neat,cpu-access' must be",
        "segment-15": "'neat,engines' must be",
        "segment-16": "it needs a 'label'",
        "segment-20": "'neat,size' must be one cell",
        "segment-21": "'neat,cpu-access' must be",
        "segment-22": "'neat,engines' must be",
        "initrd@48000000": "the kernel uses it",
        "twice@68380000": "it overlaps another region",
        "engine-3": "'neat,dma-bits' must be",
        "engine-4": "its 'neat,device' points to no node",
    }.items():
        assert f"/{node}: {reason}" in logged
    assert declared() == before
    assert not {"bad-bits", "bad-device"} & set(engines())
