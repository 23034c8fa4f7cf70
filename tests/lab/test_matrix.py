"""The parts of the matrix that need no guest."""

import subprocess
from pathlib import Path

import pytest

from lab.runner.matrix import outcome
from lab.runner.userland import compile_tests

ROOT = Path(__file__).parents[2]
BINDING = ROOT / "kmod/dts/neat,tensor-memory.yaml"


@pytest.mark.parametrize(
    ("status", "log", "expected"),
    [
        (0, "3 passed, 1 skipped in 1.0s\npassed: 32-bit\n", (True, "4 passed, 1 skipped")),
        (
            1,
            "1 failed, 2 passed in 61.0s (0:01:01)\n",
            (False, "FAILED (status 1) 2 passed, 1 failed"),
        ),
        (125, "2 passed in 1.0s\n", (False, "FAILED (status 125) 2 passed")),
        (0, "5 skipped in 1.0s\n", (False, "FAILED (status 0) 5 skipped")),
    ],
)
def test_a_row_passes_only_if_something_ran_and_nothing_complained(status, log, expected):
    assert outcome(status, log) == expected


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


@pytest.fixture
def findings(tmp_path):
    """What the schema says of an overlay, applied to a tree with only what it refers to."""
    run(ROOT / "tools/need", "dt-schema", "device-tree-compiler")
    base, overlay, tree = tmp_path / "base.dts", tmp_path / "overlay.dtbo", tmp_path / "tree.dtb"
    base.write_text("/dts-v1/; / { scaler: scaler {}; reserved-memory {}; };")

    def check(*sources):
        run("dtc", "-q", "-@", "-o", tree, base)
        for source in sources:
            run("dtc", "-q", "-@", "-I", "dts", "-o", overlay, source)
            run("fdtoverlay", "-i", tree, "-o", tree, overlay)
        said = run("dt-validate", "-s", BINDING.parent, tree)
        return [line for line in said.splitlines() if "tensor-memory:" in line]

    return check


def test_the_schema_takes_the_example_and_refuses_faulty_nodes(findings):
    assert run("dt-doc-validate", "-u", BINDING.parent, BINDING) == ""
    good = ROOT / "kmod/dts/example.dtso", ROOT / "tests/lab/boards/regions.dtso"
    assert findings(*good) == []
    refused = "\n".join(findings(*good, ROOT / "tests/lab/boards/oddities.dtso"))
    for node in ("engine-3", "segment-14", "segment-15", "segment-16"):
        assert node in refused


def test_the_tests_that_a_command_names_are_rewritten_before_the_boot(monkeypatch):
    monkeypatch.chdir(ROOT)
    cache = ROOT / "tests/boards/guest/__pycache__"
    for stale in cache.glob("test_sanitizers.*"):
        stale.unlink()
    compile_tests(
        ["sh", "-c", "pytest tests/absent tests/boards/guest/test_sanitizers.py::test_a; true"]
    )
    assert list(cache.glob("test_sanitizers.*pytest*.pyc"))
