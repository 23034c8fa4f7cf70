"""ForEach, and the Chain that it is made of."""

import contextlib

import numpy as np
import pytest
from support import detectors, media

import neatctl as neat

COLOURS = media.RED, media.GREEN, media.BLUE
NAMES = "red", "green", "blue"
STRIPES = np.hstack([media.solid(COLOURS[i % 3], 10, 40) for i in range(20)])


def stripes(count):
    return [
        neat.Detection(i % 2, ("Car", "bus")[i % 2], 0.9, (10 * i + 1.5, -3, 10 * i + 8, 30))
        for i in range(count)
    ]


def pipeline(counts, *stages, **options):
    def detect(sample, _):
        sample.detections = stripes(counts[sample.index])

    source = media.Pictures([STRIPES] * len(counts))
    return neat.Pipeline(source, media.Custom(detect), *stages, **options)


class Counted(neat.Model):
    def open(self):
        super().open()
        self.batches = []

    def process(self, sample, outputs):
        self.batches.append(sample.tensors[0].shape[0])
        super().process(sample, outputs)


def means(path, batch, *more, shape=None):
    """Scores each colour by its mean."""
    nodes = [("ReduceMean", "x", "m" if more else "y", {"axes": [2, 3], "keepdims": 0}), *more]
    ports = {"x": ("float32", (batch, 3, 8, 8))}, {"y": ("float32", shape or (batch, 3))}
    return Counted(media.model(path / "m.onnx", nodes, *ports, {"row": np.int64([1, 3])}))


def classify(model, **options):
    stages = neat.Preprocess(mean=0, std=1), model, neat.Postprocess(labels=NAMES)
    return neat.ForEach(*stages, **options)


def answers(sample):
    return [found.result and found.result.top[0].label for found in sample.detections]


@pytest.mark.parametrize(
    ("batch", "runs"), [("n", [3, 8, 8, 3, 1]), (4, [4] * 7), (1, [1] * 23)], ids=str
)
def test_each_detection_gets_its_own_answer_in_batches(tmp_path, batch, runs):
    model, counts = means(tmp_path, batch), [3, 0, 19, 1]
    with neat.zero_copy():
        samples = list(pipeline(counts, classify(model), policy=neat.ConversionPolicy.STRICT))
    assert model.batches == runs
    assert list(map(answers, samples)) == [[NAMES[i % 3] for i in range(n)] for n in counts]
    for index, found in enumerate(samples[2].detections):
        assert np.allclose(found.result.tensors["y"], [np.divide(COLOURS[index % 3], 255)])
        assert np.allclose(found.result.affine.to_source([(8, 8)]), [found.box[2:]])
        assert (found.result.index, found.result.frame) == (2, None)
    assert samples[0].answers()["detections"][1]["result"]["top"][0]["label"] == "green"


@pytest.mark.parametrize(
    ("node", "shape"),
    [(("Reshape", "m row", "y"), (1, 3)), (("ReduceMax", "m", "y", {"axes": [0]}), (1, 3))],
)
def test_a_model_that_only_claims_an_open_batch_runs_one_at_a_time(tmp_path, node, shape):
    model = means(tmp_path, "n", node, shape=shape)
    assert answers(*pipeline([3], classify(model))) == list(NAMES)
    assert model.batches == [1, 1, 1]


def test_labels_and_limit_choose_and_an_empty_box_is_left_out(tmp_path):
    def spoil(sample, _):
        sample.detections[0].box = -9, 0, -1, 9

    for labels in "car", [0], ["CAR", "boat"]:
        each = classify(means(tmp_path, "n"), labels=labels, limit=2)
        (sample,) = pipeline([7], media.Custom(spoil), each)
        assert answers(sample) == [None, None, "blue", None, "green", None, None]


def test_no_detections_cost_no_memory_and_pools_stay_as_planned(tmp_path):
    sizes = []
    with pipeline([0] * 12 + [5] * 60, classify(means(tmp_path, 2), limit=5)) as pipe:
        planned = pipe.plan().memory
        for _ in pipe:
            sizes.append(sum(segment.size for segment in neat.segments()))
    assert (sizes[0], max(sizes)) == (0, planned)


def test_results_that_are_kept_for_ever_meet_a_limit(tmp_path):
    kept = []
    with pytest.raises(neat.SegmentFullError, match="Keep only the results that you need"):
        kept.extend(
            s.detections for s in pipeline([1] * 600, classify(means(tmp_path, 1), limit=1))
        )
    assert 512 < len(kept) < 530


