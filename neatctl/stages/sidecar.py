"""The configuration beside a model: transformers' preprocessor_config.json, timm's config.json."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from neatctl._text import decode_text
from neatctl.stages._support import quoted
from neatctl.stages.results.labels import from_metadata

_FILE_MAX = 16 << 20
_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
_HALVES = {"image_mean": 0.5, "image_std": 0.5}
_CLIP = {
    "image_mean": (0.48145466, 0.4578275, 0.40821073),
    "image_std": (0.26862954, 0.26130258, 0.27577711),
}
_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "box", 5: "hamming"}
_CROP = {"do_center_crop": True, "crop_size": 224}
_BILINEAR, _BICUBIC = {"resample": 2}, {"resample": 3}
_DETR = _IMAGENET | _BILINEAR | {"shortest": 800, "max_size": 1333}

# The defaults of transformers' image processors, for the keys that a file leaves out. A size that
# is one number means both sides for those with "square", and the shorter side with "shortest".
_PROCESSORS: dict[str, dict[str, Any]] = {
    "beit": _HALVES | _BICUBIC | _CROP | {"square": 256},
    "bit": _CLIP | _BICUBIC | _CROP | {"shortest": 224},
    "blip": _CLIP | _BICUBIC | {"square": 384},
    "clip": _CLIP | _BICUBIC | _CROP | {"shortest": 224},
    "conditionaldetr": _DETR,
    "convnext": _HALVES | _BILINEAR | {"shortest": 384, "crop_pct": 0.875},
    "deformabledetr": _DETR,
    "deit": _HALVES | _BICUBIC | _CROP | {"square": 256},
    "detr": _DETR,
    "dpt": _HALVES | _BICUBIC | {"square": 384},
    "efficientnet": _HALVES | {"resample": 0, "square": 346, "crop_size": 289, "include_top": True},
    "levit": _IMAGENET | _BICUBIC | _CROP | {"shortest": 224},
    "mobilenetv1": _HALVES | _BILINEAR | _CROP | {"shortest": 256},
    "mobilenetv2": _HALVES | _BILINEAR | _CROP | {"shortest": 256},
    "mobilevit": _BILINEAR
    | _CROP
    | {"shortest": 224, "crop_size": 256, "do_flip_channel_order": True},
    "owlvit": _CLIP | _BICUBIC | {"square": 768, "crop_size": 768},
    "poolformer": _IMAGENET | _BICUBIC | _CROP | {"shortest": 224, "crop_pct": 0.9},
    "pvt": _IMAGENET | _BILINEAR | {"square": 224},
    "rtdetr": _IMAGENET | _BILINEAR | {"shortest": 640, "do_normalize": False},
    "segformer": _IMAGENET | _BILINEAR | {"square": 512},
    "siglip": _HALVES | _BICUBIC | {"square": 224},
    "vit": _HALVES | _BILINEAR | {"square": 224},
    "yolos": _DETR,
}
# These pad a batch to its largest picture, which changes nothing for one picture.
_BATCH_PADDERS = ("conditionaldetr", "deformabledetr", "detr", "rtdetr", "yolos")
# Keys that change the geometry in ways that preprocessing lacks, unless they are false.
_UNSUPPORTED = ("pad_size", "keep_aspect_ratio", "size_divisor", "do_thumbnail", "do_split_image")


@dataclass
class Sidecar:
    files: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    """Arguments of `InputContract`."""
    labels: tuple[str, ...] = ()
    metadata: dict[str, str] = field(default_factory=dict)
    """What a decoder may need to know, as if it were in the model's own metadata."""


