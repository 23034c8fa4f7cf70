"""Other boards, as files that stand in for their /proc and /sys."""

import os

import pytest

from neatctl.admin.engines import EngineStatus
from neatctl.diagnosis import addressing, cma, engines, media, module, userland
from neatctl.diagnosis.machine import TREE, Machine
from neatctl.stages.gst import cameras

INSTALLED = {f"/lib/modules/{os.uname().release}/modules.dep": "updates/dkms/neat.ko.xz:"}
SMMU = f"{TREE}/soc/iommu@fd800000"
ZONES = "Node 0, zone DMA\n spanned {0}\n present {0}\n start_pfn: {1}\n"


@pytest.fixture
def board(tmp_path):
    def make(files, dma_bits=None, ram=(0, 1 << 32)):
        page = os.sysconf("SC_PAGESIZE")
        zones = {"/proc/zoneinfo": ZONES.format(ram[1] // page, ram[0] // page)}
        machine = Machine(tmp_path)
        for name, text in (zones | files).items():
            machine.path(name).parent.mkdir(parents=True, exist_ok=True)
            machine.path(name).write_text(text)
        fpga = EngineStatus("fpga", "device", "a0000000.dma", False, False, dma_bits)
        machine.engines = [fpga] if dma_bits else []
        return machine

    return make


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"/sys/kernel/security/lockdown": "none [integrity] confidentiality"}, "signed"),
        ({"/sys/module/module/parameters/sig_enforce": "Y"}, "signed"),
        ({"/sys/kernel/security/lockdown": "[none] integrity"}, "Load it"),
        ({"/proc/cmdline": "quiet module_blacklist=nouveau,neat"}, "module_blacklist"),
        ({"/proc/sys/kernel/modules_disabled": "1"}, "modules_disabled"),
    ],
)
def test_what_keeps_a_module_out_is_named(board, files, words):
    (finding,) = module.check_module(board(INSTALLED | files))
    assert words in finding.fix


def test_a_kernel_update_without_headers_is_left_to_dkms(board):
    files = {"/lib/modules/5.4.0/modules.dep": "updates/neat.ko:", "/usr/src/neat-1/dkms.conf": ""}
    files[f"{TREE}/tensor-memory/compatible"] = "neat,tensor-memory\0"
    (finding,) = module.check_module(board(files))
    assert finding.result == "failed"
    assert finding.commands[0].endswith("dkms autoinstall")


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({f"{SMMU}/#iommu-cells": "", f"{SMMU}/status": "disabled\0"}, "&{/soc/iommu@fd800000}"),
        ({f"{SMMU}/#iommu-cells": "", f"{SMMU}/compatible": "arm,mmu-500\0"}, "for arm,mmu-500"),
        ({"/sys/firmware/acpi/tables/IVRS": "", "/proc/cmdline": "amd_iommu=off"}, "amd_iommu=off"),
    ],
)
def test_an_idle_iommu_is_a_warning_only_if_an_engine_misses_it(board, files, words):
    assert next(addressing.check_iommu(board(files))).result == "note"
    (finding,) = addressing.check_iommu(board(files, dma_bits=32))
    assert finding.result == "warning"
    assert words in finding.fix


@pytest.mark.parametrize(
    ("files", "dma_bits", "result"),
    [
        ({"/proc/meminfo": "CmaTotal: 16384 kB"}, 32, "warning"),
        ({"/proc/meminfo": "CmaTotal: 16384 kB"}, None, "ok"),
        ({"/proc/meminfo": "CmaTotal: 0 kB", "/proc/cmdline": "cma=8G"}, None, "warning"),
        ({"/proc/meminfo": "CmaTotal: 0 kB", "/proc/cmdline": "cma=0"}, None, "note"),
        ({"/sys/class/misc/neat/backings": "heap\ncma\nreserved:frames"}, 32, "note"),
        ({}, 32, "failed"),
    ],
)
def test_cma_is_judged_by_who_needs_it(board, files, dma_bits, result):
    assert next(cma.check_cma(board(files, dma_bits))).result == result


@pytest.mark.parametrize(
    ("ram", "dma_bits", "advice"),
    [
        ((0, 512 << 20), 32, ("cma=128M@0-4G",)),
        ((1 << 30, 4 << 30), 31, ("cma=256M@0-2G",)),
        ((2 << 30, 4 << 30), 31, ()),
        ((32 << 30, 4 << 30), 40, ("cma=256M@0-36G",)),
    ],
)
def test_the_advised_cma_area_lies_in_memory_and_in_reach(board, ram, dma_bits, advice):
    machine = board({"/proc/meminfo": f"MemTotal: {ram[1] >> 10} kB"}, dma_bits, ram)
    assert cma.boot_argument(machine) == advice


def test_a_runtime_folder_on_a_disk_is_a_warning(board):
    (finding,) = userland.check_tmpfs(board({"/proc/mounts": "/dev/sda1 /dev/shm ext4 rw 0 0"}))
    assert (finding.result, "ext4" in finding.detail) == ("warning", True)


def test_declared_nodes_that_do_not_exist_are_named(board):
    node = f"{TREE}/tensor-memory"
    labels = {"engine-0": "fpga", "engine-1": "dsp", "segment-0": "frames", "segment-1": "spare"}
    files = {f"{node}/{name}/label": f"{label}\0" for name, label in labels.items()}
    files |= {f"{node}/compatible": "neat,tensor-memory\0", f"{node}/segment-1/status": "disabled"}
    machine = board(files, dma_bits=32)
    machine.backend, machine.loaded = "kernel", True
    (finding,) = engines.check_tree(machine)
    assert finding.detail == "declared, but missing: engine-1 (dsp), segment-0 (frames)"


def test_coherence_is_doubted_unless_a_node_above_states_it(board):
    device = "/sys/bus/platform/devices/a0000000.dma"
    machine = board({f"{TREE}/soc/dma/reg": "", f"{device}/uevent": ""}, dma_bits=32)
    machine.path(f"{device}/of_node").symlink_to(machine.path(f"{TREE}/soc/dma"))
    machine.engines = [machine.engines[0]._replace(coherent=True)]
    machine.backend, machine.loaded, machine.usable = "kernel", True, False
    machine.architecture = "aarch64"
    assert next(engines.check_engines(machine)).result == "warning"
    machine.path(f"{TREE}/soc/dma-coherent").touch()
    assert next(engines.check_engines(machine)).result == "ok"


def test_an_unusable_camera_is_a_warning_only_on_a_board_that_has_no_other(board, monkeypatch):
    closed = cameras.Camera("/dev/video0", problem="permission denied. Join the group video")
    survey = cameras.Survey([closed], "1.22.0")
    monkeypatch.setattr(cameras, "survey", lambda: survey)

    def verdicts(loaded):
        machine = board({"/dev/video0": ""})
        machine.loaded = loaded
        return [(each.result, each.fix) for each in media.check_media(machine)][1:]

    assert verdicts(loaded=False) == [("note", "Join the group video")]
    assert verdicts(loaded=True) == [("warning", "Join the group video")]
    survey.cameras.append(cameras.Camera("/dev/video1", "imx219", path="pool"))
    assert verdicts(loaded=True) == [("note", "Join the group video"), ("ok", None)]
