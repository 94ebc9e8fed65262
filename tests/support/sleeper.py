"""Jobs that only sleep, and a compute process without torch that runs them, under the real supervisor.

`python -m tests.support.sleeper` is such a worker.
"""

import json
import os
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Literal

from smoothcert.jobs.predict.schema import PredictRow
from smoothcert.schemas.base import FileRef, JobRequest
from smoothcert.schemas.preflight import DryRunResult
from smoothcert.store.records import RedisRecords
from smoothcert.store.settings import Settings
from smoothcert.store.turns import PLAN, SUMMARY, TurnResult
from smoothcert.worker.child import HURRY
from smoothcert.worker.messages import Hello, Reply, answer_orders

RESULT = DryRunResult(preflight=None, estimated_seconds=None).model_dump_json()


class Sleep(JobRequest):
    """It borrows `predict`'s name and rows, so that the API can show it."""

    kind: str = "predict"
    tasks: int = 1
    turns: int = 1
    """Of each task."""
    seconds: float = 0
    """Of each turn."""
    fault: Literal["crash", "hang", "balloon"] | None = None
    """What task 0 does."""
    once: str | None = None
    """A file that is made as the fault strikes, and then keeps it from striking."""
    journal: str | None = None
    """A file that gets a line for each turn begun."""
    after: str | None = None
    """A job to cite."""

    def file_refs(self):
        return [FileRef("after", self.after, "job")] if self.after else []


def row(position, votes=0):
    fields = {"label": None, "prediction": 1, "runner_up_votes": 0, "draws": 10, "p_value": 0.5}
    return PredictRow(index=position, votes=votes, **fields).model_dump_json()


def plan(tasks, estimated_seconds=None):
    outline = json.dumps({"tasks": tasks, "total": tasks, "estimated_seconds": estimated_seconds})
    return TurnResult(plan=outline, outline=outline, tasks=tasks)


def strike(fault, once=None):
    if once:
        if Path(once).exists():
            return
        Path(once).touch()
    if fault == "crash":
        os.kill(os.getpid(), signal.SIGSEGV)
    hoard = []
    while fault in ("hang", "balloon"):
        if fault == "balloon" and len(hoard) < 64:
            hoard.append(b"x" * 2**24)
        time.sleep(0.01)


def compute():
    records, hurried = RedisRecords(Settings.load(), retry_forever=True), threading.Event()
    signal.signal(HURRY, lambda *_: hurried.set())

    def advance(turn):
        request = Sleep.model_validate_json(records.fields(turn.id, "request").get("request", "{}"))
        if turn.task == PLAN:
            return plan(request.tasks, request.tasks * request.turns * request.seconds)
        if turn.task == SUMMARY:
            return TurnResult(result=RESULT)
        task, turns = int(turn.task), (json.loads(turn.state) or 0) + 1
        if request.journal:
            with Path(request.journal).open("a") as journal:
                journal.write(json.dumps([task, turns, os.getpid(), time.time()]) + "\n")
        if task == 0:
            strike(request.fault, request.once)
        hurried.clear()
        hurried.wait(request.seconds)
        if turns < request.turns:
            return TurnResult(done=turns / request.turns, state=str(turns))
        return TurnResult(rows={task: row(task, turns)}, done=1)

    answer_orders(Hello(device="cpu", threads=1), lambda order: Reply(outcome=advance(order.turn), threads=1))


if __name__ == "__main__":
    if sys.argv[1:]:
        compute()
    else:
        from smoothcert.cli.worker import run_worker

        run_worker(Settings.load(), "cpu", 1, [sys.executable, "-m", "tests.support.sleeper"])
