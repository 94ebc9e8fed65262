"""A record's figures as text, each rounded so that it claims no more than the figure does."""

from collections.abc import Mapping
from functools import cache
from typing import Any, get_args

from pydantic import BaseModel

from smoothcert.results.wording import DOWN, LEAST_P_VALUE, NEAREST, UP, exact, given, number, percent
from smoothcert.schemas.figures import FigureClaim

_DIRECTIONS = {"at least": DOWN, "at most": UP, "about": NEAREST}


class ClaimedFigure(float):
    """A figure that still knows what it claims, after it has been taken out of its record."""

    claim: FigureClaim


def figure_text(value: float) -> str:
    """What makes no claim is a setting, and is shown in full.

    >>> from smoothcert.jobs.certify.schema import AccuracyPoint
    >>> point = AccuracyPoint(radius=0.24999, accuracy=0.59999, lower_bound=0.5)
    >>> [figure_text(value) for value in claimed_fields(point).values()]
    ['0.2499', '59.9%', '50.0%']
    """
    truth_is, form = value.claim if isinstance(value, ClaimedFigure) else FigureClaim("exactly")
    if truth_is == "exactly":
        return f"{given(100 * value)}%" if form == "share" else exact(value)
    if form == "share":
        return percent(value, _DIRECTIONS[truth_is])
    return number(max(value, LEAST_P_VALUE) if form == "p-value" else value, _DIRECTIONS[truth_is])


def claimed_fields(record: BaseModel) -> dict[str, Any]:
    """The record's fields, in which each figure carries the claim of the field's type."""
    return {name: _claimed(value, claim_of(type(record), name)) for name, value in record}


@cache
def claim_of(schema: type[BaseModel], name: str) -> FigureClaim | None:
    field = schema.model_fields[name]
    waiting = [*field.metadata, field.annotation]
    while waiting:
        if isinstance(part := waiting.pop(), FigureClaim):
            return part
        waiting += get_args(part)
    return None


def _claimed(value: Any, claim: FigureClaim | None) -> Any:
    if claim is None:
        return value
    if isinstance(value, list):
        return [_claimed(item, claim) for item in value]
    if isinstance(value, Mapping):
        return {key: _claimed(item, claim) for key, item in value.items()}
    if isinstance(value, float):
        value = ClaimedFigure(value)
        value.claim = claim
    return value
