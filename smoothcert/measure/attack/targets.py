"""The three distances to another class, each found by the one search and confirmed by the one check."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from smoothcert.measure.attack.search import Attack, View, reach_among
from smoothcert.measure.checkpoint import SearchCheckpoint
from smoothcert.measure.gradients import Batches, Forms, lengths
from smoothcert.measure.witness import Witnesses, by_logits, check, distance_between

# The search ends within rounding of the boundary of a rewritten model. The model as given may need a little more.
_STRETCHES = (1.001, 1.01, 1.1)
_LATENT_REACH = 0.5
# Sliding along the boundary to a nearer image is an ill-conditioned problem, and takes more steps.
IN_RANGE_STEPS = 2
# ℓ∞ has a gradient at one pixel only, so a smooth norm near it gives the direction.
_SMOOTH_LINF = 8


def log_scores(scores: Tensor) -> Tensor:
    """Logits, also from a model that ends in a softmax, whose own outputs go flat away from the boundary."""
    probabilities = (scores >= 0).all(-1, keepdim=True) & ((scores.sum(-1, keepdim=True) - 1).abs() < 1e-5)
    return torch.where(probabilities, scores.clamp_min(1e-37).log(), scores) if probabilities.any() else scores


@dataclass(frozen=True)
class SearchTarget:
    classifiers: Forms
    """From inputs to (rows, classifiers, classes) logits."""
    norm: str
    bounds: tuple[float, float] | None
    steps: int
    batches: Batches
    scales: Tensor | None = None
    """With the shape of one input: what each value's change is divided by, in the norm."""

    def logits(self, inputs: Tensor) -> Tensor:
        return self.batches.forward(self.classifiers.plain, inputs)

    def unconstrained(self, inputs: Tensor, classes: Tensor, checkpoint: SearchCheckpoint) -> Witnesses:
        """r_unc: to any input of another class."""

        def view(points: Tensor, _: Tensor) -> View:
            return View(log_scores(self.classifiers.tuned(points.view(-1, *inputs.shape[1:]))))

        def confirm(points: Tensor) -> Witnesses:
            points = points if self.bounds is None else points.clamp(*self.bounds)
            return check(by_logits(self.logits), inputs, classes, points.view(inputs.shape), self.norm, self.scales)

        origins = inputs.flatten(1)
        attack = Attack(
            view, origins, classes, reach_among(inputs), self.norm, self.bounds, self.batches, scales=self.scales
        )
        return _stretched(confirm, origins, checkpoint.once("unconstrained", partial(attack.search, self.steps)))

    def in_range(
        self,
        generator: Forms,
        latents: Tensor,
        inputs: Tensor,
        classes: Tensor,
        checkpoint: SearchCheckpoint,
        *,
        slide: bool,
    ) -> tuple[Witnesses, Witnesses]:
        """r_in and r_Z, to a generated input of another class. Without `slide`, r_in is only r_Z's own image."""

        def view(points: Tensor, rows: Tensor, *, costed: bool = False) -> View:
            images = generator.tuned(points)
            logits = log_scores(self.classifiers.tuned(images))
            if not costed:
                return View(logits)
            change = (images - inputs[rows]).flatten(1)
            cost = lengths(change, self.norm)
            if self.norm == "linf":
                smooth = torch.linalg.vector_norm(change / cost.detach()[:, None], _SMOOTH_LINF, dim=1)
                cost = cost.detach() + (smooth - smooth.detach())
            return View(logits, cost)

        def confirm(points: Tensor) -> Witnesses:
            images = self.batches.forward(generator.plain, points)
            return check(by_logits(self.logits), inputs, classes, images, self.norm)._replace(latents=points)

        def in_latent_space(found: Witnesses) -> Witnesses:
            distance = distance_between(found.latents, latents, "l2")
            return found._replace(distance=torch.where(found.distance.isfinite(), distance, math.inf))

        reach = latents.new_full((len(latents), 1), _LATENT_REACH)
        attack = Attack(view, latents, classes, reach, "l2", None, self.batches)
        points = [checkpoint.once("latent", partial(attack.search, self.steps))]
        if slide:
            attack = Attack(partial(view, costed=True), latents, classes, reach, "l2", None, self.batches)
            points.append(checkpoint.once("slide", partial(attack.search, IN_RANGE_STEPS * self.steps)))
        found = [_stretched(confirm, latents, each) for each in points]
        return found[0].or_nearer(found[-1]), in_latent_space(found[0]).or_nearer(in_latent_space(found[-1]))


def _stretched(confirm: Callable[[Tensor], Witnesses], origins: Tensor, points: Tensor) -> Witnesses:
    found = confirm(points)
    for stretch in _STRETCHES:
        if found.distance.isfinite().all():
            break
        found = found.or_nearer(confirm(origins + stretch * (points - origins)))
    return found
