"""Where a feature table starts, and what each of its columns is for."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from smoothcert.datasets.entry import some
from smoothcert.datasets.formats import one_hot
from smoothcert.datasets.formats.numbers import is_number, number_in_either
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
from smoothcert.datasets.names import words
from smoothcert.datasets.options import NO_LABELS, DataOptions
from smoothcert.errors import InputError, Reading, UnstatedError

_IDENTIFIERS = {"id", "index", "idx", "row", "row id", "sample id", "unnamed 0", "#"}
_REMARKS = {"remark", "remarks", "note", "notes", "comment", "comments"}
_PROSE = {"of", "the", "by", "from", "for", "with", "in", "on", "and", "to", "is", "are"}
_FEWEST_PANDAS_COLUMNS = 4


@dataclass(frozen=True)
class Columns:
    header: Line | None
    first: Line
    known: frozenset[int]
    """The features, the labels and what is ignored."""
    features: Sequence[int] = ()
    labels: Sequence[int] = ()
    """None, one, or several that are one-hot."""
    classes: tuple[str, ...] = ()
    """The class that each one-hot column stands for."""
    notes: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...] | None:
        """Of the features, if each has one. The 0, 1, 2 that pandas writes are none."""
        names = tuple(self.header.cell(column) for column in self.features) if self.header else ("",)
        return names if all(names) and not all(map(str.isdecimal, names)) else None

    def option(self, column: int) -> str:
        """As an option names it."""
        return (self.header and self.header.cell(column)) or str(column + 1)

    def title(self, column: int) -> str:
        name = self.header and self.header.cell(column)
        return repr(name[:80]) if name else str(column + 1)


def find_columns(sheet: Sheet, options: DataOptions, start: tuple[Line | None, Line] | None = None) -> Columns:
    """`start` is the header and the first row, in a format that says which they are."""
    header, first = start or _find_start(sheet)
    rows = list(islice(sheet.body(header, first), SAMPLE_ROWS))
    if not rows:
        raise InputError(f"There are no rows in {sheet.title}, other than its header and repeats of it.")
    width = len(header.cells) if header else Counter(len(line.cells) for line in rows).most_common(1)[0][0]
    known = [at for at in range(width) if (header and header.cell(at)) or any(line.cell(at) for line in rows)]
    ignored = {column_asked_for(name, header, width, "ignore") for name in options.ignore or ()}
    asked = _labels_asked_for(options, header, width)
    columns, notes = Columns(header, first, frozenset(known)), []
    if header is not None:
        _refuse_repeats(sheet, header)
        for column in known:
            unnamed_index = column == known[0] and not header.cell(column)
            if column not in (*ignored, *asked) and (unnamed_index or plain_name(header.cell(column)) in _IDENTIFIERS):
                ignored.add(column)
                notes.append(f"Column {columns.title(column)} numbers the rows, so it is not a feature.")
    free = [column for column in known if column not in ignored]
    if header is not None:
        _refuse_units(sheet, columns, free, rows)
        labelled = asked or label_columns(header)
        _refuse_idle(sheet, columns, [at for at in free if at not in labelled], rows, options)
    labels = asked if options.labels is not None else _find_labels(columns, free, rows, options)
    if labels and not asked:
        titles = ", ".join(map(columns.title, labels[:10]))
        place = f"column {titles}" if len(labels) == 1 else f"the one-hot columns {titles}"
        notes.append(f"The labels are in {place}. The option labels chooses another.")
    features = [column for column in free if column not in labels]
    if not features:
        raise InputError(f"There is no column of features in {sheet.title}.")
    classes = one_hot.classes_of(header, labels, options) if len(labels) > 1 else ()
    return replace(columns, features=features, labels=labels, classes=classes, notes=tuple(notes))


def _labels_asked_for(options: DataOptions, header: Line | None, width: int) -> list[int]:
    """One column, or one-hot columns: by a list with commas, or by what their names start with."""
    if options.labels is None or options.labels == NO_LABELS:
        return []
    if header is not None and options.labels.casefold() in map(str.casefold, header.texts()):
        return [column_asked_for(options.labels, header, width, "labels")]
    if group := one_hot.groups(header, range(width)).get(options.labels.casefold().rstrip("_")):
        return group
    return list(dict.fromkeys(column_asked_for(name, header, width, "labels") for name in options.labels.split(",")))


def _refuse_units(sheet: Sheet, columns: Columns, free: list[int], rows: list[Line]) -> None:
    """A line of words between the header and the first numbers."""
    line, below = rows[0], rows[1:]
    numeric = [at for at in free if below and is_number(below[-1].cell(at))]
    dashes = set(line.texts()) - {"null"} == {"-"}  # for quantities that have no unit
    worded = [at for at in numeric if dashes or _is_text(line.cell(at))]
    if worded and len(worded) > sum(is_number(line.cell(at)) for at in numeric):
        raise InputError(
            f"In {sheet.place(line)}, column {columns.title(worded[0])}, {line.cell(worded[0])[:80]!r} is no number: "
            "the line holds units or a second header, and not an input. Remove the line."
        )


def _refuse_idle(sheet: Sheet, columns: Columns, free: list[int], rows: list[Line], options: DataOptions) -> None:
    """Columns that can be neither features nor labels: empty ones, and remarks."""
    empty = [at for at in free if all(is_missing(line.cell(at)) for line in rows)]
    for line in sheet.body(columns.header, columns.first):
        if not (empty := [at for at in empty if is_missing(line.cell(at))]):
            break
    remarks = [at for at in free if at not in empty and _holds_remarks(columns.title(at), [r.cell(at) for r in rows])]
    if idle := sorted([*empty, *remarks]):
        causes = (f"column {columns.title(at)} {'is empty' if at in empty else 'holds remarks'}" for at in idle[:10])
        raise UnstatedError(
            f"In {sheet.title}, {' and '.join(causes)}. Leave such columns out with the option ignore, or remove them.",
            field="ignore",
            readings=[_ignoring(columns, idle, options)],
        )


def _holds_remarks(title: str, cells: list[str]) -> bool:
    """By its name, or by words in a few rows and nothing in the rest."""
    if any(map(is_number, cells)):
        return False
    return bool(_REMARKS.intersection(words(title))) or 0 < 2 * sum(map(_is_text, cells)) < len(cells)


def _holds_names(cells: Iterable[str]) -> bool:
    """A row that lacks one is named when the rows are read."""
    present = []
    for cell in cells:
        if is_number(cell):
            return False
        present.append(not is_missing(cell))
    return 2 * sum(present) >= len(present)


def _ignoring(columns: Columns, idle: list[int], options: DataOptions) -> Reading:
    ignore = [*(options.ignore or ()), *map(columns.option, idle)]
    return Reading(f"leave out {', '.join(map(columns.title, idle[:10]))}", {"ignore": ignore})


def _is_text(cell: str) -> bool:
    return not is_number(cell) and not is_missing(cell)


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
            plain = _headers(sheet, (earlier for earlier in above if not earlier.cell(0).startswith("#")), width)
            bare = (_uncommented(earlier, width, spaced=sheet.delimiter.isspace()) for earlier in above)
            headers = plain or _headers(sheet, bare, width)
            return max(headers, key=lambda earlier: (earlier.filled() <= width, earlier.filled()), default=None), line
        above.append(line)
    raise InputError(
        f"Cannot read {sheet.title} as a table: it has no rows of numbers. A CSV needs a row of features "
        "for each input. If it lists images, upload it in a zip with them."
    )


def _headers(sheet: Sheet, lines: Iterable[Line], width: int) -> list[Line]:
    wide = (line for line in lines if line.filled() >= max(width - 1, min(width, 2)))
    return [line for line in wide if line.looks_like_header or _is_numbered_header(sheet, line)]


def _uncommented(line: Line, width: int, *, spaced: bool) -> Line:
    """np.savetxt writes "# " before its header, and leaves the header's delimiter to the user."""
    if not line.cell(0).startswith("#") or line.cell(0).startswith("# of "):
        return line
    names = [name for name in (line.cell(0).removeprefix("#").strip(), *line.texts()[1:]) if name]
    if line.cell(0) == "#" and line.filled() == width:  # the heading of the row numbers
        return line
    text = " ".join(names)
    forms = ([name.rstrip(",;") for name in names], re.split(r"\s*[,;\t]\s*", text), text.split())
    header = next((Line(line.number, form) for form in forms if len(form) == width), line)
    # A remark may have as many words as the table has columns, and its "index" must not cost a feature.
    spoken = set(text.lower().split())
    is_remark = spoken & _PROSE or (spoken & _IDENTIFIERS and not label_columns(header))
    by_spaces = header.cells == text.split() and (spaced or " " in line.cell(0).lstrip("# "))
    return Line(line.number, ["#"]) if by_spaces and is_remark else header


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