def test_the_plan_shows_the_inner_stages_and_their_copies(tmp_path):
    def build(**options):
        halves = media.Custom(reads=["tensors"], expects=[neat.TensorSpec((1, 3), "float16")])
        each = neat.ForEach(neat.Preprocess(mean=0, std=1), means(tmp_path, "n"), halves)
        return pipeline([3], each, neat.Annotate() if not options else media.Custom(), **options)

    with build() as pipe, neat.ConversionTraceCollector() as trace:
        plan = pipe.plan()
        list(pipe)
    stages = plan.to_dict()["stages"]
    inner = [f"ForEach/{name}" for name in ("Preprocess", "Counted", "input", "Custom")]
    assert [stage["name"] for stage in stages[2:]] == ["ForEach", *inner, "Annotate"]
    assert [stage["after"] for stage in stages[1:]] == [[index] for index in range(7)]
    assert all("ForEach/Counted" in text for text in (str(plan), plan.to_dot(), plan.to_svg()))
    assert plan.bytes_copied == STRIPES.nbytes + 6
    assert trace.bytes_copied == STRIPES.nbytes + 3 * 6
    with pytest.raises(neat.PlanError, match=r"STRICT .* ForEach/Custom"):
        build(policy=neat.ConversionPolicy.STRICT).plan()


def test_a_detector_inside_gives_boxes_in_the_frame_and_foreach_nests(tmp_path):
    def detect(sample, _):
        sample.detections = [neat.Detection(0, "car", 1, (64, 0, 128, 64))]

    finder = neat.Model(detectors.red_finder(tmp_path / "f.onnx", "yolov8"))
    inner = (
        neat.Preprocess(preset="yolo"),
        finder,
        neat.Postprocess(),
        classify(means(tmp_path, "n")),
    )
    source = media.Pictures([detectors.scene((80, 10, 100, 30))])
    (sample,) = neat.Pipeline(source, media.Custom(detect), neat.ForEach(*inner))
    (plate,) = sample.detections[0].result.detections
    assert plate.box == pytest.approx((80, 10, 100, 30), abs=0.5)
    assert plate.result.top[0].label == "red"


def test_a_stage_of_the_users_own_is_opened_fed_and_closed():
    def measure(sample, _):
        sample.meta["colour"] = int(np.asarray(sample.tensors[0]).mean((0, 2, 3)).argmax())
        assert sample.index == 0

    own = media.Custom(measure)
    samples = pipeline([4, 1], neat.ForEach(neat.Preprocess(size=4), own)).run()
    assert [found.result.meta["colour"] for found in next(samples).detections] == [0, 1, 2, 0]
    with pytest.raises(AssertionError):
        next(samples)
    assert own.events == ["open", "close"]


@pytest.mark.parametrize("fails", [False, True])
def test_a_stage_inside_learns_whether_the_stream_was_whole(fails):
    def check(sample, _):
        if fails and sample.index:
            raise KeyError

    inner = media.Custom()
    inner.end_of_stream = lambda: inner.events.append("end")
    pipe = pipeline([1, 1], media.Custom(check), neat.ForEach(neat.Preprocess(size=8), inner))
    with contextlib.suppress(KeyError):
        list(pipe)
    assert inner.events == (["open", "close"] if fails else ["open", "end", "close"])


def test_what_can_not_work_is_refused(tmp_path):
    model, pre = (
        means(tmp_path, 4, ("ReduceMax", "m", "y", {"axes": [0]}), shape=(1, 3)),
        neat.Preprocess,
    )
    for stages in (), (model,), (pre(), model, pre()):
        with pytest.raises(neat.InvalidArgumentError, match="one Preprocess"):
            neat.ForEach(*stages)
    for options in {"labels": []}, {"labels": 1.5}, {"limit": 0}:
        with pytest.raises(neat.InvalidArgumentError, match=next(iter(options))):
            neat.ForEach(pre(), **options)
    with pytest.raises(neat.PlanError, match="first axis of 4"):
        pipeline([1], classify(model)).plan()
    shared = pre(size=8)
    with pytest.raises(neat.BusyError, match="stages of its own"):
        pipeline([1], shared, neat.ForEach(shared)).plan()
