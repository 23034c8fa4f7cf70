"""The functions that the memory layer calls as it works, for the tracing layer above it.

To observe, append a function to a list. It is called on the thread that did the work, and its
exception reaches that thread's caller.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from neatctl._native import _frames

if TYPE_CHECKING:
    from neatctl.memory.segment import Segment

syncs: "list[Callable[[str, int, Segment | None, int], object]]" = _frames.sync_observers
"""After each map, unmap, and hand-over to or from an engine, with: its name, the
`time.perf_counter_ns()` of its start, and its segment and bytes (None and 0 for an unmap).
"""

pickles: list[Callable[[int], object]] = []
"""Before a pickle copies a tensor, with the number of bytes."""

copies: list[Callable[[str, str, str, int], AbstractContextManager[None]]] = []
"""For each copy by a method of `Tensor`, with: the method's name, where from, where to, and the
number of bytes. The copy is made inside the context manager that the observer returns.
"""
