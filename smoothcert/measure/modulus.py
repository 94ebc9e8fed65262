"""Search for the farthest image that a generator reaches within a ball of latents.

The distance is close to convex in the latent, so its maxima lie on the sphere, at points whose gradient is radial.
A step therefore jumps to the gradient's direction, which for a linear generator is the power method. Momentum
speeds it up, and a step that loses is halved. Maxima come in nearly opposite pairs, so each start is followed by
one from the far side, and then by one at right angles to all before. The best is refined until it stops gaining.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from smoothcert.errors import InputError
from smoothcert.measure.checkpoint import SearchCheckpoint
from smoothcert.measure.gradients import TINY, Batches, TensorFunction, dot, gradient, lengths, unit

_EXPLORING_STEPS = 7
_STEERED_STEPS = 3
_MOMENTUM = 0.85
_SETTLED_GAIN = 1e-4
_MOST_PROBES = 128


class Climb(NamedTuple):
    """One row for each ball."""

    distance: Tensor
    direction: Tensor
    heading: Tensor
    """The gradient's direction, averaged over the steps that lost."""
    stride: Tensor
    velocity: Tensor
    gain: Tensor
    """A running mean of the relative gain of a step."""


class Suprema(NamedTuple):
    distance: Tensor
    """Estimate, from below: a point of the ball does reach it."""
    converged: Tensor
    centre_norm: Tensor
    """Of the image at the ball's centre."""


class _Probing(NamedTuple):
    energy: Tensor


