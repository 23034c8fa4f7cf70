"""neatctl selftest: prove that the CPU and each device see the same bytes."""

import mmap
import os
import secrets
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import click
import numpy as np

from neatctl.cli import output
from neatctl.memory import engines, listing
from neatctl.memory.buffer import TensorBuffer
from neatctl.memory.errors import NeatError, NotFoundError
from neatctl.memory.mapping import MapMode
from neatctl.memory.segment import Segment

# The range crosses a page, and starts and ends inside a cache line. Many DMA controllers want
# 16-byte alignment.
_SIZE = 2 * mmap.PAGESIZE
_OFFSET = mmap.PAGESIZE - 1008
_LENGTH = 2016


class _Check(NamedTuple):
    name: str
    result: str  # "ok", "failed" or "skipped"
    detail: str


class _WrongBytesError(NeatError):
    pass


@click.command()
@click.argument("names", nargs=-1, metavar="[ENGINE]...")
@output.json_option
def selftest(names: tuple[str, ...], as_json: bool) -> None:
    """Check the memory, then have each device engine read and write a buffer by its paddr.

    An engine is skipped if its driver offers no copy; if you named it, that is a failure.
    """
    bound = {status.name: status for status in engines.engines()}
    for name in names:
        if name not in bound:
            raise NotFoundError(f"no device engine {name!r} is bound. See: neatctl engines list")

    checks = [_attempt("memory", _check_memory)]
    for name in dict.fromkeys(names or bound):
        if bound[name].can_copy:
            checks.append(_attempt(name, partial(_check_engine, name)))
        else:
            why = "its driver offers no copy" if bound[name].driver else "userspace drives it"
            checks.append(_Check(name, "failed" if names else "skipped", f"not tested: {why}"))

    passed = all(check.result != "failed" for check in checks)
    if as_json:
        rows = [check._asdict() for check in checks]
        output.print_json({"ok": passed, "backend": listing.backend(), "checks": rows})
    else:
        output.print_table(["check", "result", "detail"], checks)
    if not any(bound[name].can_copy for name in names or bound):
        host = listing.backend() == "host"
        why = "the host backend has none" if host else "see: neatctl engines list"
        output.note(f"no device was tested; {why}")
    if not passed:
        click.get_current_context().exit(1)


def _attempt(name: str, check: Callable[[], str]) -> _Check:
    try:
        return _Check(name, "ok", check())
    except NeatError as error:
        return _Check(name, "failed", str(error))


def _scratch(size: int, *tags: str) -> Segment:
    return Segment.create(f"selftest-{secrets.token_hex(4)}", size, cpu="explicit", engines=tags)


def _scramble(buffer: TensorBuffer) -> bytes:
    data = os.urandom(_SIZE)
    with buffer.map(MapMode.WRITE) as mapping:
        mapping.array[:] = np.frombuffer(data, np.uint8)
    return data


def _expect(buffer: TensorBuffer, wanted: bytes, when: str, hint: str = "") -> None:
    with buffer.map(MapMode.READ) as mapping:
        wrong = np.flatnonzero(mapping.array != np.frombuffer(wanted, np.uint8))
    if wrong.size:
        raise _WrongBytesError(f"{wrong.size} bytes wrong {when}, the first at {wrong[0]}{hint}")


def _check_memory() -> str:
    with _scratch(_SIZE) as segment:
        with segment.alloc(_SIZE) as buffer:
            _expect(buffer, _scramble(buffer), "after the CPU wrote them")
        with segment.alloc(_SIZE) as buffer:
            _expect(buffer, bytes(_SIZE), "in a new buffer")
        return f"written, read back and zeroed, on the {listing.backend()} backend"


def _check_engine(name: str) -> str:
    with (
        _scratch(2 * _SIZE, name) as segment,
        segment.alloc(_SIZE) as source,
        segment.alloc(_SIZE) as target,
    ):
        # The second round meets whatever the first has left in a cache.
        for when, hint in (
            ("after the first copy", ". Check its addresses, and that its cache is flushed"),
            ("after the second copy", ". A cache is stale: check that it is invalidated"),
        ):
            sent, wanted = _scramble(source), bytearray(_scramble(target))
            wanted[_OFFSET : _OFFSET + _LENGTH] = sent[_OFFSET : _OFFSET + _LENGTH]
            engines.copy(name, target, source, _OFFSET, _LENGTH)
            _expect(target, bytes(wanted), when, hint)
        start, end = (buffer.paddr_for(name) + _OFFSET for buffer in (source, target))
        return f"moved {_LENGTH} bytes from {start:#x} to {end:#x}, twice"
