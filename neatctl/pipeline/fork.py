"""The one fork handler of pipelines and the layers on them."""

import ctypes
import os
import weakref
from collections.abc import Callable

pid = os.getpid()
"""This process's id, to compare for each frame without a system call."""

threaded = weakref.WeakSet[object]()
"""Objects that own threads, such as decoders. A child never frees them: that would wait forever."""

resets: list[Callable[[], object]] = []
"""Called in a child, to replace the locks that a thread of the parent may have held."""


def _after_fork_in_child() -> None:
    global pid
    pid = os.getpid()
    for owner in threaded:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))
    for reset in resets:
        reset()


os.register_at_fork(after_in_child=_after_fork_in_child)
