"""`neatctl metrics`, read by Prometheus's own parser."""

import re

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.commands import call, call_json
from support.console import Console
from support.workloads import Ticks, holding, running

import neatctl as neat
from neatctl.pipeline.tracing import meter


def scrape(text=None, **labels):
    """The samples with these labels, by name."""
    families = list(text_string_to_metric_families(text or call("metrics").stdout))
    assert all(each.documentation and each.type in ("gauge", "counter") for each in families)
    samples = [sample for family in families for sample in family.samples]
    assert len({(each.name, str(each.labels)) for each in samples}) == len(samples)
    return {each.name: each for each in samples if labels.items() <= each.labels.items()}


def values(**labels):
    return {name: sample.value for name, sample in scrape(**labels).items()}


def test_a_segment_and_its_holder(segment):
    with holding(segment.name, "viewer", [1 << 20, 1 << 20]) as viewer:
        assert values(segment=segment.name) == {
            "neat_segment_size_bytes": 16 << 20,
            "neat_segment_used_bytes": 2 << 20,
            "neat_segment_largest_free_bytes": 14 << 20,
            "neat_segment_buffers": 2,
            "neat_segment_syncs_total": 0,
            "neat_segment_synced_bytes_total": 0,
            "neat_holder_buffers": 2,
            "neat_holder_bytes": 2 << 20,
        }
        assert len(values(pid=str(viewer.pid), command="viewer")) == 2
    assert values(backend=neat.backend()) == {"neat_info": 1}


def test_a_pipeline():
    with running(Ticks(4), 4) as child:
        assert values(pid=str(child.pid), source="Ticks") == {
            "neat_pipeline_frames_total": 4,
            "neat_pipeline_dropped_frames_total": 0,
            "neat_pipeline_copies_total": 4,
            "neat_pipeline_copied_bytes_total": 4000,
        }


@pytest.mark.parametrize(
    ("given", "read"),
    [('a"} 1\nb\\n\\', 'a"} 1\nb\\n\\'), ("鳥\x1b[2J\r", "鳥\\x1b[2J\\r")],
)
def test_users_text_stays_inside_its_label_in_any_locale(given, read):
    with running(Ticks(1, name=given), 1, given) as child, Console("metrics") as console:
        assert console.finish() == 0
        sample = scrape(console.raw.decode(), pid=str(child.pid))["neat_pipeline_frames_total"]
    assert (sample.labels["command"], sample.labels["source"]) == (read, read)
    assert not re.search(rb"[\x00-\x09\x0b-\x1f]", console.raw)


def test_json_has_the_same_samples(segment):
    assert values(segment=segment.name) == {
        family["name"]: sample["value"]
        for family in call_json("metrics")
        for sample in family["samples"]
        if sample["labels"].get("segment") == segment.name
    }


def test_a_kernel_without_file_locks_shows_the_rest(segment, monkeypatch, tmp_path):
    monkeypatch.setattr(meter, "_LOCKS", tmp_path / "absent")
    assert f'neat_segment_buffers{{segment="{segment.name}"}} 0' in call("metrics").stdout
