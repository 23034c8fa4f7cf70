"""Each limit in docs/limits.md: input at it works, and input past it is refused."""

import contextlib
import mmap
import re
import resource
from pathlib import Path

import numpy as np
import pytest
from support import media

import neatctl as neat
from neatctl.admin.config import parse_config
from neatctl.stages.results.labels import read_labels

PAGE = (Path(__file__).parents[2] / "docs/limits.md").read_text()
ROWS = re.findall(r"^\| (.+) \| ([\d,]+) \| `(\w+Error)` \|$", PAGE, re.M)
TABLE = b'[segments.a]\nsize = "1M"\n'


class Tries:
    """Each method does something with `n` of what its docstring names."""

    def __init__(self, stack, folder):
        self.keep, self.folder = stack.enter_context, folder
        self.segment = self.keep(neat.Segment.create("limits", "8M"))

    def segment_name(self, n):
        """Bytes in a segment's name"""
        with neat.Segment.create("x" * n, 1):
            assert neat.Segment.open("x" * n).name == "x" * n

    def engine_name(self, n):
        """Bytes in an engine's name"""
        assert neat.Segment.create("a", 1, engines=["x" * n + ":ro"]).engines == ("x" * n + ":ro",)

    def segment_size(self, n):
        """GiB in a segment"""
        # On a machine with the room, do not take it.
        self.keep(file_size_limit(1 << 20))
        with pytest.raises((neat.SegmentFullError, neat.BackendError), match=r"needs|reserve"):
            neat.Segment.create("a", (256 << 30) + n - 256)

    def tags(self, n):
        """Engine tags on a segment"""
        assert len(neat.Segment.create("a", 1, engines=map(str, range(n))).engines) == n

    def handles(self, n):
        """Open handles on a host segment"""
        for _ in range(n - 1):
            self.keep(neat.Segment.open("limits")).alloc(1)

    def pool(self, n):
        """Buffers in a pool"""
        segment = self.keep(neat.Segment.create("a", n * mmap.PAGESIZE))
        assert self.keep(segment.pool(n, nbytes=1)).available == n

    def axes(self, n):
        """Axes of a tensor"""
        tx, rx = self.ends()
        tx.send(self.segment.tensor((1,) * n, "uint8"))
        assert np.asarray(rx.recv(0)).ndim == n

    def side(self, n):
        """Pixels in a side of an image"""
        for width, height in ((n, 2), (2, n)):
            out = self.segment.tensor((1, 3, 2, 2), "uint8")
            neat.preprocess(self.segment.image(width, height, "NV12"), out)

    def tensor_side(self, n):
        """Pixels in a side of the tensor that `preprocess` fills"""
        neat.preprocess(
            self.segment.image(2, 2, "NV12"), self.segment.tensor((1, 3, 2, n), "uint8")
        )

    def tile_side(self, n):
        """Pixels in a side of its tiles"""
        out = self.segment.tensor((1, 3, 2, 2), "uint8", tile=(1, n))
        neat.preprocess(self.segment.image(2, 2, "NV12"), out)

    def stride(self, n):
        """Bytes in a stride of an image"""
        assert self.segment.alloc(1).image(1, 1, "GRAY8", [n]).image.strides == (n,)

    def ends(self, name="a", depth=16):
        subscriber = self.keep(neat.Channel.subscriber(name))
        return self.keep(neat.Channel.publisher(name, depth=depth)), subscriber

    def channel_name(self, n):
        """Bytes in a channel's name"""
        assert self.ends("x" * n)[0].subscribers == 1

    def subscribers(self, n):
        """Subscribers on a channel"""
        tx = self.keep(neat.Channel.publisher("a"))
        ends = [self.keep(neat.Channel.subscriber("a", "latest")) for _ in range(n)]
        tx.wait_for_subscribers(n, 60)
        tx.send(self.segment.alloc(1), "all")
        assert [rx.recv(0).meta for rx in ends] == ["all"] * n

    def depth(self, n):
        """Items in a subscriber's queue, or `depth`"""
        tx, rx = self.ends(depth=n)
        for number in range(n):
            tx.send(self.segment.alloc(1), number, timeout=60)
        assert [item.meta for item in iter(rx.try_recv, None)] == list(range(n))

    def loans(self, n):
        """Buffers that a subscriber holds, or that wait for it"""
        tx, rx = self.ends()
        for _ in range(n):
            tx.send(self.segment.alloc(1), timeout=0)
            self.keep(rx.recv(0))

    def meta(self, n):
        """Bytes of JSON in `meta`"""
        tx, rx = self.ends()
        tx.send(self.segment.alloc(1), "x" * (n - 2))
        assert rx.recv(0).meta == "x" * (n - 2)

    def run(self, *stages, **options):
        assert len([*neat.Pipeline(media.Arrays([np.zeros(1)]), *stages, **options)]) == 1

    def stages(self, n):
        """Stages in a pipeline"""
        self.run(*(media.Custom() for _ in range(n - 1)))

    def nesting(self, n):
        """Depth of nested branches"""
        part = media.Custom()
        for _ in range(n):
            part = neat.Parallel(a=part)
        self.run(part)

    def queue(self, n):
        """Samples between two stages, or `queue_size`"""
        self.run(media.Custom(), queue_size=n)

    def holds(self, n):
        """Samples that a stage keeps, or `holds`"""
        self.run(media.Custom(holds=n))

    def streams(self, n):
        """Streams in a `Merge`"""
        neat.Merge(**{f"s{i}": media.Pictures([]) for i in range(n)})

    def batch(self, n):
        """Samples in a batch"""
        assert neat.MemoryContract(reads=["tensors"], batch=n).batch == n

    def model_side(self, n):
        """Pixels in a side of a model's input"""
        pictures = media.Pictures([media.solid(media.RED)])
        (sample,) = neat.Pipeline(pictures, neat.Preprocess(size=(n, 1)))
        assert sample.tensors[0].shape == (1, 3, 1, n)

    def threads(self, n):
        """Threads of one stage, or of `preprocess`"""
        out = self.segment.tensor((1, 3, 512, 512), "uint8")
        neat.preprocess(self.segment.image(64, 64, "NV12"), out, threads=n)

    def labels(self, n):
        """MiB in a labels file"""
        (self.folder / "labels").write_bytes(b"x" * ((16 << 20) + n - 16))
        assert len(read_labels(self.folder / "labels")) == 1

    def config(self, n):
        """KiB in `segments.toml`"""
        assert parse_config(TABLE.ljust((64 << 10) + n - 64, b"\n")).segments

    def config_line(self, n):
        """Characters in a line of `segments.toml`"""
        assert parse_config(TABLE + b"#" * n + b"\n").segments


