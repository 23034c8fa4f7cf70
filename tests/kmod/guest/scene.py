"""A good argument for each ioctl, for tests that then spoil it or its allocations."""

import contextlib
import ctypes

from kmod.guest.abi import PAGE, READ, WRITE, access, segment_fields

import neatctl as neat

ATTACHING = {"SEGMENT_CREATE", "SEGMENT_OPEN", "BUFFER_IMPORT"}
MAKING_FDS = {"LINK_FORK": "fd", "BUFFER_EXPORT": "fd", "BUFFER_COPY": "fence_fd"}


class Scene:
    """A link with a buffer, and for each call a caller and an argument that will succeed."""

    def __init__(self, name, link, new_link, keep, cleanup):
        self.name, self.link, self.new_link, self.keep = name, link, new_link, keep
        self.cleanup = cleanup
        self.buffer = link.buffer_carve(nbytes=2 * PAGE)
        self.dmabuf = keep(link.buffer_export(id=self.buffer.id, mode=WRITE).fd)
        self.scratch = (ctypes.c_uint64 * 64)(self.buffer.id)

    def good(self, call):
        link, buffer, pointer = self.link, self.buffer, ctypes.addressof(self.scratch)
        caller = self.new_link() if call in ATTACHING | {"BUFFER_HOLD"} else link
        if call == "BUFFER_HOLD":
            caller.segment_open(name=self.name)
        if call == "ENGINE_UNBIND":
            neat.bind_engine("spare")
        if call in ("ENGINE_BIND", "ENGINE_UNBIND"):
            self.cleanup.callback(unbind_if_bound, "spare")
        paddr = link.buffer_address(id=buffer.id).paddr
        job = link.job_begin(access=access(buffer), engine="cache0").job if call == "JOB_END" else 0
        copy = {"engine": "cache0", "length": 64}
        fds = {"to_fd": self.dmabuf, "from_fd": self.dmabuf}
        return caller, {
            "SEGMENT_CREATE": segment_fields(self.name + "-2"),
            "SEGMENT_OPEN": {"name": self.name},
            "SEGMENT_HOLDS": {"holds": pointer, "count": 1},
            "LINK_FORK": {"ids": pointer, "count": 1},
            "BUFFER_CARVE": {"nbytes": 1},
            "BUFFER_HOLD": {"id": buffer.id},
            "BUFFER_IMPORT": {"fd": self.dmabuf},
            "BUFFER_DROP": {"id": buffer.id},
            "BUFFER_EXPORT": {"id": buffer.id, "mode": READ},
            "BUFFER_ADDRESS": {"id": buffer.id},
            "BUFFER_COPY": {**copy, **fds, "to_offset": PAGE, "timeout_ns": -1},
            "CPU_BEGIN": {"access": access(buffer)},
            "CPU_END": {"access": access(buffer)},
            "JOB_BEGIN": {"access": access(buffer)},
            "JOB_END": {"job": job},
            "ENGINE_BIND": {"name": "spare"},
            "ENGINE_UNBIND": {"name": "spare"},
            "ENGINE_RESET": {"name": "cache1"},
            "ENGINE_QUERY": {"name": "cache0"},
            "ENGINE_JOBS": {"name": "cache0", "holds": pointer, "count": 1},
            "ENGINE_COPY": {**copy, "to": paddr + PAGE, "from": paddr},
        }.get(call, {})


def unbind_if_bound(name):
    with contextlib.suppress(neat.NotFoundError):
        neat.unbind_engine(name)
