"""The stages that split a pipeline over processes: one publishes frames, and one takes them."""

from __future__ import annotations

import dataclasses
import errno
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import neatctl as neat
from neatctl._native import SLICE_SECONDS, choice, integer, lib, nanoseconds
from neatctl.pipeline.contract import HOLDS_MAX
from neatctl.stages._support import Pace, picture_settings

_USUAL_FPS = 30


class ChannelSink(neat.Stage):
    """Publish each frame on a channel, where it lies, with its time, answers and `meta`.

    The first frame waits for `subscribers` to join. `depth` frames may wait for each, and `holds`
    is the most that wait or are in use at once. After waiting for `timeout` seconds it fails.
    """

    def __init__(
        self,
        channel: str,
        *,
        subscribers: int = 0,
        depth: int = 2,
        holds: int = 12,
        group: str | int | None = None,
        timeout: float | None = None,
    ) -> None:
        nanoseconds(timeout)
        self.channel, self._group, self._timeout = channel, group, timeout
        self._subscribers = integer(subscribers, "subscribers", 0, lib.NEAT_SUBSCRIBERS_MAX)
        self._depth = integer(depth, "depth", 1, lib.NEAT_DEPTH_MAX)
        self._holds = integer(holds, "holds", 1, HOLDS_MAX)

    def open(self) -> None:
        self._interrupted = False
        self._pace = Pace(_USUAL_FPS)
        self._start_ns: int | None = None
        self._publisher = neat.Channel.publisher(self.channel, depth=self._depth, group=self._group)

    def contract(self, context: neat.StageContext) -> neat.MemoryContract:
        if context.frame is None:
            raise neat.PlanError(f"{self.name} needs a frame, but the stages before it give none")
        return neat.MemoryContract(
            cpu="explicit",
            in_segment=True,
            reads=["frame"],
            holds=self._holds,
            settings={"channel": self.channel},
        )

    def process(self, sample: neat.Sample, outputs: list[Any]) -> None:
        frame, publisher = sample.frame, self._publisher
        assert frame is not None
        if self._start_ns is None:
            self._retry(lambda: publisher.wait_for_subscribers(self._subscribers, SLICE_SECONDS))
            self._start_ns = time.monotonic_ns()
        meta = {"pts": sample.pts, "sequence": sample.sequence, **sample.answers()}
        if sample.fps:
            meta["fps"] = sample.fps
        meta.pop("tensors", None)
        # Frames with a time keep their spacing, which neatsrc turns into GStreamer's timestamps.
        due = self._start_ns + round(self._pace.place(sample.pts) * 1e9)
        timestamp = None if sample.pts is None else due
        self._retry(
            lambda: publisher.send(frame, meta, timeout=SLICE_SECONDS, timestamp_ns=timestamp)
        )

    def interrupt(self) -> None:
        self._interrupted = True

    def end_of_stream(self) -> None:
        self._publisher.close()

    def close(self) -> None:
        """Leave the channel. Subscribers get what was sent, and an error if that was not all."""
        self._publisher.abort()

    def _retry(self, call: Callable[[], object]) -> None:
        start = time.monotonic()
        while True:
            try:
                call()
                return
            except TimeoutError as error:
                if self._interrupted:
                    return
                if self._timeout is not None and time.monotonic() - start > self._timeout:
                    message = f"{self.name} has waited for {self._timeout:g} s: {error}"
                    raise neat.NeatTimeoutError(message) from None


