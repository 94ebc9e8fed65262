"""Keeping programs running: whichever ends is started again."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from smoothcert.errors import SmoothcertError
from smoothcert.worker.child_process import ChildProcess

STOP_SECONDS = 10
TRIAL_SECONDS = 30
log = logging.getLogger(__name__)


@dataclass
class Part:
    name: str
    launch: Callable[[], ChildProcess]
    process: ChildProcess
    started: float
    on_trial: bool = True
    """Whether this is its first start, and it has not been seen to work."""
    awaited: bool = False
    pause: float = 0.0
    due: float | None = None


class Restarter:
    def __init__(self) -> None:
        self.parts: dict[str, Part] = {}
        self._lock = threading.Lock()
        self._ended = threading.Event()
        self._failure: str | None = None
        threading.Thread(target=self._watch, daemon=True).start()

    def start(self, name: str, launch: Callable[[], ChildProcess]) -> None:
        with self._lock:
            self.parts[name] = Part(name, launch, launch(), time.monotonic())

    def _watch(self) -> None:
        while not self._ended.wait(0.1):
            with self._lock:
                for part in self.parts.values():
                    try:
                        self._tend(part, time.monotonic())
                    except OSError:
                        log.exception("A process could not be started", extra={"part": part.name})

    def _tend(self, part: Part, now: float) -> None:
        if part.due is None and (code := part.process.exit_code()) is not None:
            part.process.end()
            brief = now - part.started < TRIAL_SECONDS
            if part.on_trial and code > 0 and (brief or part.awaited or code == os.EX_CONFIG):  # Set up wrongly.
                self._failure = f"The {part.name} process could not start (exit code {code})."
                self._ended.set()
                return
            log.warning("A process ended, and will be started again", extra={"part": part.name, "exit_code": code})
            part.pause = min(2 * part.pause + 0.25, 5) if brief and code > 0 else 0
            part.on_trial, part.due = False, now + part.pause
        if part.due is not None and now >= part.due:
            part.due = now + 5
            part.process, part.started, part.due = part.launch(), now, None

    def wait_for(self, name: str, answers: Callable[[], bool]) -> None:
        """Wait until a part is up. From then on it is always started again."""
        self.parts[name].awaited = True
        while not answers():
            if self._ended.wait(0.01):
                self.wait()
        self.parts[name].on_trial = False

    def wait(self) -> None:
        """Block until a part turns out to be set up wrongly."""
        self._ended.wait()
        raise SmoothcertError(self._failure)

    def stop(self) -> None:
        self._ended.set()
        with self._lock:
            parts, self.parts = self.parts.values(), {}
        for part in parts:
            part.process.signal(signal.SIGTERM)
        deadline = time.monotonic() + STOP_SECONDS
        for part in parts:
            part.process.end(max(0, deadline - time.monotonic()))


@contextmanager
def until_signalled() -> Iterator[None]:
    """SIGTERM, SIGINT or SIGHUP leaves the block quietly. Later ones are ignored, so that its clean-up is whole."""
    signalled = False

    def leave(*_: object) -> None:
        nonlocal signalled
        if not signalled:
            signalled = True
            raise KeyboardInterrupt

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, leave)
    with suppress(KeyboardInterrupt):
        yield
