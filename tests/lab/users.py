"""Act as an unprivileged user."""

import ctypes
import grp
import os
import pickle
import traceback
from collections.abc import Callable, Iterable
from typing import TypeVar, cast

T = TypeVar("T")

PR_SET_DUMPABLE = 4


def become(uid: int, groups: Iterable[int | str] = ()) -> None:
    """Give up root for good. The primary group has the same number as the user."""
    os.setgroups([grp.getgrnam(g).gr_gid if isinstance(g, str) else g for g in groups])
    os.setresgid(uid, uid, uid)
    os.setresuid(uid, uid, uid)
    # As after an exec; otherwise /proc/self stays root's.
    ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 1, 0, 0, 0)


def as_user(uid: int, function: Callable[[], T], groups: Iterable[int | str] = ()) -> T:
    """Call `function` in a forked child as `uid`, and return or raise what it did."""
    reader, writer = os.pipe()
    pid = os.fork()
    if not pid:
        try:
            try:
                become(uid, groups)
                outcome = pickle.dumps((function(), None, ""))
            except BaseException as error:
                where = traceback.format_exc()
                try:
                    pickle.loads(outcome := pickle.dumps((None, error, where)))
                except Exception:
                    outcome = pickle.dumps((None, AssertionError(repr(error)), where))
            with open(writer, "wb") as pipe:
                pipe.write(outcome)
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as answer:
        data = answer.read()
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if not data:
        raise ChildProcessError(f"the child of user {uid} ended with status {status}")
    result, raised, where = pickle.loads(data)
    if raised:
        raise raised from ChildProcessError(f"as user {uid}:\n{where}")
    return cast(T, result)
