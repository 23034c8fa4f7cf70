"""A sound board that has no IOMMU, and memory above 4 GiB."""

import pytest
from diagnosis.visits import doctor, faults, follow, results, selftest

import neatctl as neat

pytestmark = pytest.mark.needs("no IOMMU", "x86")


def test_having_no_iommu_is_no_fault():
    found = doctor()
    assert faults(found) == {}
    assert "out of reach of ev74, mla:" in found["swiotlb"]["detail"]


def test_a_narrow_engine_is_told_where_cma_must_lie(bind, uio_edu):
    bind("narrow", uio_edu, dma_bits=28)
    found = doctor()
    assert faults(found) == {"engine/narrow": "failed"}
    assert found["engine/narrow"]["boot_arguments"] == ["cma=60M@0-256M"]
    assert selftest("narrow")["narrow"]["result"] == "failed"


def test_a_scattered_segment_is_made_again(name, cache0):
    with cache0.unbound():
        neat.Segment.create(name, "1MiB", engines=["cache0"], persistent=True).close()
    found = doctor()
    assert faults(found) == {f"segment/{name}": "failed"}
    assert selftest("--segment", name)[f"{name}/cache0"]["result"] == "failed"
    follow(found[f"segment/{name}"])
    assert faults(doctor()) == {}
    assert set(results(selftest("--segment", name)).values()) == {"ok"}
