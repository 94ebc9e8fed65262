"""Features in their own units: feature i gets the noise σ·scale_i, and distances are those of change_i / scale_i."""

import math
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from smoothcert.schemas.figures import AtLeast, Exactly
from smoothcert.schemas.record import Record

LEAST_SCALE, GREATEST_SCALE = 1e-18, 1e18
_MOST_NUMBERS, _MOST_AXES, _MOST_LISTED = 2**20, 4, 1024


def _checked(value: Any) -> Any:
    if value == "std":
        return value
    numbers = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list | tuple) else []
    for _ in range(_MOST_AXES - 1):
        if not isinstance(value, dict) and numbers and all(isinstance(row, list | tuple) for row in numbers):
            if len(set(map(len, numbers))) > 1:
                raise ValueError("The rows of a mask must have one length.")
            numbers = [number for row in numbers for number in row]
    if not 0 < len(numbers) <= _MOST_NUMBERS or not all(isinstance(number, int | float) for number in numbers):
        raise ValueError('Give "std", a list of numbers, a mask as nested lists, or a number for each column by name.')
    if not all(number == 0 or LEAST_SCALE <= number <= GREATEST_SCALE for number in numbers):
        raise ValueError(f"Each scale must be 0, or from {LEAST_SCALE:g} to {GREATEST_SCALE:g}.")
    if not any(numbers):
        raise ValueError("Every scale is 0, so nothing would get noise.")
    return value


StatedScales = Annotated[dict[str, float] | list[Any] | Literal["std"], BeforeValidator(_checked)]


class FeatureChange(Record):
    """Certificate: how far one feature can move alone, in its own units. It is a radius times the feature's scale."""

    feature: str
    scale: Exactly
    average_change: AtLeast | None
    """At the average radius. Null for a gate."""
    changes: list[AtLeast]
    """At each radius of the result's table, or at a gate's radius."""


class Scales(Record):
    """The scales that a job ran with."""

    source: Literal["user", "std"]
    values: list[Exactly]
    shape: list[int]
    """Of `values`, which spread over one input as NumPy broadcasts them."""
    names: list[str] | None = None
    """A table's columns, in the order in which the model gets them."""

    def same_as(self, other: "Scales | None") -> bool:
        return other is not None and (self.values, self.shape) == (other.values, other.shape)

    def free(self, shape: list[int] | tuple[int, ...]) -> int:
        """How many values of an input of this shape get noise."""
        return math.prod(shape) // max(len(self.values), 1) * sum(value > 0 for value in self.values)

    def changes(self, radii: list[float], average: float | None = None) -> list[FeatureChange] | None:
        """None for a mask too large to list."""
        if len(self.values) > _MOST_LISTED:
            return None
        return [
            FeatureChange(
                feature=name,
                scale=scale,
                average_change=None if average is None else average * scale,
                changes=[radius * scale for radius in radii],
            )
            for name, scale in zip(self.names or map(str, range(len(self.values))), self.values, strict=False)
        ]


def same_scales(one: Scales | None, other: Scales | None) -> bool:
    """Whether radii under the two are in one norm."""
    return one.same_as(other) if one else other is None
