"""What a job's functions may use: its files, the device and the clock."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import torch

from smoothcert.datasets.dataset import Dataset
from smoothcert.limits import Limits
from smoothcert.models.network import Network
from smoothcert.schemas.base import JobRequest, Result, Row, Source

TURN_SECONDS = 1.5


@dataclass(frozen=True)
class FinishedJob:
    request: JobRequest
    result: Result
    rows: Sequence[Row]


class Resources(Protocol):
    """One job's view of what is stored: the service's storage, or this process's memory."""

    def model(self, id: str) -> Network:
        """The same object for as long as it stays warm. Never change it."""

    def dataset(self, id: str) -> Dataset: ...

    def source(self, id: str) -> Source:
        """The name and hash of a model or a dataset."""

    def finished_job(self, id: str) -> FinishedJob: ...

    def finished_result(self, id: str) -> Result:
        """The same job's result, without the time that its rows take to read."""

    def add_model(self, network: Network, name: str) -> str:
        """Keep a model that this job made, and give its id. Repeating the call gives the same id."""

    def remembered(self, model: str, key: str, make: Callable[[], str]) -> str:
        """The text kept with a model under `key`. The first that any worker makes is the one that stays."""

    def write(self, name: str, data: bytes) -> None:
        """Keep a file with the job, whole or not at all. Names under `scratch/` go when the job ends."""

    def read(self, name: str) -> bytes: ...

    def remove(self, name: str) -> None: ...


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"


@dataclass(frozen=True)
class Context:
    resources: Resources
    device: torch.device = field(default_factory=best_device)
    limits: Limits = field(default_factory=Limits)
    deadline: float = math.inf
    """On `time.monotonic`."""
    cores: int | None = None
    """All the threads that this worker may use, of which a turn may have been given a share."""

    def turn_over(self) -> bool:
        """Whether a task should now hand back its state, so that other jobs get the worker."""
        return time.monotonic() >= self.deadline
