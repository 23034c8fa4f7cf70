"""The planner against brute force, and its plans against real runs, on random graphs.

The model here shares nothing with the planner: it follows one tensor through a random graph, and
tries every way of sorting that tensor's users into buffers.
"""

import itertools
import math
import mmap
import random
import time
from dataclasses import dataclass, field

import numpy as np
import pytest
from support import media

import neatctl as neat

BACKINGS = ["reserved:a", "reserved:b", "reserved:c"]
SHAPE = (40, 100)


class Toucher(neat.Stage):
    """Notes the number in the tensor, and adds one if it works in place."""

    def __init__(self, rng, backings):
        self.name = f"s{rng.random()}"
        rows = rng.choice([{}, {}, {"dense": True}, {"stride": 64}, {"stride": 512}])
        in_place = rng.random() < 0.3
        floats = not in_place and rng.random() < 0.2
        self.needs = neat.MemoryContract(
            backings=rng.sample(backings, rng.randint(0, min(len(backings), 2))),
            in_place=in_place,
            expects=[neat.TensorSpec(SHAPE, "float32")] * floats,
            holds=rng.choice([0, 0, 0, 5]),
            **rows,
        )
        self.seen = []

    def contract(self, context):
        return self.needs

    def process(self, sample, outputs):
        array = np.asarray(sample.tensors[0])
        assert array.strides[0] % self.needs.stride == 0
        assert array.flags.c_contiguous or not self.needs.dense
        assert array.dtype == ("float32" if self.needs.expects else "uint8")
        assert array.min() == array.max()
        self.seen.append(int(array[0, 0]))
        if self.needs.in_place:
            array += 1


class Numbers(neat.Source):
    def __init__(self, lends, count=1):
        self.lends, self.count = lends, count
        spec = neat.TensorSpec(SHAPE, "uint8")
        self.needs = neat.MemoryContract(writes=[spec], allocator="me" if lends else None)

    def samples(self):
        return (neat.Sample() for _ in range(self.count))

    def contract(self, context):
        return self.needs

    def process(self, sample, outputs):
        if self.lends:
            outputs[0] = neat.Tensor.borrow(np.empty(SHAPE, np.uint8))
        np.asarray(outputs[0])[:] = sample.index


class Drop(neat.Stage):
    """Ends a branch with a lent tensor of its own, which takes no pool and needs no copy."""

    def contract(self, context):
        return neat.MemoryContract(reads=(), writes=[neat.TensorSpec(1, "uint8")], allocator="me")

    def process(self, sample, outputs):
        outputs[0] = neat.Tensor.borrow(np.zeros(1, np.uint8))


@dataclass(eq=False)
class User:
    stage: object
    level: int
    last: int  # The level to which its sample has its buffer.
    changes: tuple  # The stages that changed the tensor in place before it.
    done: frozenset  # The stages that have finished when it starts.
    holds: list = field(default_factory=list)

    @property
    def needs(self):
        return self.stage.needs


def random_graph(rng, backings, count, frames=1):
    """A chain, then perhaps branches. Returns the parts, and each user of the tensor."""
    source = Numbers(rng.random() < 0.3, frames)
    stages = [Toucher(rng, backings) for _ in range(count)]
    cuts = sorted(rng.choices(range(count + 1), k=rng.randint(0, 3)))
    trunk, *branches = [stages[a:b] for a, b in itertools.pairwise([0, *cuts, count])]
    longest = max(map(len, branches), default=0)
    users = [User(source, 0, 0, (), frozenset())]

    def follow(chain, level, holder, changes, done):
        """The holder is the last stage whose own buffer went on with the sample."""
        for stage in chain:
            level += 1
            users.append(user := User(stage, level, level, changes, done))
            holder.last = max(holder.last, level)
            holder = holder if stage.needs.expects else user
            for each in (holder, user):
                each.holds.append((level, stage.needs.holds))
            changes, done = changes + (stage,) * stage.needs.in_place, done | {stage}
        holder.last = max(holder.last, level + 1)
        return holder, changes, done

    state = follow(trunk, 0, users[0], (), frozenset([source]))
    fork = len(trunk) + 1
    for branch in branches:
        follow(branch, fork + longest - len(branch), *state)  # As late as it can be.
        state[0].last = fork + longest + 2  # The sample itself waits at the join.
    named = {f"b{index}": [*branch, Drop()] for index, branch in enumerate(branches)}
    return [source, *trunk, neat.Parallel(**named) if branches else Drop()], users


