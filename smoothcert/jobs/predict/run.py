"""The `predict` job: the smoothed classifier's class for each input, or an abstention."""

from collections.abc import Sequence
from typing import Any

from smoothcert.datasets.arrays import from_arrays
from smoothcert.engine.sampler import Predicting, Tally
from smoothcert.jobs.context import Context
from smoothcert.jobs.predict.schema import PredictRequest, PredictResult, PredictRow
from smoothcert.jobs.preflight.trial import run_preflight
from smoothcert.jobs.sampling import SamplingPlan, plan_sampling, take_turn
from smoothcert.jobs.smoothed import Smoothed, smoothed_for
from smoothcert.jobs.stages import Stages, Step
from smoothcert.theory.smoothing import predict


def _smoothed(request: PredictRequest, context: Context) -> Smoothed:
    dataset = context.resources.dataset(request.dataset) if request.dataset else from_arrays(request.inputs)
    return smoothed_for(request, request.model, request.sigma, dataset, context, request.generator)


def plan(request: PredictRequest, context: Context) -> SamplingPlan:
    smoothed = _smoothed(request, context)
    findings = run_preflight(request, smoothed)
    return plan_sampling(smoothed, findings.preflight, findings.notes, draws=request.n, may_compile=not request.dry_run)


def run(request: PredictRequest, plan: SamplingPlan, task: int, state: Any, context: Context) -> Step[PredictRow]:
    turn = take_turn(_smoothed(request, context), Predicting(request.n), plan, task, state, context, n=request.n)
    return Step(
        {position: _row(tally, request.alpha) for position, tally in turn.finished.items()}, turn.done, turn.state
    )


def _row(tally: Tally, alpha: float) -> PredictRow:
    runner_up, top = sorted(tally.counts)[-2:]
    prediction, p_value = predict(tally.counts, alpha=alpha)
    return PredictRow(
        index=tally.input,
        label=tally.label,
        prediction=prediction,
        votes=top,
        runner_up_votes=runner_up,
        draws=tally.taken,
        p_value=p_value,
    )


def summarise(
    request: PredictRequest, plan: SamplingPlan, rows: Sequence[PredictRow], context: Context
) -> PredictResult:
    return PredictResult(
        inputs=len(rows),
        accuracy=None if rows[0].label is None else sum(row.prediction == row.label for row in rows) / len(rows),
        abstained=sum(row.prediction is None for row in rows),
        draws=sum(row.draws for row in rows),
        predictions=[row.prediction for row in rows] if request.inputs else None,
        preflight=plan.preflight,
        engine=plan.engine,
    )


STAGES = Stages(SamplingPlan, plan, run, summarise)
