"""Channels between the users of a group."""

import os
import shutil
from pathlib import Path

import pytest
from lab.users import as_user, become
from support.processes import Child

import neatctl as neat
from neatctl import Channel

ALICE, BOB, OUTSIDER, GROUP = 1001, 1002, 1003, 2000
FOLDER = Path(f"/dev/shm/neat-group-{GROUP}")


@pytest.fixture(autouse=True)
def own_folders(monkeypatch):
    if neat.backend() == "host":
        pytest.skip("groups need the module")
    monkeypatch.delenv("NEAT_RUNTIME_DIR", raising=False)
    yield
    for folder in FOLDER, f"/dev/shm/neat-{ALICE}", f"/dev/shm/neat-{BOB}":
        shutil.rmtree(folder, ignore_errors=True)


def publisher(name, uid=ALICE, **options):
    become(uid, ["neat", GROUP])
    os.umask(0o077)
    # Whatever the suite's backing is: the guest's dma-heaps are only root's.
    segment = neat.Segment.create(name, "1M", "auto", permissions=0o600)
    pool = segment.pool(1, shape=1, dtype="int32")
    tx = Channel.publisher("cam0", **options)
    while number := (yield tx.subscribers):
        with pool.acquire(30) as item:
            item.poke(0, number)
            tx.send(item)


def subscriber(uid=BOB, **options):
    become(uid, ["neat", GROUP])
    os.umask(0o077)
    rx = Channel.subscriber("cam0", **options)
    yield rx.connected
    while True:
        with rx.recv(30) as item:
            seen = item.peek(0), item.readonly
        yield seen


@pytest.mark.parametrize("first", ["publisher", "subscriber"])
def test_two_members_meet(name, first):
    with (
        Child(lambda: publisher(name, group=GROUP)) as tx,
        Child(lambda: subscriber(group=str(GROUP))) as rx,
    ):
        for end in (tx, rx) if first == "publisher" else (rx, tx):
            end.step()
        for number in (7, 8):
            assert (tx.step(number), rx.step()) == (1, (number, True))
        tx.kill()
        with Child(lambda: publisher(f"{name}2", BOB, group=GROUP)) as successor:
            assert (successor.step(), successor.step(9), rx.step()) == (1, 1, (9, True))


def test_an_outsider_is_refused(name):
    with Child(lambda: publisher(name, group=GROUP)) as tx:
        tx.step()
        for end in (Channel.subscriber, Channel.publisher):
            with pytest.raises(neat.AccessError, match="not in the group"):
                as_user(OUTSIDER, lambda end=end: end("cam0", group=GROUP), ["neat"])
        with pytest.raises(PermissionError):
            as_user(OUTSIDER, lambda: os.listdir(FOLDER), ["neat"])


def test_other_channels_stay_private(name):
    with (
        Child(lambda: publisher(name)) as tx,
        Child(subscriber) as other_user,
        Child(lambda: subscriber(ALICE, group=GROUP)) as same_user_in_group,
    ):
        tx.step()
        assert (other_user.step(), same_user_in_group.step(), tx.step(1)) == (False, False, 0)


def test_a_folder_that_is_not_the_groups_is_not_used():
    as_user(OUTSIDER, lambda: (FOLDER.mkdir(), FOLDER.chmod(0o777)))
    with pytest.raises(neat.AccessError, match="not a folder of group"):
        as_user(ALICE, lambda: Channel.publisher("cam0", group=GROUP), ["neat", GROUP])
