"""Finds the tensors of a sample that their maker can still overwrite.

A capture loop that refills one array would change frames that later stages have yet to read.
Such an array differs from a fresh one in that something besides the sample still refers to it,
which reference counts show, in the way that they show the garbage collector what is alive.

A variable of the source's generator does not count if it is assigned again before it is next
read, as in `frame = camera.read()`. Whatever can't be told counts as reused, which costs a copy
and never a wrong frame.
"""

from __future__ import annotations

import dis
import functools
import gc
import re
import sys
from collections.abc import Iterator
from types import CodeType, GeneratorType
from typing import Any

import numpy as np

from neatctl.memory.buffer import TensorBuffer
from neatctl.memory.foreign.borrow import Borrowed
from neatctl.memory.mapping import Mapping
from neatctl.memory.tensor import Tensor

_MANAGED = type(gc.get_referents(memoryview(b""))[0])
_VIEWS, _BYTES = (np.ndarray, memoryview), (bytes, bytearray)
# The objects through which a tensor refers to its memory.
_FOLLOWED = (Tensor, TensorBuffer, Borrowed, Mapping, tuple, list, _MANAGED, *_VIEWS, *_BYTES)
_ITERATORS = (GeneratorType, enumerate, zip)
_MOST_REFERENTS = 4096  # A longer list is not searched, so what it holds counts as reused.
_NO_FALL_THROUGH = re.compile(r"JUMP_(FORWARD|BACKWARD|ABSOLUTE)|RETURN_(VALUE|CONST)|(RE)?RAISE")


def reused(
    tensors: list[Any], holders: list[object], stream: object = None, foreign: bool = False
) -> list[int]:
    """Return the positions of the writable `tensors` whose memory something else refers to.

    `holders` are the other objects that may refer to them: the caller itself must not. `stream`
    is the iterator that yielded them. With `foreign`, memory that Python did not allocate, such
    as a camera SDK's, counts as reused too.
    """
    owners = {
        index: _owners(tensor)
        for index, tensor in enumerate(tensors)
        if tensor is not None and not tensor.readonly and 0 not in tensor.shape
    }
    held = set()
    if any(owners.values()):
        harmless = _dead_values(stream) if stream is not None else []
        harmless += gc.get_referents(tensors, *holders)
        held = _held_elsewhere(harmless, set(map(id, holders)))
    return [index for index, keys in owners.items() if (foreign if keys is None else keys & held)]


def _owners(tensor: Tensor) -> set[int] | None:
    """The ids of the objects that own the tensor's memory, or None if one of them is foreign."""
    memory = tensor._memory
    if not isinstance(memory, Borrowed):
        return {id(memory)}
    source, owners = memory._live().source, set()
    for owner in source if isinstance(source, list) else [source]:
        while isinstance(owner, _VIEWS):
            base = owner.obj if isinstance(owner, memoryview) else owner.base
            if base is None:
                break
            owner = base
        is_array = isinstance(owner, np.ndarray) and owner.flags.owndata
        if not (is_array or isinstance(owner, _BYTES)):
            return None
        owners.add(id(owner))
    return owners


def _held_elsewhere(references: list[object], skipped: set[int]) -> set[int]:
    """The ids of the objects that `references` lead to, and that some other reference leads to.

    An object is listed once for each harmless reference to it. The list is emptied.
    """
    # The probe's one reference is accounted for, so its excess is what counting itself adds.
    probe = bytearray()
    references.insert(0, probe)
    objects: dict[int, Any] = {}
    expected: dict[int, int] = {}
    each: object
    for each in references:
        if (key := id(each)) in expected:
            expected[key] += 1
        elif key not in skipped and _is_followed(type(each)):  # type: ignore[arg-type]
            objects[key], expected[key] = each, 1
            references += _referents(each)
    del each
    references.clear()
    excess = [sys.getrefcount(objects[key]) - count for key, count in expected.items()]
    pending = [key for key, count in zip(expected, excess, strict=True) if count > excess[0]]
    held = set()
    while pending:
        if (key := pending.pop()) in objects and key not in held:
            held.add(key)
            pending += map(id, _referents(objects[key]))
    return held


@functools.lru_cache(maxsize=256)
def _is_followed(kind: type) -> bool:
    return issubclass(kind, _FOLLOWED)


def _referents(thing: Any) -> list[object]:
    if isinstance(thing, np.ndarray):
        return [thing.base]
    found = gc.get_referents(thing)  # Empty for bytes.
    return found if len(found) <= _MOST_REFERENTS else []


def _dead_values(stream: object) -> list[object]:
    """What the iterator, and those that it draws from, refer to but will not look at again."""
    values: list[object] = []
    iterators = [stream]
    for iterator in iterators:
        inner = gc.get_referents(iterator)
        if type(iterator) in (enumerate, zip):  # Each keeps the tuple that it last returned.
            tuples = [each for each in inner if isinstance(each, tuple)]
            values += tuples
            inner += [each for one in tuples for each in one]
        elif isinstance(iterator, GeneratorType) and not iterator.gi_running and iterator.gi_frame:
            frame = iterator.gi_frame
            variables = frame.f_locals
            dead = _dead_variables(frame.f_code, frame.f_lasti)
            values += [variables[name] for name in dead if name in variables]
            if isinstance(variables, dict):  # Before Python 3.13, a copy that the frame keeps.
                variables.clear()
            if sys.version_info < (3, 11):
                inner = gc.get_referents(frame)
        else:
            continue
        for each in inner:
            if type(each) in _ITERATORS and each not in iterators:
                iterators.append(each)
    return values


@functools.lru_cache(maxsize=256)
def _dead_variables(code: CodeType, offset: int) -> list[str]:
    """The local variables that no path from that bytecode offset reads before assigning them."""
    bytecode = dis.Bytecode(code)
    instructions = {each.offset: each for each in bytecode}
    following = dict(zip(instructions, list(instructions)[1:], strict=False))
    jumps = {*dis.hasjrel, *dis.hasjabs}
    handlers = [(e.start, e.end, e.target) for e in getattr(bytecode, "exception_entries", ())]
    handlers += [  # Python 3.10 has instructions in place of that table.
        (each.offset, each.argval, each.argval)
        for each in instructions.values()
        if each.opname.startswith("SETUP_") and each.opcode in jumps
    ]

    def successors(each: dis.Instruction) -> Iterator[int]:
        yield from (target for start, end, target in handlers if start <= each.offset < end)
        if each.opcode in jumps:
            yield each.argval
        if each.offset in following and not _NO_FALL_THROUGH.match(each.opname):
            yield following[each.offset]

    def is_read(name: str) -> bool:
        pending, seen = [max(at for at in instructions if at <= max(offset, 0))], set()
        while pending:
            if (at := pending.pop()) not in seen:
                seen.add(at)
                if not (access := _access(instructions[at], name)):
                    pending += successors(instructions[at])
                elif access == "LOAD":
                    return True
        return False

    return [name for name in code.co_varnames if name not in code.co_cellvars and not is_read(name)]


def _access(instruction: dis.Instruction, name: str) -> str | None:
    """What an instruction first does to a variable. Some do two things: STORE_FAST_LOAD_FAST."""
    names = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
    if instruction.opcode not in dis.haslocal or name not in names:
        return None
    verbs: list[str] = re.findall("LOAD|STORE|DELETE", instruction.opname)
    return verbs[names.index(name)] if len(verbs) == len(names) else "LOAD"
