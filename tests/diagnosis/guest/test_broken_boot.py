"""A board booted without the module, and with intel_iommu=off, cma=0 and swiotlb=force.

This process never calls neat, so that each child chooses its backend as a new command would.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from diagnosis.visits import doctor, faults, follow, invoke, selftest
from lab import modules
from lab.engines import DEVICES
from lab.runner.targets import Q35

MODULES = Path("/lib/modules", os.uname().release)


@pytest.fixture
def unload():
    yield
    modules.unload()


@pytest.fixture
def installed(mount, tmp_path):
    """The path of neat.ko, in a /lib/modules that the test may spoil."""
    shutil.copytree(MODULES, tmp_path / "copy", symlinks=True)
    mount("/lib/modules")
    shutil.copytree(tmp_path / "copy", MODULES, symlinks=True)
    return MODULES / "extra/neat.ko"


def relabel(module, field, start):
    data, count = re.subn(rb"(?<=\0%s=)." % field, start, module.read_bytes())
    assert count == 1
    module.write_bytes(data)


def test_a_board_that_never_had_the_module_has_no_fault(mount):
    mount("/lib/modules")
    found = doctor()
    assert faults(found) == {}
    assert "host backend" in found["library"]["detail"]


def test_a_module_that_is_wanted_gets_loaded(config, unload, tmp_path):
    assert faults(doctor()) == {"module": "warning"}
    config.write_text("version = 1\n")
    found = doctor(uid=1234)
    assert faults(found) == {"module": "failed"}

    assert invoke("selftest", "--junit", tmp_path / "farm.xml")[0] == 1
    assert "modprobe" in ElementTree.parse(tmp_path / "farm.xml").find(".//failure").text

    follow(found["module"])
    assert doctor()["module"]["result"] == "ok"


def test_a_module_for_another_kernel_is_named(installed):
    relabel(installed, b"vermagic", b"4")
    assert f"built for Linux 4{MODULES.name[1:]}, but" in doctor()["module"]["detail"]
    MODULES.rename("/lib/modules/5.4.0")
    assert "built for Linux 5.4.0, but" in doctor()["module"]["detail"]


def test_a_module_that_was_updated_gets_loaded_again(installed, unload):
    modules.load()
    relabel(installed, b"srcversion", b"X")
    finding = doctor()["module"]
    assert finding["result"] == "warning"
    follow(finding)
    found = doctor()
    assert found["module"]["result"] == "ok"
    assert "engine/mla" in found, "its drivers came back too"


def test_the_boot_arguments_lead_to_the_healthy_board(unload):
    modules.load()
    for who in ({}, {"uid": 1234, "groups": ["neat"]}):
        found = doctor(**who)
        engines = {f"engine/{name}": "failed" for name in DEVICES}
        assert faults(found) == {"iommu": "warning", "cma": "failed", "swiotlb": "failed"} | engines
    assert "without intel_iommu=off" in found["iommu"]["fix"]
    assert "without swiotlb=force" in found["swiotlb"]["fix"]
    # With these, test_doctor.py finds no fault.
    advice = [argument for finding in found.values() for argument in finding["boot_arguments"]]
    assert advice == [word for word in Q35.cmdline if word.startswith(("intel_iommu=", "cma="))]
    assert selftest()["mla"]["result"] == "failed"


def test_a_small_tmpfs_is_enlarged(mount, runtime_dir):
    mount(runtime_dir)
    os.chmod(runtime_dir, 0o700)
    assert doctor()["tmpfs"]["result"] == "warning"
    subprocess.run(["mount", "-o", "remount,size=4K", runtime_dir], check=True)
    finding = doctor()["tmpfs"]
    assert finding["result"] == "failed"
    follow(finding)
    assert doctor()["tmpfs"]["result"] == "ok"
