"""Where a feature table starts, and what each of its columns is for."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice

from smoothcert.datasets.entry import some
from smoothcert.datasets.formats.numbers import is_number, number_in
from smoothcert.datasets.formats.sheet import (
    SAMPLE_COLUMNS,
    SAMPLE_ROWS,
    Line,
    Sheet,
    column_asked_for,
    is_missing,
    label_columns,
    plain_name,
)
from smoothcert.datasets.options import NO_LABELS, DataOptions
from smoothcert.errors import InputError

_IDENTIFIERS = {"id", "index", "idx", "row", "row id", "sample id", "unnamed 0", "#"}
_FEWEST_PANDAS_COLUMNS = 4


@dataclass(frozen=True)
class Columns:
    header: Line | None
    first: Line
    features: list[int]
    label: int | None
    known: frozenset[int]
    """The features, the label and what is ignored."""

    @property
    def names(self) -> tuple[str, ...] | None:
        """Of the features, if each has one. The 0, 1, 2 that pandas writes are none."""
        names = tuple(self.header.cell(column) for column in self.features) if self.header else ("",)
        return names if all(names) and not all(map(str.isdecimal, names)) else None

    def title(self, column: int) -> str:
        name = self.header and self.header.cell(column)
        return repr(name[:80]) if name else str(column + 1)


def find_columns(sheet: Sheet, options: DataOptions, notes: list[str]) -> Columns:
    header, first = _find_start(sheet)
    rows = list(islice(sheet.body(header, first), SAMPLE_ROWS))
    width = len(header.cells) if header else Counter(len(line.cells) for line in rows).most_common(1)[0][0]
    known = [at for at in range(width) if (header and header.cell(at)) or any(line.cell(at) for line in rows)]
    ignored = {column_asked_for(name, header, width, "ignore") for name in options.ignore or ()}
    asked = (
        None if options.labels in (None, NO_LABELS) else column_asked_for(options.labels or "", header, width, "labels")
    )
    columns = Columns(header, first, [], None, frozenset(known))
    if header is not None:
        _refuse_repeats(sheet, header)
        for column in known:
            unnamed_index = column == known[0] and not header.cell(column)
            if column not in (*ignored, asked) and (unnamed_index or plain_name(header.cell(column)) in _IDENTIFIERS):
                ignored.add(column)
                notes.append(f"Column {columns.title(column)} numbers the rows, so it is not a feature.")
    free = [column for column in known if column not in ignored]
    label = asked if options.labels is not None else _find_label(columns, free, rows)
    if label is not None and asked is None:
        notes.append(f"The labels are in column {columns.title(label)}. The option labels chooses another.")
    features = [column for column in free if column != label]
    if not features:
        raise InputError(f"There is no column of features in {sheet.title}.")
    return Columns(header, first, features, label, columns.known)


def _find_start(sheet: Sheet) -> tuple[Line | None, Line]:
    """The header, if there is one, and the first line of numbers."""
    sample = list(islice(sheet.lines(), SAMPLE_ROWS))
    width = max(Counter(line.filled() for line in sample).most_common(), key=lambda pair: pair[::-1], default=(0, 0))[0]
    above: list[Line] = []
    for line in sample:
        texts = line.texts()
        numbers = sum(map(is_number, texts[:SAMPLE_COLUMNS]))
        is_row = numbers == len(texts) or (
            numbers and (len(texts) >= width or 2 * numbers >= min(width, SAMPLE_COLUMNS))
        )
        headed = any(earlier.filled() >= max(width - 1, 2) for earlier in above)
        if is_row and (headed or not (label_columns(line) or _is_numbered_header(sheet, line))) and not line.is_comment:
            headers = [earlier for earlier in above if earlier.filled() >= max(width - 1, min(width, 2))]
            headers = [
                earlier for earlier in headers if earlier.looks_like_header or _is_numbered_header(sheet, earlier)
            ]
            return max(headers, key=lambda earlier: (earlier.filled() <= width, earlier.filled()), default=None), line
        above.append(line)
    raise InputError(
        f"Cannot read {sheet.title} as a table: it has no rows of numbers. A CSV needs a row of features "
        "for each input. If it lists images, upload it in a zip with them."
    )


def _is_numbered_header(sheet: Sheet, line: Line) -> bool:
    """Whether this is the header that pandas gives to columns without names: 0, 1, 2 and so on."""
    texts = line.texts()
    if len(texts) < 2 or texts != [str(number) for number in range(len(texts))]:
        return False
    if line.cell(0) and len(texts) < _FEWEST_PANDAS_COLUMNS:
        raise InputError(f"{sheet.place(line).capitalize()} could be a header or an input. Name the columns in line 1.")
    return True


def _refuse_repeats(sheet: Sheet, header: Line) -> None:
    if repeated := [name for name, count in Counter(header.texts()).items() if count > 1]:
        raise InputError(
            f"In {sheet.place(header)}, the header names {some(repeated)} twice. Give each column its own name."
        )


def _find_label(columns: Columns, free: list[int], rows: list[Line]) -> int | None:
    header = columns.header
    found = [column for column in label_columns(header) if column in free] if header else []
    if len(found) == 1 and header and not {"x", "y"} <= {text.lower() for text in header.texts()}:
        return found[0]
    if len(found) == 1 and header and header.cell(found[0]).lower() != "y":
        return found[0]
    ends = sorted({*free[:1], *free[-1:]}) if len(free) > 1 else []
    texts = [at for at in ends if not any(is_number(line.cell(at)) or is_missing(line.cell(at)) for line in rows)]
    if not found and len(texts) == 1:
        return texts[0]
    doubtful = found or texts or [at for at in ends if _could_be_labels(at, header, free, rows)]
    if doubtful:
        raise InputError(
            f"It is not clear whether the labels are in column {' or '.join(map(columns.title, doubtful))}. "
            f"Head their column with 'label', or set the option labels to its name or number, or to {NO_LABELS}.",
            field="labels",
        )
    return None


def _could_be_labels(column: int, header: Line | None, free: list[int], rows: list[Line]) -> bool:
    if header is not None:
        neighbour = free[1] if column == free[0] else free[-2]
        stem, other = (re.sub(r"\d+", "", header.cell(at)) for at in (column, neighbour))
        if stem and stem == other:  # pixel782, pixel783
            return False
    values = [number_in(line.cell(column), "point") or number_in(line.cell(column), "comma") or 0.0 for line in rows]
    return all(value.is_integer() and value >= -1 for value in values)
