"""The shortest step that meets linear constraints and stays in a box. Every tensor has one row for each input."""

from typing import NamedTuple

import torch
from torch import Tensor

from smoothcert.measure.gradients import TINY, dot

DUALS = {"l1": "linf", "l2": "l2", "linf": "l1"}
_NEWTON_STEPS = 4


class Box(NamedTuple):
    """The least and greatest step in each coordinate."""

    low: Tensor
    high: Tensor

    def after(self, step: Tensor) -> "Box":
        return Box(self.low - step, self.high - step)


def shortest_step(slopes: Tensor, needs: Tensor, norm: str, box: Box | None) -> Tensor:
    """The least step with slope · step >= need for each of one or two constraints, or the nearest that the box allows.

    `slopes` is (rows, constraints, size) and `needs` is (rows, constraints, 1).

    >>> shortest_step(torch.tensor([[[3.0, 4.0]]]), torch.tensor([[[25.0]]]), "l2", None)
    tensor([[3., 4.]])
    """
    slope, need = _merged(slopes, needs)
    need, weight = need.clamp_min(0), slope.abs()
    room = None if box is None else torch.where(slope > 0, box.high, -box.low).clamp_min(0)
    if norm == "l1":
        return slope.sign() * _greedy(weight, need, room)
    pace = weight if norm == "l2" else (weight > 0).float()
    return slope.sign() * _filled(weight, pace, need, room)


def _merged(slopes: Tensor, needs: Tensor) -> tuple[Tensor, Tensor]:
    """One constraint of unit slope. For two, the mixture whose shortest ℓ2 step meets both."""
    scale = dot(slopes, slopes).sqrt().clamp_min(TINY)
    slopes, needs = slopes / scale, (needs / scale).clamp(-1e15, 1e15)
    if slopes.shape[1] == 1:
        return slopes[:, 0], needs[:, 0]
    cosine = dot(slopes[:, 0], slopes[:, 1])[:, None].clamp(-0.999, 0.999)
    weights = (needs - cosine * needs.flip(1)).clamp_min(0)
    weights = weights / weights.sum(1, keepdim=True).clamp_min(TINY)
    return (weights * slopes).sum(1), (weights * needs).sum(1)


def _filled(weight: Tensor, pace: Tensor, need: Tensor, room: Tensor | None) -> Tensor:
    """Every coordinate moves at its pace until it meets the box. The gain is concave, so Newton never overshoots."""
    rates = weight * pace
    if room is None:
        return pace * (need / rates.sum(1, keepdim=True).clamp_min(1e-12))
    step, time = torch.zeros_like(weight), torch.zeros_like(need)
    for _ in range(_NEWTON_STEPS):
        rate = dot(rates, (room - step).sign())
        time = time + (need - dot(weight, step)) / rate.clamp_min(1e-12)
        step = torch.minimum(time * pace, room)
    return step


def _greedy(weight: Tensor, need: Tensor, room: Tensor | None) -> Tensor:
    """The steepest coordinates move first, each as far as it can."""
    weight, order = weight.sort(descending=True, stable=True)
    if room is None:
        return torch.zeros_like(weight).scatter(1, order[:, :1], need / weight[:, :1].clamp_min(1e-12))
    room = room.gather(1, order)
    gains = weight * room
    left = (need - gains.cumsum(1) + gains).clamp_min(0)
    return torch.zeros_like(weight).scatter(1, order, torch.minimum(left / weight.clamp_min(1e-12), room))
