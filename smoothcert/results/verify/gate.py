"""Check a `gate` job's verdict against its counts, under the schedule that it records."""

from collections.abc import Iterator, Sequence
from typing import cast

from smoothcert.jobs.gate.figures import evidence_of, gate_figures, reason_from_figures, todays_schedule
from smoothcert.jobs.gate.schema import GateRequest, GateResult, GateRow
from smoothcert.results.saved import SavedJob
from smoothcert.results.verify.findings import (
    Checks,
    class_problems,
    differences,
    grid_problem,
    recorded_size,
    scale_problems,
)
from smoothcert.theory.noise.grid import rounding_allowance
from smoothcert.theory.sequential.design import HIGHEST_VOTE_RATE, is_usual
from smoothcert.theory.sequential.schedule import GateSchedule
from smoothcert.theory.sequential.soundness import can_end, schedule_faults

_MOST_INPUTS = 10**8
_SEARCH_ERROR = 1e-8
"""The bounds are found by halving, which may end a step apart on another machine."""


def check_gate(job: SavedJob, checks: Checks) -> None:
    request, result = cast("GateRequest", job.request), cast("GateResult", job.result)
    rows = cast("list[GateRow]", job.rows)
    problems = [*_schedule_problems(request, result)] or [*_row_problems(request, result, rows)]
    if not problems:
        due = gate_figures(request, evidence_of(result.schedule, rows), result.preflight)
        for name in ("lower_bound", "upper_bound"):
            if abs(due[name] - getattr(result, name)) < _SEARCH_ERROR:
                del due[name]
        problems += differences(vars(result), due, "the rows and the request give")
        if (result.ended == "settled") == (due["verdict"] == "inconclusive"):
            problems.append(f"ended is {result.ended!r}, but the verdict is {due['verdict']!r}.")
        text = reason_from_figures(request, result)
        if not problems and text != result.reason:  # No problem, since another version may word it otherwise.
            checks.not_checked.append(f"The text in reason. The figures give this one: {text}")
        rate, inputs = result.schedule.vote_rate, result.schedule.inputs
        if rate > HIGHEST_VOTE_RATE or not is_usual(
            result.schedule, todays_schedule(request, rows, vote_rate=rate, inputs=inputs)
        ):
            checks.not_checked.append(
                "That the schedule was chosen before the draws. This version would choose another."
            )
    checks.problems += problems
    checks.checked += [
        "That the recorded schedule keeps the confidence.",
        f"The order and the counts of {len(rows):,} rows.",
        "The verdict and its bounds, from the rows.",
    ]


def _schedule_problems(request: GateRequest, result: GateResult) -> Iterator[str]:
    schedule, sample, step = result.schedule, result.preflight.sample, result.engine.grid_step
    if (
        sample is None
        or sample.dataset_inputs is None
        or sample.doubts
        or request.seed is None
        or (request.select.random and request.select.seed is None)
    ):
        yield "The result does not record a fair sample, and its seed."
        return
    if not 0 < schedule.inputs <= request.select.size(sample.dataset_inputs) or sample.dataset_inputs > _MOST_INPUTS:
        yield f"schedule.inputs is {schedule.inputs:,}, which the request cannot select."
        return
    if (dimension := result.preflight.dimension) < 1:
        yield f"An input cannot have the shape {result.preflight.shape}."
        return
    yield from scale_problems(request.feature_scale, result.preflight)
    noise = request.noise_at(request.sigma, dimension)
    if problem := grid_problem(step or 0, noise):
        yield problem
        return
    rate = noise.needed(request.radius, request.norm) + rounding_allowance(noise, step)
    # Lower would make a false pass, and higher a false fail.
    yield from differences(1 - schedule.vote_rate, 1 - rate, "the radius needs", "1 - schedule.vote_rate")
    faults = schedule_faults(schedule, confidence=request.confidence)
    yield from (f"The schedule does not keep the confidence: {fault}." for fault in faults)


def _row_problems(request: GateRequest, result: GateResult, rows: Sequence[GateRow]) -> Iterator[str]:
    schedule, preflight = result.schedule, result.preflight
    order = request.ordered(recorded_size(preflight) or 0, schedule.inputs)
    ends = [(row.draws, row.draws - row.votes) for row in rows[: schedule.inputs]]
    possible = [
        reached
        for test, stop in zip(schedule.tests, [*(test.first for test in schedule.tests[1:]), None], strict=True)
        for reached in can_end(test.stops, ends[test.first : stop])
    ]
    latest: dict[int, GateRow] = {}
    if not rows:
        yield "There are no rows."
    for place, row in enumerate(rows):
        if place < len(order) and row.index != order[place]:
            yield f"Row {row.index} stands where the random order has input {order[place]}."
            return
        problems = [
            *class_problems(row, preflight.classes),
            *_count_problems(schedule, possible[place] if place < len(order) else None, row, latest.get(row.index)),
        ]
        yield from (f"Row {row.index}: {problem}" for problem in problems)
        latest[row.index] = row


def _count_problems(
    schedule: GateSchedule, possible: bool | None, row: GateRow, earlier: GateRow | None
) -> Iterator[str]:
    """`possible` is whether the row's test can end at its counts, or None for a row that follows all the tests."""
    counts = f"{row.votes} votes in {row.draws} draws"
    if row.recount != (possible is None):
        yield "a recount comes after all inputs have had their test, and not before."
    elif not row.recount:
        if not possible:
            yield f"its test does not stop at {counts}."
    elif earlier is None or earlier.label != row.label:
        yield "it is a recount, but no earlier row has this input and label."
    elif row.draws not in schedule.recount_looks or not 0 <= row.votes - earlier.votes <= row.draws - earlier.draws:
        yield f"the recount cannot come to {counts}."
