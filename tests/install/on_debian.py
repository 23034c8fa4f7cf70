"""docs/install.md, followed on a real Debian. The tests are one story, and run in their order.

It takes too long for `make test`: run `tests/lab/matrix packages`.
"""

import json
import re
import subprocess
import time
from pathlib import Path

import pytest
from lab.runner import log, systemd
from lab.runner.disk import USER
from support.pages import examples

ROOT = Path(__file__).resolve().parents[2]
CONFIG = "/etc/neat/segments.toml"
EXAMPLE = ["mla_input", "model_output", "nv12_decode"]
FILES = "find / -xdev -path /tmp -prune -o -path /var/tmp -prune -o -print; cat /etc/group"
#: What a running Debian writes by itself, and the key that DKMS makes for all its modules.
NOT_OURS = re.compile(r"/var/(log|cache|lib/(apt|systemd|sudo|dkms/mok\.))|/etc/\w+-$")
LATE = """
[segments.ring]
size = 64K
engines = [logic]

[segments.busy]
size = 64K
engines = [other]

[segments.weights]
size = 8M
engines = [fpga]
"""

pytestmark = pytest.mark.timeout(7200)


class Board:
    def __init__(self, guest):
        self.guest = guest
        self.before = set(guest.run(FILES)[1].splitlines())

    def __call__(self, script, user=USER, status=0, timeout=900):
        start = time.monotonic()
        ended, said = self.guest.run(script, user, timeout)
        print(f"{user}$ {script}\n{said}[{ended}, {time.monotonic() - start:.0f} s]", flush=True)
        assert ended == status, said
        return said

    def follow(self, heading):
        """Type the commands under a heading of the page."""
        section = (ROOT / "docs/install.md").read_text().partition(f"\n### {heading}\n")[2]
        commands = re.search(r"```sh\n(.*?)```", section, re.S)[1].splitlines()
        return "".join(self(command, timeout=7000) for command in commands)

    def segments(self):
        return {each["name"]: each for each in json.loads(self("neatctl segments list --json"))}

    def settle(self):
        self("udevadm settle; while systemctl list-jobs | grep neat; do sleep 2; done", "root")

    def python(self, code):
        return self(f"python3 - <<'END'\nimport neatctl as neat\n{code}\nEND")


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    packages = tmp_path_factory.mktemp("dist")
    subprocess.run([ROOT / "tools/deb", packages], check=True, stdout=subprocess.DEVNULL)
    (packages / "source").mkdir()
    subprocess.run(
        ["cp", "-r", "Makefile", "tools", "udev", packages / "source"], cwd=ROOT, check=True
    )
    with systemd.boot(packages) as guest:
        made = Board(guest)
        made("echo kernel $(uname -r); grep -x systemd /proc/1/comm")
        made("mount -t 9p -o trans=virtio shared /mnt", "root")
        made(f"cp -r /mnt ~{USER}/dist; chown -R {USER}: ~{USER}; umount /mnt", "root")
        yield made


def test_dkms_builds_the_module_and_it_is_ready_at_once(board):
    board.follow("Install")
    assert re.search(r"^neat/.*: installed$", board("sudo dkms status"), re.M)
    assert board("stat -c '%U %G %a' /dev/neat") == "root neat 660\n"
    board(
        "grep neat_engine /var/lib/dkms/neat/kernel-$(uname -r)-$(uname -m)/module/Module.symvers"
    )
    board.settle()
    assert board("systemctl is-active neat-segments") == "active\n"
    assert board.follow("Configure").count("Created") == len(EXAMPLE)


def test_after_a_boot_a_member_of_the_group_sees_and_uses_the_segments(board):
    board.guest.reboot()
    said = board.follow("Check")
    assert re.findall(r"^(\w+) +heap ", said, re.M) == EXAMPLE
    assert board.python("print(neat.Segment.open('mla_input').alloc(64).nbytes)") == "64\n"
    assert "0 loaded units" in board("systemctl --failed")
    assert board("sudo neatctl segments apply").count("Kept") == len(EXAMPLE)


