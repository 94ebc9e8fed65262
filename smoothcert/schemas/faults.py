"""Pydantic's findings as sentences that name the field and the way out."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from smoothcert.errors import InputError
from smoothcert.schemas.problems import FieldError

ModelT = TypeVar("ModelT", bound=BaseModel)
MOST_FAULTS = 20


def field_errors(findings: Iterable[Mapping[str, Any]], known: Collection[str]) -> list[FieldError]:
    """The first few findings, unknown fields first, since a mistyped name explains a missing one."""
    ordered = sorted(findings, key=lambda finding: finding["type"] != "extra_forbidden")[:MOST_FAULTS]
    return [
        FieldError(field=".".join(map(str, finding["loc"]))[:200], message=_message(finding, known)[:1000])
        for finding in ordered
    ]


def _message(finding: Mapping[str, Any], known: Collection[str]) -> str:
    if finding["type"] == "extra_forbidden":
        from difflib import get_close_matches

        near = get_close_matches(str(finding["loc"][-1])[:200].lower(), known, n=1) if len(finding["loc"]) == 1 else []
        return f"There is no such field. Did you mean {near[0]}?" if near else "There is no such field."
    if finding["type"] == "missing":
        return "This field is required."
    message: str = finding["msg"].removeprefix("Value error, ")
    return message.removesuffix(".") + "."


def sentence(errors: Iterable[FieldError]) -> str:
    return " ".join(f"{error.field}: {error.message}" if error.field else error.message for error in errors)


def parse(schema: type[ModelT], fields: Mapping[str, Any]) -> ModelT:
    """`fields` as a `schema`, or an InputError that names each field at fault."""
    try:
        return schema.model_validate(fields)
    except ValidationError as error:
        errors = field_errors(error.errors(), schema.model_fields)
        raise InputError(sentence(errors), field=errors[0].field or None) from None
