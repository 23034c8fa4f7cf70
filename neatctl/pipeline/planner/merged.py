"""One plan to show for merged streams, each of which is planned by itself."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from neatctl._text import printable
from neatctl.pipeline.graph import Graph
from neatctl.pipeline.planner.plan import Plan, Step


def merge_plans(planned: Sequence[tuple[Graph, Plan]], graphs: Sequence[Graph]) -> Plan:
    """Put each stream's own steps side by side, and the steps that they share once."""
    steps: list[Step] = []
    ends: list[int] = []
    shared: list[tuple[Step, ...]] = []
    lane = 0
    for graph, plan in planned:
        start, count = len(steps), sum(vertex.stage is not None for vertex in graph.own)
        steps += [_moved(step, start, lane) for step in plan.steps[:count]]
        ends += [start + before for before in plan.steps[count].after]
        shared.append(
            tuple(_moved(step, -count, 0) for step in (*plan.steps[count:], plan._application))
        )
        lane += graph.width

    start = len(steps)
    steps += [_moved(_union(alike), start, 0) for alike in zip(*shared, strict=True)]
    merge, has_plan = steps[start], {graph for graph, _ in planned}
    settings = {
        "streams": ", ".join(_name(graph) for graph in graphs if graph in has_plan),
        "no frame yet": ", ".join(_name(graph) for graph in graphs if graph not in has_plan),
    }
    contract = dataclasses.replace(
        merge.contract, settings={k: v for k, v in settings.items() if v}
    )
    steps[start] = dataclasses.replace(merge, after=tuple(ends), contract=contract)
    syncs = dict.fromkeys(pair for _, plan in planned for pair in plan.syncs)
    return Plan(steps=tuple(steps[:-1]), _application=steps[-1], syncs=tuple(syncs))


def _name(graph: Graph) -> str:
    limit = f" (at most {graph.max_fps:g} fps if live)" if graph.max_fps else ""
    return printable(str(graph.stream)) + limit


def _moved(step: Step, positions: int, lanes: int) -> Step:
    after = tuple(before + positions for before in step.after)
    return dataclasses.replace(step, after=after, lane=step.lane + lanes)


def _union(alike: Sequence[Step]) -> Step:
    """One stage's step, with the buffers of every stream for which they differ."""
    by_pools = {tuple((p.segment, p.spec) for p in step.placements): step for step in alike}
    return dataclasses.replace(
        alike[0],
        views=tuple(dict.fromkeys(view for step in alike for view in step.views)),
        outputs=tuple(output for step in by_pools.values() for output in step.outputs),
        copies=tuple(copy for step in by_pools.values() for copy in step.copies),
    )
