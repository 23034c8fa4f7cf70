"""The shape of a pipeline: stages one after another, branches side by side, and streams."""

from __future__ import annotations

import numbers
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from neatctl.errors import InvalidArgumentError
from neatctl.pipeline.errors import PlanError
from neatctl.pipeline.input import InputContract
from neatctl.pipeline.stage import Source, Stage

_STAGES_MAX = 1024
_NESTING_MAX = 32
_STREAMS_MAX = 256
_NEEDS_SOURCE = "a pipeline starts with a source, such as VideoFile(path), or a Parallel of them"


class Parallel:
    """Named branches that work on each sample side by side, and are joined after it.

    A branch is a stage, a `Parallel`, or a list of those. At the start of a pipeline each branch
    begins with a source, and their samples are paired in order.
    """

    def __init__(self, /, *unnamed: object, **branches: Stage | Parallel | Sequence[Part]) -> None:
        if unnamed or not branches:
            raise InvalidArgumentError("name each branch, as in Parallel(left=[...], right=[...])")
        self._branches: dict[str, tuple[Part, ...]] = {}
        for name, parts in branches.items():
            if not re.fullmatch(r"[\w-]{1,63}", name):
                raise InvalidArgumentError(f"a branch's name is letters and digits, not {name!r}")
            self._branches[name] = tuple(parts) if isinstance(parts, Sequence) else (parts,)
            if not self._branches[name]:
                raise InvalidArgumentError(f"the branch {name!r} has no stage")


Part = Stage | Parallel


class Merge:
    """Independent named streams, which take turns through the stages after it.

    A stream is a source, or a list that starts with one. `max_fps` limits the live streams, by
    dropping frames: give one rate for each of them, or a dict of rates by name.
    """

    def __init__(
        self,
        /,
        *unnamed: object,
        max_fps: float | Mapping[str, float] | None = None,
        **streams: Stage | Parallel | Sequence[Part],
    ) -> None:
        if unnamed or not streams:
            raise InvalidArgumentError("name each stream, as in Merge(door=source, yard=other)")
        if len(streams) > _STREAMS_MAX:
            raise InvalidArgumentError(f"a Merge has at most {_STREAMS_MAX} streams")
        self._streams = {
            name: tuple(parts) if isinstance(parts, Sequence) else (parts,)
            for name, parts in streams.items()
        }
        rates = max_fps if isinstance(max_fps, Mapping) else dict.fromkeys(streams, max_fps)
        self._rates = {name: rate for name, rate in rates.items() if rate is not None}
        for name, rate in self._rates.items():
            if name not in streams:
                raise InvalidArgumentError(f"max_fps names {name!r}, which is none of the streams")
            if not (isinstance(rate, numbers.Real) and float(rate) > 0):
                raise InvalidArgumentError(f"max_fps must be a number above 0, not {rate!r}")


@dataclass(eq=False)
class Vertex:
    """A stage, the fork or the join of a `Parallel`, a `Merge`, or the application."""

    index: int
    name: str
    stage: Stage | None
    inputs: list[Vertex] = field(repr=False)
    """For a join: each branch's last vertex, then the fork, which passes on the sample."""
    lane: int
    """Its column in a drawing."""
    branches: tuple[str, ...] = ()
    """Set for a join."""
    merges: bool = False
    level: int = 0
    """Minus the length of the longest path to the application, so it rises along every edge."""
    ancestors: int = 0
    """A bit for the index of each vertex that a sample has left before it gets here."""
    descendants: int = 0
    """Likewise for each that a sample reaches after this one."""

    @property
    def starts_branch(self) -> bool:
        """Whether it takes its samples from a fork."""
        return any(not (v.stage or v.branches or v.merges) for v in self.inputs[:1])


def set_bits(mask: int) -> Iterator[int]:
    """The positions of the bits that are set, lowest first."""
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


