"""The `smoothing_bound` job."""

from typing import Literal

from smoothcert.schemas.base import JobRequest, Result, Row


class SmoothingBoundRequest(JobRequest):
    kind: Literal["smoothing_bound"] = "smoothing_bound"


class SmoothingBoundRow(Row):
    pass


class SmoothingBoundResult(Result):
    kind: Literal["smoothing_bound"] = "smoothing_bound"
