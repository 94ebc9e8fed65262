"""The one place that decides whether a perturbation is a witness. It trusts no search."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from smoothcert.measure.gradients import TensorFunction, lengths

ROUNDING = 2e-6
"""A lead below this share of the largest logit may be float32 rounding, and does not count."""

UNDECIDED = -1

Judge = Callable[[Tensor, Tensor], Tensor]
"""Of perturbed inputs and the (rows, classifiers) classes that they must leave: their classes now, or UNDECIDED."""


class Witnesses(NamedTuple):
    """One row for each input."""

    distance: Tensor
    """Witness, in float64 and rounded up. Infinite where there is none."""
    classes: Tensor
    perturbed: Tensor
    latents: Tensor
    """What the generator made `perturbed` from. It has no columns for a search among all inputs."""

    def or_nearer(self, other: "Witnesses") -> "Witnesses":
        nearer = other.distance < self.distance
        return Witnesses(
            *(torch.where(nearer.view(-1, *[1] * (a.ndim - 1)), b, a) for a, b in zip(self, other, strict=True))
        )


def distance_between(a: Tensor, b: Tensor, norm: str, scales: Tensor | None = None) -> Tensor:
    """Rounded up, past any error of a float64 sum. A change to a value whose scale is 0 is infinitely far."""
    change = a.double() - b.double()
    return lengths(change if scales is None else torch.where(change == 0, 0.0, change / scales), norm) * (1 + 1e-9)


def check(
    judge: Judge, inputs: Tensor, classes: Tensor, perturbed: Tensor, norm: str, scales: Tensor | None = None
) -> Witnesses:
    """Those of `perturbed` that take every classifier off its class, measured from the very values it was shown."""
    now = judge(perturbed, classes)
    changed = ((now != classes) & (now != UNDECIDED) & (classes != UNDECIDED)).all(1)
    distance = distance_between(perturbed, inputs, norm, scales)
    distance = torch.where(changed & distance.isfinite(), distance, math.inf)
    return Witnesses(distance, now, perturbed, perturbed.new_empty(len(perturbed), 0))


def by_logits(classify: TensorFunction) -> Judge:
    """The judge for a function that gives (rows, classifiers, classes) logits."""

    def judge(perturbed: Tensor, classes: Tensor) -> Tensor:
        logits = classify(perturbed)
        top, leader = logits.max(2)
        lead = top - logits.gather(2, classes[..., None])[..., 0]
        return torch.where((lead > ROUNDING * logits.abs().amax(2)) & logits.isfinite().all(2), leader, UNDECIDED)

    return judge
