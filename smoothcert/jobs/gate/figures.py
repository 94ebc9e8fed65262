"""A gate's verdict and bounds, from its rows. The job and `verify` both come here."""

from collections.abc import Sequence
from typing import Any

from smoothcert.jobs.gate.schema import GateRequest, GateResult, GateRow
from smoothcert.results.wording import DOWN, UP, counted, given, percent, sure
from smoothcert.schemas.preflight import Preflight
from smoothcert.schemas.smoothing import OLDER_RADII
from smoothcert.theory.gate import Decision
from smoothcert.theory.sequential.design import make_schedule
from smoothcert.theory.sequential.evidence import Evidence, Visit
from smoothcert.theory.sequential.schedule import Ending, GateSchedule

_WAYS_OUT = {
    "inputs": "The data has run out. A gate on more, fresh inputs can settle it.",
    "draws": "The draws have run out. Raise max_draws and keep the seed, so that the gate takes the same draws first.",
    "settled": "The job stopped once it had settled its own threshold. Run a gate with this one.",
}


def evidence_of(schedule: GateSchedule, rows: Sequence[GateRow]) -> Evidence:
    return Evidence(schedule, _visits(rows, schedule.inputs))


def todays_schedule(request: GateRequest, rows: Sequence[GateRow], *, vote_rate: float, inputs: int) -> GateSchedule:
    terms = {"confidence": request.confidence, "min_accuracy": request.min_accuracy}
    return make_schedule(vote_rate=vote_rate, inputs=inputs, visits=_visits(rows, inputs), **terms)


def _visits(rows: Sequence[GateRow], inputs: int) -> list[Visit]:
    places = {row.index: place for place, row in enumerate(rows[:inputs])}
    return [Visit(places[row.index], row.draws, row.votes) for row in rows]


def gate_figures(request: GateRequest, evidence: Evidence, preflight: Preflight) -> dict[str, Any]:
    """The result's fields that follow from the counts."""
    return {
        **vars(evidence.decision(request.min_accuracy)),
        "radius": request.radius,
        "min_accuracy": request.min_accuracy,
        "confidence": request.confidence,
        "inputs": evidence.tested,
        "draws": int(evidence.draws.sum()),
        "features": preflight.scales.changes([request.radius]) if preflight.scales else None,
    }


def reason_for(request: GateRequest, decision: Decision, *, min_accuracy: float, inputs: int, ended: Ending) -> str:
    opening = f"With {sure(request.confidence)}, from {counted(inputs, 'input')}"
    at, threshold = f"at {request.norm_name} radius {given(request.radius)}", f"{given(100 * min_accuracy)}%"
    if decision.verdict == "pass":
        return f"{opening}, the smoothed classifier is correct and robust {at} on at least {threshold} of unseen data."
    if decision.verdict == "fail":
        failure = f"{opening}, no number of draws would certify {threshold} of unseen data {at}."
        return f"{failure} {OLDER_RADII}" if request.older_radii else failure
    span = f"at least {percent(decision.lower_bound, DOWN)}, and at most {percent(decision.upper_bound, UP)}"
    way_out = OLDER_RADII if request.older_radii else _WAYS_OUT[ended]
    return f"{opening}, the share that can be certified {at} is {span}, which leaves {threshold} open. {way_out}"


def reason_from_figures(request: GateRequest, result: GateResult) -> str:
    """What a result's verdict and bounds say, which `verify` checks. Its own text may have been edited."""
    decision = Decision(result.verdict, result.lower_bound, result.upper_bound)
    return reason_for(request, decision, min_accuracy=result.min_accuracy, inputs=result.inputs, ended=result.ended)
