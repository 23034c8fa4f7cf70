"""A model gets the picture that its own description asks for. Pillow is the reference."""

import json

import numpy as np
import pytest
from PIL import Image
from support import media

import neatctl as neat

OPEN = ("n", 3, "h", "w")
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CLIP = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
HALVES = 0.5, 0.5
BILINEAR, BICUBIC = Image.Resampling.BILINEAR, Image.Resampling.BICUBIC
# Smooth enough that Pillow's rounding between its passes does not matter.
PICTURE = Image.fromarray(media.noise(1, 30, 20)[0] // 2 + 64).resize((150, 100), BICUBIC)


def run(path, **options):
    source = media.Pictures([np.asarray(PICTURE)])
    (sample,) = neat.Pipeline(source, neat.Preprocess(**options), neat.Model(path))
    return np.array(sample.tensors[0])[0].transpose(1, 2, 0)


def reference(resized, crop, resample, mean, std):
    left, top = ((whole - part) // 2 for whole, part in zip(resized, crop, strict=True))
    picture = PICTURE.resize(resized, resample).crop((left, top, left + crop[0], top + crop[1]))
    return (np.asarray(picture) / 255 - mean) / std


def close(got, want, std):
    """Bilinear sampling repeats the picture's edge, where Pillow leaves those taps out."""
    return got.shape == want.shape and np.abs((got - want) * std * 255)[1:-1, 1:-1].max() < 1.6


def beside(folder, name, config, shape=OPEN, **metadata):
    (folder / name).write_text(json.dumps(config))
    return media.identity(folder / "model.onnx", shape, bare=True, **metadata)


def processor(folder, kind, shape=OPEN, **config):
    key = "feature_extractor_type" if "Feature" in kind else "image_processor_type"
    return beside(folder, "preprocessor_config.json", {key: kind, **config}, shape)


@pytest.mark.parametrize(
    ("kind", "config", "expected"),
    [
        ("ViTFeatureExtractor", {"size": 32}, ((32, 32), (32, 32), BILINEAR, *HALVES)),
        (
            "CLIPImageProcessor",
            {"size": 40, "crop_size": 32},
            ((60, 40), (32, 32), BICUBIC, *CLIP),
        ),
        (
            "ConvNextFeatureExtractor",
            {"size": 42, "crop_pct": 0.875, "resample": 3},
            ((72, 48), (42, 42), BICUBIC, *HALVES),
        ),
        ("ConvNextImageProcessor", {}, ((384, 384), (384, 384), BILINEAR, *HALVES)),
        (
            "DeiTImageProcessorFast",
            {"size": {"height": 48, "width": 48}, "crop_size": {"height": 40, "width": 40}},
            ((48, 48), (40, 40), BICUBIC, *HALVES),
        ),
        (
            "DetrImageProcessor",
            {"size": {"shortest_edge": 40, "longest_edge": 100}, "do_pad": True},
            ((60, 40), (60, 40), BILINEAR, *IMAGENET),
        ),
        (
            "DetrFeatureExtractor",
            {"size": 80, "max_size": 90},
            ((90, 60), (90, 60), BILINEAR, *IMAGENET),
        ),
        (
            "RTDetrImageProcessor",
            {"size": {"height": 24, "width": 32}, "image_mean": IMAGENET[0]},
            ((32, 24), (32, 24), BILINEAR, 0, 1),
        ),
        (
            "NewImageProcessor",
            {"size": [24, 32], "do_rescale": False, "image_mean": 127.5, "image_std": 51},
            ((32, 24), (32, 24), BILINEAR, 0.5, 0.2),
        ),
    ],
)
def test_a_processor_with_the_defaults_of_its_type(tmp_path, kind, config, expected):
    assert close(run(processor(tmp_path, kind, **config)), reference(*expected), expected[-1])


def test_mobilevit_takes_bgr(tmp_path):
    got = run(processor(tmp_path, "MobileViTImageProcessor", size=40, crop_size=32))
    assert close(got[..., ::-1], reference((60, 40), (32, 32), BILINEAR, 0, 1), 1)


@pytest.mark.parametrize(("mode", "resized"), [("center", (72, 48)), ("squash", (48, 48))])
def test_timm(tmp_path, mode, resized):
    config = {"input_size": [3, 44, 44], "crop_pct": 0.9, "crop_mode": mode, "std": [0.2] * 3}
    path = beside(tmp_path, "config.json", {"architecture": "net", "pretrained_cfg": config})
    assert close(run(path), reference(resized, (44, 44), BICUBIC, IMAGENET[0], 0.2), 0.2)


def test_an_export_in_its_subfolder_has_the_repositorys_settings_and_labels(tmp_path):
    processor(tmp_path, "ViTImageProcessor")
    config = {"id2label": dict(enumerate("rgb")), "model_type": "vit"}
    (tmp_path / "config.json").write_text(json.dumps(config), "utf-16")
    for folder in "onnx", "other":
        (tmp_path / folder).mkdir()
    path = media.classifier(tmp_path / "onnx/model.onnx", bare=True)
    pipe = media.standard(media.Pictures([media.solid(media.GREEN)]), path)
    assert pipe.plan().steps[2].contract.writes[0].metadata == {"model_type": "vit"}
    (sample,) = pipe
    assert sample.top[0].label == "g"
    names = "onnx/model.onnx", "preprocessor_config.json", "config.json"
    assert neat.Model(path).files == tuple(str(tmp_path / name) for name in names)
    with pytest.raises(neat.PlanError, match="--preset"):
        run(path.rename(tmp_path / "other/model.onnx"))


def test_arguments_then_preset_then_metadata_then_sidecar(tmp_path):
    def settings(**options):
        plan = media.standard(media.Pictures(media.noise(1)), path, **options).plan()
        shown = plan.steps[1].contract.settings
        return shown["mean"], shown["std"], shown["size"], shown.get("crop_pct")

    config = {"image_processor_type": "BitImageProcessor", "size": 40, "crop_size": 32}
    config |= {"image_mean": 0.1, "image_std": 0.2}
    path = beside(tmp_path, "preprocessor_config.json", config, neat={"input": {"mean": 0.3}})
    assert settings() == ("0.3", "0.2", "32x32", "0.8")
    assert settings(preset="yolo") == ("0", "1", "32x32", None)
    assert settings(std=0.4, size=16, crop_pct=0.5) == ("0.3", "0.4", "16x16", "0.5")


@pytest.mark.parametrize(
    ("kind", "config", "message", "way_out"),
    [
        ("ViTImageProcessor", {"resample": 1}, "lanczos", {"interpolation": "bicubic"}),
        ("ViTImageProcessor", {"do_resize": False}, "resizing off", {"fit": "crop"}),
        ("DPTImageProcessor", {"keep_aspect_ratio": True}, "keep_aspect_ratio", {"fit": "crop"}),
        ("BitImageProcessor", {"size": 8, "crop_size": 16}, "crops to", {"fit": "crop"}),
        ("NewImageProcessor", {"size": [8, 8]}, "image_mean", {"mean": 0, "std": 1}),
        ("NewImageProcessor", {"size": 8, "do_normalize": False}, "which sides", {"fit": "crop"}),
        ("ViTImageProcessor", {"image_std": [0, 0, 0]}, "above 0", {"preset": "yolo"}),
        ("ViTImageProcessor", {"image_mean": "grey"}, "grey", {"preset": "yolo"}),
    ],
)
def test_what_cannot_be_followed_is_refused_until_the_user_chooses(
    tmp_path, kind, config, message, way_out
):
    path = processor(tmp_path, kind, (1, 3, 8, 8), **config)
    with pytest.raises(neat.PlanError, match=f"{message}.*To choose for yourself"):
        run(path)
    assert run(path, **way_out).shape == (8, 8, 3)


@pytest.mark.parametrize("text", ["", "{", "[]", "[" * 100_000])
def test_a_broken_file_is_named(tmp_path, text):
    path = processor(tmp_path, "ViTImageProcessor")
    (tmp_path / "preprocessor_config.json").write_text(text)
    with pytest.raises(neat.PlanError, match=r"preprocessor_config.json' can't be followed"):
        run(path)


@pytest.mark.parametrize(
    ("task", "description", "fit"),
    [
        ("detect", "Ultralytics YOLO11n model", "letterbox"),
        ("detect", "Ultralytics rtdetr-l model", "stretch"),
        ("classify", "Ultralytics YOLO11n-cls model", "crop, antialiased"),
    ],
)
def test_ultralytics_metadata(tmp_path, task, description, fit):
    metadata = {"author": "Ultralytics", "task": task, "description": description}
    path = media.identity(tmp_path / "m.onnx", OPEN, bare=True, imgsz=[32, 64], **metadata)
    stages = media.Pictures(media.noise(1)), neat.Preprocess(), neat.Model(path)
    contract = neat.Pipeline(*stages).plan().steps[1].contract
    shown = [contract.settings[name] for name in ("size", "fit", "mean", "std")]
    assert (shown, contract.assumed) == (["64x32", fit, "0", "1"], ())
