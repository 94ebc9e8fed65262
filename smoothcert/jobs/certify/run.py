"""The `certify` job: a radius for each input, and certified accuracy."""

import math
from collections.abc import Sequence
from typing import Any

from smoothcert.jobs.certify.schema import CertifyRequest, CertifyResult, CertifyRow
from smoothcert.jobs.certify.steps import plan_certifying, run_certifying
from smoothcert.jobs.context import Context
from smoothcert.jobs.sampling import SamplingPlan
from smoothcert.jobs.stages import Stages, Step
from smoothcert.results.accuracy import certification


def plan(request: CertifyRequest, context: Context) -> SamplingPlan:
    return plan_certifying(request, request.model, request.sigma, context)


def run(request: CertifyRequest, plan: SamplingPlan, task: int, state: Any, context: Context) -> Step[CertifyRow]:
    return run_certifying(request, request.model, request.sigma, plan, task, state, context)


def summarise(
    request: CertifyRequest, plan: SamplingPlan, rows: Sequence[CertifyRow], context: Context
) -> CertifyResult:
    figures = certification(request, request.sigma, math.prod(plan.preflight.shape), rows)
    notes = []
    if request.radii and request.stopping == "adaptive":
        notes.append("Only the requested radii were decided, so each row's radius, and their average, is a floor.")
    return CertifyResult(**dict(figures), preflight=plan.preflight, engine=plan.engine, notes=notes)


KIND = Stages(SamplingPlan, plan, run, summarise)
