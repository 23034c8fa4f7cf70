"""neatctl segments apply, on either backend."""

import fcntl
import grp
import os
import shutil
import signal

import pytest
from support.commands import call, call_json, refusal, spawn
from support.processes import Child

import neatctl as neat
from neatctl.admin import apply, listing
from neatctl.memory.status import segment_status


class File:
    """A segments.toml whose names no other test uses."""

    def __init__(self, path, prefix):
        self.path, self.prefix = path, f"{prefix}-"

    def __call__(self, **tables):
        text = "".join(f"[segments.{self.prefix}{key}]\n{body}\n" for key, body in tables.items())
        self.path.write_text(text)
        return "segments", "apply", self.path

    def segments(self):
        mine = (status for status in neat.segments() if status.name.startswith(self.prefix))
        return {status.name.removeprefix(self.prefix): status for status in mine}


@pytest.fixture
def file(tmp_path, name):
    made = File(tmp_path / "segments.toml", name)
    yield made
    for status in made.segments().values():
        neat.Segment.open(status.name).destroy(force=True)


def actions(*arguments):
    return [change["action"] for change in call_json(*arguments)]


def test_it_creates_once_and_then_keeps_even_what_is_in_use(file):
    arguments = file(a="size = 1M\ncpu = explicit\nengines = [later:ro]", b="size = 5000")
    created = {"kind": "segment", "action": "create", "reasons": []}
    assert call_json(*arguments) == [
        created | {"name": f"{file.prefix}a", "unbound": ["later"]},
        created | {"name": f"{file.prefix}b", "unbound": []},
    ]
    a = file.segments()["a"]
    assert (a.size, a.cpu, a.engines, a.persistent) == (1 << 20, "explicit", ("later:ro",), True)
    with neat.Segment.open(a.name) as segment, segment.alloc(64):
        assert call(*arguments).stdout.splitlines()[0] == f"Kept {a.name}: 1.0 MiB."
        assert actions(*arguments) == ["keep", "keep"]
        assert file.segments()["a"].buffers == 1


@pytest.mark.parametrize(
    ("line", "field", "value"),
    [
        ("cpu = none", "cpu", "none"),
        ("engines = npu", "engines", ("npu",)),
        ("uncached = true", "uncached", True),
        ("pinnable = true", "pinnable", True),
        ("permissions = 0600", "permissions", 0o600),
        ("group = daemon", "gid", grp.getgrnam("daemon").gr_gid),
    ],
)
def test_each_key_is_applied_and_taken_back(file, line, field, value):
    call(*file(a="size = 64K", other="size = 64K"))
    before = file.segments()
    assert actions(*file(a=f"size = 64K\n{line}")) == ["replace"]
    assert getattr(file.segments()["a"], field) == value
    assert actions(*file(a=f"size = 64K\n{line}")) == ["keep"]
    assert actions(*file(a="size = 64K")) == ["replace"]
    assert file.segments() == before


def test_a_dry_run_reports_the_same_and_changes_nothing(file):
    call(*file(a="size = 1M"))
    before, arguments = neat.segments(), file(a="size = 2M", b="size = 1M")
    assert call(*arguments, "--dry-run").stdout.splitlines() == [
        f"Would replace {file.prefix}a: size 1.0 MiB -> 2.0 MiB.",
        f"Would create {file.prefix}b: 1.0 MiB.",
    ]
    planned = call_json(*arguments, "--dry-run")
    assert neat.segments() == before
    assert call_json(*arguments) == planned


@pytest.mark.parametrize("flags", [(), ("--dry-run",)])
@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ("size = 1M\nbacking = dmabuf:nowhere", 1, "there is no backing 'dmabuf:nowhere'"),
        ("size = 1M\ngroup = deamon", 2, "Did you mean 'daemon'?"),
        ("sise = 1M", 2, "Did you mean 'size'?"),
    ],
)
def test_what_can_be_foreseen_destroys_nothing(file, body, status, words, flags):
    call(*file(a="size = 1M"))
    before = neat.segments()
    message = refusal(*file(a="size = 2M", b="size = 1M", c=body), *flags, status=status)
    assert words in message
    assert f"{file.path}: line " in message
    assert neat.segments() == before


def test_when_memory_runs_out_all_is_put_back(file):
    call(*file(a="size = 1M\ncpu = none\nengines = [npu:ro]\npermissions = 640\ngroup = daemon"))
    before = neat.segments()
    message = refusal(*file(a="size = 2M", b="size = 1M", c="size = 256G"), status=1)
    assert f"line 5: segment '{file.prefix}c'" in message
    assert "No segment was changed" in message
    assert neat.segments() == before


@pytest.mark.parametrize("flags", [(), ("--dry-run",)])
def test_a_segment_in_use_is_never_replaced(file, flags):
    def hold():
        with neat.Segment.open(f"{file.prefix}b") as segment, segment.alloc(64):
            yield

    call(*file(a="size = 1M", b="size = 1M"))
    arguments = file(a="size = 2M", b="size = 2M", c="size = 1M")
    with Child(hold) as child:
        child.step()
        before = neat.segments()
        assert f"1 buffer held by pid {child.pid}" in refusal(*arguments, *flags, status=1)
        assert neat.segments() == before
    assert actions(*arguments, *flags) == ["replace", "replace", "create"]


