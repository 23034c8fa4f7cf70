"""Whatever neat parses, it either reads rightly or refuses with an error of its own."""

import contextlib
import json
import subprocess
import types
from fractions import Fraction

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from stress.effort import SEED, amount, examples
from stress.workers import FIXED_ADDRESSES

import neatctl as neat
from neatctl._native import ffi, lib
from neatctl.memory.views import encode_view
from neatctl.stages.results.labels import read_labels
from neatctl.stages.signature import Signature

COUNT = amount(150, 2000)
EDGES = st.builds(
    lambda bit, step, sign: sign * (2**bit + step),
    st.sampled_from([0, 7, 8, 14, 15, 31, 32, 62, 63, 64, 1100]),
    st.integers(-1, 1),
    st.sampled_from([1, 1, -1]),
)
NUMBERS = st.integers(0, 9) | EDGES | st.floats()
WORDS = st.sampled_from(["NCHW", "NHWC", "crop", "1", "123", "\ud800", "\x1b[2J", ""]) | st.text()
JSON = st.recursive(
    st.none() | st.booleans() | NUMBERS | WORDS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=5,
)


@pytest.fixture
def counted(record_property, request):
    """Suppresses neat's refusals, and counts them."""
    tally = [0, 0]

    @contextlib.contextmanager
    def attempt():
        tally[0] += 1
        try:
            yield
        except neat.NeatError:
            tally[1] += 1

    yield attempt
    assert 0 < tally[1] < tally[0]
    what = request.function.__name__.removeprefix("test_").replace("_", " ")
    record_property(f"Fuzzed {what}", f"{tally[0]:,}, {tally[1]:,} refused")


def test_layouts_views_and_configs_in_c(program, record_property):
    count = amount(100_000, 2_000_000)
    command = *FIXED_ADDRESSES, program("asan/parsers"), str(SEED), str(count)
    accepted = map(int, subprocess.check_output(command).split())
    for what, good in zip(("plane layouts", "views", "segment configs"), accepted, strict=True):
        assert 0 < good < count
        record_property(f"Fuzzed {what}, ASan and UBSan", f"{count:,}, {count - good:,} refused")


def test_sizes(counted):
    @examples(COUNT)
    @given(
        whole=st.integers(0, 2000) | EDGES.map(abs),
        digits=st.text("0123456789", max_size=25),
        power=st.integers(0, 6),
        suffix=st.sampled_from(["", "B", "iB", "b", "ibytes"]),
        gap=st.sampled_from(["", " ", "\xa0"]),
        junk=st.sampled_from([""] * 20 + ["_", "_b", "_e", "x", ".", "-", "\0", "٣", "\udc80"]),
    )
    @example(whole=1, digits="", power=0, suffix="", gap="", junk="_e")
    def check(whole, digits, power, suffix, gap, junk):
        unit = " KMGTPE"[power] + suffix if power else suffix.removeprefix("i")
        text = f"{whole:_}{'.' * bool(digits)}{digits}{junk}{gap}{unit}"
        exact = Fraction(f"{whole}.{digits}0") * 1024**power
        valid = not junk and (power or exact.denominator == 1)
        with counted():
            try:
                size = neat.parse_size(text)
            except neat.InvalidArgumentError:
                assert not valid or exact > 2**63
                raise
            assert valid
            assert abs(size - exact) <= max(1, 1024**power >> 48)

    check()


def touch(item):
    """Every element of every array must lie in the buffer."""
    buffer = item.buffer if isinstance(item, neat.Tensor) else item
    with item.map() as mapping:
        is_image = getattr(item, "image", None)
        for array in (mapping.array, *(mapping.planes if is_image else ())):
            reach = [(n - 1) * step for n, step in zip(array.shape, array.strides, strict=True)]
            first = array.__array_interface__["data"][0] - buffer.vaddr
            assert first + sum(each for each in reach if each < 0) >= 0
            assert first + sum(each for each in reach if each > 0) + array.itemsize <= buffer.nbytes


def test_tensor_descriptions(segment, counted):
    buffer, small = segment.alloc(4096), st.integers(1, 6)

    @examples(COUNT)
    @given(
        st.fixed_dictionaries(
            {
                "shape": st.lists(small, min_size=4, max_size=4),
                "dtype": st.sampled_from(["int8", "uint16", "float32"]),
            },
            optional={
                "strides": st.lists(st.integers(-99, 99) | EDGES, min_size=4, max_size=4),
                "offset": st.integers(0, 4096),
                "quant": st.tuples(NUMBERS, NUMBERS),
                "tile": st.tuples(small, small),
            },
        ),
        st.dictionaries(
            st.sampled_from(["shape", "dtype", "strides", "offset", "quant", "tile", "layout"]),
            JSON,
            max_size=1,
        ),
    )
    def check(good, junk):
        with counted():
            touch(buffer.tensor(**good | junk))

    check()


def test_image_descriptions(segment, counted):
    buffer, fields = segment.alloc(4096), ["width", "format", "strides", "offsets", "rotation"]
    per_plane = st.lists(st.integers(0, 99) | EDGES, min_size=1, max_size=3)

    @examples(COUNT)
    @given(
        st.fixed_dictionaries(
            {
                "width": st.integers(1, 70),
                "height": st.integers(1, 70),
                "format": st.sampled_from(["NV12", "I420", "P010", "YUYV", "RGB"]),
            },
            optional={"strides": per_plane, "offsets": per_plane},
        ),
        st.dictionaries(st.sampled_from([*fields, "matrix", "mirror"]), JSON, max_size=1),
    )
    def check(good, junk):
        with counted():
            touch(buffer.image(**good | junk))

    check()


