"""What is refused before any cluster is joined."""

import socket

import pytest
from support.commands import refusal, spawn

import neatctl as neat

RUN = "run", "a.mp4", "b.mp4", "-m", "m.onnx"
# Were a check to let these through, they still could not start or join a cluster.
NO_INIT = "import ray; ray.init = None"


def test_without_the_extra():
    result = spawn(*RUN, "--ray", "auto", prelude="import sys; sys.modules['ray'] = None")
    assert result.returncode == 1
    assert result.stderr.endswith('pip install ".[ray]"\n')


def test_nothing_else_imports_ray():
    prelude = "import sys; sys.modules['ray'] = None; from neatctl import *"
    assert spawn("run", "--help", prelude=prelude).returncode == 0


def test_an_address_where_nothing_answers():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        result = spawn(*RUN, "--ray", "{}:{}".format(*closed.getsockname()), prelude=NO_INIT)
    assert result.returncode == 1
    assert "no Ray cluster answers" in result.stderr


@pytest.mark.parametrize("address", ["local", "", "127.0.0.1:99999"])
def test_no_cluster_is_ever_started(address):
    result = spawn(*RUN, "--ray", address, prelude=NO_INIT)
    assert result.returncode == 2
    assert "ray start --head" in result.stderr


def test_usage():
    assert "needs --ray" in refusal(*RUN, "--workers", "2", status=2)
    assert "'a.mp4' is given 2 times" in refusal(*RUN, "a.mp4", "--ray", "", status=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"build": None}, "must be functions"),
        ({"sources": "clip.mp4"}, "must be a list"),
        ({"workers": 0}, "workers"),
        ({"retries": -1}, "retries"),
        ({"timeout": float("nan")}, "timeout"),
        ({"resources": {"mla": 0}}, "'mla'"),
        ({"resources": {"CPU": 1.5}}, "'CPU'"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(neat.InvalidArgumentError, match=message):
        neat.run_on_ray(**{"build": print, "sources": [], "address": "", **options})
