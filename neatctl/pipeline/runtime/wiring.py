"""The scheduler's nodes for a run, and the work that each does on a sample.

A vertex is given by its negative index, `at`, which is the same in every stream that passes it.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from time import perf_counter_ns
from typing import Any

from neatctl.pipeline.graph import Vertex
from neatctl.pipeline.planner.plan import Placement
from neatctl.pipeline.runtime.batch import Batch, Batcher, SlotPool
from neatctl.pipeline.runtime.lifecycle import OpenStage, stage_error
from neatctl.pipeline.runtime.nodes import End, Items, MergeQueue, Node, Queue
from neatctl.pipeline.runtime.pools import GrowingPool
from neatctl.pipeline.runtime.scheduler import Scheduler
from neatctl.pipeline.runtime.stream import Stream
from neatctl.pipeline.runtime.task import Task, has_failed
from neatctl.pipeline.sample import Sample, join, split
from neatctl.pipeline.stage import Source
from neatctl.pipeline.submit import Input
from neatctl.pipeline.tracing import timeline
from neatctl.pipeline.tracing.meter import Histogram, Meter


class Wiring:
    def __init__(
        self,
        streams: Sequence[Stream],
        stages: Mapping[Vertex, OpenStage],
        meter: Meter,
        depth: int,
        begin: Callable[[Stream], bool],
        fail: Callable[[Stream, BaseException], None],
    ) -> None:
        """`begin` gets a merged stream ready to be read, and `fail` is told why one has ended."""
        self._streams, self._stages, self._meter = streams, stages, meter
        self._depth, self._begin, self._fail = depth, begin, fail
        self.frames_left: int | None = None
        """How many more samples the merge may pass."""
        self._streams_left = len(streams)
        self._batchers: dict[Node, Batcher] = {}
        self._told: dict[int, object] = {}  # The context that each shared stage was last given.
        self._shared: list[Node] = []  # The merge, and the nodes after it.
        for stream in streams:
            stream.latency = meter.add_histogram(stream.graph.stream or "", is_stream=True)
            for vertex in stream.graph.own:
                stream.nodes.append(self._add_node(stream, vertex, stream.nodes))
        first = streams[0]
        if first.graph.merge:
            self._shared.append(Node("Merge", self._merge))
            for stream in streams:
                MergeQueue(stream.nodes[-1], self._shared[0], depth, stream)
            for vertex in first.graph.vertices[first.graph.merge.index + 1 : -1]:
                self._shared.append(self._add_node(first, vertex, first.nodes + self._shared))
        nodes = [*(node for stream in streams for node in stream.nodes), *self._shared]
        self.scheduler = Scheduler(nodes, Queue(nodes[-1], None, depth))

    def _add_node(self, stream: Stream, vertex: Vertex, earlier: Sequence[Node]) -> Node:
        at = vertex.index - len(stream.graph.vertices)
        node = Node(vertex.name, list, self._stages.get(vertex))
        if vertex.stage is None:
            node.work = functools.partial(self._join if vertex.branches else self._fork, node, at)
        else:
            vertex.stage._precede(None)
            times = self._meter.add_histogram(vertex.name)
            if isinstance(vertex.stage, Source):
                stream.source_times.append((vertex.stage, node, times))
                node.work = functools.partial(self._read, stream, vertex, at, times)
            else:
                node.work = functools.partial(self._process, node, at, times)
        for before in vertex.inputs:
            Queue(earlier[before.index], node, self._depth)
            if before.stage:
                before.stage._precede(vertex.stage)
        return node

    def connect(self, stream: Stream, pools: Mapping[int, GrowingPool]) -> None:
        """Put a stream's plan in force, while its queues are empty. `pools` are by placement id."""
        vertices, nodes = stream.graph.vertices, stream.nodes + self._shared
        placements = [p for r in stream.routings if r.step for p in r.step.placements]

        def pool_of(vertex: Vertex, placement: Placement) -> GrowingPool | SlotPool:
            pool, index = pools[id(placement)], placement._batched_at
            if index is None or (index == vertex.index and _is_output(stream, index, placement)):
                return pool
            step = stream.routings[index].step
            assert step is not None
            used = [pools[id(p)] for p in placements if p._batched_at == index and p.segment]
            kind = used, stream.contexts.get(index - len(vertices))
            batcher = self._batchers.setdefault(nodes[index], Batcher())
            return SlotPool(pool, batcher, kind, step.contract)

        first = self._streams[0].graph
        tracks = stream.graph.own + first.vertices[len(first.own) :]
        stream.tasks = [
            Task(vertex, routing, functools.partial(pool_of, vertex), track)
            for vertex, routing, track in zip(vertices, stream.routings, tracks, strict=True)
        ]
        for node, routing in zip(nodes, stream.routings, strict=False):
            for queue, room in zip(node.inputs, routing.rooms, strict=False):
                if node.filled_inputs is None:
                    queue.resize(room)

    def allow_drops(self, stream: Stream) -> None:
        """Before a stream's first sample: let its sources run on when the pipeline is full."""
        stream.may_drop = any(source.live for source in stream.graph.sources)
        queues = [node.outputs[0] for _, node, _ in stream.source_times]
        waits = stream.may_drop or len(queues) > 1 or isinstance(stream.graph.sources[0], Input)
        for queue in queues:
            queue.producer.lossy = stream.may_drop
            queue.producer.waits = waits
            queue.resize(queue.capacity)
        if stream.may_drop and queues[1:]:
            stream.sources.make_room = functools.partial(self.scheduler.make_room, queues)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Empty the stages that streams share, and keep them so in the block."""
        with contextlib.ExitStack() as stack:
            if self._shared:
                stack.enter_context(self.scheduler.paused(self._shared[0], self._shared[1:]))
            yield

    def is_starved(self, stream: Stream) -> bool:
        """Whether the application waits, and no sample of the stream can be on its way."""
        return self.scheduler.is_starved(stream.nodes + self._shared)

    def forget_contexts(self) -> None:
        """Before the planner calls the stages' `contract`, which changes what they keep."""
        self._told.clear()

    def note_contexts(self, stream: Stream) -> None:
        """After a stream is planned. Equal contexts become one object, to compare by identity."""
        for at in range(-len(self._shared), -1):
            routing = stream.routings[at]
            if routing.step and (context := routing.context):
                frame = None if routing.step.contract.any_frame else context.frame
                own = frame, context.tensors, context.branches
                others = (each.contexts.get(at) for each in self._streams)
                stream.contexts[at] = self._told[at] = next((c for c in others if c == own), own)

    def close(self) -> None:
        for batcher in self._batchers.values():
            batcher.close()

    def _read(self, stream: Stream, vertex: Vertex, at: int, times: Histogram) -> list[Any] | End:
        if not (stream.is_flowing or self._begin(stream)):
            return End(is_whole=False)
        if stream.may_drop:
            stream.count_drops(self._meter)
        start = perf_counter_ns()
        if timeline.current is None:
            sample = stream.sources.pull(vertex.index)
        else:
            with timeline.track(vertex, vertex.name) as args:
                sample = stream.sources.pull(vertex.index)
                args |= {"frame": sample.index} if isinstance(sample, Sample) else {}
        if isinstance(sample, End):
            return sample
        sample._origin, sample._read_ns = stream.position, perf_counter_ns()
        times.add(sample._read_ns - start)
        if self._shared:
            sample.stream = stream.graph.stream
        if sample._submission:
            _run_request(stream, at, sample)
        else:
            try:
                stream.tasks[at].run(sample)
            except BaseException:
                stream.sources.abandon()
                raise
        return [_finish(stream, at, sample)]

    def _process(self, node: Node, at: int, times: Histogram, sample: Sample) -> list[Any]:
        stream = self._streams[sample._origin]
        if at in stream.contexts and stream.contexts[at] is not self._told.get(at):
            stage, context = stream.graph.vertices[at].stage, stream.routings[at].context
            assert stage is not None
            assert context is not None
            stage.contract(context)
            self._told[at] = stream.contexts[at]
        if node in self._batchers:
            batch, samples = self._batchers[node].gather(sample, self.scheduler, node)
            if batch is not None:
                start = perf_counter_ns()
                self._run_batch(node, at, batch)
                elapsed = perf_counter_ns() - start
                for _ in batch.samples:
                    times.add(elapsed)
                return [Items(_finish(self._streams[s._origin], at, s) for s in samples)]
        start = perf_counter_ns()
        if sample._submission is None:
            stream.tasks[at].run(sample)
        elif not _run_request(stream, at, sample):
            return [sample]
        times.add(perf_counter_ns() - start)
        return [_finish(stream, at, sample) if at == -2 else sample]

    def _run_batch(self, node: Node, at: int, batch: Batch) -> None:
        try:
            tasks = [self._streams[sample._origin].tasks[at] for sample in batch.samples]
            tasks[0].run_batch(batch, tasks)
        except Exception as error:
            if batch.samples[0]._submission is None:
                raise
            failure = stage_error(node.name, error)
            for submission in filter(None, (sample._submission for sample in batch.samples)):
                submission.error = submission.error or failure
        finally:
            batch.buffers.clear()

    def _fork(self, node: Node, _: int, sample: Sample) -> list[Any]:
        return split(sample, len(node.outputs) - 1)

    def _join(self, _: Node, at: int, *samples: Sample) -> list[Any]:
        stream = self._streams[samples[0]._origin]
        whole = join(stream.graph.vertices[at].branches, samples, stream.routings[at].made)
        return [_finish(stream, at, whole)]

    def _merge(self, stream: Stream, item: Sample | End) -> list[Any] | End:
        if isinstance(item, End):
            if item.error is not None:
                self._fail(stream, item.error)
            self._streams_left -= 1
            return [Items()] if self._streams_left else self._merged_end()
        if self.frames_left == 0:
            return self._merged_end()
        items = Items([_finish(stream, -1 - len(self._shared), item)])
        if self.frames_left is not None:
            self.frames_left -= 1
            if not self.frames_left:  # Now, since no stream may have a further sample.
                self._shared[0].ended = True
                items.append(self._merged_end())
        return [items]

    def _merged_end(self) -> End:
        return End(is_whole=not any(stream.has_failed for stream in self._streams))


def _is_output(stream: Stream, index: int, placement: Placement) -> bool:
    step = stream.routings[index].step
    return step is not None and any(placement is output for output in step.outputs)


def _finish(stream: Stream, at: int, sample: Sample) -> Sample:
    """After the last vertex, prepare the sample for the application.

    It is done now, since another plan may be in force by the time the application takes it.
    """
    if at == -2 and not has_failed(sample):
        stream.tasks[-1].deliver(sample)
    return sample


def _run_request(stream: Stream, at: int, sample: Sample) -> bool:
    """Run a stage on a submitted item, which fails alone. Return whether it has not failed."""
    submission = sample._submission
    assert submission is not None
    if submission.error is None:
        try:
            stream.tasks[at].run(sample)
        except Exception as error:
            submission.error = stage_error(stream.graph.vertices[at].name, error)
    if at == stream.releases_at:
        submission.is_released.set()
    return submission.error is None
