"""A file that can be read as several functions: each reading as the words to type, or as a question on a terminal."""

import shlex
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import click

from smoothcert.cli.fields import flag_for
from smoothcert.cli.results import remark
from smoothcert.errors import InputError, Reading, UnstatedError
from smoothcert.inputs import draft, options_schema, upload_options
from smoothcert.jobs.kinds import KINDS
from smoothcert.results.wording import printable
from smoothcert.schemas.uploads import overlaid

Words = Callable[[str | None, Mapping[str, Any]], list[str]]
"""From a request's field and a reading's options to the words that state them."""


def on_terminal() -> bool:
    return all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.stderr))


def _text(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def plain_flags(options: Mapping[str, Any]) -> list[str]:
    return [word for name, value in options.items() for word in (flag_for(name), _text(value))]


def offering_flags(words: Words) -> AbstractContextManager[None]:
    return _offering(words, "Add one of these to the command:")


def offering_confirmation(id_of: Callable[[str | None], str], url: str) -> AbstractContextManager[None]:
    """For a file that is stored. `id_of` gives the upload that an error's field stands for."""

    def command(field: str | None, options: Mapping[str, Any]) -> list[str]:
        id = id_of(field)
        return ["smoothcert", f"{id.partition('_')[0]}s", "confirm", id, *plain_flags(options), "--url", url]

    return _offering(command, "Run one of these, and use the id that it prints:")


@contextmanager
def _offering(words: Words, invitation: str) -> Iterator[None]:
    """Add the readings to the message of an UnstatedError, each on a line of its own that can be pasted."""
    try:
        yield
    except UnstatedError as error:
        if not error.readings:
            raise
        lines = [str(error), *getattr(error, "__notes__", []), "", invitation]
        for reading in error.readings:
            lines += [
                printable(f"  {reading.meaning}:"),
                printable(f"      {shlex.join(words(error.field, reading.options))}"),
            ]
        raise InputError("\n".join(lines), field=error.field) from error


class JobQuestions:
    """The questions of one job command, given the fields that were typed."""

    def __init__(self, kind: str, fields: Mapping[str, Any]) -> None:
        self._kind, self._fields = kind, fields
        self._answers: dict[str | None, dict[str, Any]] = {}

    def flags(self, field: str | None, options: Mapping[str, Any]) -> list[str]:
        """What the command needs for this reading, after what has been answered so far."""
        answers = self._answers | {field: overlaid(self._answers.get(field, {}), options)}
        return [word for field, stated in answers.items() for word in self._flags_of(field, stated)]

    def _flags_of(self, field: str | None, options: Mapping[str, Any]) -> list[str]:
        """A plain flag must reach this file alone, and must not clash with one that was typed."""
        job = draft(self._kind, self._fields)
        if (file := job.file(field)) is None:
            return plain_flags(options)
        schema = options_schema(file.ref.role)
        offered = upload_options(KINDS[self._kind].request)
        names = {option.field: name for name, option in offered.items() if option.schema is schema}
        clashes = file.options.keys() & options.keys() or file.options.keys() - overlaid(file.options, options).keys()
        if job.takers(file.ref.role) == [file.ref] and not clashes:
            return plain_flags({names[name]: value for name, value in options.items()})
        return [word for name, value in options.items() for word in ("--file-option", f"{field}.{name}={_text(value)}")]

    def ask(self, error: UnstatedError) -> Reading:
        """The reading that the user picks. There is no default: without an answer the error stands."""
        readings = {str(number): reading for number, reading in enumerate(error.readings, 1)}
        for line in ("", *f"{error.field}: {error}".split("\n"), ""):
            remark(line)
        for number, reading in readings.items():
            remark(f"  {number}) {reading.meaning}")
        while True:
            click.echo(f"Which is it? Type {', '.join(readings)}, or q to stop: ", nl=False, err=True)
            line = sys.stdin.readline()
            if not line or line.strip().lower() == "q":
                raise error
            if line.strip() in readings:
                break
        chosen = readings[line.strip()]
        remark(f"To skip the question next time, add: {shlex.join(self.flags(error.field, chosen.options))}")
        self._answers[error.field] = overlaid(self._answers.get(error.field, {}), chosen.options)
        return chosen
