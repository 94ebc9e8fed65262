"""What a job kind is. Each has a folder of its name in this package, with three modules:

| Module | Holds | Imports torch |
|---|---|---|
| `schema` | Its request, row and result, and `KIND`, the record below | No |
| `run` | `STAGES`: the functions that plan, run and summarise a job | Yes |
| `report` | `report(source, radii, beside)`, which gives its `Report` | No |

Its route, command, web form and examples all follow from `KIND`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from types import ModuleType
from typing import Any

from smoothcert.schemas.base import JobRequest, Result, Row

# What stands for an upload's id in an example.
MODEL_ID, GENERATOR_ID, DATASET_ID = "MODEL_ID", "GENERATOR_ID", "DATASET_ID"


@dataclass(frozen=True)
class Kind:
    request: type[JobRequest]
    row: type[Row]
    result: type[Result]
    title: str
    """Its name in the web page."""
    purpose: str
    """A few words under that name."""
    first_fields: tuple[str, ...] = ()
    """The fields that its form opens with. By default the required ones."""
    examples: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Requests without their `kind`, by what they do. /docs offers them to start from."""


def module_of(kind: str, module: str) -> ModuleType:
    """One of a kind's three modules. Each is imported only where it is needed."""
    return import_module(f"smoothcert.jobs.{kind}.{module}")
