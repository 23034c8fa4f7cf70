"""The engine commands where there is no module."""

import json
import subprocess

import pytest


@pytest.fixture(autouse=True)
def host_backend(monkeypatch):
    monkeypatch.setenv("NEAT_BACKEND", "host")


def neatctl(*arguments):
    return subprocess.run(["neatctl", *arguments], capture_output=True, text=True)


def test_only_software_engines_are_listed():
    listed = json.loads(neatctl("engines", "list", "--json").stdout)
    assert {each["kind"] for each in listed} == {"software"}


@pytest.mark.parametrize("verb", ["bind", "unbind", "reset"])
def test_administration_asks_for_the_module(verb):
    done = neatctl("engines", verb, "mla")
    assert done.returncode == 1
    assert "module" in done.stderr
