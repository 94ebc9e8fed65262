"""What a supervisor and its compute process say to each other, as JSON over a socket."""

import os
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection

from smoothcert.schemas.base import Record
from smoothcert.schemas.problems import Problem
from smoothcert.store.turns import Turn, TurnResult
from smoothcert.worker.child_process import HANDED


class ComputeSetup(Record):
    """The compute process's one argument."""

    device: str
    """`auto`, `cpu` or `cuda:N`."""
    threads: int | None
    """None for an even share of the host's cores."""
    temp_dir: str
    """A folder for copies of remote files, which goes when the process does."""


class Hello(Record):
    """The compute process is ready."""

    device: str
    threads: int


class Order(Record):
    turn: Turn
    follows: bool
    """Whether it continues the previous order's time on the worker."""


class Retry(Record):
    """A turn that may go better when tried again."""

    problem: Problem
    """What the job fails with, if it keeps happening."""
    retry_cost: float
    """One over the number of tries that it gets."""
    replace: bool = False
    """Whether the compute process can no longer be trusted."""
    pause: float = 0
    """The seconds to wait before taking more work."""


class Reply(Record):
    outcome: TurnResult | Retry
    threads: int | None = None
    time_left: bool = False
    """Whether the job's next task should follow at once."""


def answer_orders(hello: Hello, carry_out: Callable[[Order], Reply]) -> None:
    """The compute process's loop, until its supervisor has gone."""
    os.set_inheritable(HANDED, False)
    with Connection(HANDED) as pipe, suppress(EOFError, ConnectionError):
        pipe.send_bytes(hello.model_dump_json().encode())
        while True:
            pipe.send_bytes(carry_out(Order.model_validate_json(pipe.recv_bytes())).model_dump_json().encode())
