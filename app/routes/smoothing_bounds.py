"""Certificates and ceilings that need no model, answered at once."""

from typing import Annotated

import scipy.interpolate  # noqa: F401  The ceilings import it on first use, which the first query should not wait for.
from fastapi import APIRouter, Query

from smoothcert.results.smoothing_bounds import answer
from smoothcert.schemas.smoothing_query import SmoothingAnswer, SmoothingQuery

router = APIRouter(tags=["bounds"])


@router.get("/v1/bounds/smoothing")
def smoothing_bounds(query: Annotated[SmoothingQuery, Query()]) -> SmoothingAnswer:
    """The radius that a vote rate certifies, the ceilings above it, and what a wanted radius needs."""
    return answer(query)
