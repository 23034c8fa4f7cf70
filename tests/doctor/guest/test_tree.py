"""An Arm board with the overlays of the matrix's row `tree`, whose faulty nodes are bad-*."""

import pytest
from doctor.visits import doctor, follow, results, selftest

import neatctl as neat

pytestmark = pytest.mark.needs("the boards' overlays")


def test_the_nodes_that_were_left_out_are_named():
    found = doctor()
    missing = found["device-tree"]["detail"]
    assert found["device-tree"]["result"] == "failed"
    assert all(node in missing for node in ("engine-3 (bad-bits)", "segment-13 (bad-size)"))
    assert not any(label in missing for label in ("bad-disabled", "mla_input", "dsp"))
    assert found["engine/dsp"]["result"] == "ok", "it reaches only reserved regions"


def test_declared_segments_are_proved():
    found = results(selftest("mla"))
    assert found["mla_input/mla"] == found["mla_input/cpu"] == found["rings/mla"] == "ok"


def test_coherence_that_the_tree_does_not_state_is_doubted():
    device = next(engine.device for engine in neat.engines() if engine.name == "dsp")
    neat.unbind_engine("dsp")
    neat.bind_engine("dsp", device, coherent=True)
    finding = doctor()["engine/dsp"]
    assert finding["result"] == "warning"
    follow(finding)
    assert "not coherent" in doctor()["engine/dsp"]["detail"]
