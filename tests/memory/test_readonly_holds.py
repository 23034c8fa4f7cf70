"""A hold can be read-only while other holds on the same memory still write."""

import copy
import pickle
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest

import neatctl as neat
from neatctl.admin import engines

WRITE = neat.MapMode.WRITE
ROADS = {
    "map": lambda t: t.map(WRITE),
    "poke": lambda t: t.poke(0, 1),
    "share": lambda t: t.share().map(WRITE),
    "copy": lambda t: copy.copy(t).map(WRITE),
    "buffer": lambda t: t.buffer.map(WRITE),
    "buffer's copy": lambda t: copy.copy(t.buffer).map(WRITE),
    "another view": lambda t: t.buffer.tensor(2, "uint8").map(WRITE),
    "device": lambda t: t.buffer.use("dsp").__enter__(),
    "fd": lambda t: t.buffer.use_fd().__enter__(),
    "export": lambda t: t.buffer.export_dmabuf(WRITE),
    "engine's copy": lambda t: engines.copy("dsp", t.buffer, t.buffer, 0, 1),
    "multiprocessing": lambda t: pickle.loads(ForkingPickler.dumps(t)).map(WRITE),
}


@pytest.mark.parametrize("road", ROADS)
def test_nothing_is_written_through_a_read_only_share(segment, road):
    with pytest.raises(neat.AccessError, match="read-only"):
        ROADS[road](segment.tensor(4, "uint8").share(readonly=True))


@pytest.mark.parametrize("borrowed", [False, True])
def test_the_first_hold_still_writes(segment, borrowed):
    tensor = neat.Tensor.borrow(np.zeros(4, "uint8")) if borrowed else segment.tensor(4, "uint8")
    shared = tensor.share(readonly=True)
    tensor.poke(0, 7)
    assert (tensor.readonly, shared.readonly, shared.peek(0)) == (False, True, 7)
    assert not np.asarray(shared).flags.writeable
