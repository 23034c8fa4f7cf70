"""On a real cluster of two nodes, each of one CPU. The last test takes a node away."""

import json
import re
import shutil
import subprocess

import pytest
from cluster import scenarios
from cluster.scenarios import FRAME_BYTES, FRAMES
from support import media
from support.commands import command, spawn

import neatctl as neat


def check_nothing_lost_or_doubled(samples, reports, victim):
    assert sorted(samples) == [report.source for report in reports] == list("abcd")
    for report in reports:
        got, hit = samples[report.source], report.source == victim
        assert [(s.index, s.meta["n"]) for s in got] == [(n, n) for n in range(FRAMES)]
        assert len({s.meta["pid"] for s in got}) == 1 + hit
        assert (report.frames, report.done, report.error) == (FRAMES, True, None)
        assert (report.restarts, report.transfers) == (hit, 0)


def test_a_worker_is_killed_mid_run(cluster, tmp_path):
    check_nothing_lost_or_doubled(*cluster.call(scenarios.killing, tmp_path / "gate", "worker"))


def test_a_live_source_carries_on_from_the_present(cluster, tmp_path):
    samples, _, victim = cluster.call(scenarios.killing, tmp_path / "gate", "worker", True)
    seen = [*range(FRAMES // 2), *range(FRAMES)]
    assert [(s.index, s.meta["n"]) for s in samples[victim]] == list(enumerate(seen))


def test_frames_stay_on_their_node(cluster):
    samples, records = cluster.call(scenarios.staying)
    assert [(s.index, s.frame, s.tensors) for s in samples] == [(n, None, ()) for n in range(1000)]
    # Only the tensor that `build` took along has travelled.
    assert [(r.dst, r.bytes_copied) for r in records] == [("the workers", 100)]


def test_a_tensor_that_leaves_is_a_transfer(cluster):
    levels, reports, records = cluster.call(scenarios.leaving)
    *traced, silent, strict = reports
    assert levels == {r.source: [(0, 0), (1, 1), (2, 2)] for r in (*traced, silent)}
    sizes = [FRAME_BYTES, 3 * 8 * 8 * 4]
    assert sorted(record.bytes_copied for record in records) == sorted(sizes * 6)
    assert {record.kind for record in records} == {neat.ConversionKind.TRANSFER}
    assert {record.src for record in records} == {report.node for report in traced}
    assert [(r.transfers, r.bytes_copied) for r in traced] == [(6, 3 * sum(sizes))] * 2
    assert silent.transfers == strict.frames == 0
    assert isinstance(strict.error, neat.PlanError)


def test_a_source_that_fails_does_not_stop_the_others(cluster):
    (crashes, raises, missing, nothing, good), message = cluster.call(scenarios.failing)
    assert (good.frames, good.error) == (FRAMES, None)
    assert (crashes.restarts, raises.restarts, raises.frames) == (1, 0, 2)
    assert isinstance(missing.error, neat.SourceError)
    assert "must return a Pipeline" in str(nothing.error)
    assert message.startswith("4 of 5 sources failed")
    assert re.search("^crashes, on .*: its worker died before frame 0", message, re.M)
    assert re.search("^raises, on .*: Own: bad frame", message, re.M)


def test_leaving_early_closes_the_stages_and_frees_the_cluster(cluster, tmp_path):
    pids, segments = cluster.call(scenarios.leaving_early, tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {f"closed {pid}" for pid in pids}
    assert segments == []


def test_a_failure_to_close_is_raised_after_an_early_stop(cluster):
    cluster.call(scenarios.failing_to_close, 10**9)


def test_resources_choose_the_nodes(cluster):
    cluster.call(scenarios.placing)


def test_workers_that_cannot_start(cluster):
    cluster.call(scenarios.never_starting)


def test_the_manuals_examples_run(cluster, clip, colours):
    assert cluster.call(scenarios.manual, clip, colours) == [0] * 4 + [1] * 4 + [2] * 4


@pytest.fixture
def run(cluster, clip, colours):
    shutil.copy(clip, clip.with_name("grün 2.mp4"))
    fixed = "run", "--ray", cluster.address, "-m", colours.name, clip.name, "grün 2.mp4"
    return lambda *arguments: spawn(*fixed, *arguments, env=cluster.env, cwd=clip.parent)


def test_the_command(run, tmp_path):
    result = run("--json", "--output", "out.jsonl")
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("assuming matrix") == 1
    report = json.loads(result.stdout)
    assert (report["frames"], report["transfers"], report["bytes_copied"]) == (24, 0, 0)
    assert (report["backend"], report["simd"]) == (neat.backend(), neat.simd())
    lines = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    for name, source in zip(("clip.mp4", "grün 2.mp4"), report["sources"], strict=True):
        assert (source["source"], source["frames"], source["error"]) == (name, 12, None)
        own = [(x["frame"], x["top"][0]["label"]) for x in lines if x["source"] == name]
        assert own == list(enumerate(["red"] * 4 + ["green"] * 4 + ["blue"] * 4))


def test_the_command_reports_the_good_sources_and_then_the_bad(run):
    result = run("absent.mp4", "--frames", 2, "--output", "-")
    assert result.returncode == 1
    assert [json.loads(line)["pts"] for line in result.stdout.splitlines()].count(0.04) == 2
    assert re.search(r"^absent.mp4 .* 0 +0 +failed$", result.stderr, re.M)
    assert "error: 1 of 3 sources failed" in result.stderr
    assert "Traceback" not in result.stderr


def test_the_command_names_an_output_that_is_full(run):
    result = run("--output", "/dev/full")
    assert result.returncode == 1
    assert "error: /dev/full: No space" in result.stderr


def test_a_death_leaves_the_commands_stdout_clean(cluster, colours, tmp_path):
    part = media.video(tmp_path / "part.h264", media.noise(50, 32, 32)).read_bytes()
    (tmp_path / "long.h264").write_bytes(part * 24)
    line = command("run", tmp_path / "long.h264", "-m", colours, "--ray", cluster.address, "-o-")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(line, env=cluster.env, **pipes) as process:
        first = process.stdout.readline()  # The rest fills the pipe, so the run can't finish yet.
        cluster.call(scenarios.kill_workers)
        rest, report = process.communicate()
    assert process.returncode == 0, report
    assert [json.loads(x)["frame"] for x in (first + rest).splitlines()] == list(range(1200))
    assert re.search(rb" 1200 +1 +done$", report, re.M)


def test_sigterm_ends_the_command_as_ctrl_c_does(cluster, colours, tmp_path):
    part = media.video(tmp_path / "part.h264", media.noise(50, 32, 32)).read_bytes()
    (tmp_path / "long.h264").write_bytes(part * 24)
    line = command("run", tmp_path / "long.h264", "-m", colours, "--ray", cluster.address, "-o-")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(line, env=cluster.env, **pipes) as process:
        process.stdout.readline()
        process.terminate()
        _, report = process.communicate()
    assert process.returncode == 130, report
    assert b"unfinished" in report


def test_a_bad_option_is_bad_usage(run):
    result = run("--conf", 7, "--workers", 1)
    assert result.returncode == 2
    assert result.stderr == "error: conf must be a number from 0 to 1, not 7.0\n"


def test_a_node_is_killed_mid_run(cluster, tmp_path):
    check_nothing_lost_or_doubled(*cluster.call(scenarios.killing, tmp_path / "gate", "node"))
