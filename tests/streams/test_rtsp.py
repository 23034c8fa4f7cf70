"""A real RTSP server on loopback, which streams, refuses, stalls or goes away."""

import contextlib
import json
import signal
import socket
import threading
import urllib.parse

import pytest
from support import media
from support.commands import call, refusal, spawn

import neatctl as neat
from neatctl.cli import cluster

PASSWORD = 's3cr3t ! p@ss/w"rd'
LOGIN = f"anna:{urllib.parse.quote(PASSWORD, safe='')}"
PATIENCE = 60


@pytest.fixture
def board():
    """The board's segment, which must have every buffer back in the end."""
    with neat.Segment.create("nv12_decode", "4M", engines=["dsp:ro"]) as segment:
        yield segment
        assert segment.status().buffers == 0


def test_a_stream_is_decoded_where_a_device_reads_it(serve, colours, board):
    source = neat.GstSource(serve().url(), timeout=PATIENCE)
    device = media.Custom(engine="dsp", kind="device", cpu="none", reads="frame")
    stages = device, neat.Preprocess(), neat.Model(colours), neat.Postprocess()
    with neat.zero_copy():
        seen = [
            (s.sequence, s.pts, s.frame.segment.name, s.top[0].label)
            for s in neat.Pipeline(source, *stages).run(8)
        ]
    assert source.live
    assert [row[2:] for row in seen] == [("nv12_decode", "green")] * 8
    for column in list(zip(*seen, strict=True))[:2]:
        assert list(column) == sorted(set(column))


@pytest.mark.parametrize("scheme", ["rtsp", "rtspt"])
def test_a_server_that_dies_is_an_error(serve, board, scheme):
    server = serve()
    pipe = neat.Pipeline(neat.GstSource(server.url(scheme=scheme), timeout=PATIENCE))
    with pytest.raises(neat.SourceError, match=rf"{server.port}/clip was lost: .*set reconnect"):
        any(server.kill() for sample in pipe if sample.index >= 2)


def test_a_server_that_stalls_is_an_error(serve, board):
    server = serve()
    source = neat.GstSource(server.url(), timeout=PATIENCE)

    def stall(*_):
        source._timeout = 0.5  # Only now, since a busy machine is slow to connect.
        server.process.send_signal(signal.SIGSTOP)

    with pytest.raises(neat.SourceError, match=r"was lost: no frame came for 0\.5 s"):
        all(neat.Pipeline(source, media.Custom(stall)))


def test_a_server_that_falls_silent_is_an_error_however_long_the_timeout(serve, board):
    """rtspsrc gives up after five RTCP intervals, and then ends the stream as if it were over."""
    server = serve()
    sooner = {"rtpsession": {"rtcp-min-interval": 100_000_000}}
    source = neat.GstSource(server.url(), properties=sooner, timeout=None)
    with pytest.raises(neat.SourceError, match="was lost: the server stopped sending"):
        any(server.process.send_signal(signal.SIGSTOP) for _ in neat.Pipeline(source))


def test_reconnect_waits_for_a_server_that_is_down_at_the_start(serve, board):
    server = serve()
    server.kill()
    url = server.url(scheme="rtspt")
    with pytest.raises(neat.SourceError, match=r"(?s)Check the host.*did not answer within 0\.2 s"):
        neat.Pipeline(neat.GstSource(url, reconnect=0.2)).plan()
    (starter := threading.Timer(0.7, server.start)).start()
    pipe = neat.Pipeline(neat.GstSource(url, timeout=PATIENCE, reconnect=PATIENCE))
    assert sum(1 for _ in pipe.run(2)) == 2
    starter.join()


def test_a_stream_that_is_over_just_ends(serve, board, tmp_path):
    server = serve(video=media.video(tmp_path / "v.mp4", [media.solid(media.RED)] * 12))
    pipe = neat.Pipeline(neat.GstSource(server.url(scheme="rtspt"), timeout=PATIENCE))
    assert max(sample.sequence for sample in pipe) >= 10  # The server may cut off its last.


def test_it_recovers_when_the_server_comes_back(serve, board):
    server = serve()
    source = neat.GstSource(server.url(scheme="rtspt"), timeout=PATIENCE, reconnect=PATIENCE)
    with neat.Pipeline(source) as pipe:
        samples = iter(pipe)
        indices = [next(samples).index]
        server.kill()
        server.start()
        indices += [next(samples).index for _ in range(25)]  # More than all the queues hold.
    assert indices == sorted(set(indices))


