import itertools
import threading

import numpy as np
import pytest
from support import media

import neatctl as neat


def numbered(count=None, start=0, size=lambda _: 8):
    numbers = itertools.islice(itertools.count(), count)
    return media.Pictures(media.solid(start + n % 100, size(n), size(n)) for n in numbers)


def level(tensor):
    with tensor.map(neat.MapMode.READ) as mapping:
        return int((mapping.planes[0] if tensor.image else mapping.array).max())


def test_two_models_and_a_tap_share_one_frame(clip, colours, tmp_path):
    small = media.classifier(tmp_path / "s.onnx", (1, 3, 8, 8), names=["b", "g", "r"])
    pipe = neat.Pipeline(
        neat.VideoFile(clip),
        neat.Parallel(
            big=[neat.Preprocess(), neat.Model(colours), neat.Postprocess()],
            small=[neat.Preprocess(bgr=True), neat.Model(small), neat.Postprocess()],
            tap=media.Custom(lambda sample, _: sample.meta.update(frame=sample.frame)),
        ),
        max_held=0,
    )
    seen = []
    with neat.zero_copy():
        for sample in pipe:
            big, other, tap = sample.branches.values()
            seen.append((sample.top[0].label, other.top[0].label))
            assert sample.top is big.top
            assert sample.meta["frame"] is sample.frame
            assert sample.tensors.names == ("big.y", "small.y")
            assert other.tensors["y"] is sample.tensors["small.y"]
            assert (tap.frame, tap.tensors, tap.top) == (None, (), None)
    assert seen == [("red", "r")] * 4 + [("green", "g")] * 4 + [("blue", "b")] * 4


def test_branches_work_on_one_sample_at_the_same_time():
    together = threading.Barrier(3, timeout=20)
    branches = {name: media.Custom(lambda *_: together.wait()) for name in "abc"}
    assert len(list(neat.Pipeline(numbered(1), neat.Parallel(**branches)))) == 1


def test_two_sources_feed_one_model_and_the_shorter_ends_the_run(tmp_path):
    port = "uint8", (1, 3, 8, 8)
    model = media.model(
        tmp_path / "m.onnx", [("Sub", "b a", "y")], {"a": port, "b": port}, {"y": port}
    )
    pipe = neat.Pipeline(
        neat.Parallel(
            left=[numbered(20), neat.Preprocess()], right=[numbered(start=7), neat.Preprocess()]
        ),
        neat.Model(model),
        max_held=0,
    )
    seen = [(level(s.frame), level(s.branches["right"].frame), level(s.tensors[0])) for s in pipe]
    assert seen == [(n, n + 7, 7) for n in range(20)]


