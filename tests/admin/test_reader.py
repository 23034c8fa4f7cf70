import re
from pathlib import Path

import pytest

import neatctl as neat
from neatctl.admin.config import SegmentConfig, parse_config, read_config

ROOT = Path(__file__).resolve().parents[2]
SAMPLE = Path(__file__).with_name("version1.toml")
PLAIN = """\
version = 1
[segments.frames]
size = "16MiB"
backing = "dmabuf:system"
cpu = "explicit"
engines = ["preproc", "mla:ro"]
uncached = true
permissions = "0640"
"""
FRAMES = SegmentConfig(
    "frames", 16 << 20, "dmabuf:system", "explicit", ("preproc", "mla:ro"), True, False, 0o640
)


def read(data):
    data = data.encode() if isinstance(data, str) else data
    return [config._replace(places={}) for config in parse_config(data, "f.toml").segments]


def test_a_file_of_format_1_means_what_it_always_did():
    assert read(SAMPLE.read_bytes()) == [
        ("plain", 4096, "auto", "direct", (), False, False, 0o660, None, {}),
        (
            "mla_input",
            16 << 20,
            "cma",
            "explicit",
            FRAMES.engines,
            False,
            False,
            0o640,
            "video",
            {},
        ),
        ("ring.0", 65536, "reserved:rings", "none", (), True, False, 0o660, None, {}),
        ("Disk-IO", 3 << 29, "heap", "direct", (), False, True, 0o600, "44", {}),
        ("heaps", 8 << 20, "dmabuf:linux,cma", "direct", ("npu",), False, False, 0o666, None, {}),
    ]


def test_the_files_that_are_shipped_read():
    assert len(read_config(ROOT / "udev/example.toml").segments) == 3
    template = (ROOT / "udev/segments.toml").read_text()
    assert read(template) == []
    uncommented = re.sub(r"^# (?=\[|\w+ =)", "", template, flags=re.M)
    assert read(uncommented) == [SegmentConfig("frames", 64 << 20, group="neat")]
    for example in re.findall(r"```toml\n(.*?)```", (ROOT / "docs/config.md").read_text(), re.S):
        assert read(example)


