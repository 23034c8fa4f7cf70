"""Sizes as people type and read them."""

import os
from typing import SupportsIndex

from neatctl._native import check, decode, encode, ffi, integer, lib

_PAGE = os.sysconf("SC_PAGESIZE")


def parse_size(size: SupportsIndex | str) -> int:
    """Return the bytes in 4096, "16M", "1.5 GiB", "16mb" or "0x1000". Units are powers of 1024."""
    if not isinstance(size, str):
        return integer(size, "the size", 1)
    nbytes = ffi.new("uint64_t *")
    check(lib.neat_size_parse(encode(size), nbytes))
    return int(nbytes[0])


def format_size(nbytes: int) -> str:
    """Return text such as "3.0 MiB"."""
    text = ffi.new("char[16]")
    return decode(lib.neat_size_format(integer(nbytes, "nbytes", 0, 2**64 - 1), text, len(text)))


def whole_pages(nbytes: int) -> int:
    """Round up to whole pages, as the size of a buffer or a segment is."""
    return -(-nbytes // _PAGE) * _PAGE
