"""The `modulus` job: how far a generator's image can move when its latent moves."""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import torch

from smoothcert.jobs.cache import kept_with
from smoothcert.jobs.context import Context
from smoothcert.jobs.generators import generator_notes
from smoothcert.jobs.modulus.schema import (
    GeneratorSummary,
    Interval,
    ModulusOptions,
    ModulusPoint,
    ModulusRequest,
    ModulusResult,
    ModulusRow,
)
from smoothcert.jobs.searching import generator_for, rows_at_once, search_turn, searchable_generator, seconds_a_step
from smoothcert.jobs.stages import Plan, Stages, Step
from smoothcert.measure.checkpoint import SearchCheckpoint
from smoothcert.measure.generated import STARTS
from smoothcert.measure.gradients import Batches, batch_for
from smoothcert.measure.modulus import Balls, expected_steps, pairs_of_starts
from smoothcert.theory.generator import mean_latent_norm
from smoothcert.theory.generator_quantiles import (
    empirical_quantile,
    finite,
    quantile_lower_bound,
    quantile_upper_bound,
)

ModulusRowT = TypeVar("ModulusRowT", bound=ModulusRow)

_CONVERGED_ENOUGH = 0.9


class ModulusPlan(Plan):
    latent_radii: list[float]
    group: int
    """The latents in one task."""
    batch: int
    latent_dimension: int
    shape: list[int]


def plan_searches(request: ModulusOptions, radii: list[float], context: Context) -> ModulusPlan:
    network = context.resources.model(request.generator)
    generator = searchable_generator(network, context.device)
    probe = generator.latents(request.fixed_seed, range(2))
    batches = Batches(batch_for(generator.forms.tuned, probe, math.prod(generator.shape)))
    # Twice what fills the cores, as searches that have converged leave the batch.
    group = math.ceil(2 * rows_at_once(batches, context.device) / len(radii))
    tasks = math.ceil(request.samples / group)
    steps = request.samples * len(radii) * expected_steps(request.steps, request.norm, generator.latent)
    seconds = kept_with(
        [network], ("pace", context.device), lambda: seconds_a_step(generator.forms.tuned, probe, batches)
    )
    return ModulusPlan(
        tasks=tasks,
        total=request.samples,
        estimated_seconds=steps * seconds,
        notes=generator_notes(network, generator),
        latent_radii=radii,
        group=math.ceil(request.samples / tasks),
        batch=batches.size,
        latent_dimension=generator.latent,
        shape=list(generator.shape),
    )


def run_searches(
    request: ModulusOptions, plan: ModulusPlan, task: int, state: Any, context: Context, row: type[ModulusRowT]
) -> Step[ModulusRowT]:
    generator = generator_for(context.resources.model(request.generator), context.device)
    indices, radii = range(request.samples)[task * plan.group : (task + 1) * plan.group], len(plan.latent_radii)
    batches, pairs = Batches(plan.batch), pairs_of_starts(request.steps)

    def work(checkpoint: SearchCheckpoint) -> dict[int, ModulusRowT]:
        latents = generator.latents(request.fixed_seed, indices)
        random = torch.cat([generator.normal(request.fixed_seed, STARTS, index, radii * pairs) for index in indices])
        sizes = torch.tensor(plan.latent_radii, device=context.device).repeat(len(indices))[:, None]
        centres, held = latents.repeat_interleave(radii, 0), latents.shape[1] - generator.latent
        balls = Balls(generator.forms.tuned, centres, sizes, request.norm, batches, held)
        found = balls.suprema(random.view(-1, pairs, generator.latent), request.steps, checkpoint)
        # A ball holds every smaller one.
        suprema = found.distance.view(-1, radii).cummax(1).values.tolist()
        converged = found.converged.view(-1, radii).tolist()
        norms = found.centre_norm[::radii].tolist()
        return {
            index: row(index=index, suprema=suprema[place], converged=converged[place], image_norm=norms[place])
            for place, index in enumerate(indices)
        }

    steps = expected_steps(request.steps, request.norm, generator.latent)
    return search_turn(task, state, context, work, units=len(indices), steps=steps)


def curve_of(plan: ModulusPlan, rows: Sequence[ModulusRow], levels: list[float], tail: float) -> list[ModulusPoint]:
    suprema, converged = np.array([row.suprema for row in rows]), np.array([row.converged for row in rows])
    return [
        ModulusPoint(
            latent_radius=radius,
            mean=values.mean(),
            maximum=values.max(),
            quantiles={str(level): empirical_quantile(values, quantile=level) for level in levels},
            quantile_intervals={
                str(level): Interval(
                    lower=finite(quantile_lower_bound(values, quantile=level, alpha=tail)),
                    upper=finite(quantile_upper_bound(values, quantile=level, alpha=tail)),
                )
                for level in levels
            },
            converged=settled.mean(),
        )
        for radius, values, settled in zip(plan.latent_radii, suprema.T, converged.T, strict=True)
    ]


def summary_of(request: ModulusOptions, plan: ModulusPlan, rows: Sequence[ModulusRow]) -> GeneratorSummary:
    return GeneratorSummary(
        norm=request.norm,
        samples=len(rows),
        latent_dimension=plan.latent_dimension,
        shape=plan.shape,
        mean_latent_norm=mean_latent_norm(plan.latent_dimension),
        mean_image_norm=float(np.mean([row.image_norm for row in rows])),
    )


def search_notes(request: ModulusOptions, curve: list[ModulusPoint]) -> list[str]:
    notes = ["These figures are estimates: a search finds each supremum from below, which is the unsafe side."]
    worst = min(curve, key=lambda point: point.converged)
    if worst.converged < _CONVERGED_ENOUGH:
        notes.append(
            f"At latent radius {worst.latent_radius:g}, only {worst.converged:.0%} of the searches converged "
            f"in {request.steps} steps. Raise steps."
        )
    return notes


def plan(request: ModulusRequest, context: Context) -> ModulusPlan:
    return plan_searches(request, request.latent_radii, context)


def run(request: ModulusRequest, plan: ModulusPlan, task: int, state: Any, context: Context) -> Step[ModulusRow]:
    return run_searches(request, plan, task, state, context, ModulusRow)


def summarise(
    request: ModulusRequest, plan: ModulusPlan, rows: Sequence[ModulusRow], context: Context
) -> ModulusResult:
    curve = curve_of(plan, rows, request.levels, request.tail)
    notes = search_notes(request, curve)
    if any(None in (each.lower, each.upper) for each in curve[0].quantile_intervals.values()):
        notes.append(f"An interval's end is null where {len(rows)} samples are too few to give it.")
    summary = summary_of(request, plan, rows).model_dump()
    return ModulusResult(**summary, confidence=request.chosen_confidence, curve=curve, notes=notes)


STAGES = Stages(ModulusPlan, plan, run, summarise)
