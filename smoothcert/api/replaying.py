"""Draw some of a result's rows again, to see that its counts came from the model."""

import math
import secrets
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from scipy import special

from smoothcert.api.replaying_gates import gate_problems
from smoothcert.api.running import context_on, recorded_options, require_recorded
from smoothcert.engine.noisy import Span
from smoothcert.engine.steering import steer
from smoothcert.engine.streams import Phase
from smoothcert.errors import InputError
from smoothcert.jobs.certify.schema import CertifyRow
from smoothcert.jobs.gate.schema import GateResult
from smoothcert.jobs.guiding import ModelGuides
from smoothcert.jobs.opening import opened
from smoothcert.jobs.preflight.fair_sample import training_doubts
from smoothcert.jobs.smoothed import Smoothed, smoothed_for
from smoothcert.limits import Limits
from smoothcert.results.saved import SavedJob
from smoothcert.results.verify.files import UNRECORDED_DOUBT, sampled_in
from smoothcert.results.verify.findings import Checks
from smoothcert.results.wording import counted
from smoothcert.schemas.base import Provenance
from smoothcert.schemas.preflight import Engine
from smoothcert.theory.confidence import lead_p_value
from smoothcert.theory.stopping import Look
from smoothcert.theory.stopping.claims import Claims

_FLIPS, _MINORITY_FLIPS = 1e-4, 0.01
"""Beyond one vote, those that may be so nearly tied that another kernel or batch size turns them: as a share of all,
and of the smaller side. Near unanimity the second is less, since there a few votes make much of a radius."""
_GUIDE_ERRORS = 0.2
"""The standard errors by which the rounding of a guide may move a stratum's misses."""
_TURNED_EVIDENCE = 1.0
"""The logarithm of the factor by which turned votes may lower the wealth of a bet that won."""
_FALSE_ALARM, _POOLED_ERRORS = 1e-6, 6


def replay(job: SavedJob, files: Mapping[str, Any], count: int, checks: Checks, *, device: str | None = None) -> None:
    """Add to `checks`. `files` are by the request's field, and are known to be those that the job read.

    The rows are picked afresh each time, so that whoever made the result cannot know which.
    """
    sampled, provenance = sampled_in(job), job.result.provenance
    if not sampled or provenance is None or "dataset" not in provenance.files:
        raise InputError("Only counts that this job drew itself, on a dataset, can be replayed.", field="replay")
    if missing := [f"{field} ({source.name})" for field, source in provenance.files.items() if field not in files]:
        raise InputError(f"A replay needs each file that the job read. Name the {', '.join(missing)}.", field="replay")
    given = {source.id: files[field] for field, source in provenance.files.items()}
    places = [(level, place) for level, (_, _, rows) in enumerate(sampled) for place in range(len(rows))]
    picked = sorted(secrets.SystemRandom().sample(places, min(count, len(places))))
    levels: list[Any] = getattr(job.result, "levels", [job.result])
    causes: list[str] = []
    gap, variance, each_level = 0.0, 0.0, _FALSE_ALARM / max(len(picked), 1)
    for level in sorted({level for level, _ in picked}):
        request, preflight, rows = sampled[level]
        settled = preflight if getattr(request, "job", None) else None
        request = request.model_copy(update={"job": None}) if settled else request
        with (
            opened(request, given, recorded_options(provenance.files, request), Limits()) as resources,
            context_on(resources, device, Limits()) as context,
        ):
            models = {field: one for field, one in provenance.files.items() if field != "dataset"}
            require_recorded({field: one for field, one in models.items() if one.id in resources.sources}, resources)
            dataset, generator = resources.dataset(request.dataset), getattr(request, "generator", None)
            smoothed = smoothed_for(request, request.model, request.sigma, dataset, context, generator, settled)
            if (classes := smoothed.engine.model.classes) != preflight.classes:
                checks.problems.append(f"The model has {classes} classes, but the result records {preflight.classes}.")
                return
            if smoothed.precision != preflight.precision:
                checks.problems.append(f"The model is in {smoothed.precision}, not in {preflight.precision}.")
                return
            if (smoothed.quantized and smoothed.quantized.record) != preflight.quantization:
                checks.problems.append("Calibrating the model for int8 gives other ranges than the result records.")
                return
            if request.kind != "predict" and preflight.fair:
                checks.problems += [f"{UNRECORDED_DOUBT} {doubt}" for doubt in training_doubts(smoothed)]
            differences = _why_draws_differ(provenance, levels[level].engine, smoothed.record())
            exact, causes = not differences, sorted({*causes, *differences})
            for place in (place for at, place in picked if at == level):
                row = rows[place]
                if getattr(row, "strata", None):
                    claims = levels[level].stopping.claims(request, smoothed.noise)
                    more, spread = _guided_gap(smoothed, claims, row, checks, exact=exact, level=each_level)
                    gap, variance = gap + more, variance + spread
                for name, stated, found, draws in _counts(smoothed, request, row):
                    if not _agree(stated, found, draws, exact=exact, level=each_level):
                        checks.problems.append(f"Row {row.index}: {name} is {stated}, but the model gives {found}.")
                    if not exact and name == "votes":
                        gap, variance = (
                            gap + stated - found,
                            variance + (stated + found) * (1 - (stated + found) / (2 * draws)),
                        )
            if exact and isinstance(job.result, GateResult) and not checks.problems:
                checks.problems += gate_problems(smoothed, job.result, rows, [place for _, place in picked])
    if abs(gap) > _POOLED_ERRORS * math.sqrt(variance):  # A gate's rows have too few draws to be judged one by one.
        checks.problems.append(
            f"Together those rows have {gap:+,.0f} votes more than the model gives, beyond all chance."
        )
    checks.checked.append(f"The counts of {counted(len(picked), 'random row')}, drawn again from the recorded seed.")
    if causes:
        checks.not_checked.append(
            f"That those counts are equal. The noise may differ or close votes may turn ({'; '.join(causes)}), "
            "so they were only tested to come from the same vote rates."
        )
        if isinstance(job.result, GateResult):
            checks.not_checked.append("That the model's own votes give this verdict, which needs equal counts.")


