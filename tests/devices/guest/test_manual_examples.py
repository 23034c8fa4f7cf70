"""The manual's examples that need devices."""

from queue import Queue
from types import SimpleNamespace

import numpy as np
from lab.data import write
from support.pages import examples

import neatctl as neat


def test_engines(fpga, capsys):
    example, _ = examples("docs/engines.md")
    exec(example, names := {"neat": neat, "np": np, "edu": fpga})
    names.clear()
    assert capsys.readouterr().out == "32640\n"


def test_engines_with_an_interrupt_thread(fpga, name, capsys):
    _, example = examples("docs/engines.md")
    with neat.Segment.create(name, "1MiB", engines=["fpga"]) as segment:
        ones, frame = segment.alloc(64), segment.alloc(64)
        write(ones, b"\1" * 64)
        with ones.use("fpga", neat.MapMode.READ) as source:
            driver = SimpleNamespace(queue=lambda to: fpga.copy(to, source, 64))
            exec(example, {"neat": neat, "frame": frame, "driver": driver, "in_flight": Queue()})
    assert capsys.readouterr().out == "64\n"


def test_lab(mla, kernel_log, name):
    (example,) = examples("docs/lab.md")
    exec(example, names := {"neat": neat})
    names["test_a_stray_write_faults"](mla, kernel_log, name)
