"""The report on a `gate` job."""

from collections.abc import Sequence

import numpy as np

from smoothcert.jobs.certify.report import FAIR_SAMPLE, OTHER_CHANGES, PLAIN_MODEL
from smoothcert.jobs.gate.figures import evidence_of, reason_from_figures
from smoothcert.jobs.gate.schema import GateRequest, GateResult, GateRow
from smoothcert.report.curves import thinned
from smoothcert.report.document import Axis, Figure, Report, Section, Series, Tile
from smoothcert.report.sources import JobSource
from smoothcert.results.verify import require_verified
from smoothcert.results.wording import DOWN, NORMS, UP, capital, given, percent
from smoothcert.schemas.smoothing import OLDER_RADII


def report(source: JobSource, radii: Sequence[float] | None, beside: Sequence[JobSource]) -> Report:
    require_verified(source.job)
    request, result = source.request(GateRequest), source.result(GateResult)
    reason = reason_from_figures(request, result)
    risk = f"{given(100 * (1 - request.confidence))}%"
    return Report(
        title="Release gate",
        subject=f"{source.subject} · {request.noise} noise, σ = {given(request.sigma)}",
        answer=f"{capital(result.verdict)}. {reason}",
        guaranteed=[
            f"A pass is false with probability at most {risk}, and so is a fail.",
            f"The bounds on unseen data, {FAIR_SAMPLE}.",
        ],
        not_guaranteed=[
            "A radius for any one input. A certify job gives those.",
            "That the share beyond the upper bound can be attacked. Smoothing at this σ only cannot certify it.",
            *([f"That the upper bound holds for today's radii. {OLDER_RADII}"] if request.older_radii else []),
            *(PLAIN_MODEL, OTHER_CHANGES),
        ],
        tiles=[
            Tile(
                result.verdict, f"{given(100 * result.min_accuracy)}% at {NORMS[request.norm]} {given(result.radius)}"
            ),
            Tile(percent(result.lower_bound, DOWN), "of unseen data, at least", "certificate"),
            Tile(percent(result.upper_bound, UP), "could be certified, at most", "ceiling"),
            Tile(f"{result.inputs:,}", f"of {result.schedule.inputs:,} inputs"),
            Tile(f"{result.draws:,}", "draws"),
        ],
        sections=[Section("How it came to know", [_bets(result, source.rows(GateRow))])],
    )


def _bets(result: GateResult, rows: Sequence[GateRow]) -> Figure:
    evidence, goal = evidence_of(result.schedule, rows), -np.log(result.schedule.bet_risk)
    inputs = thinned(np.arange(evidence.tested + 1))
    bets = {
        "for a pass": evidence.robust.winnings(result.min_accuracy),
        "for a fail": evidence.other.winnings(1 - result.min_accuracy),
    }
    series = [
        Series(name, inputs, thinned(np.maximum.accumulate([0, *winnings]) / goal).clip(max=1), "estimate", tone=tone)
        for tone, (name, winnings) in enumerate(bets.items())
    ]
    caption = "The gate stops when either reaches 100%."
    if rows[-1].recount:
        caption += " Here the data ran out first, so the inputs in doubt got more draws, and were counted."
    return Figure("evidence", "Evidence", Axis("Inputs", "count"), Axis("Of what is needed", "share"), series, caption)
