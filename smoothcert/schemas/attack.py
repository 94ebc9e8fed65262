"""The `attack` job."""

from typing import Literal

from smoothcert.schemas.base import JobRequest, Result, Row


class AttackRequest(JobRequest):
    kind: Literal["attack"] = "attack"


class AttackRow(Row):
    pass


class AttackResult(Result):
    kind: Literal["attack"] = "attack"
