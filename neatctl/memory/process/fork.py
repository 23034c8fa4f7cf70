"""The memory layer's one fork handler. libneat has its own, for the buffers themselves."""

import os
from collections.abc import Callable

resets: list[Callable[[], object]] = []
"""Called in a forked child, to replace the locks, files and sockets that are the parent's."""


def _after_fork_in_child() -> None:
    for reset in resets:
        reset()


os.register_at_fork(after_in_child=_after_fork_in_child)
