"""Running neatctl as a user does."""

import json
import subprocess
import sys

from click.testing import CliRunner

from neatctl.cli import neatctl


def command(*arguments, prelude="pass"):
    """The command line of a process of its own."""
    return [sys.executable, "-c", f"{prelude}\nfrom neatctl.cli import main; main()"] + [
        str(argument) for argument in arguments
    ]


def spawn(*arguments, prelude="pass", **options):
    return subprocess.run(
        command(*arguments, prelude=prelude), capture_output=True, text=True, **options
    )


def call(*arguments, status=0):
    """Run in this process, which saves the start-up."""
    result = CliRunner().invoke(neatctl, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def call_json(*arguments):
    return json.loads(call(*arguments, "--json").stdout)


def refusal(*arguments, status):
    """The one message of a command that fails."""
    result = call(*arguments, status=status)
    assert result.stdout == ""
    assert result.stderr.lower().count("error:") == 1
    return result.stderr
