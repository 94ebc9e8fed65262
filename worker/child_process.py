"""Child processes that cannot outlive their parent, even if it is killed."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO, Literal

# The program takes over the shell's pid. Beside it, a subshell waits for the end of a pipe that only the parent
# can write to, and then signals their process group. Linux's PDEATHSIG would do, but macOS has no such thing.
# The descriptor to hand on travels as the shell's output, since not every shell can close one above 9.
_WATCH = 'exec 9<&0 </dev/null; (exec >/dev/null 2>&1; read _ <&9; kill -s "$0" 0) & exec "$@" 3>&1 1>&2 9<&-'
HANDED = 3


def python(module: str, *arguments: str) -> list[str]:
    """The command that runs a module, which no file in the working folder can stand in for."""
    return [sys.executable, "-P", "-m", module, *arguments]


class ChildProcess:
    """A program in a process group of its own, which gets the signal `orphaned` when this process ends."""

    def __init__(
        self,
        command: Sequence[str],
        *,
        orphaned: Literal["TERM", "KILL"] = "TERM",
        environment: Mapping[str, str] | None = None,
        hand: int = subprocess.DEVNULL,
        output: IO[bytes] | None = None,
    ) -> None:
        """It finds the descriptor `hand` as number HANDED. What it prints goes to `output`, else standard error."""
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _WATCH, orphaned, *command],
            stdin=subprocess.PIPE,
            stdout=hand,
            stderr=output,
            env={**os.environ, **(environment or {})},
            process_group=0,
        )
        self.pid = self._process.pid

    def exit_code(self) -> int | None:
        return self._process.poll()

    def signal(self, number: signal.Signals) -> None:
        self._process.send_signal(number)

    def end(self, seconds: float = 0) -> int:
        """Wait this long for the program to exit, then kill it. Its group goes with it."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        self._process.kill()
        assert self._process.stdin is not None
        self._process.stdin.close()
        return self._process.wait()
