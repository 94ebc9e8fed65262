"""The sheets of an Excel workbook, through python-calamine."""

import contextlib
import io
import re
import string
import zipfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np

from smoothcert.datasets.entry import Entry, parsing
from smoothcert.datasets.formats.columns import Columns, find_columns
from smoothcert.datasets.formats.grid import Grid, text_of
from smoothcert.datasets.formats.numbers import is_number
from smoothcert.datasets.formats.sheet import SAMPLE_ROWS
from smoothcert.datasets.formats.table import Body, is_summary, read_cells, table_samples
from smoothcert.datasets.options import DataOptions
from smoothcert.datasets.raw import RawSamples
from smoothcert.errors import InputError, needing_extra
from smoothcert.limits import Limits

_CELL_BYTES = 32
"""What calamine takes for every cell of a sheet's rectangle, filled or not."""
_SHORT_TEXT = 256
"""In bytes of XML. Copies of such a text add little to the size of a sheet."""
_LIKE_A_SPREADSHEET = "\t"
"""As a delimiter, it leaves a text cell's 1.234 in doubt."""


def sheets_of(entry: Entry, options: DataOptions, limits: Limits) -> dict[str, Callable[[], RawSamples]]:
    """Those that are visible and not empty, by their names."""
    with needing_extra("Reading an Excel workbook", "tables"):
        from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    data = entry.read(limits)
    with parsing(entry.title):
        _require_small(data, entry.title, limits)
        with CalamineWorkbook.from_filelike(io.BytesIO(data)) as book:
            sheets = [
                book.get_sheet_by_name(each.name, load_merged_cells=False)
                for each in book.sheets_metadata
                if each.typ == SheetTypeEnum.WorkSheet and each.visible == SheetVisibleEnum.Visible
            ]
        # A sheet of explanations beside the table leaves no doubt.
        sheets = [sheet for sheet in sheets if _has_numbers(sheet)] or sheets
    if not (sheets := [sheet for sheet in sheets if sheet.height]):
        raise InputError(f"Cannot read {entry.title}: its sheets are empty.")
    return {sheet.name: partial(_read, entry, sheet, options, limits) for sheet in sheets}


def _has_numbers(sheet: Any) -> bool:
    return any(is_number(text_of(cell)) for row in sheet.to_python(nrows=SAMPLE_ROWS) for cell in row)


def _read(entry: Entry, sheet: Any, options: DataOptions, limits: Limits) -> RawSamples:
    with parsing(entry.title):
        rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    # A cell with an error, such as #DIV/0!, has its text as `value`.
    grid = Grid(
        replace(entry, name="/".join(filter(None, (entry.name, sheet.name)))),
        _LIKE_A_SPREADSHEET,
        lambda: ([getattr(cell, "value", cell) for cell in row] for row in rows),
    )
    columns = find_columns(grid, options)
    body = _plain_body(grid, rows, columns) or read_cells(grid, columns, options, limits)
    return table_samples("xlsx", grid, columns, body, options)


def _plain_body(grid: Grid, rows: list[list[Any]], columns: Columns) -> Body | None:
    """The quick way, for a table that runs to the sheet's last row, with a number in every feature's cell."""
    start = next(grid.body(columns.header, columns.first)).number
    rows, width = rows[start - 1 :], len(rows[0])
    strays = any(row[at] != "" for at in range(width) if at not in columns.known for row in rows)
    if strays or len(columns.features) < 2 or any(is_summary(str(cell)) for cell in rows[-1]):
        return None
    cells = chain.from_iterable(map(itemgetter(*columns.features), rows))
    with contextlib.suppress(TypeError), np.errstate(over="ignore"):
        values = np.fromiter(map(float.conjugate, cells), np.float32).reshape(len(rows), -1)  # It refuses text.
        if np.isfinite(values).all():
            labels = [[getattr(row[at], "value", row[at]) for row in rows] for at in columns.labels]
            texts = {label: text_of(label) for label in set(chain(*labels))}
            named = [np.array([texts[label] for label in column], object) for column in labels]
            return Body(values, named, range(start, start + len(rows)))
    return None


def _require_small(data: bytes, title: str, limits: Limits) -> None:
    """calamine cannot be stopped, and two cells far apart, or one long text in many cells, take gigabytes."""
    what = f"The unpacked size in bytes of {title}"
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        limits.enforce("tensor_bytes", sum(member.file_size for member in archive.infolist()), what)
        cells = texts = longest = 0
        for member in sorted(archive.infolist(), key=lambda member: not _holds_texts(member)):
            xml = archive.read(member)
            if b"sheetData" in xml:
                cells += _cells_spanned(xml)
                texts += xml.count(b'"s"') if longest > _SHORT_TEXT else 0
            if _holds_texts(member):
                longest = max(longest, *map(len, xml.split(b"</si>")))
    limits.enforce("tensor_bytes", cells * _CELL_BYTES + texts * longest, f"{what}, with the empty cells,")


def _holds_texts(member: zipfile.ZipInfo) -> bool:
    return member.filename.lower().endswith("sharedstrings.xml")


def _cells_spanned(xml: bytes) -> int:
    """An upper bound, within a factor of four, from the cells' addresses.

    >>> _cells_spanned(b'<c r="A1"/><c r="C17"/><c r="B2"/>')
    57
    """
    column = row = b""
    at = 0
    while found := _address_beyond(column, row).search(xml, at):
        column, row = (
            max(pair, key=lambda text: (len(text), text)) for pair in zip(found.groups(), (column, row), strict=True)
        )
        at = found.end()
    if not column:  # Cells need no addresses: each then follows the one before.
        lines = xml.split(b"row>")
        return len(lines) * max(line.count(b"<") for line in lines)
    width = sum(26**power for power in range(len(column))) + (column[0] - 64) * 26 ** (len(column) - 1) - 1
    return int(width * ((int(row[:1]) + 1) * 10 ** (len(row) - 1) - 1))


def _address_beyond(column: bytes, row: bytes) -> re.Pattern[bytes]:
    """It finds an address whose letters or digits are more, or as many with a later first one."""

    def beyond(text: str, alphabet: str) -> str:
        later = alphabet.partition(text[:1] or "?")[2]
        return f"[{alphabet}]{{{len(text) + 1}}}" + (f"|[{later}][{alphabet}]{{{len(text) - 1}}}" if later else "")

    letters, digits = beyond(column.decode(), string.ascii_uppercase), beyond(row.decode(), string.digits)
    return re.compile(f" r=[\"'](?={letters}|[A-Z]++(?:{digits}))([A-Z]{{1,9}})([0-9]{{1,12}})".encode())
