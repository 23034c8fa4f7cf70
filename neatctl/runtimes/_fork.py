"""Objects that a forked child must never free."""

import ctypes
import os
import weakref
from typing import Any

threaded = weakref.WeakSet[Any]()
"""Objects whose destructors join threads. A child lacks those threads, so it would hang."""


def _leak_all() -> None:
    for each in threaded:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(each))


os.register_at_fork(after_in_child=_leak_all)
