"""Check a saved result against its own counts, without the model and without torch."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

from smoothcert.errors import InputError
from smoothcert.jobs.certify.schema import CertifyRequest, CertifyResult, CertifyRow
from smoothcert.jobs.predict.schema import PredictRequest, PredictRow
from smoothcert.jobs.smoothing_bound.schema import SmoothingBoundRequest
from smoothcert.jobs.sweep.schema import SweepRow
from smoothcert.results.accuracy import certification
from smoothcert.results.certificates import Certificates, certificates_in
from smoothcert.results.hashes import path_hash
from smoothcert.results.saved import SavedJob
from smoothcert.schemas.gate import Verification
from smoothcert.theory.noise.grid import COARSEST_STEP, rounding_allowance
from smoothcert.theory.smoothing import predict
from smoothcert.theory.stopping import Look
from smoothcert.theory.stopping.claims import ROUNDING, Claims

_PROBLEMS_SHOWN = 20


def verify(job: SavedJob, files: Sequence[Path] = ()) -> Verification:
    """Check that the recorded schedule spends at most alpha and gives each row, rebuild the summary, and hash `files`.

    Raises InputError if there is nothing to check.
    """
    request, sets = job.request, certificates_in(job)
    checked: list[str] = []
    not_checked: list[str] = []
    problems: list[str] = []
    on_grid = any(_claims_a_grid(found) for found in sets)
    for found in sets:
        place = f"At sigma {found.request.sigma:g}: " if len(sets) > 1 else ""
        problems += [place + problem for problem in _certificate_problems(found, on_grid)]
    if sets:
        checked += [f"The radius of each of {len(job.rows):,} rows, from its counts.", "The summary, from the rows."]
        if not on_grid:
            not_checked.append(
                "Floating point: the noise was not rounded to a grid, so the radii assume real arithmetic."
            )
        if job.result.kind != "certify":
            not_checked.append("The figures that a certify job does not have, such as ceilings or the best sigma.")
        if isinstance(request, SmoothingBoundRequest):
            problems += _setting_problems(request, sets[0].request)
    elif isinstance(request, PredictRequest) and job.result.kind == "predict":
        problems += _prediction_problems(job, request)
        checked += [f"The test behind each of {len(job.rows):,} rows, from its counts.", "The summary, from the rows."]
    elif files:
        not_checked.append(f"The figures: a {job.result.kind} job has none that follow from counts.")
    else:
        raise InputError(f"A {job.result.kind} job has no certificates. Name its files to check their hashes.")

    sources = job.result.provenance.files if job.result.provenance else {}
    hashes = {path: path_hash(path) for path in files}
    for path, digest in hashes.items():
        if all(source.sha256 != digest for source in sources.values()):
            problems.append(f"{path} is none of the files that the job read: its SHA-256 is {digest}.")
    for field, source in sources.items():
        if source.sha256 in hashes.values():
            checked.append(f"The hash of the {field} file.")
        else:
            not_checked.append(f"The hash of the {field} file, {source.name!r}.")
    return Verification(
        verified=not problems,
        checked=checked,
        not_checked=not_checked,
        problem_count=len(problems),
        problems=problems[:_PROBLEMS_SHOWN],
    )


def _claims_a_grid(found: Certificates) -> bool:
    """Either mark is enough, so that a result cannot keep its grid and drop the allowance."""
    figures = cast("CertifyResult", found.figures)  # Every kind that certifies records its engine.
    return bool(figures.stopping.allowance or figures.engine.grid_step)


def _certificate_problems(found: Certificates, on_grid: bool) -> Iterator[str]:
    request, figures, rows = found.request, found.figures, found.rows
    if figures.dimension < 1 or figures.dimension != math.prod(found.preflight.shape):
        yield f"dimension is {figures.dimension}, but an input has the shape {found.preflight.shape}."
        return
    if not rows:
        yield "There are no rows."
        return
    yield from _selection_problems([row.index for row in rows], request)
    if len({row.label is None for row in rows}) > 1:
        yield "Some rows have a label and others have none."
    claims = figures.stopping.claims(request, request.noise_at(request.sigma, figures.dimension))
    if faults := [*_schedule_problems(found, claims, on_grid)]:
        yield from faults
        return
    for row in rows:
        yield from (f"Row {row.index}: {problem}" for problem in _row_problems(row, claims, request))

    table = [point.radius for point in figures.certified_accuracy or ()]
    rebuilt = certification(request, request.sigma, figures.dimension, rows, table, figures.stopping)
    yield from _differences(figures.model_dump(), rebuilt.model_dump(), "the rows and the request give")


def _schedule_problems(found: Certificates, claims: Claims, on_grid: bool) -> Iterator[str]:
    request, schedule, step = found.request, claims.schedule, cast("CertifyResult", found.figures).engine.grid_step
    if step is not None and not 0 < step <= request.sigma * COARSEST_STEP:  # The allowance follows from it.
        yield f"engine.grid_step is {step}, but a grid's step is above 0 and at most sigma/{1 / COARSEST_STEP:g}."
        return
    least = rounding_allowance(claims.noise, step) if on_grid else 0.0
    if not least * (1 - ROUNDING) <= schedule.allowance < 0.5:
        yield f"stopping.allowance is {schedule.allowance}, but this noise and its grid need {least}."
        return
    adaptive = request.stopping == "adaptive"
    asked = request.n, tuple(found.decided or ()) if adaptive else (), adaptive and not request.radii, adaptive
    last = max(schedule.looks, default=0)
    if asked != (last, schedule.radii or (), bool(schedule.bands), schedule.wrong_class_draws is not None):
        yield "The stopping schedule is not one for the request's n, radii and kind of stopping."
    else:
        yield from (f"The stopping schedule does not keep alpha: {fault}." for fault in claims.faults())


def _selection_problems(indices: Sequence[int], request: CertifyRequest | PredictRequest) -> Iterator[str]:
    """A missing row would leave a failure out of the accuracy."""
    select = request.select
    for position, index in enumerate(indices):
        if index != (expected := select.start + position * select.step):
            yield f"Row {index} stands where the request's selection has input {expected}."
            return
    if select.count is not None and len(indices) > select.count:
        yield f"There are {len(indices):,} rows, but the request selects at most {select.count:,} inputs."


def _row_problems(row: CertifyRow, claims: Claims, request: CertifyRequest) -> Iterator[str]:
    if not 0 <= row.votes <= row.draws <= request.n:
        yield f"{row.votes} votes in {row.draws} draws is impossible."
        return
    if isinstance(row, SweepRow) and row.sigma != request.sigma:
        yield f"sigma is {row.sigma}."
    if row.selection_draws < request.n0 or (request.stopping == "fixed" and row.selection_draws != request.n0):
        yield f"the class cannot have been chosen from {row.selection_draws} draws."
    try:
        verdict = claims.at(Look(row.draws, row.votes), wrong=row.wrong)
    except KeyError:
        yield f"the stopping rule does not stop at {row.votes} votes in {row.draws} draws."
        return
    due = {
        "prediction": row.candidate if verdict.certified else None,
        "radius": verdict.radius,
        "p_lower": verdict.p_lower,
        "stopped": verdict.stopped,
    }
    yield from _differences(vars(row), due, f"{row.votes} votes in {row.draws} draws give")


def _setting_problems(request: SmoothingBoundRequest, settings: CertifyRequest) -> Iterator[str]:
    shared = {"sigma", "noise", "exponent", "norm", "n", "n0", "alpha", "select"}
    asked = request.model_dump(include=shared, exclude_none=True)
    yield from _differences(settings.model_dump(), asked, "the request says", "certification")


def _prediction_problems(job: SavedJob, request: PredictRequest) -> Iterator[str]:
    rows = cast("list[PredictRow]", job.rows)
    yield from _selection_problems([row.index for row in rows], request)
    for row in rows:
        if row.draws != request.n or not 0 <= row.runner_up_votes <= min(row.votes, row.draws - row.votes):
            yield f"Row {row.index}: its counts are impossible for n = {request.n}."
            continue
        top, p_value = predict([row.votes, row.runner_up_votes], alpha=request.alpha)
        due = {"p_value": p_value} | ({"prediction": None} if top is None else {})
        yield from (f"Row {row.index}: {problem}" for problem in _differences(vars(row), due, "its counts give"))
    labelled = rows and rows[0].label is not None
    summary = {
        "inputs": len(rows),
        "accuracy": sum(row.prediction == row.label for row in rows) / len(rows) if labelled else None,
        "abstained": sum(row.prediction is None for row in rows),
        "draws": sum(row.draws for row in rows),
    }
    yield from _differences(vars(job.result), summary, "the rows give")


def _differences(stated: Any, due: Any, source: str, name: str = "") -> Iterator[str]:
    """Wherever `stated` departs from `due`, in any field that `due` has."""
    if isinstance(due, dict) and isinstance(stated, dict):
        for key, value in due.items():
            yield from _differences(stated[key], value, source, f"{name}.{key}" if name else key)
    elif isinstance(due, list) and isinstance(stated, list):
        if len(stated) != len(due):
            yield f"{name} has {len(stated)} entries, but {source} {len(due)}."
        for position, (one, value) in enumerate(zip(stated, due, strict=False)):
            yield from _differences(one, value, source, f"{name}[{position}]")
    elif isinstance(due, float) and isinstance(stated, float):
        if not math.isclose(stated, due, rel_tol=ROUNDING, abs_tol=1e-300):
            yield f"{name} is {stated}, but {source} {due}."
    elif stated != due:
        yield f"{name} is {stated!r}, but {source} {due!r}."
