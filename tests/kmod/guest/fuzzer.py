"""Random ioctls: each starts as one that could work on what exists, and may then be spoiled."""

import contextlib
import ctypes
import mmap
import os
import re

from kmod.guest import abi, foreign
from kmod.guest.abi import PAGE, READ, WRITE
from kmod.guest.scene import ATTACHING, MAKING_FDS

DOCUMENTED = set(re.findall(r"\bE[A-Z2]{2,}\b", abi.HEADER))
ENGINES = ("cache0", "cache0", "cache1", "spare", "")
EDGES = [1 << bit for bit in (6, 12, 31, 32, 38, 40, 44, 63, 64)]
TEXTS = (b"", b"x" * 63, b"x" * 64, b"%s%n", b"../a", b"\xff", b"a:ro", b"reserved:", b"dmabuf:")
# Those that undo much come seldom, or little would exist at any time.
WEIGHTS = dict.fromkeys(abi.NUMBERS, 4) | {"BUFFER_CARVE": 16, "JOB_BEGIN": 12, "BUFFER_COPY": 8}
WEIGHTS |= dict.fromkeys(["SEGMENT_DESTROY", "ENGINE_UNBIND", "ENGINE_COPY", "LINK_DISOWN"], 1)
CALLS = [call for call, weight in WEIGHTS.items() for _ in range(weight)]
UNTOUCHED = b"\xa5" * 32


def leaves(structure):
    """Yield (structure, field name, type) for each number and text, however deep."""
    for name, kind in structure._fields_:
        value = getattr(structure, name)
        if isinstance(value, ctypes.Array | ctypes.Structure):
            yield from leaves(value[0] if isinstance(value, ctypes.Array) else value)
        else:
            yield structure, name, kind


class Link:
    def __init__(self, fd=None):
        self.fd = os.open("/dev/neat", os.O_RDWR) if fd is None else fd
        self.attached = fd is not None
        self.owns, self.buffers, self.jobs = False, [], []


