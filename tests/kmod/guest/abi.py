"""The module's ioctls, called around libneat. Layouts and numbers are read from its header."""

import contextlib
import ctypes
import errno
import mmap
import os
import re
import struct
from pathlib import Path

import pytest

PAGE = os.sysconf("SC_PAGESIZE")
READ, WRITE, READ_WRITE = 1, 2, 3
SHARED, BUSY, SYNC, EPOCH = 1, 2, 4, 0x7FFFFF00
STATUS_OFFSET = 1 << 40
HEADER = (Path(__file__).parents[3] / "kmod/uapi/neat.h").read_text()

_libc = ctypes.CDLL(None, use_errno=True)
_libc.ioctl.argtypes = [ctypes.c_int, ctypes.c_ulong, ctypes.c_void_p]


def _structures():
    types = {
        "char": ctypes.c_char,
        "__u32": ctypes.c_uint32,
        "__s32": ctypes.c_int32,
        "__s64": ctypes.c_int64,
        "__aligned_u64": ctypes.c_uint64,
    }
    lengths = dict(re.findall(r"#define (\w+)\t+(\d+)\n", HEADER))
    for name, body in re.findall(r"^struct neat_(\w+) \{(.*?)\};", HEADER, re.S | re.M):
        fields = []
        for kind, field, length in re.findall(r"(\w+) (\w+)(?:\[(\w+)\])?;", body):
            base = types[kind.removeprefix("neat_")]
            fields.append((field, base * int(lengths.get(length, length)) if length else base))
        types[name] = type(name, (ctypes.Structure,), {"_fields_": fields})
    return {name: kind for name, kind in types.items() if name.startswith(("ioc_", "abi_"))}


def _arguments():
    """Each structure's title names its calls: "NEAT_IOC_SEGMENT_CREATE, _OPEN and _QUERY"."""
    found, family = {}, ""
    for name, title in re.findall(r"\* struct neat_(ioc_\w+) - (.*)", HEADER):
        for prefix, rest in re.findall(r"(?:NEAT_IOC_([A-Z]+)|\b)_([A-Z]+)", title):
            family = prefix or family
            found[f"{family}_{rest}"] = STRUCTURES[name]
    return found


STRUCTURES = _structures()
ARGUMENTS = _arguments()
NUMBERS = {
    name: 0xB900 | int(number, 16)
    for name, number in re.findall(r"NEAT_IOC_(\w+)\s+_IO\(NEAT_IOC_TYPE, (\w+)\)", HEADER)
}


def ioctl(fd, request, address):
    """Return the errno, or 0. Unlike fcntl.ioctl, it passes the very address."""
    return ctypes.get_errno() if _libc.ioctl(fd, request, address) else 0


def errno_name(code):
    return "EOPNOTSUPP" if code == errno.EOPNOTSUPP else errno.errorcode.get(code)


def argument(call, /, **fields):
    kind = ARGUMENTS[call]
    encoded = {k: v.encode() if isinstance(v, str) else v for k, v in fields.items()}
    return kind(**{"size": ctypes.sizeof(kind), **encoded})


def segment_fields(name, nbytes=16 * PAGE, engines=(), **fields):
    tags = tuple((e.removesuffix(":ro").encode(), e.endswith(":ro")) for e in engines)
    defaults = {"backing": "heap", "permissions": 0o600, "gid": 2**32 - 1, "tags": tags}
    return {**defaults, "name": name, "nbytes": nbytes, "tag_count": len(tags), **fields}


def access(buffer, mode=READ_WRITE, offset=0, length=None):
    return (buffer.id, offset, buffer.nbytes - offset if length is None else length, mode)


@contextlib.contextmanager
def refused(code):
    with pytest.raises(OSError, match="Errno") as caught:
        yield
    assert errno_name(caught.value.errno) == errno_name(code)


class Link:
    """`link.buffer_carve(nbytes=1)` makes that ioctl, and returns the filled structure."""

    def __init__(self, fd=None):
        self.fd = os.open("/dev/neat", os.O_RDWR) if fd is None else fd

    def __getattr__(self, name):
        def call(**fields):
            filled = argument(name.upper(), **fields)
            if code := ioctl(self.fd, NUMBERS[name.upper()], ctypes.addressof(filled)):
                raise OSError(code, os.strerror(code))
            return filled

        return call

    def mmap(self, buffer, prot=mmap.PROT_READ | mmap.PROT_WRITE, flags=mmap.MAP_SHARED):
        """Python's mmap keeps a copy of the fd, and so the link, open."""
        return mmap.mmap(self.fd, buffer.nbytes, flags, prot, offset=buffer.offset)

    def status(self, buffer):
        at = buffer.offset // PAGE * 4
        with mmap.mmap(self.fd, at + 4, prot=mmap.PROT_READ, offset=STATUS_OFFSET) as words:
            return struct.unpack_from("I", words, at)[0] & ~EPOCH

    def close(self):
        if self.fd >= 0:
            os.close(self.fd)
        self.fd = -1

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()
