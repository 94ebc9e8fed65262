"""The `train` job."""

from typing import Literal

from smoothcert.schemas.base import JobRequest, Result, Row


class TrainRequest(JobRequest):
    kind: Literal["train"] = "train"


class TrainRow(Row):
    pass


class TrainResult(Result):
    kind: Literal["train"] = "train"
