import subprocess
from pathlib import Path

import pytest
from stress.effort import IN_GUEST, SEED

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def program():
    """Return the path of one of this folder's C programs, such as "asan/worker"."""

    def build(name):
        path = ROOT / "build/stress" / name
        if IN_GUEST:  # Where a compiler would take minutes.
            assert path.exists(), f"on the host, run: make -C tests/stress {name}"
        else:
            subprocess.run(["make", "-s", "-C", ROOT / "tests/stress", name], check=True)
        return path

    return build


def pytest_terminal_summary(terminalreporter):
    """Print what the tests counted, as rows of the table in docs/reliability.md."""
    reports = [report for report in terminalreporter.stats.get("", ()) if report.when == "teardown"]
    if rows := [row for report in reports for row in report.user_properties]:
        terminalreporter.section(f"figures, seed {SEED}")
        for part, figures in rows:
            terminalreporter.line(f"| {part} | {figures} |")
