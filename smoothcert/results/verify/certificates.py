"""Check each certificate against its counts, under the schedule that the result records."""

import math
from collections.abc import Iterator
from typing import cast

from smoothcert.jobs.certify.schema import CertifyRequest, CertifyResult, CertifyRow
from smoothcert.jobs.smoothing_bound.schema import SmoothingBoundRequest
from smoothcert.jobs.sweep.schema import SweepRow
from smoothcert.results.accuracy import certification
from smoothcert.results.certificates import Certificates, certificates_in
from smoothcert.results.saved import SavedJob
from smoothcert.results.verify.findings import (
    Checks,
    class_problems,
    differences,
    grid_problem,
    recorded_size,
    scale_problems,
    selection_problems,
)
from smoothcert.theory.noise.grid import rounding_allowance
from smoothcert.theory.stopping import Look
from smoothcert.theory.stopping.claims import ROUNDING, Claims


def check_certificates(job: SavedJob, checks: Checks) -> None:
    request, sets = job.request, certificates_in(job)
    on_grid = any(_claims_a_grid(found) for found in sets)
    for found in sets:
        place = f"At sigma {found.request.sigma:g}: " if len(sets) > 1 else ""
        checks.problems += [place + problem for problem in _certificate_problems(found, on_grid)]
    if isinstance(request, SmoothingBoundRequest):
        checks.problems += _setting_problems(request, sets[0].request)
    checks.checked += [f"The radius of each of {len(job.rows):,} rows, from its counts.", "The summary, from the rows."]
    if not on_grid:
        checks.not_checked.append(
            "Floating point: the noise was not rounded to a grid, so the radii assume real arithmetic."
        )
    if job.result.kind != "certify":
        checks.not_checked.append("The figures that a certify job does not have, such as ceilings or the best sigma.")


def _claims_a_grid(found: Certificates) -> bool:
    """Either mark is enough, so that a result cannot keep its grid and drop the allowance."""
    figures = cast("CertifyResult", found.figures)  # Every kind that certifies records its engine.
    return bool(figures.stopping.allowance or figures.engine.grid_step)


def _certificate_problems(found: Certificates, on_grid: bool) -> Iterator[str]:
    request, figures, rows = found.request, found.figures, found.rows
    if figures.dimension < 1 or figures.dimension != found.preflight.dimension:
        yield f"dimension is {figures.dimension}, but an input has the shape {found.preflight.shape}."
        return
    yield from scale_problems(request.feature_scale, found.preflight)
    if not rows:
        yield "There are no rows."
        return
    yield from selection_problems([row.index for row in rows], request.select, recorded_size(found.preflight))
    if len({row.label is None for row in rows}) > 1:
        yield "Some rows have a label and others have none."
    claims = figures.stopping.claims(request, request.noise_at(request.sigma, figures.dimension))
    if faults := [*_schedule_problems(found, claims, on_grid)]:
        yield from faults
        return
    for row in rows:
        problems = [*class_problems(row, found.preflight.classes), *_row_problems(row, claims, request)]
        yield from (f"Row {row.index}: {problem}" for problem in problems)

    table = [point.radius for point in figures.certified_accuracy or ()]
    stated, due = (
        figures.model_dump(),
        certification(request, found.preflight, rows, table, figures.stopping).model_dump(),
    )
    for point, rebuilt in zip(stated["certified_accuracy"] or (), due["certified_accuracy"] or (), strict=False):
        if rebuilt["accuracy"] is None and point["accuracy"] == point["lower_bound"] == 0:
            rebuilt.update(point)  # As the first release wrote a radius that is out of reach.
    yield from differences(stated, due, "the rows and the request give")


