"""The `smoothing_bound` job: fixed-n certificates, fresh or reused, and the ceilings above them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from smoothcert.jobs.certify.run import plan_certifying, run_certifying
from smoothcert.jobs.certify.schema import CertifyRequest, CertifyRow, StoppingSchedule
from smoothcert.jobs.context import Context
from smoothcert.jobs.sampling import SamplingPlan
from smoothcert.jobs.smoothing_bound.reuse import check_same_files, checked_preflight, recertified, reused_job
from smoothcert.jobs.smoothing_bound.schema import (
    SmoothingBoundRequest,
    SmoothingBoundResult,
    SmoothingBoundRow,
    TailBound,
)
from smoothcert.jobs.smoothing_bound.tail import TailFinder, why_no_search
from smoothcert.jobs.stages import Plan, Stages, Step
from smoothcert.measure.tail import TailTally
from smoothcert.report.diagnosis import causes, diagnose
from smoothcert.results.accuracy import certification
from smoothcert.results.bounds import ceilings_at, mean_gap
from smoothcert.schemas.base import Record
from smoothcert.schemas.preflight import Engine, Preflight
from smoothcert.theory.confidence import top_rate_upper_bound
from smoothcert.theory.noise import ORDERS
from smoothcert.theory.tail_search import most_tests

_NOT_ROBUSTNESS = (
    "A ceiling limits certificates that know only the top class's vote rate. Among three or more classes, one that "
    "also counts the runner-up can pass it, and the smoothed classifier can be robust far beyond it."
)
_REUSED_ROWS = 2000
_MOST_SEARCHES, _SEARCH_TASK_SECONDS = 256, 10


class BoundPlan(Plan):
    certification: CertifyRequest
    counting: SamplingPlan | None
    """None where the counts are a finished job's."""
    group: int
    no_search: str | None
    """Why no R_x is sought."""
    search_share: float
    """Of the work."""
    preflight: Preflight
    engine: Engine

    @property
    def dimension(self) -> int:
        return self.preflight.dimension

    @property
    def allowance(self) -> float | None:
        """0 for counts that were drawn with no grid, so that the result does not claim one. Else None: the usual."""
        return 0.0 if self.engine.grid_step is None else None


class BoundState(Record):
    """A task between turns."""

    counting: Any
    """The certification's own state; None when it has ended."""
    counted: float
    waiting: dict[int, CertifyRow]
    """Certificates whose search has not ended, by position."""
    search: dict[str, Any] | None = None
    """Of the first of them."""
    finished: int = 0


def plan(request: SmoothingBoundRequest, context: Context) -> BoundPlan:
    counting = functions = None
    if request.job is None:
        settings = request.as_certify()
        counting = plan_certifying(settings, context)
        preflight, engine, inputs, notes = counting.preflight, counting.engine, counting.total, counting.notes
    else:
        reused = reused_job(request.job, context)
        settings = request.as_certify(reused.request)
        settings.check(reused.result.dimension)
        if request.model is not None:
            check_same_files(request, settings, reused, context)
        else:
            functions = reused.result.functions
        preflight = checked_preflight(reused)
        engine, inputs, notes = reused.result.engine, len(reused.rows), reused.result.notes
    no_search = why_no_search(request, settings.noise_at(settings.sigma, preflight.dimension))
    draws = 0 if no_search else most_tests(request.r_x_reach) * request.r_x_draws / 2
    each = draws / engine.draws_per_second
    if counting:
        group, counting_seconds = counting.group, counting.estimated_seconds or 0
    else:
        group = _REUSED_ROWS if no_search else min(math.ceil(_SEARCH_TASK_SECONDS / each), _MOST_SEARCHES)
        counting_seconds = 0
    return BoundPlan(
        tasks=math.ceil(inputs / group),
        total=inputs,
        estimated_seconds=counting_seconds + inputs * each,
        preflight=preflight,
        functions=functions,
        notes=notes,
        certification=settings,
        counting=counting,
        group=group,
        no_search=no_search,
        search_share=draws / (draws + settings.n) if counting else 1,
        engine=engine,
    )


