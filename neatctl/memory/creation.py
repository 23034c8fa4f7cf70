"""Creating a segment. Nothing here imports numpy, which would slow the unit that runs at boot."""

import itertools
import os
import re
from collections.abc import Iterable
from typing import Any

from neatctl._native import adopt, choice, encode, ffi, integer, lib, new_struct
from neatctl.memory.sizes import parse_size
from neatctl.memory.status import CPU_LEVELS, SegmentStatus


def scratch_name() -> str:
    """Return a name for a command's temporary segment. `doctor` and `selftest` skip such names."""
    return f"neatctl-{os.urandom(4).hex()}"


def is_scratch(segment: SegmentStatus) -> bool:
    return not segment.persistent and bool(re.fullmatch("neatctl-[0-9a-f]{8}", segment.name))


def create_segment(
    name: str,
    size: int | str,
    backing: str,
    cpu: str,
    engines: Iterable[str],
    persistent: bool,
    uncached: bool,
    pinnable: bool,
    permissions: int | None,
    group: str | int | None,
) -> Any:
    """Return a handle on a new `struct neat_segment`. See `Segment.create`."""
    # Take one tag over the limit, so that libneat refuses too many, even from an endless iterable.
    given = [engines] if isinstance(engines, str) else engines or ()
    tags = itertools.islice(given, lib.NEAT_ENGINES_MAX + 1)
    texts = [ffi.new("char[]", encode(text)) for text in (name, backing, *tags)]
    tag_array = ffi.new("char *[]", [*texts[2:], ffi.NULL])
    group_text = ffi.NULL if group is None else ffi.new("char[]", encode(str(group)))
    config = new_struct(
        "neat_segment_config",
        name=texts[0],
        nbytes=parse_size(size),
        backing=texts[1],
        engines=tag_array,
        group=group_text,
        permissions=0 if permissions is None else integer(permissions, "permissions", 1, 0o777),
        flags=(lib.NEAT_SEGMENT_PERSISTENT if persistent else 0)
        | (lib.NEAT_SEGMENT_UNCACHED if uncached else 0)
        | (lib.NEAT_SEGMENT_PINNABLE if pinnable else 0),
        cpu=CPU_LEVELS.index(choice(cpu, "cpu", CPU_LEVELS)),
    )
    return adopt("struct neat_segment **", lib.neat_segment_close, lib.neat_segment_create, config)
