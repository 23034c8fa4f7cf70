"""neatctl doctor: what is wrong with this machine, and how to fix it."""

import re
from collections import Counter
from collections.abc import Iterator

import click

from neatctl._text import count, printable, wrap
from neatctl.cli import output
from neatctl.diagnosis.finding import Finding

_INDENT = " " * len("warning  ")
_NAME = 13


@click.command()
@output.json_option
def doctor(as_json: bool) -> None:
    """Check this machine's set-up, and print a fix for each fault.

    It changes nothing. Run it as the user who will run the application. The exit status is 1 if
    a check failed; warnings and notes leave it 0.
    """
    findings = []
    for finding in _examine():
        findings.append(finding)
        if not as_json:
            click.echo("\n".join(_lines(finding, output.width())))

    results = Counter(finding.result for finding in findings)
    if as_json:
        checks = [finding._asdict() for finding in findings]
        output.print_json({"ok": not results["failed"], "checks": checks})
    elif results["failed"] or results["warning"]:
        output.say(
            f"\n{count(results['failed'], 'check')} failed, and there "
            f"{'is' if results['warning'] == 1 else 'are'} {count(results['warning'], 'warning')}. "
            "Start at the top."
        )
    else:
        output.say("\nNo fault found. To move real bytes, run: neatctl selftest")
    if results["failed"]:
        click.get_current_context().exit(1)


def _examine() -> Iterator[Finding]:
    try:
        from neatctl.diagnosis.examine import examine
        from neatctl.diagnosis.machine import Machine
    except ImportError as error:
        fix = "Install the package again, from neat's source, with this Python."
        commands = ("pip install --force-reinstall .",)
        yield Finding("library", "failed", f"it can't be imported: {error}", fix, commands)
    else:
        yield from examine(Machine())


def _lines(finding: Finding, width: int) -> Iterator[str]:
    # Without colour, capitals are what catches the eye.
    result = finding.result.upper() if finding.result in ("warning", "failed") else finding.result
    head = f"{result:{len(_INDENT)}}{finding.name:{_NAME}}  "
    yield wrap(printable(head + finding.detail), width, hanging=_INDENT + " " * (_NAME + 2))
    if finding.fix:
        yield wrap(printable(f"fix: {finding.fix}"), width, _INDENT, "     ")
    for command in finding.commands:
        yield from _fold(printable(command), width)
    if finding.boot_arguments:
        yield f"{_INDENT}boot with: {' '.join(finding.boot_arguments)}"


def _fold(command: str, width: int) -> Iterator[str]:
    """Wrap a shell command with backslashes, so that it can still be pasted."""
    line = f"{_INDENT}$"
    for word in re.findall(r"(?:'[^']*'|\S)+", command):
        if len(f"{line} {word} \\") > width:
            yield f"{line} \\"
            line = f"{_INDENT}   "
        line += f" {word}"
    yield line
