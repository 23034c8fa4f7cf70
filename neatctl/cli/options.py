"""The arguments that `run` and `plan` share, and the pipeline that they describe."""

from __future__ import annotations

import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any, TypeVar

import click

import neatctl as neat
from neatctl.cli import sources
from neatctl.cli.sources import parse_sides
from neatctl.stages.results import registry

_Command = TypeVar("_Command", bound=Callable[..., None])


def _numbers(_: click.Context, __: click.Parameter, text: str | None) -> list[float] | None:
    try:
        return (
            None
            if text is None
            else [
                float(Fraction(n)) if "/" in n else float(n)
                for n in re.split(r"[,\s]+", text.strip("([ ])"))
            ]
        )
    except (ValueError, ArithmeticError):
        raise click.BadParameter(
            f"{text!r} is not one number, or three as in 0.5,0.5,0.5"
        ) from None


def _pairs(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    for text in texts:
        if "=" not in text:
            raise click.BadParameter(f"{text!r} is not of the form KEY=VALUE")
    return dict(text.split("=", 1) for text in texts)


def _choice(flag: str, *choices: str, **more: Any) -> Callable[[_Command], _Command]:
    return click.option(flag, type=click.Choice(choices, case_sensitive=False), **more)


_OPTIONS: list[Callable[[Any], Any]] = [
    click.argument("source"),
    click.argument("more", nargs=-1, metavar="[SOURCE]..."),
    click.option(
        "-m", "--model", required=True, metavar="M.onnx", help="An ONNX or .tflite model."
    ),
    _choice("--preset", "imagenet", "yolo", help="Usual mean, std and fit for such a model."),
    click.option("--mean", callback=_numbers, metavar="R,G,B", help="For pixels in 0 to 1."),
    click.option("--std", callback=_numbers, metavar="R,G,B", help="For pixels in 0 to 1."),
    click.option("--bgr/--rgb", default=None, help="The model's order of channels."),
    _choice("--fit", "stretch", "letterbox", "crop", help="How a frame is fitted to the input."),
    click.option(
        "--size", callback=parse_sides, metavar="WxH", help="If the model leaves it open."
    ),
    click.option("--antialias/--no-antialias", default=None, help="Average when shrinking."),
    click.option("--crop-pct", type=float, metavar="F", help="Fraction of each side to keep."),
    _choice("--interpolation", "bilinear", "bicubic", help="The filter that resizes."),
    click.option("--labels", metavar="FILE", help="Class names: lines, numbered or not, or JSON."),
    click.option("--top", type=int, default=5, metavar="N", help="Answers a frame. [default: 5]"),
    click.option(
        "--conf", default=0.25, metavar="P", help="Lowest score of a box. [default: 0.25]"
    ),
    click.option("--iou", default=0.45, metavar="P", help="Most overlap in NMS. [default: 0.45]"),
    _choice("--task", *registry.tasks(), help="What the model does, if it does not say."),
    _choice(
        "--detector",
        *registry.detectors(),
        metavar="LAYOUT",
        help=f"The layout of the model's outputs: {', '.join(registry.detectors())}.",
    ),
    _choice("--matrix", "bt601", "bt709", "bt2020", help="Override the video's colour matrix."),
    _choice("--range", "limited", "full", help="Override the video's range."),
    _choice("--transfer", "sdr", "pq", "hlg", help="Override the video's curve and primaries."),
    _choice("--rotation", "0", "90", "180", "270", help="Override the video's clockwise turn."),
    click.option("--resolution", callback=parse_sides, metavar="WxH", help="A camera's size."),
    click.option("--fps", type=float, metavar="N", help="A camera's frames a second."),
    click.option("--max-fps", type=float, metavar="N", help="Drop live frames above this rate."),
    click.option("--format", metavar="F", help="A camera's pixel format, such as NV12."),
    click.option(
        "--allow-cpu-fallback", is_flag=True, help="Copy frames that can't be used in place."
    ),
    click.option(
        "--reconnect", default=0.0, metavar="SECONDS", help="Retry a lost stream for this long."
    ),
    click.option(
        "--provider",
        "providers",
        multiple=True,
        metavar="P",
        help="An ONNX Runtime execution provider. May be repeated.",
    ),
    click.option("--batch", type=int, metavar="N", help="Frames that share one run of the model."),
    click.option(
        "--max-wait", default=0.01, metavar="SECONDS", help="For a batch to fill. [default: 0.01]"
    ),
    click.option("--runtime", metavar="NAME", help="If the kind of model file does not tell."),
    click.option("--delegate", metavar="LIB.so", help="An external LiteRT delegate."),
    click.option(
        "--delegate-option",
        "delegate_options",
        multiple=True,
        callback=_pairs,
        metavar="KEY=VALUE",
        help="An option of the delegate. May be repeated.",
    ),
    click.option("--engine", metavar="NAME", help="Preprocess on it: see `engines list`."),
    click.option("--threads", type=int, metavar="N", help="For preprocessing, and for the model."),
    click.option("--decoder-threads", type=int, metavar="N", help="For the decoder."),
    click.option("--strict", is_flag=True, help="Fail rather than copy."),
]


def pipeline_options(command: _Command) -> _Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def is_merged(options: dict[str, Any]) -> bool:
    return bool(options["more"]) or options["max_fps"] is not None


def build(options: dict[str, Any]) -> tuple[neat.Pipeline, tuple[str, ...]]:
    """Return the pipeline, and the files of its model and of a folder of pictures."""

    def pick(*names: str) -> dict[str, Any]:
        return {name: options[name] for name in names}

    # The model is loaded last, so that a slip in any other argument is reported at once.
    preprocess = neat.Preprocess(
        **pick("preset", "mean", "std", "bgr", "fit", "size", "antialias", "threads", "engine"),
        **pick("crop_pct", "interpolation"),
    )
    postprocess = neat.Postprocess(
        task=options["task"] or "auto",
        detector=options["detector"] or "auto",
        **pick("top", "labels", "conf", "iou"),
    )
    made = sources.make([options["source"], *options["more"]], options)
    source: neat.Source | neat.Merge = next(iter(made.values()))
    if is_merged(options):
        source = neat.Merge(max_fps=options["max_fps"], **made)
    if options["delegate_options"] and not options["delegate"]:
        raise click.UsageError("--delegate-option needs --delegate.")
    delegate = (options["delegate"], options["delegate_options"]) if options["delegate"] else None
    model = neat.Model(
        options["model"],
        delegate=delegate,
        **pick("providers", "threads", "runtime", "batch", "max_wait"),
    )
    policy = neat.ConversionPolicy["STRICT" if options["strict"] else "ALLOW_WITH_TRACE"]
    folders = (each for each in made.values() if isinstance(each, neat.Images))
    files = *model.files, *(path for folder in folders for path in folder.paths)
    return neat.Pipeline(source, preprocess, model, postprocess, policy=policy), files
