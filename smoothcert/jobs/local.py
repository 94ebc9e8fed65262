"""Run a job in this process, through the same three stages as the queue does."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from smoothcert.datasets.dataset import Dataset
from smoothcert.errors import NotFoundError
from smoothcert.jobs.context import TURN_SECONDS, Context, FinishedJob
from smoothcert.jobs.runner import plan_job, run_turn, summarise_job
from smoothcert.models.network import Network
from smoothcert.schemas.base import JobRequest, Result, Row, Source

ProgressCallback = Callable[[float, int], None]
"""Called after every turn with the units done and their total."""

Thing = TypeVar("Thing")

_remembered: dict[tuple[str, ...], str] = {}


@dataclass
class LocalResources:
    things: Mapping[str, Network | Dataset | FinishedJob]
    sources: Mapping[str, Source]
    made: dict[str, Network] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)

    def model(self, id: str) -> Network:
        return self.made[id] if id in self.made else self._get(id, Network)

    def dataset(self, id: str) -> Dataset:
        return self._get(id, Dataset)

    def finished_job(self, id: str) -> FinishedJob:
        return self._get(id, FinishedJob)

    def finished_result(self, id: str) -> Result:
        return self.finished_job(id).result

    def source(self, id: str) -> Source:
        return self.sources[id]

    def add_model(self, network: Network, name: str) -> str:
        self.made[name] = network
        return name

    def remembered(self, model: str, key: str, make: Callable[[], str]) -> str:
        # `key` names a denoiser or a generator only by its id, which the next job may give to another.
        models = {id: thing for id, thing in self.things.items() if isinstance(thing, Network)}
        ids = [model, *(id for id, network in models.items() if network.role != "classifier")]
        entry = (key, *(self.sources[id].function_sha256 or self.sources[id].sha256 for id in ids))
        if entry not in _remembered:
            _remembered[entry] = make()
        return _remembered[entry]

    def write(self, name: str, data: bytes) -> None:
        self.files[name] = data

    def read(self, name: str) -> bytes:
        return self.files[name]

    def remove(self, name: str) -> None:
        self.files.pop(name, None)

    def _get(self, id: str, kind: type[Thing]) -> Thing:
        if not isinstance(thing := self.things.get(id), kind):
            raise NotFoundError(f"No {kind.__name__} is called {id!r}.")
        return thing


def run_locally(
    request: JobRequest, context: Context, progress: ProgressCallback | None = None
) -> tuple[Result, list[Row]]:
    """The result and the rows of a seeded request."""
    plan = plan_job(request, context)
    report = progress or (lambda done, total: None)
    report(0, plan.total)
    rows: dict[int, Row] = {}
    done, ended = 0.0, 0
    while True:
        for task in range(ended, plan.tasks):
            state: Any = None
            while True:
                step = run_turn(request, plan, task, state, replace(context, deadline=time.monotonic() + TURN_SECONDS))
                rows |= step.rows
                report(done + step.done, plan.total)
                if (state := step.state) is None:
                    break
            done += step.done
        ordered, ended = [rows[position] for position in range(len(rows))], plan.tasks
        if isinstance(found := summarise_job(request, plan, ordered, context), Result):
            return found, ordered
        plan = found
