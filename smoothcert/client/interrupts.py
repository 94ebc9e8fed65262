"""Ctrl-C that ends a job, wherever in the client it lands."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def on_first_interrupt(action: Callable[[], None]) -> Iterator[None]:
    """Call `action` in place of raising KeyboardInterrupt. A second Ctrl-C raises as usual.

    An exception that is raised at an arbitrary point can be swallowed, or leave a library half way through building
    its state. A program that handles the signal itself is left alone, as is any thread but the main one.
    """
    on_main = threading.current_thread() is threading.main_thread()
    if not on_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return

    def handle(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        action()

    signal.signal(signal.SIGINT, handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