class Fuzzer:
    def __init__(self, name, chance, read_only_heaps):
        self.names, self.chance = [f"{name}-{number}" for number in range(3)], chance
        self.read_only_heaps = read_only_heaps
        self.links, self.views, self.known = [Link()], [], [abi.argument("BUFFER_HOLD")]
        self.dmabufs = [foreign.heap_buffer(2 * PAGE)]
        self.scratch = (ctypes.c_uint64 * 64)()
        self.memory = ctypes.create_string_buffer(2 * PAGE)

    def step(self):
        """Make one call. Return its name, and its errno or 0."""
        chance, call = self.chance, self.chance.choice(CALLS)
        if call in ATTACHING and chance.random() < 0.7:
            self.links.append(Link())
        link = self.links[-1] if call in ATTACHING else chance.choice(self.links)
        if call == "BUFFER_CARVE":
            link = chance.choice([each for each in self.links if each.owns] or [link])
        elif call == "JOB_END":
            link = chance.choice([each for each in self.links if each.jobs] or [link])
        elif call not in ATTACHING and not link.buffers:
            link = chance.choice([each for each in self.links if each.buffers] + [link])
        argument = abi.argument(call, **self.plausible(call, link))
        for _ in range(chance.choice([0, 0, 0, 1, 1, 2])):
            self.spoil(argument)
        self.tame(call, argument)

        size = ctypes.sizeof(argument)
        self.memory[: size + len(UNTOUCHED)] = bytes(argument) + UNTOUCHED
        code = abi.ioctl(link.fd, abi.NUMBERS[call], ctypes.addressof(self.memory))
        assert not code or abi.errno_name(code) in DOCUMENTED, (call, code, bytes(argument))
        assert self.memory[size : size + len(UNTOUCHED)] == UNTOUCHED, call
        if not code:
            self.note(call, link, type(argument).from_buffer_copy(self.memory))
        self.trim(link)
        return call, code

    def plausible(self, call, link):
        chance, pick = self.chance, self.chance.choice
        buffer = pick(self.known if call == "BUFFER_HOLD" else link.buffers or self.known)
        offset = pick([0, chance.randrange(buffer.nbytes or 1)])
        mode, engine, fd = pick([1, 2, 3]), pick(ENGINES), pick(self.dmabufs)
        access = abi.access(buffer, mode, offset, pick([None, 1]))
        if call == "SEGMENT_CREATE":
            tags = ["cache0", *chance.sample(["cache1:ro", "spare"], chance.randrange(3))]
            backing = pick(["heap", "heap", "auto", "cma", "dmabuf:system"])
            options = {"backing": backing, "flags": pick([0, 0, 1, 2, 4]), "cpu": pick([0, 1, 2])}
            return abi.segment_fields(pick(self.names), 32 * PAGE, tags, **options)
        self.scratch[0] = buffer.id
        pointer = ctypes.addressof(self.scratch)
        copy = {"engine": "cache0", "length": 64}
        return {
            "SEGMENT_OPEN": {"name": pick(self.names)},
            "SEGMENT_HOLDS": {"holds": pointer, "count": 4, "cursor": buffer.offset},
            "LINK_FORK": {"ids": pointer, "count": 1},
            "BUFFER_CARVE": {"nbytes": chance.randint(1, 2 * PAGE), "fd": fd},
            "BUFFER_HOLD": {"id": buffer.id},
            "BUFFER_IMPORT": {"fd": fd, "flags": pick([0, 1])},
            "BUFFER_DROP": {"id": buffer.id},
            "BUFFER_EXPORT": {"id": buffer.id, "mode": mode, "flags": pick([0, 1])},
            "BUFFER_ADDRESS": {"id": buffer.id, "engine": engine},
            "BUFFER_COPY": {**copy, "to_fd": fd, "from_fd": pick(self.dmabufs), "to_offset": 64},
            "CPU_BEGIN": {"access": access, "flags": pick([0, 1])},
            "CPU_END": {"access": access, "flags": pick([0, 2])},
            "JOB_BEGIN": {"access": access, "engine": engine, "flags": chance.randrange(4)},
            "JOB_END": {"job": pick(link.jobs or [1]), "flags": pick([0, 0, 0, 1])},
            "ENGINE_BIND": {"name": engine},
            "ENGINE_UNBIND": {"name": pick(["spare", engine])},
            "ENGINE_RESET": {"name": engine},
            "ENGINE_QUERY": {"name": engine},
            "ENGINE_JOBS": {"name": engine, "holds": pointer, "count": 4},
            "ENGINE_COPY": copy,
        }.get(call, {})

    def spoil(self, argument):
        chance = self.chance
        fields = [*leaves(argument)]
        # These three are checked first, so a call with one of them spoiled gets nowhere.
        weights = [1 if name in ("size", "flags", "reserved") else 5 for _, name, _ in fields]
        ((owner, name, kind),) = chance.choices(fields, weights)
        old = getattr(owner, name)
        if isinstance(old, bytes):
            new = chance.choice([*TEXTS, chance.randbytes(8), old + b"x"])[: kind._length_]
        else:
            near = chance.choice([0, old, old, -old, *EDGES]) + chance.randint(-2, 2)
            flipped = old ^ 1 << chance.randrange(8 * ctypes.sizeof(kind))
            new = chance.choice([near, near, flipped, chance.getrandbits(64)])
        setattr(owner, name, new)

    def tame(self, call, argument):
        """Rule out what the module would rightly do: wait, fill memory, or write where told."""
        if hasattr(argument, "timeout_ns"):
            argument.timeout_ns %= 10**5
        if call == "SEGMENT_CREATE" and argument.nbytes <= 1 << 38:
            argument.nbytes %= 64 * PAGE
        if call == "SEGMENT_CREATE" and b"dmabuf:" in argument.backing and not self.read_only_heaps:
            for tag in argument.tags:
                tag.flags &= ~1
        if call in ("SEGMENT_HOLDS", "ENGINE_JOBS"):
            if argument.holds != ctypes.addressof(self.scratch):
                argument.holds = self.chance.choice([0, 8, 1 << 63, 2**64 - 8])
            else:
                argument.count %= 10
        if call == "ENGINE_COPY":
            argument.to, argument.length = 2**64 - 1, argument.length | 2

    def note(self, call, link, reply):
        if call in ("BUFFER_CARVE", "BUFFER_HOLD", "BUFFER_IMPORT"):
            link.buffers.append(reply)
            self.known = [*self.known[-8:], reply]
            self.map(link, reply)
        elif call == "BUFFER_DROP":
            link.buffers = [buffer for buffer in link.buffers if buffer.id != reply.id]
        elif call == "JOB_BEGIN":
            link.jobs.append(reply.job)
        elif call == "JOB_END" and reply.job in link.jobs:
            link.jobs.remove(reply.job)
        elif call == "LINK_FORK":
            self.links.append(Link(reply.fd))
        elif call == "BUFFER_EXPORT":
            self.dmabufs.append(reply.fd)
        elif call in MAKING_FDS:
            os.close(getattr(reply, MAKING_FDS[call]))
        link.attached |= call in ATTACHING
        link.owns |= call in ("SEGMENT_CREATE", "SEGMENT_OPEN")

    def map(self, link, buffer):
        """Map the buffer or something near it, and touch both ends."""
        pick = self.chance.choice
        length = pick([buffer.nbytes, buffer.nbytes, buffer.nbytes + PAGE, 1 << 30])
        offset = pick([buffer.offset] * 3 + [buffer.offset + PAGE, abi.STATUS_OFFSET])
        mode = pick([READ, READ | WRITE])
        with contextlib.suppress(OSError):
            view = mmap.mmap(link.fd, length, prot=mode, offset=offset)
            ends = view[0], view[-1]
            if mode & WRITE:
                view[-1], view[0] = ends
            self.views = [*self.views[-3:], view]

    def trim(self, link):
        chance = self.chance
        if len(self.links) > 1 and (not link.attached or len(self.links) > 10):
            gone = chance.choice(self.links) if link.attached else link
            self.links.remove(gone)
            os.close(gone.fd)
        if len(self.dmabufs) > 6:
            os.close(self.dmabufs.pop(chance.randrange(6)))
            if chance.random() < 0.2:
                self.dmabufs.append(foreign.heap_buffer(2 * PAGE))