def read_sidecar(model: str) -> Sidecar:
    """What can't be read or done is listed as `unsupported`, so that arguments can replace it."""
    folder = os.path.dirname(model)
    folders = [folder]
    # Hugging Face repositories keep their exports one level below the configuration.
    if os.path.basename(os.path.abspath(folder)).lower() in ("onnx", "tflite"):
        folders.append(os.path.normpath(os.path.join(folder, os.pardir)))

    def find(name: str) -> str | None:
        return next(filter(os.path.isfile, (os.path.join(each, name) for each in folders)), None)

    config, processor = find("config.json"), find("preprocessor_config.json")
    sidecar = Sidecar([path for path in (processor, config) if path])
    if config:
        try:
            table = _load(config)
        except (OSError, ValueError, RecursionError):
            table = {}  # Many programs use that name, so the file need not be the model's.
        sidecar.labels = _labels(table)
        if "model_type" in table:
            sidecar.metadata["model_type"] = str(table["model_type"])
        timm = table.get("pretrained_cfg", table if "architecture" in table else {})
        if isinstance(timm, dict) and "input_size" in timm:
            sidecar.settings = _settings(config, lambda: timm, _timm_normalisation, _timm_resize)
    if processor and not sidecar.settings:
        sidecar.settings = _settings(
            processor, lambda: _with_defaults(_load(processor)), _normalisation, _resize
        )
    return sidecar


def _load(path: str) -> dict[str, Any]:
    with open(path, "rb") as file:
        raw = file.read(_FILE_MAX + 1)
    if len(raw) > _FILE_MAX:
        raise ValueError("it is larger than 16 MiB")
    if not isinstance(table := json.loads(decode_text(raw)), dict):
        raise ValueError("it is no JSON object")
    return table


def _settings(
    path: str,
    load: Callable[[], dict[str, Any]],
    normalisation: Callable[[dict[str, Any]], dict[str, Any]],
    resize: Callable[[dict[str, Any]], dict[str, Any]],
) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    unsupported = []
    for name, read in ("mean", normalisation), ("fit", resize):
        try:
            settings |= read(load())
        except KeyError as error:
            unsupported.append((name, f"{quoted(path)} does not state {error}"))
        except (OSError, ValueError, TypeError, ArithmeticError, RecursionError) as error:
            unsupported.append((name, f"{quoted(path)} can't be followed: {error}"))
    if (kind := settings.get("interpolation", "bilinear")) not in ("bilinear", "bicubic"):
        del settings["interpolation"]
        unsupported.append(("interpolation", f"{quoted(path)} asks for the filter {kind!r}"))
    return settings | {"unsupported": tuple(unsupported)}


def _labels(config: dict[str, Any]) -> tuple[str, ...]:
    names = from_metadata(json.dumps(config.get("id2label") or config.get("label_names")))
    # transformers writes these where a model has no names.
    return () if all(re.fullmatch(r"LABEL_\d+", name) for name in names) else names


def _timm_normalisation(config: dict[str, Any]) -> dict[str, Any]:
    mean, std = (config.get(key) or _IMAGENET[f"image_{key}"] for key in ("mean", "std"))
    return {"mean": mean, "std": std, "bgr": False}


def _timm_resize(config: dict[str, Any]) -> dict[str, Any]:
    """As timm's `transforms_imagenet_eval`."""
    _, height, width = config["input_size"]
    mode = config.get("crop_mode") or "center"
    if mode not in ("center", "squash"):
        raise ValueError(f"it asks for the crop mode {mode!r}")
    side = min(width, height)
    return {
        "size": (width, height),
        "fit": "crop" if mode == "center" else "stretch",
        "crop_pct": side / math.floor(side / (config.get("crop_pct") or 0.875)),
        "interpolation": config.get("interpolation") or "bicubic",
        "antialias": True,
    }


def _with_defaults(config: dict[str, Any]) -> dict[str, Any]:
    name = str(config.get("image_processor_type") or config.get("feature_extractor_type") or "")
    kind = re.sub("(imageprocessor|featureextractor).*", "", name.lower())
    stated = {key: value for key, value in config.items() if value is not None}
    if kind == "rtdetr":
        stated.setdefault("size", {"height": 640, "width": 640})
    return _PROCESSORS.get(kind, {}) | stated | {"kind": kind}