@pytest.mark.parametrize(
    "typed",
    [
        PLAIN,
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("\n", ' \t# it\'s "größer" [\n\n  ').encode("latin-1"),
        PLAIN.replace(" ", "\N{NO-BREAK SPACE}"),
        PLAIN.replace(" ", "").strip(),
        PLAIN.replace('"', "'"),
        PLAIN.replace('"', ""),
        PLAIN.replace('"', '"""'),
        PLAIN.replace("version = 1\n", ""),
        re.sub("FRAMES|PREPROC|MLA", lambda name: name[0].lower(), PLAIN.upper()),
        PLAIN.replace('["preproc", "mla:ro"]', '"preproc, mla:ro"'),
        *(PLAIN.replace('"16MiB"', n) for n in ("16M", "16 mb", "16_777_216", "0x1000000")),
        *(PLAIN.replace('"0640"', bits) for bits in ("640", "0640", "0o640")),
        re.sub(
            r"^(?!version)(?=\w)", "segments.frames.", re.sub(r"\[seg.*", "", PLAIN), flags=re.M
        ),
    ],
    ids=lambda _: "",
)
def test_however_it_is_typed_it_means_the_same(typed):
    assert read(typed) == [FRAMES]


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("size", "szie", 3, "unknown key 'szie' in segment 'frames'. Did you mean 'size'?"),
        ("engines", "engine", 6, "Did you mean 'engines'?"),
        ("permissions", "mode", 8, "Did you mean 'permissions'?"),
        ("uncached", "xyz", 7, "The keys are: size, backing"),
        ("version", "verison", 1, "Did you mean 'version'?"),
        ("segments", "segment", 2, "unknown table 'segment'. Did you mean 'segments'?"),
        ("segments.", "", 2, "Write [segments.NAME]"),
        (".frames", "", 3, "'size' is outside any segment"),
        ("[segments.frames]", "", 3, "'size' belongs to a segment"),
        ("[segments.frames]", "[[segments]]", 2, "single brackets"),
        ("frames]", "frames", 2, "can't read '[segments.frames'"),
        ("frames", "cam.0", 2, '[segments."cam.0"]'),
        ("frames", '"my frames"', 2, "not a valid segment name"),
        ("explicit", "explict", 5, "cpu: unknown value 'explict'. Did you mean 'explicit'?"),
        ("dmabuf:system", "cam", 4, "backing: unknown value 'cam'. Did you mean 'cma'?"),
        ("dmabuf:system", "dmabuf", 4, "Did you mean 'dmabuf:system'?"),
        ("dmabuf:system", "cma:0", 4, "Did you mean 'cma'?"),
        ("true", "ture", 7, "uncached: unknown value 'ture'. Did you mean 'true'?"),
        ("0640", "0750", 8, "Did you mean '0640'?"),
        ("mla:ro", "mla:r", 6, "Did you mean 'mla:ro'?"),
        ("mla:ro", "preproc", 6, "named twice"),
        ('"mla:ro"', "a,b,c,d,e,f,g,h", 6, "at most 8"),
        ('"mla:ro"', "[]", 6, "a list of names"),
        ('"mla:ro"]', '"mla:ro"', 6, "can't read 'engines"),
        ("16MiB", "16 megs", 3, "size: '16 megs' is not a size"),
        ("16MiB", "0", 3, "out of range"),
        ("16MiB", "257G", 3, "out of range"),
        ('"16MiB"', "1,5G", 3, "can't read 'size = 1,5G'"),
        ('"16MiB"', '"16MiB', 3, "can't read 'size"),
        ('"16MiB"', "[1]", 3, "size: this is a list"),
        ('"16MiB"', "{}", 3, "size: this is a table"),
        ("size =", "size:", 3, "can't read 'size:"),
        ('size = "16MiB"', "", 2, "has no size"),
        ("cpu", "SIZE", 5, "'size' is on line 3 already"),
        ("uncached = true", "[Segments.frames]", 7, "'frames' is on line 2 already"),
        ("uncached = true", "version = 1", 7, "above the first table"),
        ("version = 1", "novel = 1\nversion = 2", 2, "format 2, and this release reads up to 1"),
        ("version = 1", "version = 0", 1, "no format's number"),
        ("explicit", "\\u001b[2J", 5, "'\\x1b[2J'"),
        ("cpu", "\0", 5, "not text"),
        ("true", "[" * 1900, 7, "can't read"),
        ("true", "x" * 2000, 7, "longer than"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_a_mistake_names_its_line_and_the_way_out(old, new, line, words):
    with pytest.raises(neat.InvalidArgumentError, match=f"^f.toml: line {line}: ") as caught:
        read(PLAIN.replace(old, new))
    assert words in str(caught.value)


def test_lines_are_counted_through_lists_and_strings():
    text = SAMPLE.read_text().replace('"none"', '"""\nnone"""').replace("pinnable", "pinable")
    line = text[: text.index("pinable")].count("\n") + 1
    with pytest.raises(neat.InvalidArgumentError, match=f"line {line}: unknown key 'pinable'"):
        read(text.replace("\n", "\r\n"))


def test_an_endless_file_is_refused():
    with pytest.raises(neat.InvalidArgumentError, match="larger than 64"):
        read_config("/dev/zero")


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ('[engines.fpga]\ndevice = "a0000000.dma"\ndma_bits = 32', ("a0000000.dma", 32, False)),
        ("[Engines.fpga]\r\nDevice = 0000:0A:00.1\r\nCOHERENT = yes", ("0000:0a:00.1", None, True)),
        ("engines.fpga = { device = 01:00.0, dma_bits = 28 }", ("0000:01:00.0", 28, False)),
        ("[engines.fpga]", (None, None, False)),
    ],
)
def test_an_engine_is_read_as_people_type_it(table, expected):
    config = parse_config(f"{table}\n[segments.fpga]\nsize = 1M\nengines = fpga".encode())
    assert [engine[:4] for engine in config.engines] == [("fpga", *expected)]
    assert [(each.name, each.engines) for each in config.segments] == [("fpga", ("fpga",))]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[engines.a]\ndma-bits = 32", "line 2: unknown key 'dma-bits' in engine 'a'. Did you"),
        ("[engines.a]\ndma_bits = 16", "line 2: dma_bits: '16' is no address width"),
        ("[engines.a]\ndevice = /dev/uio0", "line 2: device: '/dev/uio0' is no device's name"),
        ("[engines.a]\nsize = 1M", "The keys are: device, dma_bits, coherent"),
        ("[engine.a]", "line 1: unknown table 'engine'. Did you mean 'engines'?"),
        ("[engines]\ndevice = x", r"line 2: 'device' is outside any engine. Write .engines.NAME"),
        ("device = x", "line 1: 'device' belongs to an engine"),
        ("engines = [a]", "line 1: 'engines' belongs to a segment"),
    ],
)
def test_a_mistake_in_an_engine_is_named(text, message):
    with pytest.raises(neat.InvalidArgumentError, match=message):
        parse_config(text.encode())
