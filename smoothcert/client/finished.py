"""A job that has succeeded, with its result at hand and the rest a call away."""

from collections.abc import Mapping
from functools import cached_property
from typing import Generic, cast

from smoothcert.client.resources import Jobs
from smoothcert.client.transport import error_for
from smoothcert.errors import ConflictError
from smoothcert.jobs.status import Job
from smoothcert.results.saved import SavedJob
from smoothcert.schemas.base import ResultT, RowT


class Finished(Generic[ResultT, RowT]):
    """It reads like the `Outcome` of a job run in this process."""

    def __init__(self, jobs: Jobs, job: Job) -> None:
        """Raises the job's own error if it failed, and ConflictError if it has no result for another reason."""
        if job.error:
            error = error_for(job.error)
            error.add_note(f"In the job {job.id}.")
            raise error
        if job.result is None:
            raise ConflictError(f"The job {job.id} has no result: it is {job.status}.")
        self._jobs, self.job, self.id = jobs, job, job.id
        self.result = cast(ResultT, job.result)

    def __repr__(self) -> str:
        return f"<Finished {self.job.kind} job {': '.join(filter(None, [self.id, self.result.headline]))}>"

    def __bool__(self) -> bool:
        """A gate's is true only for a pass, so that `assert finished` cannot let a release through."""
        return self.job.kind != "gate" or getattr(self.result, "verdict", None) == "pass"

    @cached_property
    def rows(self) -> list[RowT]:
        return cast(list[RowT], list(self._jobs.rows(self.id, self.job.kind)))

    @cached_property
    def files(self) -> Mapping[str, bytes]:
        """What the job stored, such as an attack's image pairs."""
        return {name: self._jobs.file(self.id, name) for name in self._jobs.files(self.id)}

    def saved(self) -> SavedJob:
        """The form that `verify`, `gate`, `compare` and `report` read; its `write` makes the file."""
        return self._jobs.saved(self.id)
