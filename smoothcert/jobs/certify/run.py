"""The `certify` job: a radius for each input, and certified accuracy. `sweep` and `smoothing_bound` reuse its parts."""

from collections.abc import Sequence
from typing import Any

from smoothcert.engine.forecast import expected_cost
from smoothcert.engine.sampler import Certifying, Tally
from smoothcert.jobs.certify.schema import CertifyRequest, CertifyResult, CertifyRow, StrataCounts
from smoothcert.jobs.context import Context
from smoothcert.jobs.guiding import ModelGuides
from smoothcert.jobs.preflight.fair_sample import with_sample_check
from smoothcert.jobs.preflight.trial import run_preflight
from smoothcert.jobs.sampling import SamplingPlan, plan_sampling, take_turn
from smoothcert.jobs.smoothed import Smoothed, dataset_of, smoothed_for
from smoothcert.jobs.stages import Stages, Step
from smoothcert.report.diagnosis import diagnose
from smoothcert.results.accuracy import certification
from smoothcert.results.wording import given, shortened
from smoothcert.theory.rivals import main_rival
from smoothcert.theory.stopping import largest_radius


def smoothed_to_certify(request: CertifyRequest, context: Context) -> Smoothed:
    return smoothed_for(request, request.model, request.sigma, dataset_of(request, context), context)


def plan_certifying(request: CertifyRequest, context: Context) -> SamplingPlan:
    """Run the preflight and split the selected inputs into tasks."""
    smoothed = smoothed_to_certify(request, context)
    rule = request.rule_at(request.sigma, smoothed.noise.dimension)
    findings = with_sample_check(run_preflight(request, smoothed), request, smoothed, context)
    reach = largest_radius(smoothed.noise, norm=request.norm, n=request.n, alpha=request.alpha)
    return plan_sampling(
        smoothed,
        findings.preflight.model_copy(update={"largest_radius": reach}),
        [*findings.notes, *_out_of_reach(request, smoothed.noise.dimension)],
        cost=expected_cost(rule, findings.votes, findings.labels),
        may_compile=not request.dry_run,
    )


def _out_of_reach(request: CertifyRequest, dimension: int) -> list[str]:
    if not (beyond := (request.radii or [])[len(request.radii_in_reach(request.sigma, dimension)) :]):
        return []
    radii = shortened(", ".join(map(given, beyond)), 120)
    return [f"Out of reach, and so not decided: {radii}. {request.shortfall(beyond[0], request.sigma, dimension)}"]


def run_certifying(
    request: CertifyRequest, plan: SamplingPlan, task: int, state: Any, context: Context
) -> Step[CertifyRow]:
    """One turn. Rows are keyed by their position among the selected inputs."""
    smoothed = smoothed_to_certify(request, context)
    procedure = Certifying(request.rule_at(request.sigma, smoothed.noise.dimension), ModelGuides(smoothed))
    turn = take_turn(smoothed, procedure, plan, task, state, context, n=request.n)
    return Step(
        {position: certify_row(tally, procedure) for position, tally in turn.finished.items()}, turn.done, turn.state
    )


def certify_row(tally: Tally, procedure: Certifying) -> CertifyRow:
    verdict, for_label = procedure.verdict(tally), procedure.label_count(tally)
    rival, rival_votes = main_rival(tally.counts, tally.candidate)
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
        rival=rival,
        rival_votes=rival_votes,
        label_votes=for_label.votes if for_label else None,
        label_draws=for_label.draws if for_label else None,
        guide_draws=tally.guide_draws,
        strata=StrataCounts.model_validate(tally.guided._asdict()) if tally.guided else None,
    )


def summarise(
    request: CertifyRequest, plan: SamplingPlan, rows: Sequence[CertifyRow], context: Context
) -> CertifyResult:
    figures = certification(request, plan.preflight, rows)
    notes = []
    if request.stops_at_radii:
        notes.append("Only the requested radii were decided, so each row's radius, and their average, is a floor.")
    diagnosis = diagnose(request, figures.dimension, rows, uneven=plan.preflight.uneven_features)
    return CertifyResult(
        **dict(figures), diagnosis=diagnosis, preflight=plan.preflight, engine=plan.engine, notes=notes
    )


STAGES = Stages(SamplingPlan, plan_certifying, run_certifying, summarise)
