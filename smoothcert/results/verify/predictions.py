"""Check a `predict` job's tests against its counts."""

from collections.abc import Iterator
from typing import cast

from smoothcert.jobs.predict.schema import PredictRequest, PredictResult, PredictRow
from smoothcert.results.saved import SavedJob
from smoothcert.results.verify.findings import Checks, class_problems, differences, recorded_size, selection_problems
from smoothcert.theory.smoothing import predict


def check_predictions(job: SavedJob, checks: Checks) -> None:
    request, result = cast("PredictRequest", job.request), cast("PredictResult", job.result)
    rows = cast("list[PredictRow]", job.rows)
    checks.problems += selection_problems([row.index for row in rows], request.select, recorded_size(result.preflight))
    for row in rows:
        problems = [*class_problems(row, result.preflight.classes), *_row_problems(row, request)]
        checks.problems += [f"Row {row.index}: {problem}" for problem in problems]
    labelled = rows and rows[0].label is not None
    summary = {
        "inputs": len(rows),
        "accuracy": sum(row.prediction == row.label for row in rows) / len(rows) if labelled else None,
        "abstained": sum(row.prediction is None for row in rows),
        "draws": sum(row.draws for row in rows),
    }
    checks.problems += differences(vars(result), summary, "the rows give")
    checks.checked += [f"The test behind each of {len(rows):,} rows, from its counts.", "The summary, from the rows."]


def _row_problems(row: PredictRow, request: PredictRequest) -> Iterator[str]:
    if row.draws != request.n or not 0 <= row.runner_up_votes <= min(row.votes, row.draws - row.votes):
        yield f"its counts are impossible for n = {request.n}."
        return
    top, p_value = predict([row.votes, row.runner_up_votes], alpha=request.alpha)
    due = {"p_value": p_value} | ({"prediction": None} if top is None else {})
    yield from differences(vars(row), due, "its counts give")
