"""Follow a gate's tests again. A vote that may turn in each row adds up to a verdict, so the verdict is checked too."""

from collections.abc import Iterator, Sequence

import torch

from smoothcert.engine.noisy import Span
from smoothcert.engine.streams import Phase
from smoothcert.jobs.gate.figures import evidence_of
from smoothcert.jobs.gate.schema import GateResult, GateRow
from smoothcert.jobs.smoothed import Smoothed
from smoothcert.theory.sequential.schedule import GateSchedule, Stops

_BOUND_SHIFT = 0.01
"""By how much turned votes may move a bound on the robust share."""


def gate_problems(
    smoothed: Smoothed, result: GateResult, rows: Sequence[GateRow], places: Sequence[int]
) -> Iterator[str]:
    """Unless the rows at these places come out the same, all are drawn again, and must give the same verdict."""
    if all(_redrawn(smoothed, result.schedule, place, rows[place]) == rows[place] for place in places):
        return
    found = [_redrawn(smoothed, result.schedule, place, row) for place, row in enumerate(rows)]
    due = evidence_of(result.schedule, found).decision(result.min_accuracy)
    shift = max(abs(due.lower_bound - result.lower_bound), abs(due.upper_bound - result.upper_bound))
    if due.verdict != result.verdict or shift > _BOUND_SHIFT:
        yield (
            f"With all rows drawn again, the verdict is {due.verdict!r}, "
            f"and the bounds are {due.lower_bound:.3f} and {due.upper_bound:.3f}."
        )


def _redrawn(smoothed: Smoothed, schedule: GateSchedule, place: int, row: GateRow) -> GateRow:
    """The row where the model's own votes stop its test. A score is fair only there."""
    test = next(test for test in reversed(schedule.tests) if test.first <= place)
    stops = Stops((row.draws,)) if row.recount else test.stops
    x, voter = torch.from_numpy(smoothed.dataset.take([row.index]))[0], smoothed.voter()
    draws = votes = 0
    while (look := stops.next_look(draws, draws - votes)) != draws:
        votes += int(voter.count([Span(x, Phase.GATE, row.index, draws, look)])[0][row.label])
        draws = look
    return row.model_copy(update={"draws": draws, "votes": votes})
