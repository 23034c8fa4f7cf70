"""Random ioctl and netlink arguments, under the lab kernel's checkers."""

import collections
import contextlib
import errno
import os
import random
import socket
import struct

import pytest
from kmod.guest import abi, foreign
from kmod.guest.fuzzer import Fuzzer
from lab.data import read, write
from stress.effort import SEED, amount
from support.processes import Child, eventually

import neatctl as neat

REQUEST, ACK, DUMP = 1, 4, 0x300
ERROR, DONE, CONTROL = 2, 3, 16


@pytest.fixture
def bystander(name):
    """A buffer that no call names, and that must stay as it is."""
    segment = neat.Segment.create(name, abi.PAGE, engines=["cache0"])
    with segment, segment.alloc(abi.PAGE) as buffer:
        write(buffer, b"b" * abi.PAGE)
        yield
        assert read(buffer) == b"b" * abi.PAGE


@pytest.fixture
def board_restored():
    engines, segments = {e.name for e in neat.engines()}, {s.name for s in neat.segments()}
    yield
    for name in {engine.name for engine in neat.engines()} - engines:
        neat.unbind_engine(name)
    for name in engines - {engine.name for engine in neat.engines()}:
        neat.bind_engine(name)
    eventually(lambda: not any(neat.reset_engine(e.name) or e.jobs for e in neat.engines()))
    for name in {segment.name for segment in neat.segments()} - segments:
        neat.Segment.open(name).destroy(force=True)


@pytest.mark.timeout(1800)
@pytest.mark.needs("dma-heaps")
@pytest.mark.usefixtures("bystander", "board_restored")
def test_ioctls(name, kernel_log, record_property):
    chance, tally, calls = random.Random(SEED), collections.Counter(), amount(1000, 2000)
    # A heap's read-only mapping draws a report at each sync. The log does not say which CPU printed
    # a line, so with several such a report could hide another. There it is not provoked or excused.
    read_only_heaps = os.cpu_count() == 1

    def pair():
        """Two processes start each round with the same links and DMA-BUFs, and race on them."""
        fuzzer = Fuzzer(name, chance, read_only_heaps)

        def fuzz():
            fuzzer.chance = random.Random(seed)
            yield collections.Counter(fuzzer.step() for _ in range(calls))

        for _ in range(amount(1, 3)):
            seed = chance.random()
            with Child(fuzz) as other:
                other.resume()
                tally.update(fuzzer.step() for _ in range(calls))
                tally.update(other.result())
        yield tally

    with (
        kernel_log.allow(foreign.HEAP_OVERLAP),
        kernel_log.allow(foreign.HEAP_DIRECTION) if read_only_heaps else contextlib.nullcontext(),
        Child(pair) as child,
    ):
        tally = child.step()
    worked = {call for call, code in tally if not code}
    assert len(worked) >= len(abi.NUMBERS) - 3, set(abi.NUMBERS) - worked
    refused = sum(count for (_, code), count in tally.items() if code)
    record_property(
        "Fuzzed ioctls",
        f"{tally.total():,} from 2 processes, {refused:,} refused; {len(tally)} pairs of call and "
        "result",
    )


def message(family, flags, body, length=None):
    return (
        struct.pack("=IHHII", 16 + len(body) if length is None else length, family, flags, 0, 0)
        + body
    )


def replies(link):
    """Yield (type, body) for each message that waits."""
    with contextlib.suppress(BlockingIOError):
        while data := link.recv(65536, socket.MSG_DONTWAIT):
            while data:
                length, kind = struct.unpack_from("=IH", data)
                assert 16 <= length <= len(data)
                yield kind, data[16:length]
                data = data[(length + 3) & ~3 :]


def attributes(body):
    found, at = {}, 4
    while at < len(body):
        length, kind = struct.unpack_from("=HH", body, at)
        assert 4 <= length <= len(body) - at
        found[kind] = body[at + 4 : at + length]
        at += (length + 3) & ~3
    return found


def connect():
    return socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 16)  # NETLINK_GENERIC


def random_request(chance, family):
    pick = chance.choice
    body = struct.pack("=BBH", pick([1, 2, 3, chance.randrange(256)]), pick([1, 1, 0, 255]), 0)
    for _ in range(pick([0, 0, 1, 5])):
        payload = chance.randbytes(pick([0, 4, 8, 64, 1000]))
        length = pick([len(payload) + 4] * 3 + [0, 3, 65535])
        body += struct.pack("=HH", length, pick([chance.randrange(26), 0x8002, 65535])) + payload
    body = pick([body] * 6 + [body[: chance.randrange(len(body))], chance.randbytes(len(body))])
    flags = pick([REQUEST | DUMP] * 3 + [REQUEST | ACK, chance.getrandbits(16)])
    return message(family, flags, body, pick([None] * 9 + [chance.randrange(2 * len(body) + 20)]))


def test_netlink(name, kernel_log, record_property):
    chance, count, answers = random.Random(SEED), amount(200, 1000), collections.Counter()
    with connect() as link:
        link.send(message(CONTROL, REQUEST, struct.pack("=BBHHH8s", 3, 1, 0, 9, 2, b"neat")))
        (family,) = struct.unpack("=H", attributes(next(replies(link))[1])[1])

    # Enough holds for a dump of several rounds, which come and go between the rounds.
    segment = neat.Segment.create(name, 128 * abi.PAGE, engines=["cache0"])
    held = [segment.alloc(1) for _ in range(100)]
    with segment, kernel_log.allow("bytes leftover after parsing attributes|callbacks suppressed"):
        for _ in range(count // 10):
            with connect() as link:
                for _ in range(10):
                    link.send(random_request(chance, family))
                    held[chance.randrange(100)] = segment.alloc(1)
                    if chance.random() < 0.3:
                        continue  # The dump stays open, for the next request or the close.
                    for kind, body in replies(link):
                        if kind == family:
                            assert 1 <= body[0] <= 3
                            answers["records"] += bool(attributes(body))
                        else:
                            assert kind in (ERROR, DONE)
                            answers[errno.errorcode.get(-struct.unpack_from("=i", body)[0])] += 1
        assert len(neat.buffers()) == len(held)
    held.clear()
    assert answers["records"]
    assert answers["ENOTSUP"]
    refused = answers.total() - answers["records"] - answers[None]
    record_property("Fuzzed netlink requests", f"{count:,}, {refused:,} refused")