def _why_draws_differ(provenance: Provenance, then: Engine, now: Engine) -> list[str]:
    """Nothing if the noise is the same, and the arithmetic so fine that hardly a vote can turn."""
    library, version = ("numpy", np.__version__) if now.device == "cpu" else ("torch", str(torch.__version__))
    release = provenance.versions.get(library, "").split(".")[:2]
    narrowed = {"subspace_noise" in engine.optimisations for engine in (then, now)}
    causes = {
        "another device": then.device != now.device,
        f"not recorded as this version of {library}": release != version.split(".")[:2],
        "another grid step": then.grid_step != now.grid_step,
        "subspace noise in only one of the runs": len(narrowed) > 1,
        "less precision than float32": now.precision not in ("float32", "int8") or now.tf32,
    }
    return [cause for cause, holds in causes.items() if holds]


def _counts(smoothed: Smoothed, request: Any, row: Any) -> Iterator[tuple[str, int, int, int]]:
    """Each count's name, its value in the row, its value now, and the draws that it is out of."""
    x, voter = torch.from_numpy(smoothed.dataset.take([row.index]))[0], smoothed.voter()

    def votes(phase: Phase, draws: int) -> list[int]:
        found: list[int] = voter.count([Span(x, phase, row.index, 0, draws)])[0].tolist()
        return found

    if request.kind == "gate":
        yield "votes", row.votes, votes(Phase.GATE, row.draws)[row.label], row.draws
    elif request.kind == "predict":
        counts = votes(Phase.PREDICT, row.draws)
        top = counts.pop(counts.index(max(counts)) if row.prediction is None else row.prediction)
        yield "votes", row.votes, top, row.draws
        yield "runner_up_votes", row.runner_up_votes, max(counts), row.draws
    else:
        if row.draws:  # The class needs no second look: a certificate holds for whichever has these votes.
            counts = votes(Phase.ESTIMATE, row.draws)
            yield "votes", row.votes, counts[row.candidate], row.draws
        if row.label_votes is not None:
            fresh = counts[row.label] if request.stopping == "fixed" else 0
            yield "label_votes", row.label_votes, votes(Phase.SELECT, request.n0)[row.label] + fresh, row.label_draws


def _guided_gap(
    smoothed: Smoothed, claims: Claims, row: CertifyRow, checks: Checks, *, exact: bool, level: float
) -> tuple[float, float]:
    """Adds to `checks`, and gives the weighted votes that the row has too many, with their variance by chance.

    Proposals are the same on any machine. The guide is so up to rounding, which may turn a few more votes.
    """
    assert row.strata is not None
    stated, voter = row.strata.counts, smoothed.voter()
    if smoothed.narrowed:
        checks.problems.append(f"Row {row.index}: this model's draws are never guided.")
        return 0, 0
    look = Look(row.draws, row.votes)
    edges, chances = claims.schedule.edges or (), claims.wager_at(look).run_chances
    draws = range(row.draws, row.draws + sum(stated.run))
    direction = ModelGuides(smoothed).direction(row.index, row.candidate)
    steering = steer(voter.streams, row.index, direction, draws, edges=edges, run_chances=chances, after=0)
    x = torch.from_numpy(smoothed.dataset.take([row.index]))[0]
    votes = voter.count([Span(x, Phase.ESTIMATE, row.index, draws.start, draws.stop, steering=steering)])
    found = steering.counted(votes, row.candidate)
    if (stated.proposed, stated.run) != (found.proposed, found.run):
        checks.problems.append(f"Row {row.index}: its guided draws are not those that the seed gives.")
        return 0, 0
    weights, both = len(draws) / sum(found.proposed) / np.array(chances), np.add(stated.missed, found.missed)
    gap = float(weights @ np.subtract(found.missed, stated.missed))
    variance = float(weights**2 @ (both * (1 - both / (2 * np.maximum(found.run, 1)))))
    # The sum is not enough: the same weight of misses costs a bet less in some strata than in others.
    strata = list(zip(stated.missed, found.missed, found.run, strict=True))
    if exact:
        won = claims.guided_evidence_lacking(look, stated) <= 0
        agree = all(abs(said - seen) <= 1 + _GUIDE_ERRORS * math.sqrt(seen) for said, seen, _ in strata)
        agree &= not won or claims.guided_evidence_lacking(look, found) <= _TURNED_EVIDENCE
    else:
        agree = all(_agree(*stratum, exact=False, level=level / len(strata)) for stratum in strata)
        agree &= abs(gap) <= 1.001 * weights.max() - special.ndtri(level / 2) * math.sqrt(variance)
    if not agree:
        checks.problems.append(
            f"Row {row.index}: strata.missed is {list(stated.missed)}, but the model gives {list(found.missed)}."
        )
    return (0, 0) if exact else (gap, variance)


def _agree(stated: int, found: int, draws: int, *, exact: bool, level: float) -> bool:
    if exact:
        return abs(stated - found) <= 1 + min(_FLIPS * draws, _MINORITY_FLIPS * min(found, draws - found))
    pairs = sorted((stated, found)), sorted((draws - stated, draws - found))
    return all(lead_p_value(top=more, runner_up=fewer) > level for fewer, more in pairs)
