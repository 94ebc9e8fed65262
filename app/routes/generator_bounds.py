"""The limits for any classifier, answered at once."""

from fastapi import APIRouter

from smoothcert.results.generator_bounds import generator_bounds
from smoothcert.schemas.generator_query import GeneratorLimits, GeneratorQuery

router = APIRouter(tags=["bounds"])


@router.post("/v1/bounds/generator")
def bound_generator(query: GeneratorQuery) -> GeneratorLimits:
    """Bound the robustness of any classifier with these class shares (Fawzi et al., 2018)."""
    return generator_bounds(query)
