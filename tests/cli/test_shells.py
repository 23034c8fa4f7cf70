"""Completion in real shells, and the man page through a real formatter."""

import os
import shlex
import subprocess

import click
import pytest
from support.commands import call

import neatctl as neat
from neatctl.cli import neatctl

ZSH = """compdef() { completer=$1; }; compadd() { print -l ${(P)@[-1]}; }
    words=("${(@s: :)LINE}"); CURRENT=$#words; """
# Each loads the script, and prints what it offers for the line in $LINE.
DRIVERS = {
    "bash": """source ./_neatctl; read -ra COMP_WORDS <<<"$LINE"
        [[ $LINE == *" " ]] && COMP_WORDS+=("")
        COMP_CWORD=$((${#COMP_WORDS[@]} - 1)) _neatctl_completion neatctl
        printf '%s\\n' "${COMPREPLY[@]}" """,
    "zsh": ZSH + "source ./_neatctl; $completer",
    "fish": 'source ./_neatctl; complete --do-complete "$LINE"',
}


def ask(line):
    """What the scripts are told."""
    words = shlex.split(line) + [""] * line.endswith(" ")
    asked = {"COMP_WORDS": line, "COMP_CWORD": str(len(words) - 1)}
    env = os.environ | asked | {"_NEATCTL_COMPLETE": "bash_complete"}
    done = subprocess.run(["neatctl"], env=env, capture_output=True, text=True, check=True)
    assert done.stderr == ""
    return done.stdout.split()


@pytest.fixture
def frames():
    with neat.Segment.create("frames", 1, engines=["mla:ro", "ev74"]):
        yield


def tab(shell, driver, folder):
    (folder / "_neatctl").write_text(call("completion", shell).stdout)
    env = os.environ | {"LINE": "neatctl segments show fr", "HOME": str(folder)}
    return subprocess.check_output([shell, "-c", driver], cwd=folder, env=env, text=True).split()


@pytest.mark.parametrize("shell", DRIVERS)
def test_a_shell_completes_a_segments_name(shell, frames, tmp_path):
    assert tab(shell, DRIVERS[shell], tmp_path) == ["frames"]


def test_an_installed_zsh_script_answers_every_tab(frames, tmp_path):
    driver = ZSH + "fpath=($PWD); autoload _neatctl; _neatctl; _neatctl; _neatctl"
    assert tab("zsh", driver, tmp_path) == ["frames"] * 3


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("neatctl mon", ["plain,monitor"]),
        ("neatctl buffers list ", ["plain,frames"]),
        ("neatctl segments create ", []),
        ("neatctl segments create x 1M --engine ", ["plain,ev74", "plain,mla"]),
        ("neatctl engines reset m", ["plain,mla"]),
        ("neatctl segments apply ", ["file,"]),
        ("neatctl run cl", ["file,cl"]),
        ("neatctl run clip.mp4 --model ", ["file,"]),
    ],
)
def test_what_is_offered(frames, line, offered):
    assert ask(line) == offered


def test_a_backend_that_fails_offers_nothing_and_says_nothing(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("NEAT_BACKEND", "nonsense")
        assert ask("neatctl segments show ") == []


def commands(context):
    yield context
    if isinstance(group := context.command, click.Group):
        for name in group.list_commands(context):
            yield from commands(click.Context(group.get_command(context, name), context, name))


def test_the_man_page_formats_cleanly_and_has_every_command_and_option():
    groff = ["groff", "-man", "-ww", "-Tascii", "-P-cbou"]
    done = subprocess.run(groff, input=call("manual").stdout, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert max(map(len, done.stdout.splitlines())) <= 80
    page = " ".join(done.stdout.split())
    for context in commands(click.Context(neatctl, info_name="neatctl")):
        assert context.command_path in page
        for option in context.command.params:
            if isinstance(option, click.Option) and not option.hidden:
                assert option.opts[-1] in page
                assert " ".join(option.help.split()) in page
