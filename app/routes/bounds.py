"""Bounds that need no model, answered at once."""

from typing import Annotated

import scipy.interpolate  # noqa: F401  The ceilings import it on first use, which the first query should not wait for.
from fastapi import APIRouter, Query

from smoothcert.results.bounds import answer, generator_bounds
from smoothcert.schemas.generator_query import GeneratorLimits, GeneratorQuery
from smoothcert.schemas.smoothing_query import SmoothingAnswer, SmoothingQuery

router = APIRouter(tags=["bounds"])


@router.get("/v1/bounds/smoothing")
def smoothing_bounds(query: Annotated[SmoothingQuery, Query()]) -> SmoothingAnswer:
    """The radius that a vote rate certifies, the ceilings above it, and what a wanted radius needs."""
    return answer(query)


@router.post("/v1/bounds/generator")
def bound_generator(query: GeneratorQuery) -> GeneratorLimits:
    """Bound the robustness of any classifier with these class shares (Fawzi et al., 2018)."""
    return generator_bounds(query)
