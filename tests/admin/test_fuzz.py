"""Whatever the bytes, the reader gives segments or names a line."""

import random
import re
from pathlib import Path

from stress.effort import SEED, amount

import neatctl as neat
from neatctl.admin.config import parse_config

SAMPLE = Path(__file__).with_name("version1.toml").read_bytes()
PIECES = [*re.findall(rb"\w+|\W", SAMPLE), b'"""', b"'''", b"\\", b"\xff", b"\x1b", b"\r", b"\0"]


def test_damaged_files_are_read_or_refused_with_a_line(record_property):
    chance, files, refused = random.Random(SEED), amount(3000, 100_000), 0
    for _ in range(files):
        data = bytearray(SAMPLE)
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(data))
            data[at : at + chance.choice((0, 0, 1, 8))] = chance.choice(PIECES)
        try:
            configs = parse_config(bytes(data), "f.toml").segments
        except neat.InvalidArgumentError as error:
            message = str(error)
        else:
            assert len({config.name for config in configs}) == len(configs), data
            assert all(0 < config.size <= 256 << 30 for config in configs), data
            continue
        refused += 1
        assert message.isprintable(), data
        assert int(re.match(r"f.toml: line (\d+): ", message)[1]) <= len(data.splitlines()), data
    assert 0.3 < refused / files < 0.97
    record_property("Fuzzed config files", f"{files:,}")
