"""Errors on the wire, as RFC 9457 problems."""

from smoothcert.errors import Reading
from smoothcert.schemas.base import Record


class FieldError(Record):
    field: str
    message: str


class Problem(Record):
    """Why a request was refused, a job failed or an upload is invalid."""

    type: str = "about:blank"
    """`urn:smoothcert:` and the kind of problem, such as `input`, `limit` or `crash`."""
    title: str
    status: int
    detail: str
    """The cause, and the way out."""
    field: str | None = None
    """The request's field at fault."""
    errors: list[FieldError] | None = None
    """Every field at fault, when the request did not parse."""
    readings: list[Reading] | None = None
    """For the type `unstated`: what the file in `field` may mean, each with the upload options that confirm it."""
