"""Images: folders as people have them."""

import json
import os

import pytest
from PIL import Image
from support import media
from support.commands import call, refusal

import neatctl as neat

NAMES = ["IMG_1.JPG", "a [1].png", "frame2.png", "frame10.jpg", "trip/é.webp", "z.gif"]


@pytest.fixture
def photos(tmp_path):
    folder = tmp_path / "photos"
    for index, name in enumerate([*NAMES, ".hidden.png", ".cache/a.png", "@eaDir/thumb.jpg"]):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(media.solid(media.RED, 40 + index, 90 - index)).save(folder / name)
    for name in "._IMG_1.JPG", "Thumbs.db", "notes.txt", "clip.mp4":
        (folder / name).write_text("no picture")
    (folder / "trip/loop").symlink_to(folder)
    return folder


def read(folder, source):
    return [os.path.relpath(sample.meta["path"], folder) for sample in neat.Pipeline(source)]


def test_a_folder_a_glob_and_a_list(photos):
    assert read(photos, neat.Images(photos)) == NAMES
    assert neat.Images(f"{photos}/", recursive=False).length == len(NAMES) - 1
    assert read(photos, neat.Images(photos / "*.jpg")) == ["IMG_1.JPG", "frame10.jpg"]
    listed = ["z.gif", ".hidden.png", "a [1].png", "z.gif"]
    assert read(photos, neat.Images(photos / name for name in listed)) == listed


def test_mixed_sizes_share_one_set_of_pools(photos, colours):
    with neat.zero_copy():
        seen = [
            (sample.frame.image.width, sample.top[0].label, sample.tensors[0].segment.name)
            for sample in media.standard(neat.Images(photos), colours)
        ]
    assert seen == [(40 + index, "red", seen[0][2]) for index in range(len(NAMES))]


def test_mixed_sizes_need_one_plan_even_with_foreach(photos, colours):
    def detect(sample, _):
        width = sample.frame.image.width
        sample.detections = [neat.Detection(0, "edge", 1, (width - 1, 0, width, 9))]

    each = neat.ForEach(neat.Preprocess(), neat.Model(colours), neat.Postprocess())
    pipe = neat.Pipeline(neat.Images(photos), media.Custom(detect, any_frame=True), each)
    first = pipe.plan()
    seen = [(s.detections[0].result.top[0].label, pipe.plan() is first) for s in pipe]
    assert seen == [("red", True)] * len(NAMES)


def test_mixed_sizes_can_be_drawn_on_and_written(photos, colours, tmp_path):
    model = neat.Preprocess(), neat.Model(colours), neat.Postprocess()
    out = neat.Annotate(), neat.VideoWriter(tmp_path / "out.mp4")
    widths = [
        sample.frame.image.width for sample in neat.Pipeline(neat.Images(photos), *model, *out)
    ]
    assert widths == list(range(40, 40 + len(NAMES)))


def test_a_damaged_picture_costs_only_itself_and_is_reported(photos):
    os.truncate(photos / "IMG_1.JPG", 300)
    (photos / "b.png").write_text("<html>")
    (photos / "c.png").touch()
    (photos / "d.png").symlink_to("gone")
    os.mkfifo(photos / "e.png")
    samples = []
    with (
        pytest.warns(RuntimeWarning) as warned,
        pytest.raises(neat.SourceError, match=r"5 of 10 pictures .*IMG_1.JPG' is damaged"),
    ):
        samples.extend(neat.Pipeline(neat.Images(photos)))
    assert len(samples) == len(warned) == 5
    failed = {}
    assert read(photos, neat.Images(photos, on_error=failed.setdefault)) == NAMES[1:]
    assert [os.path.basename(path)[0] for path in failed] == list("Ibcde")


def test_nothing_to_read_is_refused_at_once(tmp_path):
    for paths, message in [
        (tmp_path, "has no pictures"),
        (tmp_path / "*.png", "matches no pictures"),
        (tmp_path / "typo", "no such file"),
        ([], "empty"),
    ]:
        with pytest.raises(neat.SourceError, match=message):
            neat.Images(paths)


def test_the_command_takes_a_folder(photos, colours):
    lines = call("run", photos, "-m", colours, "-o", "-").stdout.splitlines()
    assert [json.loads(line)["meta"]["path"] for line in lines] == [str(photos / n) for n in NAMES]
    assert "overwrite" in refusal("run", photos, "-m", colours, "-o", photos / "z.gif", status=2)
