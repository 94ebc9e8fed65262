"""The `generator_bound` job: Algorithm 1 and Theorem 4 of Fawzi et al. (2018).

Its first tasks search the modulus. Two more may follow: one counts the classifier's classes, and one matches
generated images with real ones.
"""

import json
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from smoothcert.datasets.dataset import Dataset
from smoothcert.engine.streams import Phase, seed_sequence
from smoothcert.errors import InputError
from smoothcert.jobs.context import Context
from smoothcert.jobs.generator_bound.schema import (
    ConditionShares,
    GeneratorBoundRequest,
    GeneratorBoundResult,
    GeneratorBoundRow,
    MeanEstimate,
    QuantileEstimate,
)
from smoothcert.jobs.generator_bound.shares import Shares, count_classes, expected_shares
from smoothcert.jobs.generators import generator_notes
from smoothcert.jobs.modulus.run import ModulusPlan, curve_of, plan_searches, run_searches, search_notes, summary_of
from smoothcert.jobs.modulus.schema import GeneratorSummary, ModulusPoint
from smoothcert.jobs.preflight.units import check_units
from smoothcert.jobs.searching import generator_for, same_layout, search_turn
from smoothcert.jobs.stages import Stages, Step
from smoothcert.measure.checkpoint import SearchCheckpoint
from smoothcert.measure.generated import MATCHING, Generator, matching_cost
from smoothcert.measure.gradients import Batches
from smoothcert.theory.generator import Inapplicable, latent_mean, latent_quantile
from smoothcert.theory.generator_moduli import Modulus, concave_majorant
from smoothcert.theory.generator_quantiles import best_bound, latent_grid, mean_grid, normalized, share_upper_bounds

Chore = Literal["census", "matching"]

_MOST_MATCHED, _MOST_MATCHED_VALUES = 1000, 2**22
_LEAST_RADIUS = 1e-3
_ROUNDING = 1e-3
_NEARLY_ALL = 1 - 1e-12


class GeneratorBoundPlan(ModulusPlan):
    tried: list[float]
    """The latent radii among which Algorithm 1 chooses. The others serve Theorem 4 alone."""
    chores: list[Chore]
    """The last tasks."""


def _generator(request: GeneratorBoundRequest, context: Context) -> Generator:
    return generator_for(context.resources.model(request.generator), context.device)


def _real_data(dataset_id: str, generator: Generator, context: Context) -> Dataset:
    dataset, shape = context.resources.dataset(dataset_id), generator.shape
    if len(shape) == 3:
        dataset = dataset.fitted((shape[1], shape[2]), min(shape[1:]), channels=shape[0])
    if not same_layout(shape, dataset.shape):
        raise InputError(
            f"The generator gives shape {shape}, and the dataset's inputs have shape {dataset.shape}.", field="dataset"
        )
    if 0 <= generator.value_range[0] <= generator.value_range[1] <= 1:
        check_units(dataset, None, None)
    return dataset


def _tidy(radii: list[float]) -> list[float]:
    return sorted({float(f"{max(radius * 1.0005, _LEAST_RADIUS):.4g}") for radius in radii})


def plan(request: GeneratorBoundRequest, context: Context) -> GeneratorBoundPlan:
    network, generator = context.resources.model(request.generator), _generator(request, context)
    notes = generator_notes(network, generator, context.resources.model(request.model) if request.model else None)
    if request.dataset:
        notes += _real_data(request.dataset, generator, context).info.notes
    shares, alpha = expected_shares(request, generator, context), request.radius_alpha
    for_mean = [] if request.given_modulus() or shares.max() >= 1 else _tidy(mean_grid(shares=shares))
    # Some of a generator's classes may have one answer only, which leaves the higher quantiles without a radius.
    grid = _tidy(
        latent_grid(
            shares=np.minimum(shares, _NEARLY_ALL), quantiles=request.levels, samples=request.samples, alpha=alpha
        )
    )
    tried = request.latent_radii or sorted({*grid, *for_mean})
    blank = np.zeros((request.samples, len(tried)))
    if not best_bound(shares=shares, latent_radii=tried, suprema=blank, quantile=request.quantile, alpha=alpha):
        least = latent_grid(shares=shares, quantiles=[request.quantile], samples=request.samples, alpha=alpha)[0]
        raise InputError(
            f"No latent radius is large enough to bound the {request.quantile:g} quantile from {request.samples} "
            f"samples. Add one of at least {_tidy([least])[0]:g}, or leave latent_radii out.",
            field="latent_radii",
        )
    searches = plan_searches(request, sorted({*tried, *for_mean}), context)
    wanted: dict[Chore, str | None] = {"census": request.model, "matching": request.dataset}
    chores = [chore for chore, file in wanted.items() if file]
    changes = {"tasks": searches.tasks + len(chores), "notes": notes}
    return GeneratorBoundPlan(**searches.model_dump() | changes, tried=tried, chores=chores)


def run(
    request: GeneratorBoundRequest, plan: GeneratorBoundPlan, task: int, state: Any, context: Context
) -> Step[GeneratorBoundRow]:
    if task < plan.tasks - len(plan.chores):
        return run_searches(request, plan, task, state, context, GeneratorBoundRow)
    chore, generator = plan.chores[task - plan.tasks], _generator(request, context)

    def work(checkpoint: SearchCheckpoint) -> dict[int, GeneratorBoundRow]:
        if chore == "census":
            found = count_classes(request, generator, context, checkpoint).tolist()
        else:
            found = _match(request, generator, Batches(plan.batch), context)
        context.resources.write(f"scratch/{chore}", json.dumps(found).encode())
        return {}

    return search_turn(task, state, context, work, units=0, steps=1)