def _normalisation(config: dict[str, Any]) -> dict[str, Any]:
    """Restate `(pixel * rescale_factor - mean) / std` for pixels in 0 to 1."""
    mean, std = [0.0] * 3, [1.0] * 3
    if config.get("do_normalize", True) and config["kind"] != "mobilevit":
        mean, std = (_three(config[key]) for key in ("image_mean", "image_std"))
    gain = 255.0
    if config.get("do_rescale", True):
        gain = 255 * config.get("rescale_factor", 1 / 255)
        if config.get("rescale_offset"):  # Rescaling then also subtracts 1.
            mean = [value + 1 for value in mean]
    if config.get("include_top"):  # EfficientNet divides by std a second time.
        std = [a * b for a, b in zip(std, _three(config["image_std"]), strict=True)]
    mean, std = ([round(value / gain, 12) for value in values] for values in (mean, std))
    return {"mean": mean, "std": std, "bgr": bool(config.get("do_flip_channel_order"))}


def _resize(config: dict[str, Any]) -> dict[str, Any]:
    kind = config["kind"]
    for key in (*_UNSUPPORTED, *(() if kind in _BATCH_PADDERS else ("do_pad",))):
        if config.get(key):
            raise ValueError(f"it sets {key}")
    if not config.get("do_resize", True):
        raise ValueError("it turns resizing off")
    if kind not in _PROCESSORS and "size" not in config:
        return {}
    size, crop = _size(config), None
    if config.get("do_center_crop", kind not in _PROCESSORS and "crop_size" in config):
        crop = config["crop_size"]
        crop = (crop["width"], crop["height"]) if isinstance(crop, dict) else (crop, crop)
    resample = config.get("resample", 2)
    filter_ = {"interpolation": _FILTERS.get(resample, resample), "antialias": True}

    # Three processors enlarge the size that they state before they crop.
    if kind == "convnext":
        side = size["shortest_edge"]
        if side >= 384:
            return filter_ | {"size": side, "fit": "stretch"}
        size, crop = {"shortest_edge": int(side / config["crop_pct"])}, (side, side)
    elif kind == "poolformer" and size.get("height") == size.get("width"):
        side = size.get("shortest_edge") or size["height"]
        size = {"shortest_edge": int(side / config["crop_pct"])}
    elif kind == "levit" and "shortest_edge" in size:
        size = {"shortest_edge": int(256 / 224 * size["shortest_edge"])}
    elif "crop_pct" in config:
        raise ValueError("it sets crop_pct, whose meaning depends on the processor")

    if size.keys() == {"height", "width"}:
        width, height = size["width"], size["height"]
        crop = crop or (width, height)
        if crop[0] <= width and crop[0] * height == crop[1] * width:
            return filter_ | {"size": crop, "fit": "stretch", "crop_pct": crop[0] / width}
    elif size.keys() == {"shortest_edge"} and crop:
        if crop[0] == crop[1] <= size["shortest_edge"]:
            crop_pct = crop[0] / size["shortest_edge"]
            return filter_ | {"size": crop, "fit": "crop", "crop_pct": crop_pct}
    elif "shortest_edge" in size and not crop:
        edges = size["shortest_edge"], size.get("longest_edge")
        # YOLOS rounds both sides down to whole patches.
        limits = *edges, 16 if kind == "yolos" else 1
        return filter_ | {"size": edges[0], "fit": "stretch", "size_from_frame": limits}
    raise ValueError(f"it resizes to {size}" + (f" and crops to {crop}" if crop else ""))


def _size(config: dict[str, Any]) -> dict[str, Any]:
    """As transformers' `get_size_dict`."""
    size = config.get("size") or config.get("square") or config.get("shortest")
    if isinstance(size, dict):
        return {key: value for key, value in size.items() if value is not None}
    if isinstance(size, list):
        height, width = size
        return {"height": height, "width": width}
    if "square" in config:
        return {"height": size, "width": size}
    if "shortest" not in config:
        raise ValueError("its size does not say which sides are meant")
    longest = {"longest_edge": config["max_size"]} if "max_size" in config else {}
    return {"shortest_edge": size, **longest}


def _three(values: Any) -> list[float]:
    numbers = list(map(float, values if isinstance(values, (list, tuple)) else [values]))
    return numbers * 3 if len(numbers) == 1 else numbers
