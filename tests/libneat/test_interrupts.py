import gc
import random
import signal

import pytest


@pytest.mark.timeout(300, method="thread")
def test_ctrl_c_at_any_moment_is_seen_and_loses_no_buffer(segment):
    pool, chance = segment.pool(1, shape=4, dtype="uint8"), random.Random(1)

    def frames():
        signal.setitimer(signal.ITIMER_REAL, chance.uniform(2e-5, 2e-4))
        while True:
            with pool.acquire(0) as item, item.map() as mapping:
                mapping.array[0] = 1

    # Python drops an interrupt that lands in a finaliser or in a callback of the collector, so
    # set aside those that other tests left. hypothesis installs one.
    gc.collect()
    callbacks = gc.callbacks.copy()
    gc.callbacks.clear()
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for _ in range(1000):
            with pytest.raises(KeyboardInterrupt):
                frames()
            assert pool.available == 1
    finally:
        gc.callbacks.extend(callbacks)
        signal.signal(signal.SIGALRM, previous)