def test_either_source_may_change_its_size():
    sizes = {"a": lambda n: 8 + n // 3 * 2, "b": lambda n: 8 + n // 5 * 2}
    sources = {k: [numbered(20, size=f), media.Custom(in_place=True)] for k, f in sizes.items()}
    count = 0
    for sample in neat.Pipeline(neat.Parallel(**sources), queue_size=1):
        for name, branch in sample.branches.items():
            assert (branch.frame.image.width, level(branch.frame)) == (sizes[name](count), count)
        count += 1
    assert count == 20


@pytest.mark.parametrize("where", ["samples", "process", "branch"])
def test_an_error_in_one_branch_comes_after_the_frames_before_it(where):
    def check(index, here):
        if index == 4 and here == where:
            raise KeyError("mine")

    class Failing(neat.Source):
        def samples(self):
            for index, sample in enumerate(numbered().samples()):
                check(index, "samples")
                yield sample

        def process(self, sample, outputs):
            check(sample.index, "process")
            super().process(sample, outputs)

    stage, got = media.Custom(lambda sample, _: check(sample.index, "branch")), []
    pipe = neat.Pipeline(neat.Parallel(a=numbered(), b=[Failing(), stage]), queue_size=1)
    with pytest.raises(KeyError, match="mine"):
        got.extend(sample.index for sample in pipe)
    assert (got, stage.events) == ([0, 1, 2, 3], ["open", "close"])


def test_leaving_the_loop_frees_sources_that_wait_for_each_other():
    wake = threading.Event()
    slow = media.Pictures(media.solid(n) for n in range(9) if n < 2 or wake.wait())
    slow.interrupt = wake.set
    assert next(iter(neat.Pipeline(neat.Parallel(a=numbered(), b=slow)))).index == 0


def test_a_source_that_ends_interrupts_one_that_is_stalled():
    wake = threading.Event()
    stalled = media.Pictures(media.solid(n) for n in range(9) if n < 2 or not wake.wait())
    stalled.interrupt = wake.set
    assert len(list(neat.Pipeline(neat.Parallel(a=numbered(2), b=stalled)))) == 2


def test_models_share_a_preprocess_only_if_they_want_the_same(tmp_path):
    plain = media.identity(tmp_path / "a.onnx")
    centred = media.identity(tmp_path / "b.onnx", neat={"input": {"mean": 0.5}})

    def lowest(*b):
        both = neat.Parallel(a=neat.Model(plain), b=b)
        (sample,) = neat.Pipeline(numbered(1), neat.Preprocess(), both)
        return [np.asarray(tensor).min() for tensor in sample.tensors]

    assert lowest(neat.Model(plain)) == [0, 0]
    assert lowest(neat.Preprocess(), neat.Model(centred)) == [0, -0.5]
    with pytest.raises(neat.PlanError, match=r"differ in mean\. Give each branch"):
        lowest(neat.Model(centred))


def test_what_a_stage_holds_is_not_changed_by_a_later_one():
    kept = []
    keep = media.Custom(lambda sample, _: kept.append(sample.tensors[0]), holds=3)
    paint = media.Custom(
        lambda s, _: np.asarray(s.tensors[0]).fill(9), reads="tensors", in_place=True
    )
    pipe = neat.Pipeline(numbered(3), neat.Preprocess(size=8, dtype="uint8"), keep, paint)
    assert "keeps samples" in pipe.plan().conversions[0].reason
    assert pipe.plan().conversions[0].kind is neat.ConversionKind.TRANSFER
    assert [level(sample.tensors[0]) for sample in pipe] == [9] * 3
    assert list(map(level, kept)) == [0, 1, 2]


def test_a_change_in_place_stays_in_its_branch():
    def paint(sample, _):
        np.asarray(sample.tensors[0])[:] = 200

    look = media.Custom(lambda sample, _: sample.meta.update(saw=level(sample.tensors[0])))
    painter = media.Custom(paint, reads="tensors", in_place=True)
    painter.name = "Paint"
    pipe = neat.Pipeline(
        numbered(9),
        neat.Preprocess(size=8, dtype="uint8"),
        neat.Parallel(a=painter, b=neat.Parallel(inner=look)),
    )
    (transfer,) = pipe.plan().conversions
    assert transfer.kind is neat.ConversionKind.TRANSFER
    assert transfer.clash == (
        "a/Paint works in place",
        "b/inner/Custom needs the same bytes unchanged",
    )
    seen = [(sample.meta["saw"], level(sample.tensors["a.0"])) for sample in pipe]
    assert seen == [(n, 200) for n in range(9)]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: neat.Parallel(media.Custom()), "name each branch"),
        (lambda: neat.Parallel(a=[]), "has no stage"),
        (lambda: neat.Parallel(**{"a.b": media.Custom()}), "letters and digits"),
        (lambda: neat.Pipeline(neat.Parallel(a=numbered(), b=media.Custom())), "starts with a"),
        (lambda: neat.Pipeline(numbered(), neat.Parallel(a=numbered())), "must come first"),
        (lambda: neat.Pipeline(numbered(), *(media.Custom() for _ in range(1024))), "at most 1024"),
        (lambda: neat.MemoryContract(stride=48), "power of two"),
        (lambda: neat.MemoryContract(alignment=1 << 30), "alignment"),
        (lambda: neat.MemoryContract(stride=64, dense=True), "can't go with dense"),
        (lambda: neat.MemoryContract(writes=[(1, 2)]), "TensorSpecs"),
    ],
)
def test_what_makes_no_sense_is_refused(build, message):
    with pytest.raises(neat.InvalidArgumentError, match=message):
        build()


def test_many_cheap_branches_share_few_threads():
    branches = {f"b{number}": media.Custom() for number in range(500)}
    pipe = neat.Pipeline(media.Pictures([media.solid(0, 8, 8)] * 5), neat.Parallel(**branches))
    assert max(threading.active_count() for _ in pipe) < 250


def test_branches_that_wait_for_each_other_all_get_a_thread():
    together = threading.Barrier(40, timeout=30)
    branches = {f"b{n}": media.Custom(lambda *_: together.wait()) for n in range(40)}
    pipe = neat.Pipeline(media.Pictures([media.solid(0, 8, 8)] * 3), neat.Parallel(**branches))
    assert len(list(pipe)) == 3
