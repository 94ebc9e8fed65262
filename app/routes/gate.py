"""The release gate."""

from typing import Annotated

from fastapi import APIRouter, Query

from smoothcert.app.dependencies import JobDep, Owner, StoreDep
from smoothcert.results.gate import gate, gate_unfinished, require_gateable
from smoothcert.results.saved import SavedJob
from smoothcert.schemas.gate import GateAnswer, GateQuery

router = APIRouter(tags=["jobs"])


@router.get("/v1/jobs/{id}/gate")
def gate_job(query: Annotated[GateQuery, Query()], job: JobDep, store: StoreDep, owner: Owner) -> GateAnswer:
    """Whether certified accuracy at a radius reaches a threshold, on unseen data.

    Repeat `radius` and `min_accuracy` for several requirements. A job that is unfinished, has no labels, took no fair
    sample or did not decide the radius is `inconclusive`.
    """
    require_gateable(job.kind)
    if job.result is None:
        return gate_unfinished(job, query)
    return gate(SavedJob(format=1, result=job.result, rows=list(store.jobs.all_rows(owner, job.id))), query)
