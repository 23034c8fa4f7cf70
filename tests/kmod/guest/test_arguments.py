"""Each ioctl, given each kind of bad argument, returns its documented errno."""

import ctypes
import errno
import mmap
import os

import pytest
from kmod.guest import abi
from kmod.guest.abi import NUMBERS, PAGE, READ, access, refused
from kmod.guest.scene import ATTACHING, MAKING_FDS, Scene

MAX = 2**64 - 1
UNENDED = b"x" * 64
UNATTACHED = {call for call in NUMBERS if "ENGINE" in call} | {"SEGMENT_NEXT", "BUFFER_COPY"}
SILENT = {"SEGMENT_DESTROY", "LINK_DISOWN", "LINK_ADOPT", "BUFFER_DROP", "JOB_END"}
SILENT |= {"CPU_BEGIN", "CPU_END", "ENGINE_BIND", "ENGINE_UNBIND", "ENGINE_RESET", "ENGINE_COPY"}


@pytest.fixture
def scene(name, link, new_link, keep, cleanup):
    return Scene(name, link, new_link, keep, cleanup)


def test_layouts_are_frozen_and_have_no_holes():
    sizes = {name: ctypes.sizeof(kind) for name, kind in abi.STRUCTURES.items()}
    assert sizes == {
        "abi_tag": 72,
        "abi_hold": 56,
        "abi_access": 32,
        "ioc_segment": 792,
        "ioc_plain": 8,
        "ioc_next": 80,
        "ioc_holds": 32,
        "ioc_fork": 24,
        "ioc_buffer": 40,
        "ioc_export": 24,
        "ioc_address": 88,
        "ioc_cpu": 48,
        "ioc_job": 128,
        "ioc_job_end": 16,
        "ioc_engine": 144,
        "ioc_engine_jobs": 96,
        "ioc_engine_copy": 96,
        "ioc_buffer_copy": 120,
    }
    # Without padding, a 32-bit compiler has no other layout to choose.
    for name, kind in abi.STRUCTURES.items():
        assert sum(ctypes.sizeof(field) for _, field in kind._fields_) == sizes[name], name
    assert list(NUMBERS.values()) == list(range(0xB900, 0xB900 + len(abi.ARGUMENTS)))


@pytest.mark.parametrize("call", NUMBERS)
def test_the_calling_convention(scene, call):
    caller, fields = scene.good(call)
    size = ctypes.sizeof(abi.ARGUMENTS[call])
    memory = mmap.mmap(-1, 3 * PAGE)
    base = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    protect = ctypes.CDLL(None).mprotect
    protect(ctypes.c_void_p(base + 2 * PAGE), PAGE, 0)

    def attempt(at=0, tail=b"", link=caller, writable=True, **changes):
        data = (bytes(abi.argument(call, **{**fields, **changes})) + tail)[: 2 * PAGE - at]
        memory[at : at + len(data)] = data
        protect(ctypes.c_void_p(base), PAGE, 3 if writable else 1)
        code = abi.ioctl(link.fd, NUMBERS[call], base + at)
        protect(ctypes.c_void_p(base), PAGE, 3)
        return abi.errno_name(code)

    assert {attempt(size=short) for short in (0, 4, size - 8, size - 1)} == {"EINVAL"}
    assert attempt(size=size + 8, tail=bytes(7) + b"\1") == "E2BIG"
    assert {attempt(size=long) for long in (PAGE + 1, 2**32 - 1)} == {"E2BIG"}
    assert attempt(flags=1 << 31) == "EOPNOTSUPP"
    if hasattr(abi.ARGUMENTS[call], "reserved"):
        assert attempt(reserved=1) == "EOPNOTSUPP"
    assert abi.ioctl(caller.fd, NUMBERS[call], 0) == errno.EFAULT
    assert attempt(at=2 * PAGE - size + 1) == "EFAULT"
    if call not in SILENT:
        assert attempt(writable=False) == "EFAULT"
    if call in ATTACHING:
        assert attempt(link=scene.link) == "EISCONN"
    elif call not in UNATTACHED:
        assert attempt(link=scene.new_link()) == "ENOTCONN"
    assert scene.link.segment_query().buffers == 1

    # None of that did anything. Unaligned, and longer than this kernel knows, it works.
    assert attempt(at=3, size=size + 8, tail=bytes(8) + b"\xff") is None
    assert memory[3 + size : 12 + size] == bytes(8) + b"\xff"
    reply = abi.ARGUMENTS[call].from_buffer_copy(memory, 3)
    if call in MAKING_FDS:
        assert not os.get_inheritable(scene.keep(getattr(reply, MAKING_FDS[call])))


