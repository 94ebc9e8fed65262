"""The two defences that need more than noise: consistency regularisation and adversarial examples."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

ENTROPY_WEIGHT = 0.5


def consistency_penalty(logits: Tensor, weight: float) -> Tensor:
    """λ·mean KL(F̄ ‖ F_i) + η·H(F̄) of Jeong and Shin (2020), with λ = `weight` and η = 1/2.

    `logits` is (copies, inputs, classes): F_i is the softmax on one noisy copy, and F̄ the mean of them.
    """
    log_each = logits.log_softmax(2)
    log_mean = log_each.logsumexp(0) - math.log(len(logits))
    mean = log_mean.exp()
    divergence = (mean * (log_mean - log_each)).sum(2).mean()
    entropy = -(mean * log_mean).sum(1).mean()
    return weight * divergence + ENTROPY_WEIGHT * entropy


@dataclass(frozen=True)
class Adversary:
    """Projected gradient ascent on the cross-entropy (Madry et al., 2018)."""

    epsilon: float
    norm: Literal["l2", "linf"]
    steps: int
    bounds: tuple[float, float] | None
    """The range that a perturbed input must keep to."""

    def perturb(
        self, model: Callable[[Tensor], Tensor], x: Tensor, y: Tensor, start: Tensor, scales: Tensor | None = None
    ) -> Tensor:
        """Inputs within epsilon of `x` and of high loss. `start`, uniform on (-1, 1), sets the first guess.

        With `scales`, epsilon bounds the changes divided by them.
        """
        if scales is not None:

            def moved(shift: Tensor) -> Tensor:
                return (x + shift * scales).clamp(*self.bounds or (-math.inf, math.inf))

            unbounded = replace(self, bounds=None)
            return moved(
                unbounded.perturb(lambda shift: model(moved(shift)), torch.zeros_like(x), y, start * (scales > 0))
            )
        reach = self.epsilon if self.norm == "linf" else self.epsilon / math.sqrt(x[0].numel())
        stride = self.epsilon * min(2.5 / self.steps, 1.25)
        point = self._project(x, reach * start)
        for _ in range(self.steps):
            with torch.enable_grad():
                loss = functional.cross_entropy(model(point.requires_grad_()), y, reduction="sum")
                (gradient,) = torch.autograd.grad(loss, point)
            direction = gradient.sign() if self.norm == "linf" else gradient / _lengths(gradient)
            point = self._project(x, point.detach() - x + stride * direction)
        return point

    def _project(self, x: Tensor, shift: Tensor) -> Tensor:
        if self.norm == "linf":
            shift = shift.clamp(-self.epsilon, self.epsilon)
        else:
            shift = shift * (self.epsilon / _lengths(shift)).clamp(max=1)
        return (x + shift).clamp(*self.bounds) if self.bounds else x + shift


def _lengths(batch: Tensor) -> Tensor:
    lengths: Tensor = torch.linalg.vector_norm(batch, dim=tuple(range(1, batch.ndim)), keepdim=True)
    return lengths.clamp(min=1e-20)