class Graph:
    """One stream's `vertices`, in an order in which they could run, the application last.

    The graphs of merged streams end in the same stages, which so have the same negative indices.
    """

    def __init__(self, parts: Sequence[Any], merge: Merge | None = None, stream: str = "") -> None:
        """With a `merge`, `parts` are those after it."""
        self.vertices: list[Vertex] = []
        self.stages: list[Stage] = []
        self.stream = stream if merge else None
        self.max_fps = merge._rates.get(stream) if merge else None
        self.merge: Vertex | None = None
        self.width = 1
        """How many lanes the stream takes before the merge."""
        self._nesting = 0
        if merge:
            last, self.width = self._chain(merge._streams[stream], None, f"{stream}/", 0)
            self.merge = self._add("Merge", None, [last], 0)
            self.merge.merges = True
        last, _ = self._chain(parts, self.merge, "", 0)
        self._add("the application", None, [last], 0)
        self.own = self.vertices[: self.merge.index if self.merge else -1]
        """The vertices that no other stream passes."""
        self.sources = [stage for stage in self.stages if isinstance(stage, Source)]
        for vertex in reversed(self.vertices):
            for before in vertex.inputs:
                before.level = min(before.level, vertex.level - 1)
                before.descendants |= vertex.descendants | 1 << vertex.index

    def wanted_after(self, vertex: Vertex) -> InputContract | None:
        """What the nearest later stage's `wants` returns. All branches must agree on it."""
        requests: dict[InputContract, tuple[Vertex, InputContract]] = {}
        ends = 0
        for later in (self.vertices[index] for index in set_bits(vertex.descendants)):
            if later.stage and not later.ancestors & ends:
                wanted = later.stage.wants()
                if wanted is not None:
                    # What one model states is still only assumed of another.
                    key = replace(wanted, assumed=frozenset())
                    first, earlier = requests.get(key, (later, wanted))
                    requests[key] = (
                        first,
                        replace(earlier, assumed=earlier.assumed | wanted.assumed),
                    )
                if wanted is not None or later.stage._makes_wanted_input:
                    ends |= 1 << later.index
        if len(requests) > 1:
            (a, one), (b, other), *_ = requests.values()
            names = [k for k, v in vars(one).items() if k != "assumed" and v != vars(other)[k]]
            raise PlanError(
                f"{vertex.name} feeds both {a.name} and {b.name}, whose inputs differ in "
                f"{', '.join(names)}. Give each branch a Preprocess of its own"
            )
        return next((wanted for _, wanted in requests.values()), None)

    def _chain(
        self, parts: Sequence[Part], last: Vertex | None, prefix: str, lane: int
    ) -> tuple[Vertex, int]:
        """Add the parts after `last`. Return the last of them, and how many lanes they take."""
        if self._nesting > _NESTING_MAX:
            raise InvalidArgumentError(f"branches nest at most {_NESTING_MAX} deep")
        width = 1
        self._nesting += 1
        for part in parts:
            if isinstance(part, Merge):
                raise InvalidArgumentError("a pipeline has one Merge, and it must come first")
            if isinstance(part, Parallel):
                fork = [self._add(f"{prefix}fork", None, [last], lane)] if last else []
                ends, taken = [], 0
                for name, branch in part._branches.items():
                    start = fork[0] if fork else None
                    end, lanes = self._chain(branch, start, f"{prefix}{name}/", lane + taken)
                    ends.append(end)
                    taken += lanes
                width = max(width, taken)
                last = self._add(f"{prefix}join", None, ends + fork, lane)
                last.branches = tuple(part._branches)
                continue
            if last is None and not isinstance(part, Source):
                raise InvalidArgumentError(_NEEDS_SOURCE)
            if not isinstance(part, Stage):
                raise InvalidArgumentError(f"{part!r} is not an instance of Stage")
            if last and isinstance(part, Source):
                raise InvalidArgumentError(
                    f"{part.name} is a source, so it must come first. For several, start with "
                    "Merge(a=source, b=other), or with Parallel to pair their frames"
                )
            self.stages.append(part)
            if len(self.stages) > _STAGES_MAX:
                raise InvalidArgumentError(f"a pipeline has at most {_STAGES_MAX} stages")
            last = self._add(prefix + part.name, part, [last] if last else [], lane)
        if last is None:
            raise InvalidArgumentError(_NEEDS_SOURCE)
        self._nesting -= 1
        return last, width

    def _add(self, name: str, stage: Stage | None, inputs: list[Vertex], lane: int) -> Vertex:
        vertex = Vertex(len(self.vertices), name, stage, inputs, lane)
        for before in inputs:
            vertex.ancestors |= before.ancestors | 1 << before.index
        self.vertices.append(vertex)
        return vertex


def build_graphs(parts: Sequence[Part | Merge]) -> tuple[list[Graph], list[Stage]]:
    """Return a graph for each stream, and every stage once."""
    merge = parts[0] if parts and isinstance(parts[0], Merge) else None
    graphs = [Graph(parts[1:], merge, name) for name in merge._streams] if merge else [Graph(parts)]
    vertices = [vertex for graph in graphs for vertex in graph.own]
    vertices += graphs[0].vertices[len(graphs[0].own) :]
    stages = [vertex.stage for vertex in vertices if vertex.stage]
    if len(set(map(id, stages))) < len(stages):
        raise InvalidArgumentError("each stage needs an instance of its own")
    return graphs, stages
