"""neatctl on the kernel backend, and the udev rule."""

import grp
import json
import os
import shutil
import stat
import subprocess
from pathlib import Path

import pytest
from lab.engines import DEVICES
from lab.features import FEATURES
from lab.users import as_user
from support.processes import eventually

import neatctl as neat


def engines(neatctl):
    return {each["name"]: each for each in json.loads(neatctl("engines", "list", "--json").stdout)}


def test_engines_are_listed_as_what_they_are(neatctl):
    fields = ("kind", "device", "coherent", "iommu", "dma_bits")
    found = {name: tuple(map(each.get, fields)) for name, each in engines(neatctl).items()}
    coherent = FEATURES["a coherent bus"]()
    assert found["mla"] == ("device", DEVICES["mla"], coherent, True, 32)
    assert found["ev74"] == ("device", DEVICES["ev74"], coherent, True, 31)
    assert found["cache0"] == ("device", DEVICES["cache0"], False, True, 36)
    assert found["preproc"] == ("software", None, True, False, None)
    rows = [line.split() for line in neatctl("engines", "list").stdout.splitlines()]
    assert ["mla", "device", DEVICES["mla"], "yes" if coherent else "no", "yes", "32", "0"] in rows


def test_a_device_is_bound_and_unbound(neatctl, uio_edu, name):
    with neat.Segment.create(name, "1MiB", engines=["fpga"]) as segment, segment.alloc(1) as buffer:
        assert buffer.paddr is None
        neatctl("engines", "bind", "fpga", uio_edu, "--dma-bits", 26)
        assert engines(neatctl)["fpga"]["dma_bits"] == 26
        assert 0 < buffer.paddr < 1 << 26
        neatctl("engines", "unbind", "fpga")
        assert "fpga" not in engines(neatctl)
        assert buffer.paddr is None


def test_logic_without_a_device_gets_contiguous_memory(neatctl, name):
    neatctl("engines", "bind", "logic", "--coherent")
    try:
        logic = engines(neatctl)["logic"]
        assert (logic["device"], logic["iommu"], logic["coherent"]) == (None, False, True)
        with neat.Segment.create(name, "1MiB", engines=["logic"]) as segment:
            assert segment.backing == "cma"
    finally:
        neatctl("engines", "unbind", "logic")


def test_a_drivers_engine_comes_back_by_its_name(neatctl):
    before = engines(neatctl)["cache0"]
    neatctl("engines", "unbind", "cache0")
    assert "cache0" not in engines(neatctl)
    neatctl("engines", "bind", "cache0")
    assert engines(neatctl)["cache0"] == before


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["bind", "mla", "0000:00:12.0"], 1, "mla"),
        (["bind", "twice", DEVICES["mla"]], 1, DEVICES["mla"]),
        (["bind", "fpga", "0000:99:00.0"], 1, "0000:99:00.0"),
        (["bind", "fpga", "0000:00:00.0"], 1, "driver"),
        (["bind", "fpga", ""], 2, "empty"),
        (["bind", "no/good"], 2, "no/good"),
        (["bind", "fpga", "--dma-bits", 65], 2, "65"),
        (["unbind", "absent"], 1, "absent"),
        (["reset", "absent"], 1, "absent"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(neatctl, arguments, status, words):
    before = neat.engines()
    assert words in neatctl("engines", *arguments, status=status).stderr
    assert neat.engines() == before


def test_a_user_may_list_but_not_administer(neatctl):
    def attempts():
        assert "mla" in engines(neatctl)
        verbs = (("bind", "mine"), ("unbind", "mla"), ("reset", "mla"))
        return [neatctl("engines", *verb, status=1).stderr for verb in verbs]

    assert all("root" in refusal for refusal in as_user(1234, attempts, groups=["neat"]))


@pytest.mark.needs("x86")
def test_the_udev_rule_gives_the_node_to_the_group():
    os.makedirs("/run/udev/rules.d")
    shutil.copy(Path(__file__).parents[3] / "udev/60-neat.rules", "/run/udev/rules.d")
    os.chown("/dev/neat", 0, 0)
    os.chmod("/dev/neat", 0o600)
    with subprocess.Popen(["/lib/systemd/systemd-udevd"], stderr=subprocess.DEVNULL) as udev:
        try:
            eventually(Path("/run/udev/control").exists)
            subprocess.run(["udevadm", "trigger", "--settle", "/dev/neat"], check=True)
        finally:
            udev.terminate()
    node = os.stat("/dev/neat")
    assert (grp.getgrgid(node.st_gid).gr_name, stat.S_IMODE(node.st_mode)) == ("neat", 0o660)


def test_listings_show_each_engines_paddr(neatctl, name):
    with neat.Segment.create(name, "1MiB", engines=["mla", "absent", "cache0:ro"]) as segment:
        _, buffer = segment.alloc(1), segment.alloc(1)
        expected = [{"engine": e, "paddr": buffer.paddr_for(e)} for e in ("mla", "cache0")]
        for arguments in (
            ("buffers", "list"),
            ("buffers", "list", name),
            ("segments", "show", name),
        ):
            assert f"cache0={expected[1]['paddr']:#x}" in neatctl(*arguments).stdout
            rows = json.loads(neatctl(*arguments, "--json").stdout)
            rows = rows["buffer_list"] if "show" in arguments else rows
            assert [r["addresses"] for r in rows if r["buffer_id"] == buffer.buffer_id] == [
                expected
            ]
