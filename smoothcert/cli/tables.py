"""Any record as text for a terminal. Rounding never claims more than the figure does."""

import json
import shutil
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

import click
from pydantic import BaseModel

from smoothcert.results.function import function_facts
from smoothcert.results.rounding import claimed_fields, figure_text
from smoothcert.results.wording import printable
from smoothcert.schemas.function import Function

_INDENT = "  "


def cell(value: Any, name: str = "") -> str:
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return str(value) if name in ("seed", "pid", "index") else f"{value:,}"
    if isinstance(value, float):
        return figure_text(value)
    if isinstance(value, datetime):
        return f"{value.astimezone():%Y-%m-%d %H:%M:%S}"
    if isinstance(value, list | tuple):
        more = [f"and {len(value) - 20:,} more"] if len(value) > 20 else []
        return ", ".join([*(cell(item, name) for item in value[:20]), *more])
    return printable(str(value))


def _members(value: Any) -> dict[str, Any] | None:
    if isinstance(value, BaseModel):
        return claimed_fields(value)
    return dict(value) if isinstance(value, Mapping) else None


def _is_table(value: Any) -> bool:
    return isinstance(value, list) and any(_members(item) is not None for item in value)


def _title(name: str) -> str:
    return printable(name.replace("_", " "))


def _columns(item: Any, hidden: Sequence[str], path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    if (members := _members(item)) is None:
        yield path, item
        return
    for name, value in members.items():
        if name not in ("reason", "reasons", *hidden):
            yield from _columns(value, hidden, (*path, name))


def table(items: Sequence[Any], hidden: Sequence[str] = ()) -> list[str]:
    """One line for each item. A nested figure gets a heading of several lines, and an empty column is left out."""
    rows = [dict(_columns(item, hidden)) for item in items]
    names = dict.fromkeys(name for row in rows for name, value in row.items() if value is not None)
    height = max((len(name) for name in names), default=0)
    columns = []
    for name in names:
        texts = [cell(row.get(name), name[-1]) for row in rows]
        heading = [*[""] * (height - len(name)), *map(_title, name)]
        width = max(map(len, heading + texts))
        align = str.ljust if any(isinstance(row.get(name), str | datetime) for row in rows) else str.rjust
        columns.append([align(text, width) for text in heading + texts])
    lines = ["  ".join(line).rstrip() for line in zip(*columns, strict=True)]
    reasons = dict.fromkeys(reason for item in items if (reason := getattr(item, "reason", None)))
    return [*lines, *(line for reason in reasons for line in wrapped(reason))]


def wrapped(text: str, first: str = "") -> list[str]:
    width = max(min(shutil.get_terminal_size((120, 0)).columns, 120) - 6, len(first) + 30)
    options: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
    return textwrap.wrap(printable(text), width, initial_indent=first, subsequent_indent=" " * len(first), **options)


def describe(record: Any, hidden: Sequence[str] = ()) -> list[str]:
    """Single figures first, then a section for each nested record or list. A null figure shows its reason, if any."""
    members = {name: value for name, value in (_members(record) or {}).items() if name not in hidden}
    return _describe(members, members.pop("reasons", {}), hidden)


def _describe(members: dict[str, Any], reasons: dict[str, str], hidden: Sequence[str]) -> list[str]:
    figures, sections = {}, []
    for name, value in sorted(members.items(), key=lambda member: member[0] != "sigma"):  # It tells levels apart.
        if (inner := _members(value)) is not None:
            inner = {key: one for key, one in inner.items() if key not in hidden}
            lines = _describe(inner, inner.pop("reasons", reasons), hidden)
        elif _is_table(value) and any(_is_table(one) for item in value for one in dict(item).values()):
            lines = [line for item in value for line in ("", *describe(item, hidden))][1:]
        elif _is_table(value):
            lines = table(value, hidden)
        elif isinstance(value, list) and any(isinstance(item, str) and item.endswith(".") for item in value):
            lines = [line for sentence in value for line in wrapped(sentence, "- ")]
        else:
            if value not in (None, []) or name in reasons:
                figures[_title(name)] = f"none: {reasons[name]}" if value is None else cell(value, name)
            continue
        if lines:
            sections += ["", _title(name).capitalize(), *(_INDENT + line if line else line for line in lines)]
    lines = _labelled(figures)
    return lines + sections if lines else sections[1:]


def _labelled(texts: Mapping[str, str], indent: str = "") -> list[str]:
    width = max(map(len, texts), default=0)
    return [line for label, text in texts.items() for line in wrapped(text, f"{indent}{label:{width}}  ")]


def facts_lines(title: str, facts: Mapping[str, str]) -> list[str]:
    """A titled block, and the empty line after it."""
    return [printable(title), *_labelled(facts, _INDENT), ""]


def function_lines(functions: Sequence[Function | None], title: str = "Function") -> list[str]:
    return facts_lines(title, function_facts([function for function in functions if function]))


def show(record: BaseModel, as_json: bool = False, hidden: Sequence[str] = (), opening: Sequence[str] = ()) -> None:
    """`opening` is the lines that come first in the text."""
    click.echo(record.model_dump_json(indent=2) if as_json else "\n".join([*opening, *describe(record, hidden)]))


def show_list(records: Sequence[BaseModel], as_json: bool, lines: Sequence[Any], empty: str) -> None:
    """`lines` are the records cut down to what fits a table."""
    if as_json:
        click.echo(json.dumps([record.model_dump(mode="json") for record in records], indent=2, ensure_ascii=False))
    else:
        click.echo("\n".join(table(lines)) or empty)
