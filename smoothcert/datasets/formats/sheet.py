"""A CSV file as numbered lines of cells, whatever its delimiter and whatever a spreadsheet left around the table."""

import csv
import io
import re
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice

from smoothcert.datasets.entry import Entry, some
from smoothcert.datasets.formats.numbers import is_number
from smoothcert.datasets.names import words
from smoothcert.errors import InputError

SAMPLE_ROWS = 50
SAMPLE_COLUMNS = 64

_DELIMITERS = "\t;,|"
_LONGEST_LINE = 2**26
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*')
_MISSING = {"na", "n/a", "nan", "null", "none", "?", "-", "inf", "-inf", "#n/a", "#div/0!", "#value!", "#ref!", "#num!"}
_LABEL_NAMES = (
    {"label", "labels", "target", "targets", "class", "class index", "class idx", "class id", "class label"}
    | {"label id", "label index", "label idx", "true label", "ground truth", "y true"},
    {"y", "category", "category id", "class name", "label name"},
)


@dataclass(frozen=True)
class Line:
    number: int
    cells: list[str]
    """Without the empty ones at the end."""

    def cell(self, column: int) -> str:
        return self.cells[column].strip() if column < len(self.cells) else ""

    def texts(self) -> list[str]:
        return [text for cell in self.cells if (text := cell.strip())]

    def filled(self) -> int:
        return len(self.texts())

    @property
    def is_comment(self) -> bool:
        return self.cell(0).startswith("#") and self.looks_like_header

    @property
    def looks_like_header(self) -> bool:
        return bool(label_columns(self)) or not any(is_number(text) or is_missing(text) for text in self.texts())


@dataclass(frozen=True)
class Sheet:
    entry: Entry
    delimiter: str

    @property
    def name(self) -> str:
        return self.entry.name

    @property
    def title(self) -> str:
        return self.entry.title

    def place(self, line: Line) -> str:
        return f"line {line.number}" + (f" of {self.title}" if self.name else "")

    def lines(self) -> Iterator[Line]:
        """All that are not blank."""
        with closing(_text_lines(self.entry)) as texts:
            reader = csv.reader(texts, delimiter=self.delimiter, skipinitialspace=True)
            start = 1
            try:
                for cells in reader:
                    while cells and not cells[-1].strip():
                        cells.pop()
                    if cells:
                        yield Line(start, cells)
                    start = reader.line_num + 1
            except csv.Error as error:
                raise InputError(f"Cannot read line {start} of {self.title}: {error}. Is a quote left open?") from error

    def body(self, header: Line | None, first: Line) -> Iterator[Line]:
        """The lines after the header, less comments and repeats of the header; without one, all but a title."""
        for line in self.lines():
            if header is not None:
                if line.number <= header.number or (line.cell(0) == header.cell(0) and line.texts() == header.texts()):
                    continue
            elif line.number < first.number and line.filled() == 1 and line.looks_like_header:
                continue
            if line.number == first.number or not line.is_comment:
                yield line


def open_sheet(entry: Entry) -> Sheet:
    with closing(_text_lines(entry, hint=True)) as texts:
        sample = list(islice((text for text in texts if text.strip()), SAMPLE_ROWS))
    if sample and (hint := _EXCEL_HINT.fullmatch(sample[0])) and hint[1] in _DELIMITERS:
        return Sheet(entry, hint[1])
    sample = [text[: 64 * SAMPLE_COLUMNS] for text in sample if not text.startswith("#")]

    def numbers(delimiter: str) -> int:
        return sum(is_number(cell) for row in csv.reader(sample, delimiter=delimiter) for cell in row[:SAMPLE_COLUMNS])

    usable = [delimiter for delimiter in _DELIMITERS if 2 * sum(delimiter in text for text in sample) >= len(sample)]
    return Sheet(entry, max(usable, key=numbers) if len(usable) > 1 else usable[0] if usable else " ")


def _text_lines(entry: Entry, hint: bool = False) -> Generator[str, None, None]:
    """The file's lines. Excel's first line, sep=;, is blanked unless `hint` asks for it."""
    with io.TextIOWrapper(entry.open(), encoding="utf-8-sig", newline="") as file:
        try:
            while text := file.readline(_LONGEST_LINE):
                if len(text) == _LONGEST_LINE:
                    raise InputError(f"Cannot read {entry.title}: a line is over {_LONGEST_LINE:,} characters long.")
                yield "" if not hint and _EXCEL_HINT.fullmatch(text) else text
        except UnicodeDecodeError as error:
            raise InputError(f'Cannot read {entry.title}: its text is not UTF-8. Save it as "CSV UTF-8".') from error


def is_missing(text: str) -> bool:
    return not text or text.lower() in _MISSING


def plain_name(name: str) -> str:
    return " ".join(words(name)) or name.strip().casefold()


def label_columns(header: Line) -> list[int]:
    """The columns with a name that labels usually have. Beside `label`, a `y` is only a coordinate."""
    names = [plain_name(cell) if len(cell) < 30 else "" for cell in header.cells]
    return next(
        (found for tier in _LABEL_NAMES if (found := [at for at, name in enumerate(names) if name in tier])), []
    )


def column_asked_for(wanted: str, header: Line | None, width: int, option: str) -> int:
    """The column that an option names: by its header, by its number from 1, or as first or last."""
    names = [header.cell(column) for column in range(width)] if header else []
    for form in (str.strip, str.casefold):
        if len(found := [column for column, name in enumerate(names) if form(name) == form(wanted)]) == 1:
            return found[0]
    number = {"first": "1", "last": str(width)}.get(wanted, wanted)
    if re.fullmatch(r"[0-9]{1,9}", number) and 1 <= int(number) <= width:
        return int(number) - 1
    known = f"one of {some(names)}, or " if names else ""
    raise InputError(f"{wanted!r} does not name one column. Give {known}a number from 1 to {width}.", field=option)
