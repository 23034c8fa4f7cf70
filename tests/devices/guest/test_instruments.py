"""The lab's own instruments. A test that counts to zero proves nothing if they are blind."""

import errno
import os

import pytest
from lab.data import exported
from lab.trace import Trace
from lab.users import as_user

import neatctl as neat


def test_a_trace_counts_this_threads_system_calls_and_no_more():
    with Trace("raw_syscalls:sys_enter") as none:
        pass
    with Trace("raw_syscalls:sys_enter") as two:
        os.getppid(), os.getppid()
    assert (len(none.events), len(two.events)) == (0, 2)


def test_a_kprobe_sees_arguments():
    with open("/dev/null", "wb", buffering=0) as null:
        with Trace(written="write_null count=$arg3") as trace:
            null.write(bytes(1234))
        assert [event["count"] for event in trace.named("written")] == [1234]


def test_an_expected_message_must_come(kernel_log):
    with pytest.raises(AssertionError, match="did not log"), kernel_log.expect("never", 0):
        pass


def test_another_user_has_no_privilege():
    assert as_user(1234, os.getresuid) == (1234, 1234, 1234)
    with pytest.raises(PermissionError):
        as_user(1234, lambda: open("/dev/neat").close())


def test_a_paused_engine_outlasts_its_timeout_and_a_reset_frees_it(name, cache0):
    with (
        cache0.job_timeout(1),
        neat.Segment.create(name, "1MiB", engines=["cache0"]) as segment,
        cache0.paused(),
        exported(segment.alloc(64), segment.alloc(64)) as fds,
    ):
        cache0.submit(*fds, 64)
        cache0.wait_until_held()
        with pytest.raises(OSError, match=os.strerror(errno.ETIMEDOUT)):
            cache0.wait()
        neat.reset_engine("cache0")
        assert (cache0.stats().resets, cache0.stats().waiting) == (1, 0)
