"""The lab's usual board, broken while it runs. Each fix that is a command is carried out."""

import contextlib
import ctypes
import errno
import os
import stat
import struct
import subprocess
from pathlib import Path

import pytest
from diagnosis.visits import doctor, faults, follow, results, selftest
from lab.engines import DEVICES
from support.processes import Child, eventually

import neatctl as neat


def test_a_healthy_board_has_no_fault_and_is_left_as_it_was():
    before = neat.segments(), neat.engines()
    found = doctor()
    assert faults(found) == {}
    checked = ("module", "abi", "permissions", "iommu", "cma", "swiotlb", "dma-heaps", "simd")
    assert {found[name]["result"] for name in checked} == {"ok"}
    assert found["engine/ev74"]["detail"] == f"{DEVICES['ev74']}, 31-bit, coherent, IOMMU"
    assert found["engine/cache0"]["detail"] == f"{DEVICES['cache0']}, 36-bit, not coherent, IOMMU"
    assert "gave a run of 32.0 MiB" in found["cma"]["detail"]
    assert faults(doctor(uid=1234, groups=["neat"])) == {}
    assert (neat.segments(), neat.engines()) == before


def test_a_user_is_led_from_no_group_at_all_to_the_device(alice):
    def logged_in():
        return doctor(uid=alice, groups=os.getgrouplist("alice", alice))

    os.chown("/dev/neat", 0, 0)
    assert faults(doctor()) == {"permissions": "warning"}
    subprocess.run(["sed", "-i", "/^neat:/d", "/etc/group"], check=True)
    assert faults(doctor()) == {}, "a board with only root needs no group"

    found = logged_in()
    assert faults(found) == {"permissions": "failed"}
    assert found["engine/mla"]["result"] == "ok", "the rest is still examined"
    follow(found["permissions"])
    assert "after this login" in doctor(uid=alice)["permissions"]["fix"]
    assert faults(logged_in()) == {}


def test_a_user_outside_the_group_is_told_to_join(alice):
    finding = doctor(uid=alice)["permissions"]
    assert finding["commands"] == ["sudo usermod -aG neat alice"]


def refuse_ioctl(number, code):
    """From now on the module answers that call as an older one would."""
    load, equal, finish = 0x20, 0x15, 0x06
    ioctl, allow, fail = 16, 0x7FFF0000, 0x50000
    steps = [(load, 0, 0, 0), (equal, 0, 3, ioctl), (load, 0, 0, 24), (equal, 0, 1, number)]
    steps += [(finish, 0, 0, fail | code), (finish, 0, 0, allow)]
    text = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(text))
    assert ctypes.CDLL(None).prctl(22, 2, program, 0, 0) == 0  # PR_SET_SECCOMP, a filter


def test_a_module_that_lacks_a_call_is_too_old():
    found = doctor(prepare=lambda: refuse_ioctl(0xB90F, errno.ENOTTY))
    assert faults(found) == {"abi": "failed"}
    assert "lacks 1 of" in found["abi"]["detail"]


@pytest.mark.parametrize("other", [None, os.makedev(1, 3)], ids=["missing", "another device"])
def test_the_node_is_made_again(other):
    os.rename("/dev/neat", "/dev/neat.real")
    try:
        if other:
            os.mknod("/dev/neat", stat.S_IFCHR | 0o666, other)
        finding = doctor()["module"]
        assert finding["result"] == ("failed" if other else "warning")
        follow(finding)
        assert results(doctor()).items() >= {"module": "ok", "abi": "ok"}.items()
    finally:
        os.rename("/dev/neat.real", "/dev/neat")


def test_an_iommu_in_passthrough_is_made_to_translate(mla):
    kind = Path("/sys/bus/pci/devices", mla.device, "iommu_group/type")
    with mla.unbound():
        kind.write_text("identity")
    try:
        found = doctor()
        assert faults(found) == {"iommu": "warning"}
        assert "no IOMMU" in found["engine/mla"]["detail"]
        follow(found["iommu"])
        assert faults(doctor()) == {}
        assert kind.read_text() == "DMA\n"
    finally:
        with mla.unbound():
            kind.write_text("DMA")