def test_an_unknown_call(link):
    plain = abi.argument("LINK_ADOPT")
    for request in (0xB900 + len(NUMBERS), 0xB9FF, 0xBA07, 0x4008B907, 0):
        assert abi.ioctl(link.fd, request, ctypes.addressof(plain)) == errno.ENOTTY


def bad_names(field):
    return [({field: text}, "EINVAL") for text in (UNENDED, b"a/b", b"-a", b"a b", b"\xe9")]


def bad_fields(call, scene):
    own, size = scene.buffer.id, scene.buffer.nbytes
    unknown_id = [({"id": other}, "ENOENT") for other in (0, own + 1, own + 2**32, MAX)]
    bad_access = [
        ({"access": (own + 1, 0, 1, READ)}, "ENOENT"),
        ({"access": (own, 0, 0, READ)}, "EINVAL"),
        ({"access": (own, 0, size + 1, READ)}, "EINVAL"),
        ({"access": (own, size, 1, READ)}, "EINVAL"),
        ({"access": (own, MAX, 2, READ)}, "EOVERFLOW"),
        ({"access": (own, 2, MAX, READ)}, "EOVERFLOW"),
        ({"access": (own, 0, 1, 0)}, "EINVAL"),
        ({"access": (own, 0, 1, 4)}, "EINVAL"),
        ({"access": (own, 0, 1, READ, 1)}, "EOPNOTSUPP"),
    ]
    engine = [*bad_names("engine"), ({"engine": "absent"}, "ENODEV")]
    named = [*bad_names("name"), ({"name": ""}, "EINVAL")]
    found = [*named, ({"name": "absent"}, "ENOENT")]
    copy = [*engine, ({"length": 0}, "EINVAL"), ({"length": MAX}, "EOVERFLOW")]
    return {
        "SEGMENT_CREATE": [
            *named,
            ({"name": scene.name}, "EEXIST"),
            ({"nbytes": 0}, "EINVAL"),
            ({"nbytes": MAX}, "EOVERFLOW"),
            ({"nbytes": 2**38 + 1}, "EFBIG"),
            ({"nbytes": 2**38}, "ENOMEM"),
            ({"nbytes": 2**29, "backing": "cma"}, "ENOMEM"),
            ({"backing": "tape"}, "ENODEV"),
            ({"backing": UNENDED}, "EINVAL"),
            ({"backing": "cma", "flags": 4}, "EINVAL"),
            ({"backing": "dmabuf:system", "flags": 2}, "EINVAL"),
            ({"flags": 6}, "EINVAL"),
            ({"cpu": 3}, "EINVAL"),
            ({"permissions": 0o1600}, "EINVAL"),
            ({"tag_count": 9}, "EINVAL"),
            ({"tag_count": 1, "tags": ((UNENDED,),)}, "EINVAL"),
            ({"tag_count": 2, "tags": ((b"a",), (b"a", 1))}, "EINVAL"),
            ({"tag_count": 1, "tags": ((b"a", 2),)}, "EOPNOTSUPP"),
            ({"tag_count": 1, "tags": ((b"a", 0, 1),)}, "EOPNOTSUPP"),
        ],
        "SEGMENT_OPEN": found,
        "SEGMENT_NEXT": [({"cursor": MAX}, "ENOENT")],
        "SEGMENT_HOLDS": [({"count": 0}, "EINVAL"), ({"holds": 8}, "EFAULT")],
        "LINK_FORK": [({"ids": MAX - 7}, "EFAULT"), ({"count": 2**32 - 1}, "ENOENT")],
        "BUFFER_CARVE": [
            ({"nbytes": 0}, "EINVAL"),
            ({"nbytes": 14 * PAGE + 1}, "ENOSPC"),
            ({"nbytes": 2**44 + 1}, "ENOSPC"),
            ({"nbytes": MAX}, "EOVERFLOW"),
        ],
        "BUFFER_HOLD": unknown_id,
        "BUFFER_IMPORT": [({"fd": -1}, "EBADF"), ({"fd": scene.link.fd}, "EBADF")],
        "BUFFER_DROP": unknown_id,
        "BUFFER_EXPORT": [*unknown_id, ({"mode": 0}, "EINVAL"), ({"mode": 4}, "EINVAL")],
        "BUFFER_ADDRESS": [*unknown_id, *engine, ({"engine": "mla"}, "EACCES")],
        "BUFFER_COPY": [
            *copy,
            ({"to_fd": -1}, "EBADF"),
            ({"from_fd": scene.link.fd}, "EBADF"),
            ({"to_offset": size - 63}, "EINVAL"),
            ({"from_offset": size}, "EINVAL"),
            ({"to_offset": 63}, "EINVAL"),
            ({"from_offset": MAX}, "EOVERFLOW"),
            ({"engine": "mla"}, "EACCES"),
            ({"engine": "cache1"}, "EACCES"),
        ],
        "CPU_BEGIN": bad_access,
        "CPU_END": bad_access,
        "JOB_BEGIN": [
            *bad_access,
            *engine,
            ({"engine": "mla"}, "EACCES"),
            ({"engine": "cache1"}, "EACCES"),
            ({"engine": "cache0", "flags": 2}, "EBUSY"),
        ],
        "JOB_END": [({"job": job}, "ENOENT") for job in (0, 2, 2**32 + 1, MAX)],
        "ENGINE_BIND": [
            *named,
            ({"name": "mla"}, "EEXIST"),
            ({"device": UNENDED}, "EINVAL"),
            ({"device": "nothing"}, "ENODEV"),
            ({"device": "0000:00:00.0"}, "ENXIO"),
            ({"device": "0000:00:10.0", "dma_bits": 24}, "EBUSY"),
            ({"dma_bits": 23}, "EINVAL"),
            ({"dma_bits": 65}, "EINVAL"),
        ],
        "ENGINE_UNBIND": found,
        "ENGINE_RESET": found,
        "ENGINE_QUERY": found,
        "ENGINE_NEXT": [({"cursor": MAX}, "ENOENT")],
        "ENGINE_JOBS": found,
        "ENGINE_COPY": [*copy, ({"to": MAX}, "EOVERFLOW"), ({"from": MAX}, "EOVERFLOW")],
    }[call]


