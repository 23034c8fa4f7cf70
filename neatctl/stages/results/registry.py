"""The known decoders, and the choice of one for a model."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING

from neatctl._native import choice
from neatctl.errors import InvalidArgumentError
from neatctl.stages.results.boxes import BoxDecoder
from neatctl.stages.results.decoder import DecoderContext, DecoderMatch, ResultDecoder
from neatctl.stages.results.decoders import BUILT_IN

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

Decoders = tuple[type[ResultDecoder], ...]

_ENTRY_POINTS = "neatctl.decoders"
_KEYWORDS = ("auto", "none")
_registered: dict[tuple[str, str], type[ResultDecoder]] = {(d.name, d.task): d for d in BUILT_IN}


def register_decoder(decoder: type[ResultDecoder]) -> type[ResultDecoder]:
    """Let `Postprocess` choose this class. It replaces any of the same name and task.

    Returns the class, so that this can be its decorator.
    """
    is_complete = inspect.isclass(decoder) and not inspect.isabstract(decoder)
    if not (is_complete and issubclass(decoder, ResultDecoder)):
        raise InvalidArgumentError(
            f"{decoder!r} is not a subclass of ResultDecoder with all of its abstract methods"
        )
    for field in ("name", "task"):
        if not isinstance(text := getattr(decoder, field, None), str) or text in ("", *_KEYWORDS):
            raise InvalidArgumentError(f"{decoder.__name__} needs a {field} of its own")
    _registered[decoder.name, decoder.task] = decoder
    return decoder


def registered() -> Decoders:
    return tuple(_registered.values())


def tasks() -> tuple[str, ...]:
    return ("auto", *dict.fromkeys(task for _, task in _registered), "none")


def detectors() -> tuple[str, ...]:
    """The values of `detector`, with those of installed decoders that are yet to be loaded."""
    return ("auto", *dict.fromkeys([*(name for name, _ in _registered), *_installed()]), "none")


def find_detector(name: str) -> str:
    """Check the value of `detector`, and load the installed decoder that it names, if any."""
    if name in _KEYWORDS or any(name == known for known, _ in _registered):
        return name
    name = choice(name, "detector", detectors())
    if point := _installed().get(name):
        return register_decoder(point.load()).name
    return name


def _installed() -> dict[str, EntryPoint]:
    from importlib.metadata import entry_points  # Slow to import, and seldom needed.

    return {point.name: point for point in entry_points(group=_ENTRY_POINTS)}


def choose(
    decoders: Decoders, context: DecoderContext, task: str, detector: str
) -> ResultDecoder | None:
    """Make the one decoder that is right for the outputs. None leaves them as tensors.

    `task` and `detector` are the user's. Outputs that could be read in several ways are refused.
    """
    if task == "none":
        return None
    wanted = task if context.named else context.task
    matches = {
        decoder: decoder.match(context)
        for decoder in decoders
        if wanted in ("auto", decoder.task)
        and (decoder.name == detector or not context.named)
        and not (detector == "none" and issubclass(decoder, BoxDecoder))
    }
    best = max(matches.values(), default=DecoderMatch.NO)
    fitting = [decoder for decoder, match in matches.items() if match == best and best]
    if best == DecoderMatch.SURE or context.named:
        chosen = [decoder for decoder in fitting if decoder not in BUILT_IN] or fitting
        if len(chosen) == 1:
            return chosen[0](context)
    if best < DecoderMatch.SHARED and task == "auto" and not context.named:
        return None

    outputs = "; ".join(f"{spec.name!r}, {spec.shape}" for spec in context.outputs)
    if not fitting:
        others = [
            d for d in decoders if d not in matches and d.match(context) >= DecoderMatch.SHARED
        ]
        asked = [f"{k} {v}" for k, v in (("detector", detector), ("task", task)) if v != "auto"]
        hint = f"They would fit: {_list(others)}" if others else "They fit no known layout"
        raise InvalidArgumentError(
            f"the model's outputs ({outputs}) are not those of {' with '.join(asked)}. {hint}. "
            'task="none" (--task none) leaves them as tensors'
        )
    raise InvalidArgumentError(
        f"nothing states how to read the model's outputs ({outputs}), and models of several "
        f"kinds have such shapes. They would fit: {_list(fitting)}. Name the layout with detector= "
        '(--detector) and any task with task= (--task), or give task="none" for the tensors'
    )


def _list(decoders: list[type[ResultDecoder]]) -> str:
    return ", ".join(
        d.name if d.task == "detect" else f"{d.name} (task {d.task})" for d in decoders
    )
