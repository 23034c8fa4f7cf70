"""doctor and selftest on a machine without the module."""

import json
import os
import re
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from diagnosis.visits import doctor, faults, results, selftest
from support.commands import call, call_json, refusal, spawn

import neatctl as neat
from neatctl.cli.doctor import _fold
from neatctl.diagnosis import examine, module

ROOT = Path(__file__).resolve().parents[2]


def failures(done):
    assert done.returncode == 1, done.stderr
    return [check for check in json.loads(done.stdout)["checks"] if check["result"] == "failed"]


def test_a_machine_that_runs_the_suite_passes():
    lines = call("doctor").stdout.splitlines()
    assert max(map(len, lines)) <= 80
    assert all(line.isascii() and line.isprintable() for line in lines)
    assert doctor()["simd"]["detail"].startswith(neat.simd().replace("off", ""))


@pytest.mark.parametrize(("value", "check"), [("kernel", "module"), ("gpu\x1b[2J", "library")])
def test_a_backend_that_cannot_be_had_fails(value, check):
    environment = os.environ | {"NEAT_BACKEND": value}
    assert [f["name"] for f in failures(spawn("doctor", "--json", env=environment))] == [check]
    assert "NEAT_BACKEND" in failures(spawn("selftest", "--json", env=environment))[0]["detail"]


@pytest.mark.parametrize("lost", ["_neat", "numpy"])
def test_a_broken_installation_is_a_finding(lost):
    done = spawn("doctor", "--json", prelude=f"import sys; sys.modules[{lost!r}] = None")
    assert lost in failures(done)[0]["detail"]


def test_simd_that_is_switched_off_is_a_warning():
    done = spawn("doctor", env=os.environ | {"NEAT_SIMD": "off"})
    assert done.returncode == 0
    assert re.search(r"WARNING +simd .*\n.*\n +\$ unset NEAT_SIMD", done.stdout)


def test_a_runtime_folder_that_neat_refuses_fails(runtime_dir):
    os.chmod(runtime_dir, 0o777)
    found = doctor()
    assert faults(found)["tmpfs"] == "failed"
    assert "NEAT_RUNTIME_DIR" in found["tmpfs"]["fix"]


def test_a_damaged_segment_is_named(name, runtime_dir):
    neat.Segment.create(name, "1MiB", persistent=True).close()
    os.truncate(f"{runtime_dir}/{name}.segment", 8192)
    finding = doctor()["segments"]
    assert (finding["result"], name in finding["detail"]) == ("failed", True)


def test_a_missing_gstreamer_is_a_note_with_its_package():
    done = spawn("doctor", prelude="import sys; sys.modules['_neat_gst'] = None")
    assert done.returncode == 0
    assert re.search(r"note +gstreamer .*apt install .*libgstreamer", done.stdout, re.DOTALL)


def test_selftest_ends_in_order_when_it_is_terminated():
    prelude = (
        "import os, neatctl.diagnosis.cost as cost; "
        "cost.of_cpu = lambda buffer: os.kill(os.getpid(), 15)"
    )
    assert spawn("selftest", prelude=prelude).returncode == 130


def test_a_check_that_crashes_hides_no_other(monkeypatch):
    monkeypatch.setitem(examine.CHECKS, "iommu", lambda machine: 1 / 0)
    found = {check["name"]: check for check in call_json("doctor")["checks"]}
    assert "ZeroDivisionError" in found["iommu"]["detail"]
    assert "simd" in found


def test_a_folded_command_is_the_same_command():
    command = "printf '%s\\n' " + " ".join(f"'word  {i}'" for i in range(30))
    lines = list(_fold(command, 80))
    assert len(lines) > 1
    pasted = "\n".join(lines).replace("$", "", 1)
    assert subprocess.check_output(["sh", "-c", pasted]) == subprocess.check_output(
        ["sh", "-c", command]
    )


def test_the_doctor_knows_the_modules_calls_and_version():
    header = (ROOT / "kmod/uapi/neat.h").read_text()
    numbers = re.findall(r"_IO\(NEAT_IOC_TYPE, (0x\w+)\)", header)
    assert [0xB900 | int(number, 16) for number in numbers] == list(module.CALLS)
    version = call("--version").stdout.split()[1]
    assert f'MODULE_VERSION("{version}")' in (ROOT / "kmod/main.c").read_text()


def test_the_manual_lists_every_check():
    page = (ROOT / "docs/bringup.md").read_text()
    assert [name for name in examine.CHECKS if f"`{name}`" not in page] == []


def test_selftest_checks_the_memory_and_says_that_no_device_was_tested():
    result = call("selftest")
    assert re.search(r"^memory +ok +4\.0 MiB( +[\d.]+){4} +-$", result.stdout, re.MULTILINE)
    assert "no device was tested" in result.stderr


def test_selftest_leaves_a_busy_segment_its_room_and_its_bytes(name):
    with neat.Segment.create(name, "1MiB", engines=["mla"]) as segment:
        held = segment.tensor(512 << 10, "uint8")
        held.poke(0, 7)
        checks = selftest()
        assert results(checks) == {"memory": "ok", f"{name}/cpu": "ok", f"{name}/mla": "skipped"}
        assert checks[f"{name}/cpu"]["cost"]["nbytes"] == 64 << 10
        assert (held.peek(0), segment.status().buffers) == (7, 1)
        with segment.alloc(512 << 10):
            assert "0 B free" in selftest()[f"{name}/cpu"]["detail"]
            assert selftest("--segment", name)[f"required:{name}"]["result"] == "failed"


def test_the_longest_name_fits_the_console():
    with neat.Segment.create("s" * 63, "1MiB", engines=["e" * 63]):
        assert max(map(len, call("selftest").stdout.splitlines())) <= 80


def test_junit_counts_what_happened_whatever_the_names(name):
    with neat.Segment.create(name, "1MiB", cpu="none"):
        arguments = "<&\x1b\udcffé", "--segment", name, "--segment", "absent", "--junit", "-"
        suite = ElementTree.fromstring(call("selftest", *arguments, status=1).stdout)[0]
    counted = {key: int(suite.get(key)) for key in ("tests", "failures", "skipped")}
    assert counted == {"tests": 5, "failures": 3, "skipped": 1}
    assert len(suite.findall("testcase/failure")) == 3
    assert suite.findall("testcase")[1].get("name") == "<&\\x1b\\udcffé"
    assert int(suite.find("testcase//property[@name='read_bytes_per_s']").get("value")) > 0


def test_a_report_that_cannot_be_written_is_refused_at_once(tmp_path):
    assert "No such file" in refusal("selftest", "--junit", tmp_path / "no/farm.xml", status=1)
    assert "/dev/full: No space" in call("selftest", "--junit", "/dev/full", status=1).stderr
    assert "stdout" in refusal("selftest", "--junit", "-", "--json", status=2)