def _schedule_problems(found: Certificates, claims: Claims, on_grid: bool) -> Iterator[str]:
    request, schedule, step = found.request, claims.schedule, cast("CertifyResult", found.figures).engine.grid_step
    if problem := grid_problem(step, claims.noise):
        yield problem
        return
    least = rounding_allowance(claims.noise, step) if on_grid else 0.0
    if not least * (1 - ROUNDING) <= schedule.allowance < 0.5:
        yield f"stopping.allowance is {schedule.allowance}, but this noise and its grid need {least}."
        return
    adaptive = request.stopping == "adaptive"
    asked = request.n, tuple(found.decided or ()) if adaptive else (), adaptive and not request.radii, adaptive
    last = max(schedule.looks, default=0)
    recorded = last, schedule.radii or (), bool(schedule.bands), schedule.wrong_class_draws is not None
    left_out = min({*(request.radii or ())} - {*(found.decided or ())}, default=math.inf)
    if asked != recorded or left_out < found.figures.largest_radius * (1 - ROUNDING):
        yield "The stopping schedule is not one for the request's n, radii and kind of stopping."
    elif schedule.wagers is not None and (not request.guided or request.feature_scale is not None or not on_grid):
        yield "The stopping schedule has guided draws, which this request cannot have had."
    else:
        yield from (f"The stopping schedule does not keep alpha: {fault}." for fault in claims.faults())


def _row_problems(row: CertifyRow, claims: Claims, request: CertifyRequest) -> Iterator[str]:
    if not 0 <= row.votes <= row.draws <= request.n:
        yield f"{row.votes} votes in {row.draws} draws is impossible."
        return
    if isinstance(row, SweepRow) and row.sigma != request.sigma:
        yield f"sigma is {row.sigma}."
    if row.selection_draws < request.n0 or (request.stopping == "fixed" and row.selection_draws != request.n0):
        yield f"the class cannot have been chosen from {row.selection_draws} draws."
    if not _label_count_fits(row, request):
        yield f"the label cannot have had {row.label_votes} votes in {row.label_draws} draws."
    if not _guided_counts_fit(row, claims, request):
        yield "its guided draws are impossible."
        return
    counts = f"{row.votes} votes in {row.draws} draws" + " and its guided draws" * bool(row.strata)
    try:
        verdict = claims.at(
            Look(row.draws, row.votes), wrong=row.wrong, guided=row.strata.counts if row.strata else None
        )
    except KeyError:
        yield f"the stopping rule does not stop at {counts}."
        return
    due = {
        "prediction": row.candidate if verdict.certified else None,
        "radius": verdict.radius,
        "p_lower": verdict.p_lower,
        "stopped": verdict.stopped,
    }
    yield from differences(vars(row), due, f"{counts} give")


def _guided_counts_fit(row: CertifyRow, claims: Claims, request: CertifyRequest) -> bool:
    if row.strata is None:
        return row.guide_draws >= 0
    proposed, run, missed = row.strata.counts
    return (
        row.guide_draws > 0
        and len(proposed) == len(run) == len(missed) == len(claims.schedule.edges or ()) + 1
        and all(0 <= few <= some <= many < 2**53 for many, some, few in zip(proposed, run, missed, strict=True))
        and 0 < sum(run) <= request.n - row.draws
    )


def _label_count_fits(row: CertifyRow, request: CertifyRequest) -> bool:
    """It is over the first n0 draws, and with fixed stopping over the other n too. Older rows have none."""
    if row.label is None or row.label_votes is None:
        return row.label_votes is None and row.label_draws is None
    fresh = request.n if request.stopping == "fixed" else 0
    least, most = 0, request.n0
    if row.wrong:  # The chosen class had at least the label's votes in selection.
        most = min(most, row.selection_draws // 2) + (fresh and fresh - row.votes)
    elif fresh:
        least, most = row.votes, row.votes + request.n0
    return row.label_draws == request.n0 + fresh and least <= row.label_votes <= most


def _setting_problems(request: SmoothingBoundRequest, settings: CertifyRequest) -> Iterator[str]:
    shared = {"sigma", "noise", "exponent", "norm", "n", "n0", "alpha", "select"}
    asked = request.model_dump(include=shared, exclude_none=True)
    yield from differences(settings.model_dump(), asked, "the request says", "certification")