def partitions(items):
    if not items:
        yield []
        return
    for rest in partitions(items[1:]):
        yield [[items[0]], *rest]
        for index, group in enumerate(rest):
            yield [*rest[:index], [items[0], *group], *rest[index + 1 :]]


def cost(group, users, depth):
    """The bytes copied into one buffer and the size of its pool, or None if it can't be shared."""
    group = sorted(group, key=users.index)
    first, original = group[0], group[0] is users[0]
    members = {user.stage for user in group}
    for user in group:
        # Each must find the bytes as they should be, and keep them until it is done.
        if not set(user.changes) - set(first.changes) <= members:
            return None
        if user.changes[: len(first.changes)] != first.changes:
            return None
        for other in group:
            changer = other is not user and other.needs.in_place
            if changer and user.needs.holds and user.stage in other.done:
                return None
            if changer and other.stage not in user.changes and user.stage not in other.done:
                return None
    needs = [user.needs for user in group]
    if len({bool(n.expects) for n in needs}) > 1:
        return None
    if not set(BACKINGS).intersection(*(n.backings for n in needs if n.backings)):
        return None
    row, stride = SHAPE[1] * (4 if needs[0].expects else 1), max(n.stride for n in needs)
    if original and first.stage.lends:
        return None if stride > 1 or any(n.in_place or n.backings for n in needs) else (0, 0)
    if stride > 1 and any(n.dense for n in needs):
        return None
    span = (SHAPE[0] - 1) * math.ceil(row / stride) * stride + row
    born = next((u.level for u in users if first.changes[-1:] == (u.stage,)), 0)
    count = max(reach(user, users, depth) for user in group) - born * depth + 1
    return (0 if original else SHAPE[0] * row), math.ceil(
        span / mmap.PAGESIZE
    ) * mmap.PAGESIZE * count


def reach(user, users, depth):
    # What is changed in place counts as held for as long as by anyone who had it before.
    before = [u for u in users if user.needs.in_place and u.stage in user.done]
    points = [(u.last, 0) for u in (user, *before)]
    points += [point for u in (user, *before) for point in u.holds]
    return max(level * depth + holds for level, holds in points)


def brute_force(users, depth):
    totals = []
    for groups in partitions(users):
        costs = [cost(group, users, depth) for group in groups]
        if None not in costs:
            totals.append(tuple(map(sum, zip(*costs, strict=True))))
    return min(totals)


@pytest.mark.parametrize("seeds", [range(start, start + 100) for start in (0, 100, 200)])
def test_no_plan_copies_less_or_then_takes_less_memory(seeds):
    copying = 0
    for seed in seeds:
        rng = random.Random(seed)
        parts, users = random_graph(rng, BACKINGS, rng.randint(1, 6))
        depth = rng.randint(1, 3)
        with neat.Pipeline(*parts, queue_size=depth) as pipe:
            plan = pipe.plan()
        assert (plan.bytes_copied, plan.memory) == brute_force(users, depth), f"seed {seed}\n{plan}"
        for conversion in plan.conversions:
            assert all(conversion.clash), seed
            assert conversion.remedy, seed
        copying += plan.bytes_copied > 0
    assert 30 < copying < 95


def test_random_plans_run_right_in_their_pools_and_copy_what_they_said():
    for seed in range(60):
        rng = random.Random(seed)
        parts, users = random_graph(rng, [], rng.randint(1, 8), frames=25)
        pipe = neat.Pipeline(*parts, queue_size=rng.randint(1, 2), max_held=0)
        plan = pipe.plan()
        with neat.ConversionTraceCollector() as trace:
            for sample in pipe:
                time.sleep(0.02 * (sample.index == 1))  # Every queue fills.
        for user in users[1:]:
            assert user.stage.seen == [n + len(user.changes) for n in range(25)], seed
        assert trace.bytes_copied == 25 * plan.bytes_copied, seed


def test_planning_grows_no_faster_than_the_graph():
    """Counted in calls, which a busy machine does not change. benchmarks/pipeline.py times it."""

    def calls(count):
        parts, _ = random_graph(random.Random(1), BACKINGS, count)
        with neat.Pipeline(*parts) as pipe:
            return media.count_calls(pipe.plan)

    assert calls(200) < 8 * calls(50)
