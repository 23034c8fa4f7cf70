"""The manual's examples that need devices."""

import numpy as np
from support.pages import examples

import neatctl as neat


def test_engines(fpga, capsys):
    (example,) = examples("docs/engines.md")
    exec(example, names := {"neat": neat, "np": np, "edu": fpga})
    names.clear()
    assert capsys.readouterr().out == "32640\n"


def test_lab(mla, kernel_log, name):
    (example,) = examples("docs/lab.md")
    exec(example, names := {"neat": neat})
    names["test_a_stray_write_faults"](mla, kernel_log, name)
