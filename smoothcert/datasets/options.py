"""What a user may say about a sample file, where its content leaves a choice."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, Self

from smoothcert.errors import InputError

NO_LABELS = "none"


@dataclass(frozen=True)
class DataOptions:
    inputs: str | None = None
    """The array or file that holds the inputs, if its name is not a usual one."""
    labels: str | None = None
    """The array, file or table column that holds the labels; "none" to read no labels."""
    split: Literal["train", "validation", "test"] | None = None
    """Which part to read, of a file that holds several. The default is the test part."""
    layout: Literal["channels_first", "channels_last"] | None = None
    """Where the channel axis is, if the shape does not show it."""
    shape: tuple[int, ...] | None = None
    """The shape of one input, such as 28, 28 or 3, 32, 32 for flat rows that are images."""
    classes: tuple[str, ...] | None = None
    """The class names in the order of the model's outputs, for labels that are names."""
    ignore: tuple[str, ...] | None = None
    """Columns of a table that are not features, such as an id."""
    decimal: Literal["point", "comma"] | None = None
    """A CSV's decimal mark, if its numbers do not show it."""
    divide_by: float | None = None
    """What to divide the inputs by: 255 for pixels from 0 to 255, or 1 for values in their own units."""
    first_label: int | None = None
    """The label that stands for the model's first output: 1 for labels that count from 1."""

    @classmethod
    def of(cls, stated: Mapping[str, Any]) -> Self:
        """From an upload's options, as JSON has them."""
        values: Any = {name: tuple(value) if isinstance(value, list) else value for name, value in stated.items()}
        return cls(**values)

    def __post_init__(self) -> None:
        if self.shape is not None and (not 1 <= len(self.shape) <= 4 or min(self.shape) < 1):
            raise InputError("shape must be one to four positive numbers, such as 28, 28.", field="shape")
        if self.layout not in (None, "channels_first", "channels_last"):
            raise InputError("layout must be channels_first or channels_last.", field="layout")
        if self.divide_by is not None and not (isinstance(self.divide_by, Real) and 0 < self.divide_by < math.inf):
            raise InputError("divide_by must be a number above 0, such as 255 or 1.", field="divide_by")
        if self.first_label not in (None, 0, 1):
            raise InputError("first_label must be 0 or 1.", field="first_label")
        if self.classes is not None and len(set(self.classes)) < len(self.classes):
            raise InputError("classes names a class twice. List each once, in the model's order.", field="classes")