def test_it_gives_up_when_the_server_does_not(serve, board):
    server = serve()
    source = neat.GstSource(server.url(scheme="rtspt"), timeout=PATIENCE, reconnect=1)
    with pytest.raises(neat.SourceError, match="did not come back within 1 s"):
        any(server.kill() for _ in neat.Pipeline(source))


def test_closing_ends_the_wait_for_the_server(serve, board):
    server = serve()
    source = neat.GstSource(server.url(scheme="rtspt"), timeout=PATIENCE, reconnect=1e9)
    pipe = neat.Pipeline(source)
    closer = threading.Timer(1.5, pipe.close)
    for _ in pipe:
        if server.process.poll() is None:
            server.kill()
            closer.start()
    del _
    closer.join()


def test_each_refusal_says_what_to_check(serve, colours):
    server = serve("anna", PASSWORD)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for url, way in [
            (server.url(), "the user and the password"),
            (server.url("anna:s3cr3t"), "the user and the password"),
            (server.url(LOGIN, path="s ! filesink"), "the URL's path|the host"),
            (server.url(LOGIN, path="other"), "the URL's path"),
            (f"rtsp://anna:s3cr3t@127.0.0.1:{deaf.getsockname()[1]}/", "the host and the port"),
        ]:
            patience = ["--reconnect", 1000] if "password" in way else []  # No wait mends that.
            message = refusal("run", url, "-m", colours, *patience, status=1)
            assert any(f"Check {words}" in message for words in way.split("|"))
            assert "s3cr3t" not in message


@pytest.mark.parametrize("login", [LOGIN, f"anna:{PASSWORD}"], ids=["escaped", "raw"])
def test_the_password_is_in_nothing_that_is_written(serve, colours, tmp_path, login):
    url = serve("anna", PASSWORD).url(login)
    files = "--trace", tmp_path / "trace", "-o", tmp_path / "lines"
    run = spawn("run", url, "-m", colours, "--frames", 3, "--json", *files)
    assert run.returncode == 0, run.stderr
    assert "--matrix" not in run.stderr  # A stream refuses that flag.
    report = json.loads(run.stdout)
    assert (report["frames"], report["path"], report["bytes_copied"]) == (3, "pool", 0)

    texts = [run.stdout, run.stderr, *(path.read_text() for path in files[1::2])]
    texts += [call("plan", url, "-m", colours, "--json").output, repr(neat.GstSource(url))]
    assert all("rtsp://anna:***@127.0.0.1" in text for text in texts[-2:])
    texts.append(refusal("run", url, url, "-m", colours, "--ray", "local", status=2))
    texts.append(repr(neat.SourceReport(url)))
    assert not [text for text in texts if "s3cr3t" in text or "ss/w" in text]


def test_no_report_of_a_cluster_run_has_the_password(colours, monkeypatch):
    """Ray itself is left out: what it returns is what it was given."""
    url = f"rtsp://anna:{PASSWORD}@127.0.0.1:1/clip"
    report = neat.SourceReport(url, frames=1, done=True)

    class Results(contextlib.nullcontext):
        reports = (report,)

        def __enter__(self):
            return self

        def __iter__(self):
            yield url, ({"frame": 0, "pts": 0, "top": []}, [], ("host", "off"))

    def run_on_ray(*_, live, **__):
        assert live
        return Results()

    monkeypatch.setattr(neat, "run_on_ray", run_on_ray)
    monkeypatch.setattr(cluster, "disconnect", lambda: None)
    for flags in ["--json"], ["-o", "-"]:
        printed = call("run", url, "-m", colours, "--ray", "local", *flags).output
        assert "anna:***@127.0.0.1" in printed
        assert "s3cr3t" not in printed
    assert "its own run" in refusal("run", url, "a.mp4", "-m", colours, "--ray", "local", status=2)


def test_merged_streams_go_on_while_a_server_is_away(serve, colours):
    steady, flaky = serve(), serve()
    cameras = {
        name: neat.GstSource(server.url(), timeout=PATIENCE, reconnect=PATIENCE)
        for name, server in {"steady": steady, "flaky": flaky}.items()
    }
    stages = neat.Preprocess(), neat.Model(colours), neat.Postprocess()

    def hear(name, count):
        heard = (sample.top[0].label for sample in samples if sample.stream == name)
        assert [next(heard) for _ in range(count)] == ["green"] * count

    with neat.zero_copy(), neat.Pipeline(neat.Merge(**cameras), *stages) as pipe:
        samples = iter(pipe)
        hear("flaky", 2)
        flaky.kill()
        hear("steady", 15)
        flaky.start()
        hear("flaky", 5)
