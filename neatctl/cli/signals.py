"""Handling SIGTERM and the like as Ctrl-C, so that a command cleans up."""

import contextlib
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def as_interrupts(*numbers: signal.Signals) -> Iterator[None]:
    """Have these signals act as Ctrl-C does. One that is ignored, as under nohup, stays so."""
    with contextlib.ExitStack() as stack:
        for number in numbers if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                previous = signal.signal(number, signal.default_int_handler)
                stack.callback(signal.signal, number, previous)
        yield


@contextlib.contextmanager
def deferred_interrupts() -> Iterator[None]:
    """Let the block finish before Ctrl-C takes effect. A second Ctrl-C does so at once."""
    received: list[int] = []

    def hold(number: int, _: object) -> None:
        if received:
            raise KeyboardInterrupt
        received.append(number)

    with contextlib.ExitStack() as stack:
        is_main = threading.current_thread() is threading.main_thread()
        for number in (signal.SIGINT, signal.SIGTERM) if is_main else ():
            if signal.getsignal(number) is signal.default_int_handler:
                stack.callback(signal.signal, number, signal.default_int_handler)
                signal.signal(number, hold)
        yield
    if received:
        raise KeyboardInterrupt