class ChannelSource(neat.Source):
    """The frames of a channel, read-only and where they lie: from `ChannelSink`, or `neatsink`.

    With `keep="latest"` it is live, and never makes the publisher wait. It ends once a publisher
    has gone and no other has come for `reconnect` seconds: with `SourceError` if that one died, or
    left before the end of its stream. After `timeout` seconds without a frame it fails.
    """

    def __init__(
        self,
        channel: str,
        keep: str = "all",
        *,
        reconnect: float = 0,
        group: str | int | None = None,
        timeout: float | None = None,
    ) -> None:
        nanoseconds(timeout)
        if not _is_number(reconnect) or not reconnect >= 0:
            raise neat.InvalidArgumentError(
                f"reconnect must be 0 or more seconds, not {reconnect!r}"
            )
        self.channel, self._keep = channel, choice(keep, "keep", ("all", "latest"))
        self._reconnect, self._group, self._timeout = reconnect, group, timeout
        self.live = self._keep == "latest"

    def open(self) -> None:
        self._interrupted, self.dropped = False, 0
        self._subscriber = neat.Channel.subscriber(
            self.channel, self._keep, group=self._group, ends=True
        )

    def samples(self) -> Iterator[neat.Sample]:
        # No variable here refers to a frame, so that a suspended generator holds none.
        return iter(self._next_sample, None)

    def contract(self, context: neat.StageContext) -> neat.MemoryContract:
        image = context.frame.image if context.frame else None
        settings = {"channel": self.channel, **(picture_settings(image) if image else {})}
        assumed = [name for name in image.assumed if name in settings] if image else []
        return dataclasses.replace(
            super().contract(context), cpu="explicit", settings=settings, assumed=assumed
        )

    def interrupt(self) -> None:
        self._interrupted = True

    def close(self) -> None:
        self._subscriber.close()

    def _next_sample(self) -> neat.Sample | None:
        start = time.monotonic()
        deadline, loss = math.inf, ""  # Both are set once a publisher has gone.
        while not self._interrupted:
            # Asked first, since a publisher may send its last frames and then leave.
            connected = self._subscriber.connected
            try:
                item = self._subscriber.recv(SLICE_SECONDS)
            except TimeoutError:
                now = time.monotonic()
                if not connected and now >= deadline:
                    break
                if self._timeout is not None and now - start > self._timeout:
                    state = "its publisher sends none" if connected else "it has no publisher"
                    raise neat.SourceError(
                        f"channel '{self.channel}' gave no frame for {self._timeout:g} s: {state}"
                    ) from None
            except neat.NeatError as error:
                if error.errno not in (errno.ENODATA, errno.ECONNRESET):
                    raise
                loss = str(error) if error.errno == errno.ECONNRESET else ""
                deadline = time.monotonic() + self._reconnect
                if not self._reconnect:
                    break
            else:
                self.dropped = self._subscriber.dropped
                return self._sample(item)
        if loss and not self._interrupted:
            raise neat.SourceError(
                f"{loss}. No other came within {self._reconnect:g} s"
                if self._reconnect
                else f"{loss}. To wait for another, set reconnect"
            )
        return None

    def _sample(self, item: neat.Tensor | neat.TensorBuffer) -> neat.Sample:
        if not isinstance(item, neat.Tensor):
            raise neat.SourceError(
                f"channel '{self.channel}' has bare buffers, which say nothing of their layout. "
                "Send pictures or tensors"
            )
        sample = neat.Sample(item) if item.image else neat.Sample(tensors=(item,))
        sample.sequence = item.sequence
        meta = item.meta
        # Any other meta is the publisher's own, and stays in `frame.meta`.
        if isinstance(meta, dict) and "pts" in meta and "sequence" in meta:
            try:
                sample.pts = None if meta["pts"] is None else float(meta["pts"])
                sample.fps = float(meta["fps"]) if "fps" in meta else None
                if meta["sequence"] is not None:
                    sample.sequence = int(meta["sequence"])
                _restore_answers(sample, meta)
            except (KeyError, TypeError, ValueError) as error:
                raise neat.SourceError(
                    f"a frame on channel '{self.channel}' has a meta with pts and sequence, but "
                    f"not in the form that ChannelSink writes ({error!r}). Rename those keys"
                ) from None
        return sample


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _restore_answers(sample: neat.Sample, answers: dict[str, Any]) -> None:
    """The reverse of `Sample.answers`, but for masks. JSON has null where a number was NaN."""
    if "top" in answers:
        sample.top = [neat.Prediction(a["index"], a["label"], a["score"]) for a in answers["top"]]
    if "detections" in answers:
        sample.detections = [_detection(fields) for fields in answers["detections"]]
    if "embedding" in answers:
        sample.embedding = np.array(answers["embedding"], np.float32)
    sample.meta.update(answers.get("meta", {}))


def _detection(fields: dict[str, Any]) -> neat.Detection:
    box, upright = fields["box"], fields.get("upright_box", fields["box"])
    found = neat.Detection(
        fields["index"], fields["label"], fields["score"], tuple(box), tuple(upright)
    )
    if "keypoints" in fields:
        found.keypoints = np.array(fields["keypoints"], np.float32)
    if "result" in fields:
        found.result = neat.Sample()
        _restore_answers(found.result, fields["result"])
    return found
