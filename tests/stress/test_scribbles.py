"""Damage to shared state gives an error: never a hang, or an access outside a segment."""

import os
import subprocess
from pathlib import Path

import pytest
from stress.crew import FIXED_ADDRESSES
from stress.effort import SEED, amount

import neatctl as neat


@pytest.mark.timeout(1800)
def test_tables_queues_and_packets(program, record_property):
    command = *FIXED_ADDRESSES, program("asan/scribble"), str(SEED), str(amount(90, 1500))
    scribbles, packets, calls, errors = map(int, subprocess.check_output(command).split())
    assert 0 < errors < calls
    record_property(
        "Scribbles, ASan and UBSan",
        f"{scribbles:,} on tables and queues, and {packets:,} bad packets, among {calls:,} calls, "
        f"of which {errors:,} gave an error",
    )


@pytest.mark.parametrize(
    ("offset", "byte"), [(64, 7), (1, 0x1B)], ids=["a flag that is no bool", "an escape"]
)
def test_a_damaged_tag_is_named_and_hides_no_other_segment(name, offset, byte):
    with neat.Segment.create(name, 1, engines=["mla"]), neat.Segment.create("other", 1):
        with Path(os.environ["NEAT_RUNTIME_DIR"], f"{name}.segment").open("r+b") as file:
            file.seek(file.read().index(b"mla\0") + offset)
            file.write(bytes([byte]))
        with pytest.warns(RuntimeWarning, match=f"'{name}' is damaged"):
            assert [status.name for status in neat.segments()] == ["other"]
