"""What a report is asked for, and the logs of other tools that it can show."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field, field_validator

from smoothcert.schemas.base import Id, Request

MOST_SOURCES = 64
PAGE, BUNDLE = "report.html", "all.zip"


class ReportQuery(Request):
    radii: list[Annotated[float, Field(ge=0, le=1e12)]] | None = Field(None, min_length=1, max_length=64)
    """The radii of the accuracy tables. By default, round ones and those that a job was given."""

    @field_validator("radii", mode="before")
    @classmethod
    def _with_commas(cls, radii: Any) -> Any:
        one_text = isinstance(radii, list) and len(radii) == 1 and isinstance(radii[0], str)
        return radii[0].split(",") if one_text else radii


class LogText(Request):
    """A certification log in the format of Cohen et al. (2019)."""

    name: str = Field(min_length=1, max_length=256)
    text: str


class ReportRequest(ReportQuery):
    """One report on several jobs and logs."""

    jobs: list[Id] = Field([], max_length=MOST_SOURCES)
    logs: list[LogText] = Field([], max_length=MOST_SOURCES)
    file: str = Field(PAGE, max_length=128)
    """`report.html`, `all.zip`, or one figure or table, such as `accuracy.pdf` or `accuracy.tex`."""


@dataclass(frozen=True)
class Log:
    """A log's rows, as columns. It records neither σ, the norm, n nor alpha."""

    name: str
    labels: list[int] | None
    predictions: list[int | None]
    """None for an abstention."""
    radii: list[float]