def test_channel_messages(segment, counted):
    """A publisher in C may send any view that fits, and any bytes as the meta."""
    buffer = segment.alloc(4096)
    views = [
        encode_view(tensor._geometry)
        for tensor in (
            buffer.tensor((2, 3), "float32", (-12, 4), 100),
            buffer.tensor((1, 3, 5, 5), "int8", quant=(0.5, 1), tile=(2, 2)),
            buffer.image(8, 8, "NV12"),
        )
    ]
    arrays = {"shape": 7, "strides": 7, "untiled": 4}
    places = [ffi.offsetof("struct neat_view", a, i) for a, n in arrays.items() for i in range(n)]
    image = ffi.offsetof("struct neat_view", "image")
    places += [*range(0, 48, 4), *range(image - 16, len(views[0]), 4)]
    texts = st.sampled_from([b"|O", b"|V4", b"<U1", b"i2,i2", b"4u1", b"<M8[s]", b"NHWC", b"(,"])
    words = texts | (st.integers(0, 9) | EDGES).map(lambda n: (n % 2**64).to_bytes(8, "little"))

    @examples(COUNT)
    @given(
        st.sampled_from(views),
        st.lists(st.tuples(st.sampled_from(places), words, st.sampled_from([4, 8])), max_size=2),
        JSON.map(lambda value: json.dumps(value).encode()) | st.binary() | st.just(b"[" * 9999),
    )
    def check(view, changes, meta):
        spoiled = bytearray(view + bytes(8))
        for at, word, width in changes:
            spoiled[at : at + width] = word.ljust(8, b"\0")[:width]
        parts = (
            buffer._live(),
            ffi.from_buffer("struct neat_view *", spoiled),
            ffi.from_buffer(meta),
        )
        sent = ffi.new(
            "struct neat_message *", [ffi.sizeof("struct neat_message"), len(meta), *parts]
        )
        if lib.neat_publisher_send(tx._live(), sent, 10**10) == 0:
            with counted(), rx.recv(10) as item:
                touch(item)
                assert repr(item.meta) == repr(json.loads(meta) if meta else None)

    with neat.Channel.publisher("cam0") as tx, neat.Channel.subscriber("cam0") as rx:
        check()


def runtime_with(metadata, dims, dtype):
    inputs, outputs = ([neat.ModelPort(name, tuple(dims), dtype)] for name in "xy")
    return types.SimpleNamespace(inputs=inputs, outputs=outputs, metadata=metadata, padding=0)


def table(**good):
    """Some of these keys, of which one may have any value."""
    some = st.fixed_dictionaries({}, optional={key: st.just(each) for key, each in good.items()})
    return st.builds(dict.__or__, some, st.dictionaries(st.sampled_from([*good]), JSON, max_size=1))


LITERALS = (
    JSON.map(repr)
    | JSON.map(json.dumps)
    | st.text("[]{}(),:'\"\\019ej+-xb \n", max_size=12)
    | st.sampled_from(["9" * 400 + "+1j", "[0x" + "f" * 5000 + "]", "(" * 999, "-" * 9999 + "1"])
)


def test_model_metadata(counted):
    shared = {"layout": "NCHW", "scale": 0.5, "zero_point": 1}
    declared = st.fixed_dictionaries(
        {},
        optional={
            "input": table(size=[8, 8], mean=0.5, std=[1, 1, 1], bgr=True, pad=0, **shared)
            | table(size=8, tile=[4, 4], fit="crop", antialias=True),
            "outputs": (table(**shared) | table(shape=[1, 3, 8, 8], tile=[4, 4])).map(
                lambda output: {"y": output}
            ),
        },
    )
    texts = (declared | table(version=1, input={}, outputs={})).map(json.dumps)

    @examples(COUNT)
    @given(
        st.fixed_dictionaries({}, optional={"neat": texts, "names": LITERALS, "imgsz": LITERALS}),
        st.sampled_from([[1, 3, 8, 8], ["n", 3, "h", "w"], [1, 2, 2, 3, 4, 4]]),
        st.sampled_from(["int8", "float32"]),
    )
    def check(metadata, dims, dtype):
        with counted():
            runtime = runtime_with(metadata, dims, dtype)
            signature, (port,) = Signature("m.onnx", runtime), runtime.outputs
            shape = tuple(side if isinstance(side, int) else None for side in dims)
            spec = signature.output_spec(port, shape)
            "".join(spec.labels).encode()
            assert spec.storage_shape == shape
            assert port.fit(signature.input_contract().spec.storage_shape)

    check()


def test_label_files(tmp_path, counted):
    path = tmp_path / "labels"
    encodings = st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])

    @examples(COUNT)
    @given(st.binary() | st.builds(str.encode, LITERALS, encodings, st.just("replace")))
    @example(b'["\\ud800"]')
    @example(b"9" * 400 + b"+1j")
    def check(data):
        path.write_bytes(data)
        with counted():
            labels = read_labels(path)
            assert labels
            "".join(labels).encode()

    check()