def test_fragmented_cma_is_told_from_cma_that_is_given_out(name):
    pieces = []
    with contextlib.suppress(neat.SegmentFullError):
        while True:
            pieces.append(neat.Segment.create(f"{name}-{len(pieces)}", "12MiB", "cma"))
    assert faults(doctor()) == {}, "it is there to be given to segments"
    del pieces[::2]
    found = doctor()
    assert faults(found) == {"cma": "warning"}
    assert "fragmented" in found["cma"]["detail"]
    assert found["cma"]["boot_arguments"] == ["cma=512M@0-4G"]
    pieces.clear()
    assert faults(doctor()) == {}


def test_a_closed_heap_is_a_fault_only_if_a_segment_needs_it(name):
    member = {"uid": 1234, "groups": ["neat"]}
    nodes = {node: node.stat() for node in (Path("/dev/udmabuf"), *Path("/dev/dma_heap").iterdir())}
    try:
        for node in nodes:
            node.chmod(0o600)
        assert doctor(**member)["dma-heaps"]["result"] == "note"
        with neat.Segment.create(name, "1MiB", "dmabuf:cma"):
            found = doctor(**member)
            assert faults(found) == {"dma-heaps": "failed"}
            follow(found["dma-heaps"])
            assert doctor(**member)["dma-heaps"]["result"] == "ok"
    finally:
        for node, status in nodes.items():
            os.chown(node, 0, status.st_gid)
            node.chmod(status.st_mode)


def test_a_quarantine_is_emptied(name, bind, uio_edu):
    def crash():
        yield
        segment = neat.Segment.create(name, "1MiB", engines=["fpga"])
        with segment.alloc(1).use("fpga"):
            yield

    bind("fpga", uio_edu)
    with Child(crash) as child:
        child.step()
        child.step()
    eventually(lambda: any(engine.quarantined for engine in neat.engines()))
    found = doctor()
    assert faults(found) == {"engine/fpga": "failed"}
    assert "Stop the device" in found["engine/fpga"]["fix"]
    follow(found["engine/fpga"])
    assert faults(doctor()) == {}


def test_an_engine_that_came_too_late_to_map_its_segment_is_found(name, bind, uio_edu):
    with neat.Segment.create(name, "32MiB", engines=["fpga", "preproc"]):
        assert doctor()["segments"]["detail"].endswith("the tags fpga")
        bind("fpga", uio_edu, dma_bits=24)
        found = doctor()
        assert faults(found) == {f"segment/{name}": "failed"}
        assert "24-bit" in found[f"segment/{name}"]["detail"]
        assert selftest("--segment", name)[f"{name}/fpga"]["result"] == "failed"


def test_the_config_file_is_corrected_and_applied(config, name):
    config.write_text(f'[segments.{name}]\nsise = "1M"\n')
    found = doctor()
    assert faults(found) == {"config": "failed"}
    assert all(word in found["config"]["detail"] for word in ("line 2", "'size'"))

    config.write_text(f'[segments.{name}]\nsize = "1M"\n')
    found = doctor()
    assert found["config"]["detail"].endswith(f"missing: {name}")
    follow(found["config"])
    assert faults(doctor()) == {}

    config.write_text(f'[segments.{name}]\nsize = "2M"\n')
    assert faults(doctor()) == {"config": "warning"}


def test_a_camera_is_found_and_one_that_is_closed_is_a_warning(monkeypatch, unplugged):
    monkeypatch.setenv("GST_REGISTRY_DISABLE", "yes")  # A scan would take minutes.
    assert doctor()["cameras"]["detail"] == "none"
    (unplugged / "video0").rename("/dev/video0")
    found = doctor()
    assert found["cameras"]["detail"] == "/dev/video0 (vivid), by the pool path"
    assert found["gstreamer"]["result"] == "ok"
    assert faults(doctor(uid=1234, groups=["neat"])) == {"cameras": "warning"}
