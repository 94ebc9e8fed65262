"""The `modulus` job."""

from typing import Literal

from smoothcert.schemas.base import JobRequest, Result, Row


class ModulusRequest(JobRequest):
    kind: Literal["modulus"] = "modulus"


class ModulusRow(Row):
    pass


class ModulusResult(Result):
    kind: Literal["modulus"] = "modulus"
