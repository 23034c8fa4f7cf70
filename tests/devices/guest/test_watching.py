"""What `top`, `metrics` and `monitor` say of devices, and to other users."""

from lab import modules
from lab.users import as_user
from support.commands import call, call_json
from support.console import Console
from support.processes import Child
from support.workloads import Ticks, running
from watch.test_metrics import values

import neatctl as neat
from neatctl.admin import listing
from neatctl.memory import status


def syncs(name):
    found = values(segment=name)
    counted = found["neat_segment_syncs_total"], found["neat_segment_synced_bytes_total"]
    assert status.segment_activity(listing.peek_segment(name))[1] == counted
    return counted


def test_syncs_and_jobs_are_counted_as_the_engine_saw_them(name, cache0):
    with neat.Segment.create(name, "1MiB", engines=["cache0"]) as segment:
        buffer = segment.alloc(8192)
        (count, nbytes), jobs = syncs(name), values(engine="cache0")["neat_engine_jobs_total"]
        with buffer.use("cache0", neat.MapMode.WRITE):
            assert values(engine="cache0") == {
                "neat_engine_jobs_total": jobs + 1,
                "neat_engine_active_jobs": 1,
                "neat_engine_quarantined_jobs": 0,
            }
            assert ["cache0", "0", "1", "0"] in map(
                str.split, call("top", "-d", 0.1).stdout.split("\n")
            )
        # The engine's cache is invalidated before the job, and flushed after it.
        assert syncs(name) == (count + 2, nbytes + 2 * 8192)


def test_a_quarantine_is_an_event_and_its_buffer_is_the_kernels(name, uio_edu):
    def driver():
        buffer = neat.Segment.open(name).alloc(1)
        with buffer.use("fpga"):
            yield buffer.buffer_id

    with Console("monitor", "-n", 6) as monitor:
        monitor.shows("watching")
        neat.bind_engine("fpga", uio_edu)
        try:
            with neat.Segment.create(name, 1, engines=["fpga"]), Child(driver) as child:
                buffer_id = child.step()
                child.kill()
                assert "the kernel" in call("segments", "show", name).stdout
                neat.reset_engine("fpga")
        finally:
            neat.unbind_engine("fpga")
        assert monitor.finish() == 0
    assert [line.split(None, 2)[1:] for line in monitor.lines[1:]] == [
        ["engine_bound", "fpga"],
        ["segment_created", name],
        ["quarantined", f"buffer {buffer_id} of {name}, by fpga"],
        ["engine_reset", "fpga"],
        ["segment_removed", name],
        ["engine_unbound", "fpga"],
    ]


def test_the_monitor_ends_when_the_module_goes():
    with Console("monitor") as monitor:
        monitor.shows("watching")
        with modules.unloaded():
            assert monitor.finish() == 1
    assert "unloaded" in monitor.lines[-1]


def test_another_user_sees_the_segments_but_not_the_pipelines(segment):
    with running(Ticks(1), 1):
        assert call_json("top", "-d", 0.1)["pipelines"]
        report = as_user(1234, lambda: call_json("top", "-d", 0.1), groups=["neat"])
    assert report["pipelines"] == []
    assert segment.name in [each["name"] for each in report["segments"]]
