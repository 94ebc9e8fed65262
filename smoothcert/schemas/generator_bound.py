"""The `generator_bound` job."""

from typing import Literal

from smoothcert.schemas.base import JobRequest, Result, Row


class GeneratorBoundRequest(JobRequest):
    kind: Literal["generator_bound"] = "generator_bound"


class GeneratorBoundRow(Row):
    pass


class GeneratorBoundResult(Result):
    kind: Literal["generator_bound"] = "generator_bound"
