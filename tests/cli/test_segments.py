import os
import re
from pathlib import Path

import click
import pytest
from support.commands import call, call_json, refusal, spawn
from support.console import Console

import neatctl as neat
from neatctl import _text
from neatctl.cli import neatctl


def listed(name):
    return [status for status in call_json("segments", "list") if status["name"] == name]


def test_a_segment_outlives_its_command_until_it_is_destroyed(name):
    options = "--cpu", "explicit", "--engine", "mla:ro", "--engine", "ev74", "--backing", "heap"
    assert spawn("segments", "create", name, "16M", *options).returncode == 0
    (status,) = listed(name)
    expected = {"backing": "heap", "size": 16 << 20, "used": 0, "largest_free": 16 << 20}
    expected |= {"buffers": 0, "cpu": "explicit", "engines": ["mla:ro", "ev74"]}
    assert expected.items() <= status.items()
    (row,) = [line for line in call("segments", "list").stdout.splitlines() if name in line]
    assert row.split()[1:] == ["heap", "16.0", "MiB", "0", "B", "0", "explicit", "mla:ro,ev74"]
    assert name in refusal("segments", "create", name, "1M", status=1)
    call("segments", "destroy", name)
    assert not listed(name)
    for verb in ("show", "destroy"):
        assert name in refusal("segments", verb, name, status=1)


@pytest.mark.parametrize("size", [["16M"], ["16 MiB"], ["16", "MiB"], ["16mb"], ["0x1000000"]])
def test_sizes_as_people_type_them(name, size):
    assert call_json("segments", "create", name, *size)["size"] == 16 << 20
    assert call_json("segments", "destroy", name) == {"name": name}


@pytest.mark.parametrize("size", ["0", "-1", "-16M", "1EiB", "lots", "", "9" * 40])
def test_bad_sizes(name, size):
    assert re.search("size|too large", refusal("segments", "create", name, size, status=2))


@pytest.mark.parametrize("verb", [["create", "1M"], ["show"], ["destroy"]])
@pytest.mark.parametrize("bad", ["../x", "", "a/b", "x" * 64, "\x1b[31mred"])
def test_bad_names(verb, bad):
    message = refusal("segments", verb[0], bad, *verb[1:], status=2)
    assert "name" in message
    assert "\x1b" not in message


def test_a_segment_larger_than_memory_names_the_limit(name):
    assert "GiB" in refusal("segments", "create", name, "250G", status=1)


def test_a_misspelt_option_or_command():
    assert "--bakcing" in refusal("segments", "create", "x", "1M", "--bakcing", "heap", status=2)
    assert "Did you mean 'segments'" in refusal("segmnets", status=2)


def test_holders_are_named_and_keep_their_segment(name):
    with neat.Segment.create(name, "1M") as segment, segment.alloc(5000) as buffer:
        (status,) = call_json("buffers", "list", name)
        assert (status["buffer_id"], status["nbytes"]) == (buffer.buffer_id, 5000)
        assert status["holders"][0]["pid"] == os.getpid()
        assert call_json("segments", "show", name)["buffer_list"][0]["holders"] == status["holders"]
        for arguments in (["segments", "show", name], ["buffers", "list"]):
            text = call(*arguments).stdout
            assert str(buffer.buffer_id) in text
            assert f"{os.getpid()} (" in text
            assert max(map(len, text.splitlines())) <= 80

        refused = spawn("segments", "destroy", name)
        assert (refused.returncode, str(os.getpid()) in refused.stderr) == (1, True)
        assert spawn("segments", "destroy", name, "--force").returncode == 0
        assert not listed(name)


@pytest.mark.parametrize("arguments", [["segments", "list"], ["buffers", "list"], ["--help"]])
def test_listing_imports_nothing_heavy(arguments):
    heavy = "import sys; sys.modules.update(dict.fromkeys(['numpy', 'av', 'pyroute2']))"
    done = spawn(*arguments, prelude=heavy)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_table_wraps_to_its_width_and_loses_nothing():
    lines = _text.table([["NAME", "TAGS"], ["n" * 63, "one two three " * 5], ["鳥", "x"]], width=40)
    assert max(map(len, lines)) <= 40
    assert "".join(lines).count("n") == 63 + 5
    assert lines[-1].index("x") == lines[0].index("TAGS") - 1


def test_a_damaged_segment_is_a_warning_that_top_keeps_on_its_screen(segment, runtime_dir):
    Path(runtime_dir, "torn.segment").write_bytes(b"not a segment" * 100)
    done = spawn("segments", "list")
    assert segment.name in done.stdout
    assert re.fullmatch("warning: segment 'torn' is damaged.*\n", done.stderr)
    with Console("top", "-d", 0.1, "-n", 3, term="vt100") as top:
        assert top.finish() == 0
        assert (top.screen.count("is damaged"), top.screen.count(segment.name)) == (1, 1)
    Path(runtime_dir, "torn.segment").unlink()


def test_the_reference_names_every_command():
    page = (Path(__file__).parents[2] / "docs/cli.md").read_text()
    root = click.Context(neatctl)
    for name in neatctl.list_commands(root):
        verbs = getattr(neatctl.get_command(root, name), "commands", [""])
        for command in (f"{name} {verb}".strip() for verb in verbs):
            assert re.search(rf"`{command}\b", page), command