def _find_labels(columns: Columns, free: list[int], rows: list[Line], options: DataOptions) -> list[int]:
    header = columns.header
    found = [column for column in label_columns(header) if column in free] if header else []
    if len(found) == 1 and header and not {"x", "y"} <= {text.lower() for text in header.texts()}:
        return found
    if len(found) == 1 and header and header.cell(found[0]).lower() != "y":
        return found
    ends = sorted({*free[:1], *free[-1:]}) if len(free) > 1 else []
    texts = [at for at in free if _holds_names(line.cell(at) for line in rows)]
    if not found and len(texts) > 1:
        raise UnstatedError(
            f"The columns {', '.join(map(columns.title, texts[:10]))} hold text, and only the labels may. Name their "
            "column with the option labels, and leave out the others with the option ignore.",
            field="labels",
            readings=[
                Reading(
                    f"the labels are in {columns.title(at)}",
                    {"labels": columns.option(at), **_ignoring(columns, sorted({*texts} - {at}), options).options},
                )
                for at in texts[:10]
            ],
        )
    if not found and texts and texts[0] in ends:
        return texts
    doubtful = found or [at for at in ends if _could_be_labels(at, header, free, rows)]
    named = one_hot.named_as_labels(header, free, rows)
    if named and set(doubtful) <= set(named):
        return named
    if doubtful:
        # A last column of 0s and 1s is as likely to be the end of several.
        group = named or one_hot.at_the_end(free, rows)
        choices = ([group] if group else []) + [[at] for at in doubtful]
        raise UnstatedError(
            f"It is not clear whether the labels are in column {' or '.join(map(columns.title, doubtful))}"
            + (f", or one-hot in the columns {', '.join(map(columns.title, group[:10]))}" if group else "")
            + f". Head their column with 'label', or set the option labels to its name or number, or to {NO_LABELS}."
            + " List one-hot columns with commas." * bool(group),
            field="labels",
            readings=[
                *(
                    Reading(f"the labels are in {_listed(columns, at)}", {"labels": _listed(columns, at)})
                    for at in choices
                ),
                Reading("there are no labels", {"labels": NO_LABELS}),
            ],
        )
    return []


def _listed(columns: Columns, chosen: list[int]) -> str:
    return ",".join(map(columns.option, chosen))


def _could_be_labels(column: int, header: Line | None, free: list[int], rows: list[Line]) -> bool:
    if header is not None:
        neighbour = free[1] if column == free[0] else free[-2]
        stem, other = (re.sub(r"\d+", "", header.cell(at)) for at in (column, neighbour))
        if stem and stem == other:  # pixel782, pixel783
            return False
    values = [number_in_either(line.cell(column)) or 0.0 for line in rows]
    return all(value.is_integer() and value >= -1 for value in values)
