"""Running doctor and selftest, and doing what they say."""

import json
import os
import shlex
import subprocess

from click.testing import CliRunner
from lab.users import as_user

# Once, and not in each child.
from neatctl.cli import doctor as rendering
from neatctl.cli import neatctl as command
from neatctl.diagnosis.finding import Finding


def invoke(*arguments, uid=None, groups=(), prepare=None):
    """In a child, since a process chooses its backend only once. Returns status and stdout."""

    def run():
        if prepare:
            prepare()
        result = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
        return result.exit_code, result.stdout

    return run() if os.geteuid() else as_user(uid or 0, run, groups)


def _report(*arguments, **who):
    status, text = invoke(*arguments, "--json", **who)
    report = json.loads(text)
    failed = any(check["result"] == "failed" for check in report["checks"])
    assert (status, report["ok"]) == (int(failed), not failed)
    return {check["name"]: check for check in report["checks"]}


def selftest(*arguments, **who):
    return _report("selftest", *arguments, **who)


def doctor(**who):
    """The findings by name, after checking what must hold for every one."""
    findings = _report("doctor", **who)
    for finding in findings.values():
        assert finding["fix"] or finding["result"] in ("ok", "note"), finding
        assert not (finding["fix"] or "").startswith("Report this"), finding
        lines = "\n".join(rendering._lines(Finding(**finding), 80))
        assert lines.isascii()
        assert max(map(len, lines.splitlines())) <= 80, lines
    return findings


def results(checks):
    return {name: check["result"] for name, check in checks.items()}


def faults(findings):
    return {name: r for name, r in results(findings).items() if r in ("warning", "failed")}


def follow(finding):
    """Paste a finding's commands, as they are printed, into root's shell."""
    assert finding["commands"], finding
    for each in finding["commands"]:
        words = shlex.split(each.removeprefix("sudo "))
        if words[0] == "neatctl":  # A new interpreter is slow to start in emulation.
            assert invoke(*words[1:])[0] == 0
            continue
        pasted = "\n".join(rendering._fold(each, 80)).replace("$", "", 1)
        shell = 'PATH=$PATH:/usr/sbin:/sbin; sudo() { "$@"; }'
        subprocess.run(["sh", "-ec", f"{shell}\n{pasted}"], check=True)
