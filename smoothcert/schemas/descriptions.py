"""What a schema says of its fields, for help texts and OpenAPI.

Pydantic can read their docstrings as each class is defined, but that takes a fifth of a client's start. They are read
on demand.
"""

import ast
import inspect
import sys
from functools import cache
from itertools import pairwise
from typing import Any, get_args, get_origin

from pydantic import BaseModel


def is_list(annotation: Any) -> bool:
    """Whether a field of this type can take several values."""
    return get_origin(annotation) is list or any(map(is_list, get_args(annotation)))


@cache
def _docstrings(module: str) -> dict[tuple[str, str], str]:
    """By class and field."""
    found = {}
    for node in ast.parse(inspect.getsource(sys.modules[module])).body:
        if isinstance(node, ast.ClassDef):
            for pair in pairwise(node.body):
                match pair:
                    case ast.AnnAssign(target=ast.Name(field)), ast.Expr(ast.Constant(str(text))):
                        found[node.name, field] = inspect.cleandoc(text)
    return found


def description(schema: type[BaseModel], field: str) -> str | None:
    """From the nearest class that has one for this field."""
    ours = (base for base in schema.__mro__ if base.__module__.startswith("smoothcert."))
    return next(filter(None, (_docstrings(base.__module__).get((base.__name__, field)) for base in ours)), None)


def describe_fields(schema: type[BaseModel]) -> None:
    """Put the descriptions where Pydantic's JSON Schema finds them. Call it before the schema is built."""
    for name, field in schema.model_fields.items():
        field.description = field.description or description(schema, name)
