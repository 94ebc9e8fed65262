"""The `sweep` job."""

from typing import Literal

from smoothcert.schemas.base import JobRequest, Result, Row


class SweepRequest(JobRequest):
    kind: Literal["sweep"] = "sweep"


class SweepRow(Row):
    pass


class SweepResult(Result):
    kind: Literal["sweep"] = "sweep"
