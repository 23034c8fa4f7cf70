"""What `engines list`, `doctor` and `selftest` say of the preprocessing engines."""

import json
import re

import pytest
from diagnosis.visits import doctor, invoke

from neatctl.admin import engines
from neatctl.stages.engines import vulkan


def timings(*names):
    status, text = invoke("selftest", *names, "--json")
    report = json.loads(text)
    assert report["ok"] == (not status)
    return status, report["timings"]


def test_lavapipe_is_software():
    software = vulkan.find_device().name.startswith("llvmpipe")
    listed = {each["name"]: each for each in json.loads(invoke("engines", "list", "--json")[1])}
    assert listed["vulkan"]["kind"] == ("software" if software else "external")
    assert ("software" in doctor()["vulkan"]["detail"]) == software


def test_with_no_driver_only_naming_vulkan_fails(monkeypatch):
    monkeypatch.setenv("VK_ICD_FILENAMES", "/dev/null")
    vulkan._open.cache_clear()
    assert "vulkan" not in invoke("engines", "list")[1]
    finding = doctor()["vulkan"]
    assert finding["result"] == "note"
    assert "mesa-vulkan-drivers" in finding["fix"]

    status, found = timings()
    assert (status, [each["name"] for each in found]) == (0, ["preproc"] * 2 + ["postproc"] * 2)
    assert all(each["ms"] > 0 and each["limit_ms"] > 0 for each in found)
    status, found = timings("vulkan")
    assert status == 1
    assert "mesa-vulkan-drivers" in found[0]["detail"]


def test_selftest_compares_an_engine_with_the_cpu(monkeypatch):
    status, found = timings("vulkan")
    assert (status, [each["result"] for each in found]) == (0, ["ok", "ok"])

    monkeypatch.setattr(vulkan.VulkanEngine, "run", lambda self, job: None)
    status, found = timings("vulkan")
    assert status == 1
    assert all("levels from the CPU's" in each["detail"] for each in found)


@pytest.mark.parametrize("name", ["preproc", "postproc", "vulkan"])
def test_selftest_takes_a_name_for_the_device_that_is_bound_to_it(name, monkeypatch):
    monkeypatch.setattr(engines, "engines", lambda: [engines.EngineStatus(name, "device")])
    report = json.loads(invoke("selftest", name, "--json")[1])
    assert [name] in [check["engines"] for check in report["checks"]]
    assert report["timings"] == []


def test_the_engine_that_copy_drives_is_a_device_whatever_its_name():
    status, text = invoke("selftest", "preproc", "--copy", "builtins:print")
    assert status == 1
    assert "no device engine 'preproc' is bound" in text


def test_the_table_of_timings_gives_its_units_and_explains_its_limit():
    text = invoke("selftest", "postproc")[1]
    assert re.search(r"RESULT +TIME +LIMIT\n +ms +ms\npostproc .* ok( +[\d.]+){2}\n", text)
    assert "LIMIT is the time" in text
