"""The lab itself, from outside. Each test boots a guest."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

RUN = Path(__file__).with_name("run")

# The first one may have to build the kernel.
pytestmark = pytest.mark.timeout(2400)


def lab(script, *options, **arguments):
    command = [RUN, "--no-module", *options, "--", "sh", "-c", script]
    arguments.setdefault("input", b"")
    return subprocess.run(command, capture_output=True, **arguments)


def test_streams_and_status_are_the_commands():
    data = os.urandom(300_000)
    done = lab("cat; sleep 600 & echo said >/dev/stderr; exit 42", input=data)
    assert (done.returncode, done.stdout) == (42, data)
    assert done.stderr.endswith(b"said\n")


def test_only_a_writable_folder_changes_on_the_host(tmp_path):
    shared = tmp_path / "it's, shared"
    shared.mkdir()
    done = lab(
        'echo lost >kept-out && echo "$WORD" $(command -v neatctl) >"$FOLDER/result"',
        *("--writable", shared, "--env", "WORD=a 'b' $c", "--env", f"FOLDER={shared}"),
        cwd=tmp_path,
    )
    assert done.returncode == 0, done.stderr
    assert not (tmp_path / "kept-out").exists()
    neatctl = RUN.parents[2] / ".venv/bin/neatctl"
    assert (shared / "result").read_text() == f"a 'b' $c {neatctl}\n"


@pytest.mark.parametrize(
    ("kind", "report"),
    [
        ("warning", b"neat_trouble was asked to warn"),
        ("lockdep", b"possible circular locking dependency"),
        ("sleep", b"sleeping function called from invalid context"),
        ("dma", b"frees DMA memory with different size"),
        ("iommu", b"Request device [00:12.0] fault addr 0x1000"),
    ],
)
def test_a_kernel_complaint_fails_the_run(kind, report):
    done = lab(f"modprobe neat_trouble kind={kind}")
    assert done.returncode == 125
    assert b"exited with 0, but the kernel complained" in done.stderr
    assert report in done.stderr


def test_a_complaint_that_was_asked_for_passes():
    done = lab("modprobe neat_trouble kind=warning", "--allow", "asked to warn")
    assert done.returncode == 0, done.stderr


def test_a_panic_fails_the_run():
    done = lab("echo c >/proc/sysrq-trigger")
    assert done.returncode == 125
    assert b"Kernel panic" in done.stderr


def test_a_guest_that_hangs_is_stopped():
    assert lab("sleep 600", "--timeout", "1").returncode == 124


def test_without_an_iommu_the_devices_work_on_contiguous_memory():
    command = [RUN, "--no-iommu", "--", "neatctl", "selftest", "--json", "mla", "cache0"]
    done = subprocess.run(command, input=b"", capture_output=True)
    assert done.returncode == 0, done.stderr + done.stdout
    mla = json.loads(done.stdout)["checks"][1]
    # Memory below 4 GiB ends at 1 GiB, and an IOMMU's addresses start just under 4 GiB.
    assert all(int(paddr, 16) < 1 << 30 for paddr in re.findall(r"0x\w+", mla["detail"]))


def test_at_a_terminal_the_command_has_one():
    ours, theirs = os.openpty()
    script = "test -t 0 && test -t 1 && echo ready && read word && exit ${#word}"
    command = ["setsid", "--ctty", RUN, "--no-module", "--timeout", "120", "--", "sh", "-c", script]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs) as run, open(ours, "rb", 0) as tty:
        os.close(theirs)
        assert tty.readline().strip() == b"ready"
        os.write(ours, b"seventh\r")
        assert run.wait() == 7


def test_a_guests_test_says_how_to_run_it():
    done = subprocess.run(["pytest", RUN.parents[1] / "kmod/guest"], capture_output=True, text=True)
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert "tests/lab/run -- pytest" in done.stderr


def test_a_module_that_will_not_unload_fails_the_run():
    # Unloading a driver empties its engine's quarantine, so this engine has no driver.
    script = (
        "import os, neatctl as neat; neat.bind_engine('logic')\n"
        "buffer = neat.Segment.create('s', '1MiB', engines=['logic']).alloc(1)\n"
        "with buffer.use('logic'): os._exit(0)"
    )
    done = subprocess.run([RUN, "--", "python", "-c", script], input=b"", capture_output=True)
    assert done.returncode == 125, done.stderr
    assert b"neat.ko can't be unloaded" in done.stderr