def run(
    request: SmoothingBoundRequest, plan: BoundPlan, task: int, state: Any, context: Context
) -> Step[SmoothingBoundRow]:
    progress = None if state is None else BoundState.model_validate(state)
    if progress is None or not progress.waiting:
        progress = _count(request, plan, task, progress, context)
    tails, tally = {}, None
    if plan.no_search:
        tails = dict.fromkeys(progress.waiting, TailBound(reason=plan.no_search))
    elif progress.waiting:
        finder = TailFinder(request, plan.certification, context)
        tails, tally = finder.find(progress.waiting, TailTally(**progress.search) if progress.search else None)
    waiting = {position: row for position, row in progress.waiting.items() if position not in tails}
    finished = progress.finished + len(tails)
    after = progress.model_copy(update={"waiting": waiting, "search": tally and asdict(tally), "finished": finished})
    return Step(
        _rows(plan, progress.waiting, tails),
        finished + (1 - plan.search_share) * (progress.counted - finished),
        after.model_dump(mode="json") if waiting or progress.counting is not None else None,
    )


def _count(
    request: SmoothingBoundRequest, plan: BoundPlan, task: int, before: BoundState | None, context: Context
) -> BoundState:
    settings = plan.certification
    if plan.counting is None:
        first = task * plan.group
        counts = reused_job(request.job or "", context).rows[first : first + plan.group]
        rows = dict(enumerate(recertified(counts, settings, plan.dimension, plan.allowance), first))
        return BoundState(counting=None, counted=len(rows), waiting=rows)
    state, finished = (before.counting, before.finished) if before else (None, 0)
    step = run_certifying(settings, plan.counting, task, state, context)
    return BoundState(counting=step.state, counted=step.done, waiting=dict(step.rows), finished=finished)


def _rows(
    plan: BoundPlan, certificates: Mapping[int, CertifyRow], tails: Mapping[int, TailBound]
) -> dict[int, SmoothingBoundRow]:
    settings, rows = plan.certification, [certificates[position] for position in tails]
    noise, order = settings.noise_at(settings.sigma, plan.dimension), ORDERS[settings.norm]
    p_upper = top_rate_upper_bound(votes=[row.votes for row in rows], draws=settings.n, alpha=settings.alpha).tolist()
    ceilings = ceilings_at([*(row.p_lower for row in rows), *p_upper], noise, order)
    limits = causes(settings, plan.dimension, rows)
    return {
        position: SmoothingBoundRow(
            **vars(rows[number]),
            p_upper=p_upper[number],
            at_p_lower=ceilings[number],
            at_p_upper=ceilings[len(rows) + number],
            tail=tail,
            limited_by=limits[number],
        )
        for number, (position, tail) in enumerate(tails.items())
    }


def summarise(
    request: SmoothingBoundRequest, plan: BoundPlan, rows: Sequence[SmoothingBoundRow], context: Context
) -> SmoothingBoundResult:
    settings = plan.certification
    stopping = StoppingSchedule.of(settings.rule_at(settings.sigma, plan.dimension, plan.allowance))
    return SmoothingBoundResult(
        **dict(certification(settings, plan.preflight, rows, stopping=stopping)),
        diagnosis=diagnose(settings, plan.dimension, rows, uneven=plan.preflight.uneven_features),
        mean=mean_gap(rows, [row.at_p_lower for row in rows]),
        r_x_found=sum(row.tail.r_x is not None for row in rows),
        r_x_draws=sum(row.tail.draws for row in rows),
        certification=settings,
        preflight=plan.preflight,
        engine=plan.engine,
        notes=[_NOT_ROBUSTNESS],
    )


STAGES = Stages(BoundPlan, plan, run, summarise)