def pairs_of_starts(steps: int) -> int:
    """How many random directions a search of this many steps needs for each ball."""
    return max(1, steps // 50)


def expected_steps(steps: int, norm: str, latent: int) -> int:
    """About how many steps a search takes."""
    probes = min(latent, _MOST_PROBES) if norm == "linf" else 0
    return probes + min(steps, 2 * _EXPLORING_STEPS * pairs_of_starts(steps) + 20)


@dataclass(frozen=True)
class Balls:
    generator: TensorFunction
    centres: Tensor
    """(balls, latent + held)."""
    radii: Tensor
    """(balls, 1)."""
    norm: str
    batches: Batches
    held: int = 0
    """How many last values of each centre are not moved, such as a generator's class."""

    @property
    def latent(self) -> int:
        return self.centres.shape[1] - self.held

    def _toward(self, direction: Tensor) -> Tensor:
        return self.centres + torch.nn.functional.pad(self.radii * direction, (0, self.held))

    def suprema(self, random: Tensor, steps: int, checkpoint: SearchCheckpoint) -> Suprema:
        """`random` holds standard normal draws, of shape (balls, pairs_of_starts(steps), latent)."""
        images = self.batches.forward(self.generator, self.centres).flatten(1)
        exploring = min(_EXPLORING_STEPS, steps // 4)
        starts = random
        if self.norm == "linf":
            starts = checkpoint.once("pixels", partial(self._steepest_pixels, images, random.shape[1]))
        found: list[Climb] = []
        for pair, start in enumerate(starts.unbind(1)):
            avoid = [climb.direction for climb in found[-2:]] if self.norm != "linf" else []
            step = partial(self._step, images, avoid)
            found.append(checkpoint.loop(f"near {pair}", _begin(start), step, exploring))
            step = partial(self._step, images, [])
            found.append(checkpoint.loop(f"far {pair}", _begin(-found[-1].direction), step, exploring))

        winner = torch.stack([climb.distance[:, 0] for climb in found]).argmax(0)
        balls = torch.arange(len(winner), device=winner.device)
        best = Climb(*(torch.stack(values)[winner, balls] for values in zip(*found, strict=True)))
        best = checkpoint.loop(
            "refine",
            best._replace(stride=torch.ones_like(best.stride), gain=torch.full_like(best.gain, 10 * _SETTLED_GAIN)),
            lambda climb, _: self._refine(images, climb),
            steps - exploring * len(found),
            until=lambda climb: bool((climb.gain < _SETTLED_GAIN).all()),
        )
        return Suprema(best.distance[:, 0], best.gain[:, 0] < _SETTLED_GAIN, lengths(images, self.norm))

    def _refine(self, images: Tensor, climb: Climb) -> Climb:
        rows = (climb.gain[:, 0] >= _SETTLED_GAIN).nonzero()[:, 0]
        active = replace(self, centres=self.centres[rows], radii=self.radii[rows])
        moved = active._step(images[rows], [], Climb(*(values[rows] for values in climb)), _STEERED_STEPS)
        return Climb(*(old.index_copy(0, rows, new) for old, new in zip(climb, moved, strict=True)))

    def _step(self, images: Tensor, avoid: list[Tensor], climb: Climb, number: int) -> Climb:
        trial = torch.lerp(climb.direction, climb.heading, climb.stride)
        if number >= _STEERED_STEPS:
            trial = trial + _MOMENTUM * climb.velocity
        else:
            for other in avoid:
                rest = trial - dot(trial, other) * other
                # With few latent dimensions there may be no direction left.
                trial = torch.where(dot(rest, rest) > 1e-6, rest, trial)
        trial = unit(trial)
        distance, slope = self.batches.map(self._measure, self._toward(trial), images)
        if not distance.isfinite().all():
            raise InputError("The generator gave NaN or infinite values near a sampled latent.", field="generator")
        heading = torch.where(dot(slope, slope) > 0, unit(slope), trial)
        won = distance > climb.distance
        gain = (distance - climb.distance).clamp_min(0) / distance.clamp_min(TINY)
        # Full strides that keep winning, however little, are how a search leaves a saddle.
        gain = torch.where(climb.stride < 1, gain, (100 * gain).clamp_max(4 * _SETTLED_GAIN).maximum(gain))
        return Climb(
            distance=torch.maximum(distance, climb.distance),
            direction=torch.where(won, trial, climb.direction),
            heading=torch.where(won, heading, (heading + climb.heading) / 2),
            stride=torch.where(won, (1.5 * climb.stride).clamp_max(1), climb.stride / 2),
            velocity=torch.where(won, trial - climb.direction, 0),
            gain=torch.lerp(climb.gain, gain, 0.4),
        )

    def _measure(self, latents: Tensor, images: Tensor) -> tuple[Tensor, Tensor]:
        latents = latents.detach().requires_grad_()
        distance = lengths(self.generator(latents).flatten(1) - images, self.norm)
        return distance[:, None], gradient(distance, latents)[:, : self.latent]

    def _steepest_pixels(self, images: Tensor, count: int, checkpoint: SearchCheckpoint) -> Tensor:
        """In ℓ∞ every pixel is a hill of its own. Start on those that move most along the latent axes."""
        latent = self.latent
        probes = min(latent, _MOST_PROBES)

        def probe(state: _Probing, number: int) -> _Probing:
            axes = (torch.arange(latent, device=images.device) % probes == number).float()
            moved = self.batches.forward(self.generator, self._toward(unit(axes))).flatten(1)
            return _Probing(state.energy + (moved - images).square())

        def slopes(latents: Tensor, pixels: Tensor) -> tuple[Tensor]:
            latents = latents.detach().requires_grad_()
            values = self.generator(latents).flatten(1).gather(1, pixels)
            return (torch.stack([gradient(column, latents, again=True) for column in values.T], 1)[..., :latent],)

        energy = checkpoint.loop("probe", _Probing(torch.zeros_like(images)), probe, probes).energy
        (starts,) = self.batches.map(slopes, self.centres, energy.topk(min(count, energy.shape[1])).indices)
        return torch.where(dot(starts, starts) > 0, starts, 1.0)


def _begin(direction: Tensor) -> Climb:
    direction, zeros = unit(direction), direction.new_zeros(len(direction), 1)
    return Climb(zeros, direction, direction, zeros + 1, torch.zeros_like(direction), zeros)
