"""The cffi extension, and the rules for calling it.

A handle is a pointer from `adopt`, which closes it when its last reference goes. To release
one, drop the reference: that may be repeated, and is safe while another thread is in a call.
Pass handles straight to C and keep them out of local variables, where a traceback would hold
them.
"""

import errno
import numbers
import operator
import time
from collections.abc import Callable
from typing import Any, SupportsIndex

import _neat

from neatctl import errors
from neatctl._native import _frames

ffi: Any = _neat.ffi
lib: Any = _neat.lib

_ERRORS: dict[int, type[errors.NeatError]] = {
    errno.EINVAL: errors.InvalidArgumentError,
    errno.EOVERFLOW: errors.InvalidArgumentError,
    errno.EBADF: errors.InvalidArgumentError,
    errno.E2BIG: errors.InvalidArgumentError,
    errno.EACCES: errors.AccessError,
    errno.EPERM: errors.AccessError,
    errno.ENOSPC: errors.SegmentFullError,
    errno.EDQUOT: errors.SegmentFullError,
    errno.ENOMEM: errors.SegmentFullError,
    errno.ENOENT: errors.NotFoundError,
    errno.EEXIST: errors.ExistsError,
    errno.EBUSY: errors.BusyError,
    errno.EDEADLK: errors.BusyError,
    errno.ESTALE: errors.ReleasedError,
    errno.ETIMEDOUT: errors.NeatTimeoutError,
    errno.ENODATA: errors.EndOfStreamError,
    errno.EOPNOTSUPP: errors.UnsupportedError,
}
_LONGEST_WAIT_S = 1e9
# A signal wakes nobody if it is caught just before a wait, or on another thread. So a long wait is
# made in slices, between which Python runs its handlers.
SLICE_SECONDS = 0.1
_SLICE_NS = int(SLICE_SECONDS * 1e9)


def check(result: int) -> int:
    """Return a libneat result, or raise the error that it stands for."""
    if result >= 0:
        return result
    error = _ERRORS.get(-result, errors.BackendError)(decode(lib.neat_last_error()))
    error.errno = -result
    try:
        raise error
    finally:
        del error  # A cycle through this frame would keep the callers' buffers until a collection.


def adopt(kind: str, close: Callable[[Any], object], call: Callable[..., int], *args: Any) -> Any:
    """Return the handle of type `kind` that `call(*args, out)` makes."""
    out = ffi.new(kind)
    try:
        result = call(*args, out)
        del args
        if result < 0:
            check(result)
    except BaseException:
        close(out[0])  # A KeyboardInterrupt can arrive as the call succeeds.
        raise
    # The cycle collector would close it while a finalizer in the same cycle could still use it.
    return _frames.untrack(ffi.gc(out[0], close))


def new_struct(tag: str, /, **fields: Any) -> Any:
    """Allocate one of libneat's structs whose first field is its own size."""
    return ffi.new(f"struct {tag} *", {"size": ffi.sizeof(f"struct {tag}"), **fields})


def address_of(handle: Any) -> int:
    """Return a pointer as a number, for the base classes that are written in C."""
    return int(ffi.cast("uintptr_t", handle))


def nanoseconds(timeout: float | None) -> int:
    """Turn a timeout in seconds, or None for no limit, into libneat's."""
    if timeout is None:
        return -1
    if not isinstance(timeout, numbers.Real) or not float(timeout) >= 0:
        raise errors.InvalidArgumentError(
            f"timeout is {timeout!r}. Give seconds, 0 or more, or None to wait without limit"
        )
    return int(min(float(timeout), _LONGEST_WAIT_S) * 1e9)


def wait_for(attempt: Callable[[int], int], timeout: float | None) -> int:
    """Check the result of `attempt(timeout_ns)`, which is made once for each slice of `timeout`."""
    limit, start = nanoseconds(timeout), time.monotonic_ns()
    left = limit
    while True:
        last = 0 <= left <= _SLICE_NS
        result = attempt(left if last else _SLICE_NS)
        if result != -errno.EINTR and (result != -errno.ETIMEDOUT or last):
            return check(result)
        if limit > 0:
            left = max(0, limit - (time.monotonic_ns() - start))


def encode(text: str) -> bytes:
    """Turn a name into a C string."""
    if not isinstance(text, str) or "\0" in text:
        raise errors.InvalidArgumentError(f"{text!r} is not a name. Give a string with no NUL")
    return text.encode(errors="backslashreplace")


def decode(text: Any) -> str:
    """Turn a C string into text."""
    raw: bytes = ffi.string(text)
    return raw.decode(errors="replace")


def integer(value: SupportsIndex, what: str, low: int = 0, high: int = 2**63 - 1) -> int:
    """Return `value` as an int, after checking that C can take it."""
    try:
        number = None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        number = None
    if number is None or not low <= number <= high:
        limit = f"{low} or more" if high == 2**63 - 1 and (number or 0) <= low else ""
        raise errors.InvalidArgumentError(
            f"{what} is {value!r}. Give a whole number, {limit or f'from {low} to {high}'}"
        )
    return number


def choice(value: str, what: str, options: tuple[str, ...]) -> str:
    """Return the one of `options` that `value` is, in any letter case."""
    for option in options:
        if isinstance(value, str) and value.lower() == option.lower():
            return option
    raise errors.InvalidArgumentError(f"{what} is {value!r}. Choose from: {', '.join(options)}")


_frames.provide(check=check, nanoseconds=nanoseconds)
