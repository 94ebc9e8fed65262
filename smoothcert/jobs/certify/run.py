"""The `certify` job: a radius for each input, and certified accuracy. `sweep` and `smoothing_bound` reuse its parts."""

import math
from collections.abc import Sequence
from typing import Any

from smoothcert.engine.forecast import expected_draws
from smoothcert.engine.sampler import Certifying, Tally
from smoothcert.jobs.certify.schema import CertifyOptions, CertifyRequest, CertifyResult, CertifyRow
from smoothcert.jobs.context import Context
from smoothcert.jobs.preflight.trial import run_preflight
from smoothcert.jobs.sampling import SamplingPlan, plan_sampling, take_turn
from smoothcert.jobs.smoothed import Smoothed, smoothed_for
from smoothcert.jobs.stages import Stages, Step
from smoothcert.jobs.train.lineage import overlap_note
from smoothcert.results.accuracy import certification
from smoothcert.theory.stopping import largest_radius


def _smoothed(options: CertifyOptions, model: str, sigma: float, context: Context) -> Smoothed:
    return smoothed_for(options, model, sigma, context.resources.dataset(options.dataset), context)


def plan_certifying(options: CertifyOptions, model: str, sigma: float, context: Context) -> SamplingPlan:
    """Run the preflight and split the selected inputs into tasks."""
    smoothed = _smoothed(options, model, sigma, context)
    rule = options.rule_at(sigma, smoothed.noise.dimension)
    findings = run_preflight(options, smoothed)
    reach = largest_radius(smoothed.noise, norm=options.norm, n=options.n, alpha=options.alpha)
    overlap = overlap_note(smoothed.pipeline.classifier, smoothed.dataset, smoothed.indices)
    return plan_sampling(
        smoothed,
        findings.preflight.model_copy(update={"largest_radius": reach}),
        [*findings.notes, *filter(None, [overlap])],
        draws=expected_draws(rule, findings.votes, findings.labels),
        may_compile=not options.dry_run,
    )


def run_certifying(
    options: CertifyOptions, model: str, sigma: float, plan: SamplingPlan, task: int, state: Any, context: Context
) -> Step[CertifyRow]:
    """One turn. Rows are keyed by their position among the selected inputs."""
    smoothed = _smoothed(options, model, sigma, context)
    procedure = Certifying(options.rule_at(sigma, smoothed.noise.dimension))
    turn = take_turn(smoothed, procedure, plan, task, state, context, n=options.n)
    return Step(
        {position: certify_row(tally, procedure) for position, tally in turn.finished.items()}, turn.done, turn.state
    )


def certify_row(tally: Tally, procedure: Certifying) -> CertifyRow:
    verdict = procedure.verdict(tally)
    return CertifyRow(
        index=tally.input,
        label=tally.label,
        prediction=tally.candidate if verdict.certified else None,
        radius=verdict.radius,
        p_lower=verdict.p_lower,
        votes=tally.votes,
        draws=tally.draws,
        candidate=tally.candidate,
        selection_draws=sum(tally.counts),
        stopped=verdict.stopped,
    )


def plan(request: CertifyRequest, context: Context) -> SamplingPlan:
    return plan_certifying(request, request.model, request.sigma, context)


def run(request: CertifyRequest, plan: SamplingPlan, task: int, state: Any, context: Context) -> Step[CertifyRow]:
    return run_certifying(request, request.model, request.sigma, plan, task, state, context)


def summarise(
    request: CertifyRequest, plan: SamplingPlan, rows: Sequence[CertifyRow], context: Context
) -> CertifyResult:
    figures = certification(request, request.sigma, math.prod(plan.preflight.shape), rows)
    notes = []
    if request.stops_at_radii:
        notes.append("Only the requested radii were decided, so each row's radius, and their average, is a floor.")
    return CertifyResult(**dict(figures), preflight=plan.preflight, engine=plan.engine, notes=notes)


STAGES = Stages(SamplingPlan, plan, run, summarise)
