"""How a job runs: three plain functions, driven from the queue or in a loop."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from pydantic import JsonValue

from smoothcert.jobs.context import Context
from smoothcert.schemas.base import Record, RequestT, Result, RowT
from smoothcert.schemas.function import Function
from smoothcert.schemas.preflight import Engine, Preflight


class Plan(Record):
    """How a job is split. A kind adds the fields that its tasks share; keep it small."""

    tasks: int
    """Tasks are numbered from 0, and run in any order, on any worker, at least once."""
    total: int
    """The units of progress in the whole job, such as inputs."""
    estimated_seconds: float | None = None
    preflight: Preflight | None = None
    second_preflight: Preflight | None = None
    """Of a second classifier."""
    engine: Engine | None = None
    functions: list[Function] | None = None
    """Unless the kind sets them, the driver makes them from the request's models, the preflights and the engine."""
    notes: list[str] = []


PlanT = TypeVar("PlanT", bound=Plan)


@dataclass(frozen=True)
class Step(Generic[RowT]):
    """What one turn of a task adds to its job. It is recorded whole or not at all."""

    rows: Mapping[int, RowT] = field(default_factory=dict)
    """Finished rows by position. A job's positions are 0, 1, 2 and so on, each given once."""
    done: float = 0
    """The units of progress that this task has made so far, earlier turns included."""
    state: JsonValue = None
    """None when the task is finished; otherwise it runs again, later, from this state."""


@dataclass(frozen=True)
class Stages(Generic[RequestT, PlanT, RowT]):
    """A request's seed is always set by the time these see it. Each may raise InputError."""

    plan_type: type[PlanT]
    plan: Callable[[RequestT, Context], PlanT]
    """Check the set-up and split the work, in seconds."""
    run: Callable[[RequestT, PlanT, int, Any, Context], Step[RowT]]
    """One turn of the numbered task, from its last state (None at first), until `context.turn_over()`.

    The job's rows must not depend on where the turns end.
    """
    summarise: Callable[[RequestT, PlanT, Sequence[RowT], Context], Result | PlanT]
    """The result, from all rows in order. The driver adds the provenance, and the plan's functions and notes.

    A job that works in rounds gives its plan again with more `tasks`, and is asked again when those have ended.
    """