TRIES = {method.__doc__: method for method in vars(Tries).values() if callable(method)}
TRIES.pop(None)


@contextlib.contextmanager
def file_size_limit(nbytes):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (nbytes, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_each_limit_on_the_page_is_tried(record_property):
    assert sorted(what for what, _, _ in ROWS) == sorted(TRIES)
    record_property("Limits", f"{len(ROWS)}, each at the limit and one past it")


@pytest.mark.parametrize(("what", "limit", "error"), ROWS, ids=[row[0] for row in ROWS])
def test_limit(what, limit, error, tmp_path):
    number = int(limit.replace(",", ""))
    with contextlib.ExitStack() as stack:
        TRIES[what](Tries(stack, tmp_path), number)
    refusal = pytest.raises(getattr(neat, error), match=rf"\b({number}|{limit})\b")
    with contextlib.ExitStack() as stack, refusal:
        TRIES[what](Tries(stack, tmp_path), number + 1)


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    "call",
    [
        lambda segment: segment.tensor(range(1, 10**15), "uint8"),
        lambda segment: segment.tensor(1, "uint8", strides=range(10**15)),
        lambda segment: segment.image(2, 2, "NV12", strides=range(10**15)),
        lambda segment: segment.pool(10**15, nbytes=1),
        lambda segment: read_labels("/dev/zero"),
    ],
    ids=["shape", "strides", "planes", "pool", "labels"],
)
def test_input_far_past_a_limit_is_not_read_to_its_end(segment, call):
    with pytest.raises(neat.InvalidArgumentError):
        call(segment)
