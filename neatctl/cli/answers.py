"""What a run found: a JSON line for each frame, and a table of them all."""

from __future__ import annotations

import collections
import json
from typing import IO, Any

import neatctl as neat
from neatctl._text import count
from neatctl.cli import output

Line = dict[str, Any]
_ANSWERS_SHOWN = 5
_OBJECTS_SHOWN = 10


def notes(plan: neat.Plan) -> list[str]:
    """What was guessed, and what costs a copy."""
    texts = []
    for step in plan.steps:
        if assumed := step.contract.assumed:
            values = ", ".join(f"{name} {step.contract.settings[name]}" for name in assumed)
            flags = ["preset"] if "mean" in assumed else []
            flags += [name for name in assumed if name != "layout"]
            if {"camera", "source"} & step.contract.settings.keys():  # Only a file's colour is set.
                flags = [flag for flag in flags if flag not in ("matrix", "range")]
            see = f"; see {', '.join(f'--{flag}' for flag in flags)}" if flags else ""
            texts.append(f"assuming {values}{see}")
        if why := step.contract.settings.get("why"):
            texts.append(f"{step.stage} takes the {step.contract.settings['path']} path: {why}")
        if unused := step.contract.settings.get("unused"):
            texts.append(f"ignoring {unused}")
    texts += [segment.note for segment in plan.segments if segment.note]
    return [*texts, *map(str, plan.conversions)]


def describe(sample: neat.Sample) -> Line:
    """A sample as `--output` writes it."""
    source = {} if sample.stream is None else {"source": sample.stream}
    return source | {"frame": sample.index, "pts": sample.pts} | sample.answers()


def write(file: IO[str], line: Line) -> None:
    # Whole lines, at once: for `tail -f`, and so that a kill loses nothing.
    file.write(json.dumps(line) + "\n")
    file.flush()


class Tally:
    """Counts the answers of a run."""

    def __init__(self) -> None:
        self.frames = 0
        self.seconds = 0.0
        self._times = collections.Counter[str]()
        self._frames_with = collections.Counter[str]()
        self._scores = collections.defaultdict[str, float](float)
        self._detects = False
        self._embedding_length = 0
        self._tensors: list[Line] = []

    def add(self, line: Line, seconds: float) -> str:
        """Count a frame, and return its answer."""
        self.frames += 1
        self.seconds = seconds
        self._detects |= "detections" in line
        self._embedding_length = len(line.get("embedding", ()))
        self._tensors = self._tensors or line.get("tensors", [])
        seen: dict[str, int] = {}
        for found in line.get("detections", line.get("top", [])[:1]):
            name = ("class " if found["label"] == str(found["index"]) else "") + found["label"]
            self._frames_with[name] += name not in seen
            seen[name] = seen.get(name, 0) + 1
            self._times[name] += 1
            self._scores[name] += found["score"]
        return ", ".join([f"{n} {name}" for name, n in seen.items()] if self._detects else seen)

    def print(self) -> None:
        if self._times:
            self._print_answers()
        elif self._tensors:
            output.print_table(
                ["output", "shape", "type"],
                [[t["name"], "x".join(map(str, t["shape"])), t["dtype"]] for t in self._tensors],
            )
        elif self._embedding_length:
            length = count(self._embedding_length, "number")
            output.say(f"Each frame gave an embedding of {length}. See --output and --tensors.")
        elif self._detects:
            output.say("Nothing was detected. See --conf and --preset.")
        else:
            output.say("No answer: the model's scores are not numbers.")

    def _print_answers(self) -> None:
        def beside(times: int, frames: int | str) -> object:
            return frames if self._detects else f"{times / self.frames:.0%}"

        ranked = self._times.most_common()
        shown = _OBJECTS_SHOWN if self._detects else _ANSWERS_SHOWN
        rows = [
            [name, n, beside(n, self._frames_with[name]), f"{self._scores[name] / n:.2f}"]
            for name, n in ranked[:shown]
        ]
        if rest := sum(n for _, n in ranked[shown:]):
            rows.append([f"({count(len(ranked) - shown, 'other')})", rest, beside(rest, ""), ""])
        numbers = [*(["boxes", "frames"] if self._detects else ["frames", "share"]), "mean score"]
        output.print_table(["object" if self._detects else "top answer", *numbers], rows, numbers)
