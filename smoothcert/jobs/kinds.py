"""The list of job kinds. A new one is a folder (see `kind`) and a line here."""

import operator
from functools import reduce
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from smoothcert.errors import InputError
from smoothcert.jobs.kind import Kind, module_of
from smoothcert.schemas.base import JobRequest, Result, Row
from smoothcert.schemas.preflight import DryRunResult

_NAMES = (
    "certify",
    "gate",
    "predict",
    "smoothing_bound",
    "sweep",
    "modulus",
    "generator_bound",
    "attack",
    "train",
)
KINDS: dict[str, Kind] = {name: module_of(name, "schema").KIND for name in _NAMES}


def kind_named(name: Any) -> Kind:
    """Raises InputError for what names no kind."""
    if not isinstance(name, str) or name not in KINDS:
        raise InputError(f"kind must be one of {', '.join(KINDS)}.", field="kind")
    return KINDS[name]


if TYPE_CHECKING:  # A type checker cannot follow a union that is made from a list.
    AnyRequest = JobRequest
    AnyResult = Result
    AnyRow = Row
else:
    _BY_KIND = Field(discriminator="kind")
    AnyRequest = Annotated[reduce(operator.or_, (kind.request for kind in KINDS.values())), _BY_KIND]
    AnyResult = Annotated[reduce(operator.or_, (kind.result for kind in KINDS.values())) | DryRunResult, _BY_KIND]
    AnyRow = reduce(operator.or_, (kind.row for kind in KINDS.values()))