def test_a_segment_that_is_open_is_in_use_with_no_buffer(file):
    def keep_open():
        segment = neat.Segment.open(f"{file.prefix}a")
        yield
        yield segment.alloc(64).nbytes

    call(*file(a="size = 1M"))
    with Child(keep_open) as child:
        child.step()
        assert "has it open" in refusal(*file(a="size = 2M"), status=1)
        assert child.step() == 64
    assert actions(*file(a="size = 2M")) == ["replace"]


def test_an_applications_own_segment_is_left_to_it(file):
    with neat.Segment.create(f"{file.prefix}a", "1M") as segment:
        assert "has it open" in refusal(*file(a="size = 1M"), status=1)
        segment.alloc(64).release()


def test_a_signal_waits_until_all_is_done(file, monkeypatch):
    def run():
        create = apply._create

        def create_and_be_told_to_stop(config, persistent=True):
            if persistent:
                os.kill(os.getpid(), signal.SIGTERM)
            return create(config, persistent)

        monkeypatch.setattr(apply, "_create", create_and_be_told_to_stop)
        yield call(*file(a="size = 1M", b="size = 1M"))

    with Child(run) as child, pytest.raises(EOFError):
        child.step()
    assert list(file.segments()) == ["a", "b"]


def test_two_at_once_take_turns_whatever_their_files(file, monkeypatch):
    arguments = file(**{f"s{index}": "size = 1M" for index in range(8)})
    copy = shutil.copy(file.path, file.path.with_name("copy.toml"))

    def run():
        yield
        yield actions("segments", "apply", copy)

    with Child(run) as other:
        other.step()
        other.resume()
        assert {*actions(*arguments)} in ({"create"}, {"keep"})
    assert len(file.segments()) == 8

    monkeypatch.setattr(apply, "_LOCK_TIMEOUT_S", 0.1)
    with apply._locked():
        assert "locked" in refusal("segments", "apply", copy, status=1)


def test_a_reader_of_the_file_cannot_hold_it_up(file, monkeypatch):
    monkeypatch.setattr(apply, "_LOCK_TIMEOUT_S", 0.1)
    arguments = file(a="size = 1M")
    with open(file.path) as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert actions(*arguments) == ["create"]


def test_a_user_that_comes_after_the_last_look_keeps_its_segment(file, monkeypatch):
    call(*file(a="size = 1M", b="size = 1M"))
    before, peek_idle, looks, users = neat.segments(), apply._peek_idle, [], []

    def look_and_be_overtaken(change):
        handle = peek_idle(change)
        looks.append(change.name)
        if looks.count(f"{file.prefix}b") == 2:
            users.append(neat.Segment.open(change.name))
        return handle

    monkeypatch.setattr(apply, "_peek_idle", look_and_be_overtaken)
    message = refusal(*file(a="size = 2M", b="size = 2M"), status=1)
    assert "is in use" in message
    assert "No segment was changed" in message
    assert neat.segments() == before
    with users[0] as segment:
        segment.alloc(64).release()


def test_undoing_spares_a_new_segment_that_has_found_a_user(file, monkeypatch):
    create, users = apply._create, []

    def create_and_be_found(config, persistent=True):
        handle = create(config, persistent)
        if persistent:
            users.append(neat.Segment.open(config.name))
        return handle

    monkeypatch.setattr(apply, "_create", create_and_be_found)
    message = refusal(*file(a="size = 1M", b="size = 256G"), status=1)
    assert f"The new '{file.prefix}a' stays" in message
    with users[0] as segment:
        segment.alloc(64).release()


def test_a_daemon_that_inherited_its_handle_is_a_user(file):
    call(*file(a="size = 1M"))
    segment = neat.Segment.open(f"{file.prefix}a")

    def daemon():
        yield
        yield segment.alloc(64).nbytes

    with Child(daemon) as child:
        child.step()
        segment.close()
        assert "has it open" in refusal(*file(a="size = 2M"), status=1)
        assert child.step() == 64


def test_a_watcher_is_no_user(file):
    call(*file(a="size = 1M"))
    watching = listing.peek_segment(f"{file.prefix}a")

    def pager():
        yield
        yield segment_status(watching).size

    with Child(pager) as child:
        child.step()
        assert actions(*file(a="size = 2M")) == ["replace"]
        assert child.step() == 1 << 20


@pytest.mark.parametrize("slip", ["group = no-such-group", "backing = dmabuf:no-such-heap"])
def test_what_this_machine_lacks_is_reported_on_its_own_line(file, slip):
    result = spawn(*file(a=f"size = 1M\n{slip}\ncpu = direct"))
    assert f"line 3: segment '{file.prefix}a'" in result.stderr
