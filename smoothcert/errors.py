"""The exceptions that every layer shares."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any


class SmoothcertError(Exception):
    """The root of all errors that smoothcert raises on purpose."""


class InputError(SmoothcertError, ValueError):
    """The user's request or file cannot be used. The message names the cause and the way out.

    Over HTTP it is a 422. In a job it is final: the task is not tried again.
    """

    def __init__(self, message: str, *, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


@dataclass(frozen=True)
class Reading:
    """One thing that the user may have meant, and the options that state it."""

    meaning: str
    """A short phrase for a person, such as "lenet, with no normaliser"."""
    options: Mapping[str, Any]
    """Upload options of the file in the error's `field`, such as {"architecture": "lenet", "normalize": "none"}."""


class UnstatedError(InputError):
    """A file can be read as more than one function, and only the user can say which is meant.

    `field` is the request's field that cites the file. `readings` come likeliest first.
    """

    def __init__(self, message: str, *, field: str | None = None, readings: Sequence[Reading] = ()) -> None:
        super().__init__(message, field=field)
        self.readings = tuple(readings)


class LimitError(InputError):
    """The input is past one of the stated limits."""


class NotFoundError(SmoothcertError, LookupError):
    """No upload or job has this id, or it belongs to another key."""


class ConflictError(SmoothcertError):
    """The request is well formed, but the thing it names is in the wrong state for it."""


@contextmanager
def needing_extra(what: str, extra: str) -> Iterator[None]:
    """Around the import of a library that one of the extras installs."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(f"{what} needs {error.name}. In smoothcert's checkout: pip install '.[{extra}]'") from error