def _match(request: GeneratorBoundRequest, generator: Generator, batches: Batches, context: Context) -> Any:
    dataset = _real_data(str(request.dataset), generator, context)
    count = min(len(dataset), _MOST_MATCHED, max(_MOST_MATCHED_VALUES // math.prod(generator.shape), 16))
    random = np.random.default_rng(seed_sequence(request.fixed_seed, Phase.LATENT, 1, MATCHING))
    real = torch.from_numpy(dataset.take(sorted(random.choice(len(dataset), count, replace=False).tolist())))
    generated = generator.images(generator.drawn(request.fixed_seed, MATCHING, 0, count), batches)
    return matching_cost(real.to(context.device), generated, request.norm), count


def summarise(
    request: GeneratorBoundRequest, plan: GeneratorBoundPlan, rows: Sequence[GeneratorBoundRow], context: Context
) -> GeneratorBoundResult:
    found = {chore: json.loads(context.resources.read(f"scratch/{chore}")) for chore in plan.chores}
    if "census" in found:
        counts = np.array(found["census"])
        shares, upper = counts / counts.sum(-1, keepdims=True), share_upper_bounds(counts, alpha=request.share_alpha)
        pooled = np.atleast_2d(counts).sum(0) / request.class_samples
    else:
        shares = upper = pooled = np.array(request.given_shares())
    by_condition = [
        ConditionShares(class_probabilities=row.tolist(), class_upper_bounds=most.tolist())
        for row, most in (zip(shares, upper, strict=True) if upper.ndim > 1 else ())
    ]
    summary, curve = summary_of(request, plan, rows), curve_of(plan, rows, request.levels, (1 - request.confidence) / 2)
    suprema = np.array([row.suprema for row in rows])[:, np.isin(plan.latent_radii, plan.tried)]
    mean = _mean(request, upper, curve, summary, *found.get("matching", (None, None)))
    notes = search_notes(request, curve)
    if context.resources.model(request.generator).condition is not None:
        notes.append(
            "The bounds rest on the classifier's shares within each class of the generator, not over all data. "
            "A classifier that strays from the generator's class less often can be more robust."
        )
    if mean.modulus == "assumed":
        notes.append("The bound on the mean assumes that the largest suprema among the samples hold for every latent.")
    if mean.wasserstein_estimate is None:
        notes.append("Without a dataset, the bound on the mean is for generated data only.")
    return GeneratorBoundResult(
        **summary.model_dump(),
        confidence=request.confidence,
        class_probabilities=pooled.tolist(),
        class_upper_bounds=np.atleast_2d(upper).max(0).tolist(),
        by_condition=by_condition or None,
        quantiles=[
            _quantile(request, level, plan.tried, suprema, (shares, upper), summary) for level in request.levels
        ],
        mean=mean,
        curve=curve,
        notes=notes,
    )


def _quantile(
    request: GeneratorBoundRequest,
    level: float,
    radii: list[float],
    suprema: NDArray[np.float64],
    shares: tuple[Shares, Shares],
    summary: GeneratorSummary,
) -> QuantileEstimate:
    measured, upper = shares
    best = best_bound(shares=upper, latent_radii=radii, suprema=suprema, quantile=level, alpha=request.radius_alpha)
    plain = best_bound(shares=measured, latent_radii=radii, suprema=suprema, quantile=level, alpha=None)
    reason = None if best else "No latent radius was large enough for this quantile. Add radii, or samples."
    try:
        latent = latent_quantile(shares=upper, quantile=level)
    except Inapplicable as unmet:
        latent, reason = None, str(unmet)
    return QuantileEstimate(
        quantile=level,
        estimate=best.radius if best else None,
        estimate_normalized=normalized(best.radius if best else None, summary.mean_image_norm),
        plain_estimate=plain.radius if plain else None,
        latent_radius=best.latent_radius if best else None,
        kappa=best.kappa if best else None,
        latent_estimate=latent,
        latent_estimate_normalized=normalized(latent, summary.mean_latent_norm),
        reason=reason,
    )


def _mean(
    request: GeneratorBoundRequest,
    upper: Shares,
    curve: list[ModulusPoint],
    summary: GeneratorSummary,
    wasserstein: float | None,
    matched: int | None,
) -> MeanEstimate:
    given, radii = request.given_modulus(), [point.latent_radius for point in curve]
    latent = estimate = reason = None
    try:
        latent = latent_mean(shares=upper)
        if given:
            _check_against(given, curve)
        sampled = concave_majorant(latent_radii=radii, radii=[point.maximum for point in curve], at=latent)
        estimate = (given.mean(upper) if given else sampled) + (wasserstein or 0.0)
    except Inapplicable as unmet:
        reason = str(unmet)
    return MeanEstimate(
        estimate=estimate,
        estimate_normalized=normalized(estimate, summary.mean_image_norm),
        latent_estimate=latent,
        latent_estimate_normalized=normalized(latent, summary.mean_latent_norm),
        modulus="given" if given else "assumed",
        wasserstein_estimate=wasserstein,
        wasserstein_samples=matched,
        reason=reason,
    )


def _check_against(given: Modulus, curve: list[ModulusPoint]) -> None:
    for point in curve:
        if point.maximum > (1 + _ROUNDING) * given.radius(point.latent_radius):
            raise Inapplicable(
                f"The given modulus is too low: at latent radius {point.latent_radius:g} it allows "
                f"{given.radius(point.latent_radius):.4g}, and the search moved an image by {point.maximum:.4g}."
            )


STAGES = Stages(GeneratorBoundPlan, plan, run, summarise)
