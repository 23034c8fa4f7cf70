"""The self-test on the lab's engines, sound and broken."""

import itertools
import os
from xml.etree import ElementTree

import pytest
from diagnosis.visits import invoke, results, selftest
from lab.data import read, write
from lab.engines import DEVICES, cpu_cache

import neatctl as neat


def test_every_engine_and_pair_is_proved_and_the_rest_explained(name, bind, uio_edu):
    bind("fpga", uio_edu)
    tags = ["mla", "cache0:ro", "fpga", "absent", "preproc"]
    with neat.Segment.create(name, "16MiB", engines=tags) as segment, segment.alloc(9999) as held:
        data = write(held, os.urandom(9999))
        before = neat.segments()
        checks = selftest()
        assert (neat.segments(), read(held)) == (before, data)

    pairs = map("->".join, itertools.permutations(DEVICES, 2))
    proved = ["memory", *DEVICES, *pairs, *(f"{name}/{each}" for each in ("cpu", "mla", "cache0"))]
    untested = ["fpga", f"{name}/fpga", f"{name}/absent"]
    assert results(checks) == dict.fromkeys(proved, "ok") | dict.fromkeys(untested, "skipped")
    assert "userspace drives it" in checks["fpga"]["detail"]
    assert "bound" in checks[f"{name}/absent"]["detail"]
    # edu sleeps 0.2 s for each transfer, so its true rate has a ceiling whatever the load.
    assert 0 < checks["mla"]["cost"]["copy_bytes_per_s"] < 4095 / 0.1
    assert checks["fpga"]["cost"]["sync_us"] > 0
    assert checks["fpga"]["cost"]["copy_bytes_per_s"] is None
    assert checks[f"{name}/cpu"]["cost"]["nbytes"] <= 2 << 20, "it is in use"


def test_an_engine_that_was_named_must_be_proved(bind, uio_edu):
    bind("fpga", uio_edu)
    found = results(selftest("fpga", "absent"))
    assert found == {
        "memory": "ok",
        "fpga": "skipped",
        "required:fpga": "failed",
        "absent": "failed",
    }


@pytest.mark.parametrize(
    ("size", "options", "expected"),
    [
        ("64KiB", {"cpu": "none", "engines": ["cache0", "cache1:ro"]}, "skipped ok ok"),
        ("64KiB", {"cpu": "none", "engines": ["cache0:ro"]}, "skipped skipped failed"),
        (1, {"uncached": True, "engines": ["cache0"]}, "ok ok"),
        ("64KiB", {"backing": "dmabuf:system", "engines": ["cache0"]}, "ok ok"),
    ],
)
def test_each_kind_of_segment_is_proved_as_far_as_it_can_be(
    name, kernel_log, size, options, expected
):
    neat.Segment.create(name, size, persistent=True, **options).close()
    with kernel_log.allow("cacheline tracking EEXIST"):
        checks = selftest("--segment", name).values()
    assert [check["result"] for check in checks if check["segment"]] == expected.split()


def test_a_user_proves_what_is_open_to_them(name):
    with neat.Segment.create(name, "1MiB", engines=["cache0"]):
        checks = selftest("cache0", uid=1234, groups=["neat"])
    assert checks["cache0"]["result"] == "ok"
    assert checks[f"{name}/cache0"]["result"] == "skipped"
    assert "permissions" in checks[f"{name}/cache0"]["detail"]
    assert "Join its group" in selftest("cache0", uid=1234)["memory"]["detail"]


@pytest.mark.parametrize("maintenance", ["flush", "invalidate"])
def test_missing_maintenance_is_found_and_named(name, cache0, maintenance, tmp_path):
    report = tmp_path / "farm.xml"
    with neat.Segment.create(name, "64KiB", engines=["cache0"]), cache0.without(maintenance):
        checks = selftest("cache0", "cache1", "--junit", report)
    assert results(checks).items() >= {"cache0": "failed", "cache1": "ok"}.items()
    assert maintenance in checks["cache0"]["detail"]
    assert "failed by itself" in checks[f"{name}/cache0"]["detail"], "it is kept from segments"
    (failed,) = ElementTree.parse(report).findall(".//testcase[failure]")
    assert failed.get("name") == "cache0"

    with cpu_cache(without=maintenance):
        status, text = invoke("selftest", "cache1")
    assert status == 1
    assert "bytes wrong" in text


def test_an_engine_that_hangs_fails_and_the_rest_go_on(cache0, kernel_log):
    with kernel_log.allow("quarantin|timed out"), cache0.job_timeout(0.3), cache0.paused():
        checks = selftest("cache0", "cache1")
        neat.reset_engine("cache0")
    assert results(checks).items() >= {"cache0": "failed", "cache1": "ok"}.items()
    assert "engines reset" in checks["cache0"]["detail"]