@pytest.mark.parametrize(
    "call",
    [c for c in NUMBERS if c != "SEGMENT_QUERY" and abi.ARGUMENTS[c].__name__ != "ioc_plain"],
)
def test_each_bad_field(scene, call):
    caller, fields = scene.good(call)
    for changes, expected in bad_fields(call, scene):
        bad = abi.argument(call, **{**fields, **changes})
        code = abi.ioctl(caller.fd, NUMBERS[call], ctypes.addressof(bad))
        assert abi.errno_name(code) == expected, changes
    reply = getattr(caller, call.lower())(**fields)
    if call in MAKING_FDS:
        scene.keep(getattr(reply, MAKING_FDS[call]))


def test_calls_out_of_order(link, name, new_link):
    buffer = link.buffer_carve(nbytes=1)
    with refused(errno.EEXIST):
        link.buffer_hold(id=buffer.id)
    job = link.job_begin(access=access(buffer)).job
    link.job_end(job=job)
    with refused(errno.ENOENT):
        link.job_end(job=job)
    link.cpu_end(access=access(buffer))
    link.segment_destroy()
    link.segment_destroy()
    with refused(errno.ESTALE):
        link.buffer_carve(nbytes=1)
    with refused(errno.ENOENT):
        new_link().segment_open(name=name)


def test_mmap_reaches_only_what_the_link_holds(link, name, new_link):
    first, second = link.buffer_carve(nbytes=2 * PAGE), link.buffer_carve(nbytes=1)
    stranger = new_link()
    with refused(errno.ENOTCONN):
        stranger.mmap(first)
    stranger.segment_open(name=name)
    for fd, length, offset, flags, code in [
        (stranger.fd, PAGE, first.offset, mmap.MAP_SHARED, errno.ENOENT),
        (link.fd, PAGE, second.offset + PAGE, mmap.MAP_SHARED, errno.ENOENT),
        (link.fd, 2 * PAGE + 1, first.offset, mmap.MAP_SHARED, errno.EINVAL),
        (link.fd, 2 * PAGE, first.offset + PAGE, mmap.MAP_SHARED, errno.EINVAL),
        (link.fd, PAGE, first.offset, mmap.MAP_PRIVATE, errno.EINVAL),
        (link.fd, PAGE, abi.STATUS_OFFSET, mmap.MAP_SHARED, errno.EACCES),
        (link.fd, 2 * PAGE, abi.STATUS_OFFSET, mmap.MAP_SHARED, errno.EINVAL),
    ]:
        with refused(code):
            mmap.mmap(fd, length, flags, offset=offset)
    with link.mmap(first) as whole, mmap.mmap(link.fd, 1, offset=first.offset + PAGE) as part:
        whole[PAGE] = 7
        assert part[0] == 7
    with refused(errno.EACCES):
        os.open("/dev/neat", os.O_RDONLY)
