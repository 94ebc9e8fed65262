"""A table of features, with one input to a row."""

import contextlib
import math
import re
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothcert.datasets.entry import Entry
from smoothcert.datasets.formats.columns import Columns, find_columns
from smoothcert.datasets.formats.numbers import Mark, is_number, number_in, number_in_either
from smoothcert.datasets.formats.sheet import Line, Sheet, is_missing, open_sheet
from smoothcert.datasets.labels import Where
from smoothcert.datasets.options import DataOptions
from smoothcert.datasets.raw import RawSamples, in_memory
from smoothcert.errors import InputError
from smoothcert.limits import Limits

_LARGEST = float(np.finfo(np.float32).max)
_PLAIN_CHARACTERS = re.compile(r"[-+0-9.,eE ]*")
_SUMMARY = re.compile(r"((grand|sub) ?)?totals?:?|sum|mean|average|avg", re.IGNORECASE)


@dataclass(frozen=True)
class Body:
    values: NDArray[np.float32]
    labels: list[NDArray[Any]]
    """One array for each column of labels."""
    line_numbers: Sequence[int]


class _BadCellError(InputError):
    def __init__(self, message: str, position: tuple[int, int]) -> None:
        super().__init__(message)
        self.position = position


@dataclass
class _Reading:
    """The table under one decimal mark."""

    values: "array[float]" = field(default_factory=lambda: array("f"))
    labels: list[str] = field(default_factory=list)
    line_numbers: list[int] = field(default_factory=list)
    first_marked: tuple[Line, str] | None = None
    """The first cell with a point or a comma in it."""


def read_csv(entry: Entry, options: DataOptions, limits: Limits) -> RawSamples:
    sheet = open_sheet(entry)
    columns = find_columns(sheet, options)
    return table_samples("csv", sheet, columns, read_cells(sheet, columns, options, limits), options)


def table_samples(format: str, sheet: Sheet, columns: Columns, body: Body, options: DataOptions) -> RawSamples:
    def where(row: int) -> str:
        return sheet.place(Line(body.line_numbers[row], []))

    inputs = body.values
    whole = options.shape is not None and np.abs(inputs).max() < 2**24 and (inputs == np.rint(inputs)).all()
    labels = _from_one_hot(columns, body.labels, where) if columns.classes else next(iter(body.labels), None)
    return RawSamples(
        format,
        in_memory(inputs.astype(np.int32) if whole else inputs),
        labels,
        notes=columns.notes,
        where=where,
        columns=columns.names,
    )


def _from_one_hot(columns: Columns, cells: Sequence[NDArray[Any]], where: Where) -> NDArray[Any]:
    """The class of each row, as its column's heading names it."""
    values = np.array([[number_in_either(str(cell)) for cell in column] for column in cells], np.float64).T
    if (bad := ((values == 1).sum(axis=1) != 1) | ((values != 0).sum(axis=1) != 1)).any():
        raise InputError(
            f"In {where(int(bad.argmax()))}, the columns {', '.join(map(columns.title, columns.labels[:10]))} are not "
            "one-hot (a single 1 among 0s). Give each input one class."
        )
    return np.asarray(np.array(columns.classes, object)[values.argmax(axis=1)])


def read_cells(sheet: Sheet, columns: Columns, options: DataOptions, limits: Limits) -> Body:
    """Cell by cell, as text. It names the first cell that is no number."""
    reading = (
        _read(sheet, columns, options.decimal, limits) if options.decimal else _read_either(sheet, columns, limits)
    )
    values = np.frombuffer(reading.values, np.float32).reshape(-1, len(columns.features))
    labels = np.array(reading.labels, object).reshape(len(values), -1).T
    return Body(values, list(labels), reading.line_numbers)


def is_summary(text: str) -> bool:
    """Whether a cell is worded as the heading of a row of totals."""
    return bool(_SUMMARY.fullmatch(text.strip()))


def _read_either(sheet: Sheet, columns: Columns, limits: Limits) -> _Reading:
    """The table under the one decimal mark that fits all its cells."""
    try:
        reading = _read(sheet, columns, "point", limits)
    except _BadCellError as with_point:
        try:
            return _read(sheet, columns, "comma", limits)
        except _BadCellError as with_comma:
            raise max(with_point, with_comma, key=lambda error: error.position) from None
    if reading.first_marked is None:
        return reading
    line, cell = reading.first_marked
    # Where commas or spaces part the cells, 1.234 is as programs write it. Where 1,5 needs no quotes, it may be 1234.
    if "," in cell or sheet.delimiter in ";\t":
        with contextlib.suppress(_BadCellError):
            _read(sheet, columns, "comma", limits)
            raise InputError(
                f"In {sheet.place(line)}, {cell!r} could be {number_in(cell, 'point'):g} or "
                f"{number_in(cell, 'comma'):g}, and no other number shows the decimal mark. "
                "Set the option decimal to point or comma.",
                field="decimal",
            )
    return reading


def _read(sheet: Sheet, columns: Columns, mark: Mark, limits: Limits) -> _Reading:
    reading, width = _Reading(), max(columns.known) + 1
    unused = [column for column in range(width) if column not in columns.known]
    for line in sheet.body(columns.header, columns.first):
        if len(line.cells) > width or any(line.cell(column) for column in unused):
            raise InputError(
                f"In {sheet.place(line)}, a cell lies outside the table's {len(columns.known)} columns. "
                "Remove it, or put quotes around a value that holds the delimiter."
            )
        padded = line.cells + [""] * (width - len(line.cells))
        cells = [padded[column] for column in columns.features]
        joined = "".join(cells)
        values = _plain_numbers(cells, joined, mark) or [
            _number(sheet, columns, line, at, mark) for at in columns.features
        ]
        if reading.first_marked is None and ("." in joined or "," in joined):
            reading.first_marked = line, next(cell.strip() for cell in cells if "." in cell or "," in cell)
        reading.values.fromlist(values)
        reading.line_numbers.append(line.number)
        reading.labels += map(line.cell, columns.labels)
        limits.enforce("tensor_bytes", 4 * len(reading.values), "The table's size in bytes")
    if summary := [text for text in line.texts() if is_summary(text) and reading.labels.count(text) < 2]:
        raise InputError(
            f"In {sheet.place(line)}, {summary[0]!r} marks a summary of the table, not an input. Remove the line."
        )
    return reading


def _plain_numbers(cells: list[str], joined: str, mark: Mark) -> list[float] | None:
    """The quick way, for a row in which every number is as a program would write it."""
    if not _PLAIN_CHARACTERS.fullmatch(joined) or (mark == "comma" and "." in joined):
        return None
    try:
        values = list(map(float, cells if mark == "point" else [cell.replace(",", ".") for cell in cells]))
    except ValueError:
        return None
    return values if math.hypot(*values) <= _LARGEST else None


def _number(sheet: Sheet, columns: Columns, line: Line, column: int, mark: Mark) -> float:
    cell = line.cell(column)
    value = number_in(cell, mark)
    if value is not None and abs(value) <= _LARGEST:
        return value
    if value is not None:
        cause = "is too large for float32"
    elif is_missing(cell):
        cause = "is a missing or infinite value. Fill it in, or remove the line"
    elif is_number(cell):
        cause = f"does not fit the decimal {mark} of the other numbers. Write all with the same decimal mark"
    else:
        cause = "is not a plain number. Correct it, remove the line, or leave the column out with the option ignore"
    what = repr(cell[:80]) if cell else "the empty cell"
    raise _BadCellError(
        f"In {sheet.place(line)}, column {columns.title(column)}, {what} {cause}.", (line.number, column)
    )
