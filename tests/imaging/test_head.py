"""The scan of a detector's head on every CPU's vectors, against numpy."""

import itertools

import numpy as np
import pytest


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "uint8"])
def test_the_scan_finds_each_candidates_best_class(driver, dtype):
    rng = np.random.default_rng(0)
    for count, classes, order in itertools.product((7, 2100), (3, 80), "CF"):
        levels = rng.integers(0, 60, (count, 4 + classes))
        levels[rng.integers(0, count, 50), rng.integers(4, 4 + classes, 50)] = range(50, 250, 4)
        zero_point = -128 if dtype == "int8" else 0
        rows = np.asarray(levels + zero_point if "int" in dtype else levels / 256, dtype, order)
        found = driver.decode_head(rows, scale=1 / 256, zero_point=zero_point, min_score=0.25)

        scores = levels[:, 4:] / 256
        wanted = np.flatnonzero(scores.max(1) >= 0.25)
        centres, halves = levels[wanted, :2] / 256, levels[wanted, 2:4] / 512
        assert len(wanted) > 3
        assert found["f3"].tolist() == wanted.tolist()
        assert found["f2"].tolist() == scores[wanted].argmax(1).tolist()
        assert found["f1"].tolist() == scores[wanted].max(1).tolist()
        assert found["f0"].tolist() == np.hstack([centres - halves, centres + halves]).tolist()
