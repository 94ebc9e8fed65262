"""Projection onto a generator's range: the first step of the classifier in Theorem 2 of Fawzi et al. (2018).

With an exact projection, that classifier's unconstrained distance is at least half its in-distribution distance.
This one is found by search, so the theorem makes an estimate of it, not a certificate.
"""

from collections import deque
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from smoothcert.measure.gradients import TINY, dot, full_precision, gradient, operations, unit

STEPS = 80
_MOST_ANCHORS, _ANCHOR_VALUES = 2048, 2**23
_BATCH_OPERATIONS = 3e8
_MEMORY = 6
_LONGEST_STEP = 2.0
_TANGENT_STEPS = 8
_NUDGE = 1e-2


class _Secant(NamedTuple):
    step: Tensor
    change: Tensor
    """Of the gradient over the step."""
    weight: Tensor


def _newton_step(slope: Tensor, scale: Tensor, history: deque[_Secant]) -> Tensor:
    """The two-loop recursion: the gradient times the inverse Hessian that the secants imply."""
    parts = []
    for secant in reversed(history):
        parts.append(secant.weight * dot(secant.step, slope))
        slope = slope - parts[-1] * secant.change
    slope = slope * scale
    for secant in history:
        slope = slope + secant.step * (parts.pop() - secant.weight * dot(secant.change, slope))
    return slope


class Projection(nn.Module):
    """From inputs to the nearest images found in the generator's range, in the inputs' own shape.

    Each output is a function of its own input alone. The search starts from the nearest of a fixed set of images,
    takes a fixed number of steps, and runs in batches padded to one size, so that even rounding does not depend on
    the other rows. It works with gradients turned off; with them on, it passes back their part along the range.
    """

    opaque = True
    anchors: Tensor
    anchor_images: Tensor

    def __init__(self, generator: nn.Module, latent: int, classes: int | None = None) -> None:
        """`generator` takes (N, latent), and is on the CPU.

        With `classes` it takes a class after each latent, and a search keeps that of the image where it starts.
        """
        super().__init__()
        self.generator = generator
        # The anchors are part of the classifier's definition, so no job's seed changes them.
        anchors = torch.from_numpy(np.random.default_rng(0).standard_normal((_MOST_ANCHORS, latent), np.float32))
        if classes is not None:
            anchors = torch.cat([anchors, (torch.arange(len(anchors)) % classes)[:, None]], 1)
        affordable = int(_BATCH_OPERATIONS / operations(generator, anchors[:2]))
        # Whole vectors of the CPU, so that no row takes another code path for being last.
        self._cpu_batch = min(max(affordable // 16, 1), 8) * 16
        with torch.no_grad():
            count = max(_ANCHOR_VALUES // generator(anchors[:2])[0].numel(), 64)
            anchors = anchors[:count]
            self.register_buffer("anchors", anchors)
            self.register_buffer("anchor_images", torch.cat([self.render(part) for part in torch.split(anchors, 64)]))

    @property
    def batch(self) -> int:
        """The rows that are searched together. Fewer cost as much."""
        return self._cpu_batch * (16 if self.anchors.is_cuda else 1)

    def forward(self, x: Tensor) -> Tensor:
        projected: Tensor = _AlongRange.apply(x.flatten(1), self)  # type: ignore[no-untyped-call]
        return projected.view(x.shape)

    def render(self, latents: Tensor) -> Tensor:
        images: Tensor = self.generator(latents)
        return images.flatten(1)

    def nearest(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The latents and flat images nearest to flat targets. A target that is not finite gives NaN."""
        batch = self.batch
        with torch.inference_mode(False), torch.enable_grad(), full_precision(targets.device):
            padded = self.anchor_images[0].repeat(len(targets) + -len(targets) % batch, 1)
            padded[: len(targets)] = targets.detach()
            latents, images = map(torch.cat, zip(*map(self._descend, torch.split(padded, batch)), strict=True))
        return latents[: len(targets)], images[: len(targets)] + 0 * targets.detach().sum(1, keepdim=True)

    def _descend(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        """L-BFGS for each row, which halves its stride and stands still where a step would lose."""
        closeness = targets @ self.anchor_images.T - self.anchor_images.square().sum(1) / 2
        latents = self.anchors[closeness.argmax(1)]
        images, loss, slope = self._loss(latents, targets)
        scale, stride = dot(slope, slope).clamp_min(TINY).rsqrt(), torch.ones_like(loss)
        history: deque[_Secant] = deque(maxlen=_MEMORY)
        for _ in range(STEPS):
            step = -stride * _newton_step(slope, scale, history)
            step = step * (_LONGEST_STEP * dot(step, step).clamp_min(TINY).rsqrt()).clamp_max(1)
            new_images, new_loss, new_slope = self._loss(latents + step, targets)
            change = new_slope - slope
            curvature = dot(step, change)
            convex, won = curvature > 1e-12, new_loss < loss
            history.append(_Secant(step, change, torch.where(convex, 1 / curvature, 0)))
            scale = torch.where(convex, curvature / dot(change, change), scale)
            stride = torch.where(won, (2 * stride).clamp_max(1), stride / 2)
            latents, images = torch.where(won, latents + step, latents), torch.where(won, new_images, images)
            loss, slope = torch.where(won, new_loss, loss), torch.where(won, new_slope, slope)
        return latents, images

    def _loss(self, latents: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        latents = latents.detach().requires_grad_()
        images = self.render(latents)
        loss = (images - targets).square().sum(1, keepdim=True) / 2
        return images.detach(), loss.detach(), gradient(loss, latents)

    def tangent_part(self, latents: Tensor, vectors: Tensor) -> Tensor:
        """The part of each flat vector that lies along the range at its latent, by conjugate gradients."""
        with torch.enable_grad():
            latents = latents.detach().requires_grad_()
            images = self.render(latents)
        rest = unit(vectors)
        search, before = torch.zeros_like(latents), torch.ones_like(vectors[:, :1])
        for _ in range(_TANGENT_STEPS):
            (pull,) = torch.autograd.grad(images, latents, rest, retain_graph=True)
            search, before = pull + dot(pull, pull) / before * search, dot(pull, pull).clamp_min(TINY)
            tangent = unit(self.render(latents.detach() + _NUDGE * unit(search)) - images.detach())
            rest = rest - dot(rest, tangent) * tangent
        return vectors - rest * dot(vectors, vectors).sqrt()


class _AlongRange(torch.autograd.Function):
    """The derivative of an exact projection, but for the range's curvature."""

    @staticmethod
    def forward(ctx: Any, targets: Tensor, projection: Projection) -> Tensor:
        ctx.projection = projection
        ctx.latents, images = projection.nearest(targets)
        return images

    @staticmethod
    def backward(ctx: Any, *slopes: Tensor) -> tuple[Tensor, None]:
        return ctx.projection.tangent_part(ctx.latents, slopes[0]), None