def test_the_readme_ends_with_a_healthy_board(board):
    commands = examples("README.md", "sh")[-1].splitlines()
    said = "".join(board(command) for command in commands if command.startswith("neatctl "))
    assert all(name in said for name in EXAMPLE)


def test_others_are_kept_out(board):
    script = "runuser -u nobody -- neatctl segments show mla_input"
    assert "group" in board(script, "root", status=1)


def test_engines_that_appear_later_get_their_segments(board):
    board(f"echo '{LATE}' >>{CONFIG}; systemctl reload neat-segments", "root")
    assert board.segments()["ring"]["backing"] == "heap"
    board(
        f"modprobe uio_pci_generic; cd /sys/bus/pci; echo uio_pci_generic >devices/{systemd.EDU}/"
        f"driver_override; echo {systemd.EDU} >drivers_probe",
        "root",
    )
    board(f"sudo neatctl engines bind fpga {systemd.EDU}; sudo neatctl engines bind logic")
    board.settle()
    found = board.segments()
    assert (found["weights"]["backing"], found["ring"]["backing"]) == ("heap", "cma")
    code = "print(*(neat.Segment.open(name).alloc(64).paddr for name in ('weights', 'ring')))"
    assert re.fullmatch(r"[1-9]\d+ [1-9]\d+\n", board.python(code))
    assert "0 loaded units" in board("systemctl --failed")


def test_a_late_engine_takes_no_segment_from_its_user(board):
    said = board.python(
        "import os\n"
        "buffer = neat.Segment.open('busy').alloc(64)\n"
        "os.system('sudo neatctl engines bind other; sudo udevadm settle')\n"
        "os.system('while systemctl list-jobs | grep -q neat; do sleep 2; done')\n"
        "print(neat.Segment.open('busy').status().buffers)"
    )
    assert said.endswith("\n1\n")
    journal = board("journalctl --sync; journalctl -u neat-engine@other", "root")
    assert "engine 'other' has no IOMMU" in journal
    assert "1 buffer held by pid" in journal
    board("sudo systemctl restart neat-engine@other")
    assert board.segments()["busy"]["backing"] == "cma"


def test_the_segments_come_back_with_the_module(board):
    board("modprobe -r neat; udevadm settle", "root")
    board("while systemctl is-active neat-segments; do sleep 1; done; modprobe neat", "root")
    board("until systemctl is-active neat-segments; do sleep 2; done")
    assert board.segments().keys() >= set(EXAMPLE)


def test_an_upgrade_disturbs_no_application(board):
    wants = "-p Requires=neat-segments.service -p After=neat-segments.service"
    board(f"sudo systemd-run --unit app {wants} sleep infinity")
    pid = board("systemctl show -p MainPID app")
    board("sudo dpkg --install dist/neat-system_*.deb")
    assert board("systemctl show -p MainPID app") == pid != "MainPID=0\n"
    assert "ring" in board(f"cat {CONFIG}")


def test_make_install_sets_a_running_system_up_from_usr_local(board):
    """The parts that need no compiler, in place of their packages."""
    board("sudo dpkg --purge neat-system neatctl; test ! -e /dev/neat")
    board("sudo make -C dist/source install PARTS='launcher system'")
    board(f"sudo usermod -aG neat {USER}; sudo cp /usr/local/share/neat/example.toml {CONFIG}")
    board.guest.reboot()
    assert list(board.segments()) == EXAMPLE
    assert f"{CONFIG} was edited" in board("sudo make -C dist/source uninstall")
    board("sudo rm -r /etc/neat; sudo dpkg --install dist/neat-system_* dist/neatctl_*")


def test_removal_leaves_nothing(board):
    board.follow("Remove")
    board("rm -r dist")
    after = set(board.guest.run(FILES)[1].splitlines())
    assert sorted(line for line in after ^ board.before if not NOT_OURS.match(line)) == []
    traces = "cat /proc/modules /lib/modules/*/modules.dep; ls /dev; systemctl --all; dpkg --list"
    assert re.findall(r".*\bneat.*", board.guest.run(traces)[1]) == []


def test_the_kernel_had_no_complaint(board):
    assert not log.SPLAT.search(board.guest.console), board.guest.console
