"""A release keeps all that earlier ones offered. See docs/abi.md.

Each file in promised/ lists facts that programs rely on. A compatible change only adds facts, and
`make api` records those. Nothing takes one away.
"""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from api import c_surface, python_surface, reference
from support import detectors, media
from support.commands import call, call_json, spawn
from support.console import Console

import neatctl as neat
from neatctl.cli import neatctl

ROOT = Path(__file__).resolve().parents[2]
PROMISED = Path(__file__).with_name("promised")
RECORD = bool(os.environ.get("NEAT_RECORD_API"))
LIBRARIES = ROOT / "build/libneat/libneat.so", ROOT / "build/libneat/gst/libneat-gst.so"
UAPI = ROOT / "kmod/uapi/neat.h"


def libneat():
    # The first two have the types that the others use.
    first = "memory.h", "image.h"
    headers = sorted(ROOT.glob("libneat/include/neat/*.h"), key=lambda path: path.name not in first)
    facts = c_surface.facts(*headers, binary=ROOT / "libneat/include/neat.h")
    return facts + [f"programs load {c_surface.soname(library)}" for library in LIBRARIES]


SURFACES = {
    "ioctls": lambda: c_surface.facts(UAPI, binary=UAPI),
    "drivers": lambda: c_surface.facts(ROOT / "kmod/engine.h"),
    "libneat": libneat,
    "symbols": lambda: [symbol for library in LIBRARIES for symbol in c_surface.symbols(library)],
    "python": python_surface.package,
    "commands": lambda: python_surface.commands(neatctl),
}


def promised(name):
    return set((PROMISED / f"{name}.txt").read_text().splitlines())


def compare(name, facts):
    old, now = promised(name), set(facts)
    assert not old - now, "a released interface broke:\n" + "\n".join(sorted(old - now))
    if RECORD:
        (PROMISED / f"{name}.txt").write_text("".join(f"{fact}\n" for fact in sorted(now)))
    else:
        assert not now - old, "new, and for ever; run `make api`:\n" + "\n".join(sorted(now - old))


@pytest.mark.parametrize("name", SURFACES)
def test_what_was_promised_still_holds(name):
    compare(name, SURFACES[name]())


@pytest.mark.parametrize(
    ("old", "new", "breaks"),
    [
        ("__u32 uid;\n\t__u32 gid;", "__u32 gid;\n\t__u32 uid;", True),
        ("__aligned_u64 largest_free;", "__u64 largest_free;", True),
        ("NAME_SIZE\t64", "NAME_SIZE\t32", True),
        ("NEAT_IOC_TYPE, 0x18", "NEAT_IOC_TYPE, 0x19", True),
        ("\tNEAT_NL_A_PAD,", "\tNEAT_NL_A_PAD,\n\tNEAT_NL_A_NEW,", True),
        ("count;\n\t__u32 reserved;", "count;\n\t__u64 reserved;", True),
        ("mode;\n\t__u32 reserved;", "mode;\n\t__u32 reserved, more;", True),
        ("count;\n\t__u32 reserved;", "count;\n\t__u32 used, more;", False),
    ],
)
def test_a_break_is_told_from_growth(tmp_path, old, new, breaks):
    header = Path(shutil.copy(UAPI, tmp_path))
    before = set(c_surface.facts(header, binary=header))
    header.write_text(header.read_text().replace(old, new))
    after = set(c_surface.facts(header, binary=header))
    assert after != before
    assert bool(before - after) == breaks


def test_the_python_reference_is_current():
    page = ROOT / "docs/python.md"
    if RECORD:
        page.write_text(reference.page())
    assert page.read_text() == reference.page(), "run `make api`"


def test_the_c_reference_lists_each_function():
    listed = set()
    for row in (ROOT / "docs/c.md").read_text().partition("## Calls")[2].splitlines():
        prefix = re.match(r"\| `(neat_\w+)`", row)
        for name in re.findall(r"`(\w+)`", row[prefix.end() :] if prefix else row):
            listed.add(prefix[1] + name if prefix and name.startswith("_") else name)
    assert listed - {"_"} == {symbol.partition("@")[0] for symbol in SURFACES["symbols"]()}


def first_event(name):
    with Console("monitor", "--json", "--count", 1) as monitor:
        monitor.shows("watching")
        neat.Segment.create(name, 1).close()
        assert monitor.finish() == 0
    return json.loads(monitor.lines[-1])


def first_line(*job):
    return json.loads(call("run", *job, "--output", "-").stdout.splitlines()[0])


def metrics(families):
    for family in families:
        yield f"metrics: {family['name']} is a {family['type']}"
        for sample in family["samples"]:
            yield from (f"metrics: {family['name']} has label {key}" for key in sample["labels"])


def test_the_json_fields_still_hold(segment, clip, colours, tmp_path):
    """Those that show without a device or a cluster. The tests of those have the rest."""
    event, created = first_event("brief"), call_json("segments", "create", "made", "1M")
    destroyed = call_json("segments", "destroy", "made")
    config, trace, png = (tmp_path / name for name in ("segments.toml", "trace", "dump.png"))
    config.write_text('version = 1\n[segments.applied]\nsize = "1M"\n')
    job = clip, "--model", colours
    with (
        segment.alloc(1) as dot,
        neat.Pipeline(neat.VideoFile(clip), neat.Preprocess(size=8)) as pipe,
    ):
        dump = "dump", dot.buffer_id, png, "--resolution", "1x1", "--format", "GRAY8"
        next(samples := pipe.run())
        reports = {
            "segments list": call_json("segments", "list"),
            "segments show": call_json("segments", "show", segment.name),
            "segments apply": call_json("segments", "apply", config, "--dry-run"),
            "segments create": created,
            "segments destroy": destroyed,
            "buffers dump": call_json("buffers", *dump),
            "buffers list": call_json("buffers", "list"),
            "engines list": call_json("engines", "list"),
            "top": call_json("top"),
            "monitor": event,
            "metrics": call_json("metrics"),
            "doctor": json.loads(spawn("doctor", "--json").stdout),
            "selftest": call_json("selftest"),
        }
        samples.close()
    # Any other pipeline on this machine would add the names of its stages.
    reports["top"]["pipelines"] = [
        p for p in reports["top"]["pipelines"] if p["pid"] == os.getpid()
    ]
    reports["plan"] = call_json("plan", *job)
    reports["run"] = call_json("run", *job, "--trace", trace)
    scene = media.video(tmp_path / "scene.mp4", [detectors.scene((16, 8, 56, 32))])
    finder = detectors.red_finder(tmp_path / "finder.onnx", "yolov8", names=detectors.NAMES)
    reports["run --output"] = (
        first_line(*job)
        | first_line(scene, "--model", finder, "--preset", "yolo")
        | first_line(clip, "--model", media.identity(tmp_path / "identity.onnx"))
    )
    reports["run --trace"] = json.loads(trace.read_text())
    found = [fact for k, v in reports.items() for fact in python_surface.fields(f"{k}: ", v)]
    compare("json", [*found, *metrics(reports["metrics"])])
