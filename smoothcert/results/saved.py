"""A finished job as one JSON file: what `--save` writes, and what `verify`, `gate`, `compare` and `report` read."""

from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import SerializeAsAny, TypeAdapter, ValidationError, ValidationInfo, field_validator

from smoothcert.errors import InputError
from smoothcert.jobs.kinds import KINDS, AnyResult
from smoothcert.schemas.base import JobRequest, Record, Row


class SavedJob(Record):
    """A result with all its rows. The request, the seed and the files' hashes are in `result.provenance`."""

    format: Literal[1]
    id: str | None = None
    """The job's id, if a service ran it."""
    result: AnyResult
    rows: list[SerializeAsAny[Row]]
    """Of the row type of the result's kind."""

    @field_validator("rows", mode="before")
    @classmethod
    def _of_the_results_kind(cls, rows: Any, info: ValidationInfo) -> Any:
        kind = KINDS.get(info.data["result"].kind) if "result" in info.data else None
        if kind:  # A row is written by its own class, whose deferred build some versions of Pydantic do not start.
            kind.row.model_rebuild()
        return TypeAdapter(list[kind.row]).validate_python(rows) if kind else rows  # type: ignore[name-defined]

    @property
    def request(self) -> JobRequest:
        """The request as it ran."""
        if self.result.provenance is None:
            raise InputError("This result has no provenance, so what was asked of it is unknown.")
        fields = self.result.provenance.request
        try:
            return KINDS[fields["kind"]].request.recorded(fields)
        except (KeyError, TypeError, ValidationError) as error:
            raise InputError(f"The request in this result's provenance is not valid: {error}") from error

    def write(self, path: str | PathLike[str]) -> None:
        Path(path).write_text(self.model_dump_json() + "\n", encoding="utf-8")

    @classmethod
    def read(cls, path: str | PathLike[str]) -> Self:
        try:
            return cls.model_validate_json(Path(path).read_text(encoding="utf-8-sig", errors="replace"))
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"])) or "the file"
            raise InputError(
                f"{path} is not a saved smoothcert result ({place}: {first['msg']}). "
                "Write one with --save, or with `smoothcert jobs get ID --save FILE`."
            ) from error
