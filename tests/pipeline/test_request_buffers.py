"""A source of the user's own that gets its buffers before its first frame."""

import numpy as np
import pytest
from support import media
from support.pages import examples

import neatctl as neat

PICTURE = neat.TensorSpec.picture(24, 8, "GRAY8")
STRICT = neat.ConversionPolicy.STRICT


def device(engine="dsp", **fields):
    return media.Custom(engine=engine, kind="device", cpu="none", **fields)


class Filler(neat.Source):
    """Fills frame number n with n, and leaves its pools to the run to close."""

    def __init__(self, *requests, count=3):
        self.requests, self.count, self.pools = requests or [neat.BufferRequest(PICTURE)], count, []

    def samples(self):
        for request in self.requests:
            self.pools.append(pool := self.request_buffers(request))
            for number in range(self.count):
                yield self.sample(pool.acquire(), number, request)

    def sample(self, tensor, number, request):
        with tensor.map(neat.MapMode.WRITE) as mapping:
            mapping.array[...] = number
        others = [neat.Tensor.borrow(np.zeros(s.shape, s.dtype)) for s in request.others]
        if tensor.image:
            return neat.Sample(tensor, tensors=others)
        return neat.Sample(tensors=[tensor, *others])


@pytest.fixture(autouse=True)
def no_segment_is_left(runtime_dir):
    yield
    assert neat.segments() == []


def test_the_pool_suits_the_writer_and_every_reader():
    writer = neat.MemoryContract(engine="isp", kind="device", cpu="explicit", stride=32)
    source = Filler(neat.BufferRequest(PICTURE, writer=writer))
    frames = [s.frame for s in neat.Pipeline(source, device(stride=64), policy=STRICT)]
    assert [(f.image.strides, int(f.map().planes[0][7, 23])) for f in frames] == [
        ((64,), n) for n in range(3)
    ]
    assert frames[0].segment.engines == ("isp", "dsp:ro")
    with pytest.raises(neat.ReleasedError):
        source.pools[0].acquire()


def test_tensors_go_to_the_segment_that_the_writer_names():
    spec, other = neat.TensorSpec((4, 4), "int16"), neat.TensorSpec((2,), "float32")
    request = neat.BufferRequest(spec, writer=neat.MemoryContract(segment="radar"), others=[other])
    with media.board("radar"):
        pipe = neat.Pipeline(Filler(request), media.Custom(expects=[spec, other]), policy=STRICT)
        assert [s.tensors[0].segment.name for s in pipe] == ["radar"] * 3


def test_a_new_format_gets_a_pool_for_the_same_readers():
    sizes = 24, 48
    source = Filler(*(neat.BufferRequest(neat.TensorSpec.picture(w, 8, "GRAY8")) for w in sizes))
    pipe = neat.Pipeline(source, device(), policy=STRICT)
    seen = [(s.frame.image.width, s.frame.segment.engines) for s in pipe]
    assert seen == [(width, ("dsp:ro",)) for width in sizes for _ in range(3)]


def test_several_sources_each_get_a_pool_for_their_own_readers():
    sources = neat.Parallel(a=[Filler(), device("dsp")], b=[Filler(), device("npu")])
    last = device("gpu", reads="branches")
    (sample,) = neat.Pipeline(sources, last, policy=STRICT).run(1)
    tags = {name: branch.frame.segment.engines for name, branch in sample.branches.items()}
    assert tags == {"a": ("dsp:ro", "gpu:ro"), "b": ("npu:ro", "gpu:ro")}


def test_one_source_cannot_swallow_anothers_failure():
    class Forgiving(neat.Source):
        def samples(self):
            with pytest.raises(neat.SourceError):
                self.reader_contracts(PICTURE)
            yield neat.Sample(neat.Tensor.borrow(media.solid(media.RED), "RGB"))

    class Broken(neat.Source):
        def samples(self):
            yield from ()
            raise neat.SourceError("no sensor")

    with pytest.raises(neat.SourceError, match="no sensor"):
        neat.Pipeline(neat.Parallel(a=Forgiving(), b=Broken())).plan()


def test_the_pool_grows_in_the_boards_segment_only_for_the_sources_own_needs():
    request = neat.BufferRequest(PICTURE, spare=0, max_spare=3)
    with media.board("nv12_decode"):
        with neat.Pipeline(source := Filler(request, count=40)) as pipe:
            pipe.plan()
            planned = source.pools[0].count
            kept = list(pipe)
        names = [sample.frame.segment.name for sample in kept]
        assert names.count("nv12_decode") == planned + 3
        assert [int(s.frame.map().planes[0][0, 0]) for s in kept] == list(range(40))
    with pytest.raises(neat.SegmentFullError, match=r"24x8 GRAY8 from Filler.*max_held from 2"):
        list(neat.Pipeline(Filler(request, count=40), max_held=2))


def test_asking_before_the_later_stages_are_open_is_refused():
    class Early(Filler):
        def open(self):
            self.request_buffers(neat.BufferRequest(PICTURE))

    with pytest.raises(neat.PlanError, match=r"Ask from samples\(\)"):
        neat.Pipeline(Early()).plan()


@pytest.mark.parametrize(
    "fields",
    [
        {"spec": (8, 8)},
        {"spec": neat.TensorSpec((None, 4))},
        {"nbytes": 0},
        {"spare": -1},
        {"writer": "isp"},
    ],
    ids=str,
)
def test_a_bad_request_is_refused_at_once(fields):
    with pytest.raises(neat.InvalidArgumentError):
        neat.BufferRequest(**{"spec": PICTURE} | fields)


def test_the_example_in_the_manual_runs(capsys):
    (example,) = examples("docs/sources.md")
    exec(example, {})
    assert capsys.readouterr().out.count("nv12_decode.") == 3


def test_the_segment_also_suits_the_stages_after_one_that_works_in_place():
    class Camera(neat.Source):
        def samples(self):
            writer = neat.MemoryContract(cpu="explicit")
            spec = neat.TensorSpec.picture(16, 8, "NV12")
            pool = self.request_buffers(neat.BufferRequest(spec, writer=writer))
            for _ in range(3):
                yield neat.Sample(pool.acquire())

    stages = media.Custom(cpu="explicit", in_place=True), media.Custom(cpu="direct")
    with neat.zero_copy():
        assert [s.frame.segment.cpu for s in neat.Pipeline(Camera(), *stages)] == ["direct"] * 3
