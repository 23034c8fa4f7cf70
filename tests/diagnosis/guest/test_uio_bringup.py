"""A UIO device, from segments.toml and the udev rules to the self-test's proof."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from diagnosis.visits import doctor, follow, invoke, results, selftest
from lab.users import as_user
from support.commands import call_json, refusal
from support.processes import eventually

import neatctl as neat

ROOT = Path(__file__).parents[3]
PROBE = Path("/sys/bus/pci/drivers_probe")
DRIVER = """
import sys
sys.path.insert(0, {examples!r})
from uio_dma import Edu
edu = Edu({address!r})
def copy(to, source, nbytes):
    for done in range(0, nbytes, 4032):
        edu.copy(to + done, source + done, min(4032, nbytes - done))
def short(to, source, nbytes):
    copy(to, source, nbytes - 16)
def broken(to, source, nbytes):
    raise TimeoutError("no interrupt")
"""


@pytest.fixture
def declared(config, name, uio_edu):
    """The arguments that apply a file with the engine "fpga" and one segment for it."""
    engine = f"[engines.fpga]\ndevice = {uio_edu}\ndma_bits = 28\n"
    config.write_text(f"{engine}[segments.{name}]\nsize = 1M\nengines = fpga\n")
    yield "segments", "apply", config
    with contextlib.suppress(neat.NotFoundError):
        neat.unbind_engine("fpga")


@pytest.fixture
def driverless(uio_edu):
    Path(f"/sys/bus/pci/devices/{uio_edu}/driver/unbind").write_text(uio_edu)
    yield
    PROBE.write_text(uio_edu)


@pytest.fixture
def udev():
    """A running udevd, and the folder of its rules."""
    rules = Path("/etc/udev/rules.d")
    with subprocess.Popen(["/lib/systemd/systemd-udevd"], stderr=subprocess.DEVNULL) as daemon:
        try:
            eventually(Path("/run/udev/control").exists)
            yield rules
        finally:
            daemon.terminate()
    shutil.rmtree("/run/udev")
    for rule in rules.glob("*neat*"):
        rule.unlink()


def actions(*arguments):
    return [(row["kind"], row["action"]) for row in call_json(*arguments)]


def test_an_engine_is_bound_once_its_device_has_a_driver(declared, driverless, name, uio_edu):
    assert actions(*declared) == [("engine", "wait"), ("segment", "create")]
    assert "has no driver" in doctor()["config/fpga"]["detail"]

    PROBE.write_text(uio_edu)
    assert actions(*declared, "--dry-run")[0] == ("engine", "bind")
    follow(doctor()["config/fpga"])
    assert actions(*declared) == [("engine", "keep"), ("segment", "keep")]
    with neat.Segment.open(name) as segment, segment.alloc(1) as buffer:
        assert 0 < buffer.paddr_for("fpga") < 1 << 28


def test_an_engine_that_is_bound_otherwise_is_left_alone(declared, name, uio_edu):
    neat.bind_engine("fpga", uio_edu, dma_bits=30)
    assert "line 1: engine 'fpga': it is bound otherwise (dma_bits 30 -> 28)" in refusal(
        *declared, status=1
    )
    assert name not in [each.name for each in neat.segments()]
    follow(doctor()["config/fpga"])
    assert [each.dma_bits for each in neat.engines() if each.name == "fpga"] == [28]


@pytest.mark.needs("x86")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_udev_starts_an_apply_when_a_declared_device_appears(
    config, driverless, udev, uio_edu, tmp_path, encoding
):
    """The guest has no systemd, so the rule calls `touch` with the unit's name instead."""
    rules = (ROOT / "udev/60-neat.rules").read_text().replace("/run/systemd/system", "/run")
    rules = rules.replace("/bin/systemctl --no-block start ", f"/usr/bin/touch {tmp_path}/")
    (udev / "60-neat.rules").write_text(rules)
    subprocess.run(["udevadm", "control", "--reload"], check=True)
    for device, units in (("01:02.3", []), (uio_edu[5:], [f"neat-engine@{uio_edu}.service"])):
        config.write_text(f"[engines.fpga]\ndevice = {device}\n", encoding)
        PROBE.write_text(uio_edu)
        subprocess.run(["udevadm", "settle"], check=True)
        assert os.listdir(tmp_path) == units
        Path(f"/sys/bus/pci/devices/{uio_edu}/driver/unbind").write_text(uio_edu)


@pytest.mark.needs("x86")
def test_the_doctor_leads_a_user_to_the_device(declared, udev, uio_edu, monkeypatch):
    def open_device():
        sys.path.insert(0, str(ROOT / "examples"))
        __import__("uio_dma").Edu(uio_edu)

    monkeypatch.chdir(ROOT)
    actions(*declared)
    finding = doctor(uid=1234, groups=["neat"])["uio/fpga"]
    assert finding["result"] == "warning"
    follow(finding)
    assert doctor(uid=1234, groups=["neat"])["uio/fpga"]["result"] == "ok"
    as_user(1234, open_device, groups=["neat"])
    assert doctor(uid=1234)["uio/fpga"]["result"] == "warning"


def test_a_users_function_gets_the_proof_of_a_driver(
    declared, name, uio_edu, tmp_path, monkeypatch
):
    (tmp_path / "dma.py").write_text(
        DRIVER.format(examples=str(ROOT / "examples"), address=uio_edu)
    )
    monkeypatch.chdir(tmp_path)
    actions(*declared)

    found = results(selftest("fpga", "cache0", "--copy", "dma:copy"))
    assert {found[row] for row in ("fpga", "fpga->cache0", "cache0->fpga", f"{name}/fpga")} == {
        "ok"
    }
    assert "bytes wrong" in selftest("fpga", "--copy", "dma:short")["fpga"]["detail"]
    assert "no interrupt" in selftest("fpga", "--copy", "dma:broken")["fpga"]["detail"]
    assert [each.quarantined for each in neat.engines() if each.name == "fpga"] == [2]
    neat.reset_engine("fpga")
    for wrong in ("dma:absent", "dma:sys", "absent:copy", ""):
        assert invoke("selftest", "fpga", "--copy", wrong)[0] == 2
