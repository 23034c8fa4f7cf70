"""The base of every stage, built in or not."""

from __future__ import annotations

import abc
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from neatctl.pipeline.contract import MemoryContract, StageContext
from neatctl.pipeline.input import InputContract
from neatctl.pipeline.sample import Sample
from neatctl.pipeline.tracing import collector

if TYPE_CHECKING:
    from neatctl.memory.tensor import Tensor
    from neatctl.pipeline.request import BufferRequest
    from neatctl.pipeline.runtime.pools import GrowingPool
    from neatctl.pipeline.runtime.source_link import SourceLink
    from neatctl.pipeline.spec import TensorSpec


class Stage(abc.ABC):
    """One step of a pipeline. Only `process` is required.

    It gets one sample at a time, in order, though not always on the same thread.
    """

    name: str = ""
    """What plans, traces and errors call it. Default: the name of its class."""
    _makes_wanted_input = False  # It serves the `wants` of later stages, so the search ends here.

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "name" not in vars(cls):
            cls.name = cls.__name__

    def _precede(self, stage: Stage | None) -> None:
        """Learn which stage comes straight after this one, if just one does."""
        return

    def open(self) -> None:
        """Take what a run needs. Called before any other method."""
        return

    def wants(self) -> InputContract | None:
        """The input that an earlier `Preprocess` should make for this stage."""
        return None

    def contract(self, context: StageContext) -> MemoryContract:
        """State the stage's memory needs, or raise PlanError if it can't work in this context.

        Called again whenever the stream's format changes, but never while a sample of the old
        format is in a stage. So what it learns may be kept on `self`, for `process`. After a
        `Merge` that can be before every sample, unless the contract says `any_frame`.
        """
        return MemoryContract()

    @abc.abstractmethod
    def process(self, sample: Sample, outputs: list[Any]) -> None:
        """Work on one sample.

        `outputs` has a tensor to fill for each of the contract's `writes`, with stale bytes in
        it. Where the stage allocates, the entry is None, and the stage puts its own tensor there.
        """

    def process_batch(
        self, samples: Sequence[Sample], inputs: Sequence[Tensor], outputs: list[Any]
    ) -> None:
        """Work on several samples, in place of `process`, if the contract has a `batch` above 1.

        `inputs` are their tensors and `outputs` as for `process`, each with one item for each
        sample along its first axis. With `fixed_batch`, any further items are stale.
        """
        raise NotImplementedError(f"{self.name} asks for batches, but has no process_batch")

    def interrupt(self) -> None:
        """Make a blocked `process` or `samples` return soon. Called from another thread."""
        return

    def end_of_stream(self) -> None:
        """Called just before `close` if the stream is whole: no error or stop cut it short."""
        return

    def close(self) -> None:
        """Give back what `open` took. Called once for each `open` that returned."""
        return

    def copying(self, conversion: collector.Conversion) -> AbstractContextManager[None]:
        """Wrap a copy that the stage makes itself, so that the policy and collectors see it."""
        return collector.recording(self.name, conversion)


class Source(Stage):
    """The first stage of a pipeline. Only `samples` is required."""

    live: bool = False
    """It can't wait, so when the pipeline falls behind, its oldest waiting sample is dropped."""
    dropped: int = 0
    """How many frames it has lost in this run before it could yield them."""
    _source_link: SourceLink | None = None  # Set by the run, from `open` to `close`.

    @property
    def length(self) -> int | None:
        """How many samples to expect, if that is known once the source is open."""
        return None

    @abc.abstractmethod
    def samples(self) -> Iterator[Sample]:
        """Yield a new `Sample` for each frame, from the start."""

    def contract(self, context: StageContext) -> MemoryContract:
        """As for any stage, but `context` describes the sample that the source just yielded."""
        writes = [context.frame] if context.frame else []
        return MemoryContract(reads=(), writes=[*writes, *context.tensors], allocator=self.name)

    def request_buffers(self, request: BufferRequest) -> GrowingPool:
        """Get a pool in memory that both the request's writer and the later stages can reach.

        Call it from `samples`, before the first frame and again for a new format. The run closes
        the pool after the source, unless the source has closed it.
        """
        return self._link().request_buffers(request)

    def reader_contracts(self, spec: TensorSpec, *others: TensorSpec) -> list[MemoryContract]:
        """The contracts of the stages that would read `spec` where it lies. Call it from `samples`.

        The arguments are as in `BufferRequest`. Once the run is planned, the answer is the plan's.
        """
        return [user.contract for user in self._link().find_readers((spec, *others)).in_place]

    def replan(self) -> None:
        """Have `contract` called again for the next sample, even if its format is the same."""
        self._link().replan()

    def is_awaited(self) -> bool:
        """Whether the application waits for a sample, with none on its way through the stages.

        If not, a source that has run out of buffers may yet get some back.
        """
        return self._link().is_awaited()

    def _link(self) -> SourceLink:
        from neatctl.pipeline.runtime.source_link import SourceLink

        return self._source_link or SourceLink(self.name)

    def process(self, sample: Sample, outputs: list[Any]) -> None:
        """Lend what was yielded. A source that fills the plan's buffers does that here."""
        outputs[:] = sample.tensors if sample.frame is None else (sample.frame, *sample.tensors)
