"""Numbers as people and spreadsheets write them."""

import re
from typing import Literal

Mark = Literal["point", "comma"]

_TRUTHS = {"true": 1.0, "false": 0.0}
_SPELLINGS = str.maketrans({"−": "-", "–": "-", "\xa0": " ", "\u202f": " ", "\u2009": " ", "'": " ", "’": " "})


def _pattern(decimal: str, group: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[ {group}]\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"
    return re.compile(rf"[-+]?(?:(?:{whole})(?:{decimal}\d*)?|{decimal}\d+)(?:[eE][-+]?\d+)?", re.ASCII)


_PATTERNS = {"point": _pattern(r"\.", ","), "comma": _pattern(",", r"\.")}


def number_in(cell: str, mark: Mark) -> float | None:
    """The cell's value under this decimal mark, or None if it has none.

    >>> number_in("1.234,5", "comma"), number_in("(1,234.5)", "point"), number_in("1,5", "point")
    (1234.5, -1234.5, None)
    """
    text = cell.translate(_SPELLINGS).strip()
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    if not _PATTERNS[mark].fullmatch(text):
        return _TRUTHS.get(text.lower())
    text = text.replace(" ", "")
    return float(text.replace(",", "") if mark == "point" else text.replace(".", "").replace(",", "."))


def number_in_either(cell: str) -> float | None:
    """For a cell whose decimal mark is not yet known."""
    value = number_in(cell, "point")
    return number_in(cell, "comma") if value is None else value


def is_number(cell: str) -> bool:
    return number_in_either(cell) is not None
