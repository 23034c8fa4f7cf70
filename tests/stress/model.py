"""What segments, buffers, pools and channels should do, and random steps that hold them to it.

Each step gives the same order to every backend. Their answers must equal the model's.
"""

import itertools
import mmap
from dataclasses import dataclass, field

from support.processes import eventually

import neatctl as neat

PAGE = mmap.PAGESIZE
ACTORS = (0, 1)


@dataclass(eq=False)
class Segment:
    name: str
    pages: int
    cpu: str
    persistent: bool
    named: bool = True
    buffers: list = field(default_factory=list)
    gone: list = field(default_factory=list)

    def runs(self):
        """Yield (first page, pages) of each free run."""
        at = 0
        for buffer in sorted(self.buffers, key=lambda buffer: buffer.page):
            yield at, buffer.page - at
            at = buffer.page + buffer.pages
        yield at, self.pages - at

    def carve(self, nbytes):
        pages = -(-nbytes // PAGE)
        for page in (first for first, length in self.runs() if length >= pages):
            self.buffers.append(Buffer(self, page, pages, bytearray(nbytes)))
            return self.buffers[-1]
        return None

    def status(self):
        used = sum(buffer.pages for buffer in self.buffers)
        return used * PAGE, max(length for _, length in self.runs()) * PAGE, len(self.buffers)


@dataclass(eq=False)
class Buffer:
    segment: Segment
    page: int
    pages: int
    data: bytearray
    ids: tuple = ()  # one for each backend
    sent: bool = False


@dataclass(eq=False)
class Thing:
    """What an actor has: a "handle", a "buffer", a "view" or a "pool"."""

    kind: str
    who: int
    key: int
    segment: Segment
    buffers: tuple = ()
    link: object = None  # the handle that it came through; None for a channel

    @property
    def readonly(self):
        return self.link is None


class Model:
    def __init__(self, ask, prefix, chance):
        """`ask(who, call, *arguments)` returns each backend's answer. A tuple has one for each."""
        self.ask, self.prefix, self.chance = ask, prefix, chance
        self.segments, self.things, self.keys, self.ids = [], [], itertools.count(), set()

    def step(self):
        weights = {"create": 3, "open": 4, "destroy": 1, "names": 1, "die": 0.5, "drop": 9}
        weights |= {"alloc": 7, "pool": 2, "acquire": 6, "hold": 4, "share": 1, "send": 7}
        weights |= {"write": 7, "read": 7, "peek": 2, "view": 2}
        (call,) = self.chance.choices(list(weights), weights.values())
        needs = dict.fromkeys(("destroy", "alloc", "pool", "hold"), ("handle",))
        needs |= dict.fromkeys(("share", "send", "write", "peek", "view"), ("buffer",))
        needs |= {"acquire": ("pool",), "read": ("buffer", "view")}
        needs |= {"drop": ("handle", "buffer", "view", "pool")}
        if call not in needs:
            getattr(self, call)(self.chance.choice(ACTORS))
        elif things := [thing for thing in self.things if thing.kind in needs[call]]:
            getattr(self, call)(self.chance.choice(things))
        self.collect()

    def collect(self):
        held = {buffer for thing in self.things for buffer in thing.buffers}
        opened = {thing.segment for thing in self.things if thing.kind == "handle"}
        for segment in self.segments:
            segment.gone += [buffer for buffer in segment.buffers if buffer not in held]
            segment.buffers = [buffer for buffer in segment.buffers if buffer in held]
            segment.named &= segment.persistent or segment in opened

    def expect(self, wanted, who, *order):
        answers = self.ask(who, *order)
        assert all(answer == wanted for answer in answers), (wanted, answers)

    def settle(self, wanted, thing, call):
        """A channel's threads let go a moment after the application does."""
        eventually(lambda: all(got == wanted for got in self.ask(thing.who, call, thing.key)), 60)

    def take(self, choices, link, who, call, *arguments):
        """The order must give a hold on one of `choices`, and the same one on each backend."""
        key = next(self.keys)
        answers = self.ask(who, call, key, *arguments)
        assert all(isinstance(answer, tuple) for answer in answers), answers
        ids = tuple(answer[0] for answer in answers)
        if not choices[0].ids:
            self.christen(choices[0], ids)
        (buffer,) = [buffer for buffer in choices if buffer.ids == ids]
        assert {answer[1:] for answer in answers} == {(len(buffer.data), link is None)}
        self.things.append(Thing("buffer", who, key, buffer.segment, (buffer,), link))
        self.read(self.things[-1])
        # Or most bytes would be 0, and neither a wrong buffer nor a dirty one would show.
        if call in ("alloc", "acquire"):
            self.fill(self.things[-1], 0, len(buffer.data))

    def christen(self, buffer, ids):
        assert self.ids.isdisjoint(enumerate(ids)), "an id was given out again"
        self.ids.update(enumerate(ids))
        buffer.ids = ids

    def in_use(self):
        return {thing.buffers[0] for thing in self.things if thing.kind in ("buffer", "view")}

    def some_name(self):
        name = f"{self.prefix}-{self.chance.randrange(3)}"
        return name, next((s for s in self.segments if s.named and s.name == name), None)

    def some_size(self):
        return max(1, self.chance.randrange(4) * PAGE + self.chance.choice([-1, 0, 1, 100]))

    def create(self, who):
        (name, taken), key, pick = self.some_name(), next(self.keys), self.chance.choice
        cpu = pick(["direct"] * 4 + ["explicit"] * 2 + ["none"])
        made = Segment(name, pick([1, 8, 16, 70]), cpu, pick([False, False, True]))
        size = made.pages * PAGE - pick([0, 1])
        self.expect(
            taken and neat.ExistsError, who, "create", key, name, size, cpu, made.persistent
        )
        if not taken:
            self.segments.append(made)
            self.things.append(Thing("handle", who, key, made))

    def open(self, who):
        (name, segment), key = self.some_name(), next(self.keys)
        self.expect(None if segment else neat.NotFoundError, who, "open", key, name)
        if segment:
            self.things.append(Thing("handle", who, key, segment))

    def names(self, who):
        named = [(s.name, s.pages * PAGE, s.cpu, s.persistent) for s in self.segments if s.named]
        self.expect(sorted(named), who, "names", self.prefix)

    def die(self, who):
        self.expect(None, who, "die")
        self.things = [thing for thing in self.things if thing.who != who]

    def drop(self, thing):
        self.expect(None, thing.who, "drop", thing.key)
        self.things.remove(thing)

    def destroy(self, handle):
        segment = handle.segment
        self.settle(segment.status(), handle, "status")
        busy = any(t.buffers and t.segment is segment and t.who != handle.who for t in self.things)
        # Whether a subscriber still has a returned buffer mapped is left open.
        force = self.chance.random() < 0.3 or (not busy and any(b.sent for b in segment.buffers))
        refusal = neat.BusyError if busy and not force else None
        self.expect(refusal, handle.who, "destroy", handle.key, force)
        if not refusal:
            segment.named = False
            self.things.remove(handle)

    def carve(self, handle, count, nbytes):
        """Return the buffers, or the error."""
        segment = handle.segment
        self.settle(segment.status(), handle, "status")
        if not segment.named and nbytes <= segment.pages * PAGE:
            return neat.ReleasedError
        buffers = [segment.carve(nbytes) for _ in range(count)]
        if not all(buffers):
            segment.buffers = [buffer for buffer in segment.buffers if buffer not in buffers]
        return buffers if all(buffers) else neat.SegmentFullError

    def alloc(self, handle):
        nbytes = self.some_size()
        if isinstance(carved := self.carve(handle, 1, nbytes), list):
            self.take(carved, handle, handle.who, "alloc", handle.key, nbytes)
        else:
            self.expect(carved, handle.who, "alloc", None, handle.key, nbytes)

    def pool(self, handle):
        count, nbytes, key = self.chance.randint(1, 3), self.some_size(), next(self.keys)
        order = handle.who, "pool", key, handle.key, count, nbytes
        if not isinstance(carved := self.carve(handle, count, nbytes), list):
            self.expect(carved, *order)
            return
        for buffer, ids in zip(carved, zip(*self.ask(*order), strict=True), strict=True):
            self.christen(buffer, ids)
        self.things.append(Thing("pool", handle.who, key, handle.segment, tuple(carved), handle))

    def acquire(self, pool):
        free = [buffer for buffer in pool.buffers if buffer not in self.in_use()]
        self.settle(len(free), pool, "available")
        if free:
            self.take(free, pool.link, pool.who, "acquire", pool.key)
        else:
            self.expect(neat.NeatTimeoutError, pool.who, "acquire", None, pool.key)

    def hold(self, handle):
        segment = handle.segment
        self.settle(segment.status(), handle, "status")
        # Through a pool's own handle, a buffer that only others hold counts as idle.
        mine = [thing for thing in self.things if thing.link is handle]
        idle = {buffer for thing in mine if thing.kind == "pool" for buffer in thing.buffers}
        idle -= {thing.buffers[0] for thing in mine if thing.kind != "pool"}
        choices = [b for b in segment.buffers if b in self.in_use() and b not in idle]
        if choices and self.chance.random() < 0.8:
            buffer = self.chance.choice(choices)
            self.take([buffer], handle, handle.who, "hold", handle.key, buffer.ids)
        elif segment.gone:
            ids = self.chance.choice(segment.gone).ids
            self.expect(neat.NotFoundError, handle.who, "hold", None, handle.key, ids)

    def share(self, item):
        self.take(item.buffers, item.link, item.who, "share", item.key)

    def send(self, item):
        other, channel = 1 - item.who, f"{self.prefix}-from-{item.who}"
        self.expect(None, other, "subscribe", channel)
        self.expect(None, item.who, "send", channel, item.key)
        item.buffers[0].sent = True
        self.take(item.buffers, None, other, "recv")

    def write(self, item):
        nbytes = len(item.buffers[0].data)
        offset = self.chance.randrange(nbytes)
        self.fill(item, offset, self.chance.choice([1, nbytes - offset, nbytes - offset + 1]))

    def fill(self, item, offset, length):
        data, value = item.buffers[0].data, self.chance.randrange(1, 256)
        refusal = neat.AccessError if item.readonly or item.segment.cpu == "none" else None
        refusal = neat.InvalidArgumentError if offset + length > len(data) else refusal
        self.expect(refusal, item.who, "write", item.key, offset, length, value)
        if not refusal:
            data[offset : offset + length] = bytes([value]) * length

    def read(self, item):
        wanted = neat.AccessError if item.segment.cpu == "none" else item.buffers[0].data
        self.expect(wanted, item.who, "read", item.key)

    def peek(self, item):
        data = item.buffers[0].data
        offset = self.chance.randrange(len(data))
        wanted = data[offset] if item.segment.cpu == "direct" else neat.AccessError
        self.expect(wanted, item.who, "peek", item.key, offset)

    def view(self, item):
        key, refusal = next(self.keys), neat.AccessError if item.segment.cpu == "none" else None
        self.expect(refusal, item.who, "view", key, item.key)
        if not refusal:
            self.things.append(Thing("view", item.who, key, item.segment, item.buffers, item.link))

    def finish(self):
        """When everyone has died, the persistent segments are left, and empty."""
        for who in ACTORS:
            self.die(who)
        self.collect()
        self.names(0)
        for segment in (segment for segment in self.segments if segment.named):
            self.expect(None, 0, "open", None, segment.name)
            self.expect(segment.status(), 0, "status", None)
            self.expect(None, 0, "destroy", None, False)
        self.expect([], 0, "names", self.prefix)
