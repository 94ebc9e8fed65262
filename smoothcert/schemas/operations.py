"""What an operator reads: workers, readiness and keys."""

from datetime import datetime
from typing import Literal

from smoothcert.schemas.base import Record


class WorkerInfo(Record):
    name: str
    host: str
    pid: int
    device: str | None
    """Such as `cpu` or `cuda:0 (NVIDIA H100)`. Null until the compute process has started."""
    threads: int | None
    """In its last turn; workers that share a host split its cores."""
    state: Literal["starting", "idle", "busy"]
    version: str
    started_at: datetime


class Readiness(Record):
    ready: bool
    """Whether Redis and the storage both answer. Jobs are accepted without workers, and wait."""
    redis: bool
    storage: bool
    workers: int


class KeyInfo(Record):
    name: str
    created_at: datetime
