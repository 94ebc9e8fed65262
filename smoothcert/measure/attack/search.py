"""One batched search for the smallest perturbation that changes a class, for one classifier or two at once.

Each step takes the boundary as flat, and finds the point on it that is nearest to the origin. That is exact for a
linear classifier. On a curved boundary such points scatter around the best one, so the search moves only a falling
share of the way, and then steps back onto the boundary. A few rival classes race before the best is refined.
Nothing here is trusted: `witness.check` decides what counts.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor

from smoothcert.measure.attack.geometry import DUALS, Box, shortest_step
from smoothcert.measure.checkpoint import SearchCheckpoint
from smoothcert.measure.gradients import TINY, Batches, dot, gradient, lengths, unit
from smoothcert.measure.witness import ROUNDING

RIVALS = 4
_SURVEYED = 15
_FEWEST_LAPS = 5
# The share of the way that a step goes, at the first and the last step of a stage.
_RACING_SHARES, _REFINING_SHARES = (0.7, 0.1), (0.8, 0.01)
# How far past the boundary a step aims, as a share of the perturbation. It doubles until the last step is across.
_OVERSHOOT, _FIRST_FINISHING_OVERSHOOT, _FINISHING_STEPS = 1e-3, 1e-4, 20
_SLIDING_PACE, _SLIDING_MOMENTUM = 0.3, 0.8


class View(NamedTuple):
    """What the classifiers make of some points."""

    logits: Tensor
    """(rows, classifiers, classes)."""
    cost: Tensor | None = None
    """(rows,): what to minimise, where that is not the perturbation's own norm."""


class _Walk(NamedTuple):
    delta: Tensor
    rivals: Tensor
    """(rows, classifiers, 1): the classes to move into."""
    velocity: Tensor
    expected_cost: Tensor
    """The cost at which the last point's boundary was expected."""
    fooled: Tensor
    """Whether the last point was across the boundary."""
    best: Tensor
    best_cost: Tensor


def reach_among(inputs: Tensor) -> Tensor:
    """A first step of a tenth of a typical image's length crosses most boundaries, and is still local."""
    return lengths(inputs).clamp_min(math.sqrt(inputs[0].numel()))[:, None] / 10


def expected_steps(steps: int, rivals: int) -> int:
    """About how many steps a search takes, race included."""
    return rivals * _laps(steps) + steps + 4


@dataclass(frozen=True)
class Attack:
    view: Callable[[Tensor, Tensor], View]
    """Of flat points, and of which row of `origins` each belongs to."""
    origins: Tensor
    """(rows, size)."""
    classes: Tensor
    """(rows, classifiers): the classes to leave."""
    reach: Tensor
    """(rows, 1). No step is longer in ℓ2 than this, or than the perturbation so far."""
    norm: str
    bounds: tuple[Any, Any] | None
    """The least and greatest value: two numbers, or two tensors with one for each coordinate."""
    batches: Batches
    rivals: int = RIVALS
    scales: Tensor | None = None
    """For each coordinate: what its change is divided by, in the norm. 0 holds it still."""

    def search(self, steps: int, checkpoint: SearchCheckpoint) -> Tensor:
        """For each origin, the best point found, or the last one tried."""
        if self.scales is not None:
            return self._search_in_units(self.scales.flatten().float(), steps, checkpoint)

        def refine(walk: _Walk, number: int) -> _Walk:
            return self._step(walk, _falling(number / steps, *_REFINING_SHARES), _OVERSHOOT)

        def finish(walk: _Walk, number: int) -> _Walk:
            return self._step(walk, 0.0, min(_FIRST_FINISHING_OVERSHOOT * 2**number, 1), only=~walk.fooled)

        walk = checkpoint.loop("refine", self._race(steps, checkpoint), refine, steps)
        walk = walk._replace(fooled=torch.zeros_like(walk.fooled))
        walk = checkpoint.loop("finish", walk, finish, _FINISHING_STEPS, until=lambda walk: bool(walk.fooled.all()))
        return self._points(self.origins, torch.where(walk.best_cost.isfinite()[:, None], walk.best, walk.delta))

    def _search_in_units(self, scales: Tensor, steps: int, checkpoint: SearchCheckpoint) -> Tensor:
        """Among the points divided by their scales, where the norm is a plain one."""
        units = torch.where(scales > 0, scales, 1.0)
        origins = self.origins / units

        def unscaled(points: Tensor, rows: Tensor) -> Tensor:
            return self.origins[rows] + (points - origins[rows]) * scales

        plain = replace(
            self,
            view=lambda points, rows: self.view(unscaled(points, rows), rows),
            origins=origins,
            reach=reach_among(origins[:, scales > 0]),
            bounds=self.bounds and (self.bounds[0] / units, self.bounds[1] / units),
            scales=None,
        )
        return unscaled(plain.search(steps, checkpoint), self._rows())

    def _race(self, steps: int, checkpoint: SearchCheckpoint) -> _Walk:
        laps, zeros = _laps(steps), torch.zeros_like(self.origins)

        def lap(walk: _Walk, number: int) -> _Walk:
            share = _falling((number - 1) / laps, *_RACING_SHARES) if number else 1.0
            return self._step(walk, share, _OVERSHOOT, keep_rival=True)

        ranked = torch.split(checkpoint.once("survey", self._ranked_rivals), 1, 2)
        walks = [checkpoint.loop(f"rival {place}", _begin(zeros, each), lap, laps) for place, each in enumerate(ranked)]
        stacked, rows = _Walk(*map(torch.stack, zip(*walks, strict=True))), self._rows()
        leader, finder = stacked.expected_cost.nan_to_num(math.inf).argmin(0), stacked.best_cost.argmin(0)
        walk = _Walk(*(values[leader, rows] for values in stacked))
        return walk._replace(best=stacked.best[finder, rows], best_cost=stacked.best_cost[finder, rows])

    def _ranked_rivals(self, checkpoint: SearchCheckpoint) -> Tensor:
        """(rows, classifiers, rivals): the classes whose boundaries look nearest from the origin."""
        checkpoint.clock.tick()
        return self.batches.map(self._survey, self._rows())[0]

    def _survey(self, rows: Tensor) -> tuple[Tensor]:
        points = self.origins[rows].requires_grad_()
        logits, classes = self.view(points, rows).logits, self.classes[rows]
        margins = logits - logits.gather(2, classes[..., None])
        likely = _others(margins, classes).topk(min(_SURVEYED, logits.shape[2] - 1)).indices
        distances = torch.empty_like(likely, dtype=torch.float32)
        box = self._box(points.detach())
        for model, place in product(*map(range, likely.shape[1:])):
            margin = margins[:, model].gather(1, likely[:, model, place, None])
            slope = gradient(margin, points, again=True)
            if box is not None:
                slope = slope * (torch.where(slope > 0, box.high, -box.low) > 0)
            distances[:, model, place] = -margin.detach()[:, 0] / lengths(slope, DUALS[self.norm]).clamp_min(TINY)
        # A class that is near for both classifiers is worth more than each one's own nearest.
        by_class = distances.amax(2, keepdim=True).expand_as(margins).scatter(2, likely, distances)
        shared = by_class.mean(1, keepdim=True).expand_as(margins).gather(2, likely)
        return (likely.gather(2, (distances + 3 * shared).argsort(dim=2, stable=True)[..., : self.rivals]),)

    def _step(
        self, walk: _Walk, share: float, overshoot: float, *, keep_rival: bool = False, only: Tensor | None = None
    ) -> _Walk:
        """One step for all rows or `only` some. With `keep_rival`, it does not turn to another class that leads."""
        move = partial(self._move, share=share, overshoot=overshoot, keep_rival=keep_rival)
        if only is None:
            return _Walk(*self.batches.map(move, self._rows(), *walk))
        rows = only.nonzero()[:, 0]
        moved = self.batches.map(move, rows, *(values[rows] for values in walk))
        return _Walk(*(old.index_copy(0, rows, new) for old, new in zip(walk, moved, strict=True)))

    def _move(self, rows: Tensor, *state: Tensor, share: float, overshoot: float, keep_rival: bool) -> _Walk:
        walk, origins, classes = _Walk(*state), self.origins[rows], self.classes[rows]
        delta, box = walk.delta, self._box(origins)
        points = self._points(origins, delta).requires_grad_()
        logits, own_cost = self.view(points, rows)
        # How far each class is above the input's own. `clear` is the least lead that rounding cannot explain.
        margins = logits - logits.gather(2, classes[..., None])
        lead, leader = _others(margins.detach(), classes).max(2, keepdim=True)
        clear = 1.5 * ROUNDING * logits.detach().abs().amax(2, keepdim=True)
        rivals = walk.rivals if keep_rival else torch.where(lead > 0, leader, walk.rivals)
        margin = margins.gather(2, rivals)
        shared = own_cost is not None or margin.shape[1] > 1
        slopes = torch.stack([gradient(each, points, again=shared) for each in margin.unbind(1)], 1)

        # Remember this point if it fools every classifier, and costs less than the best so far.
        cost = lengths(delta, self.norm) if own_cost is None else own_cost.detach()
        fooled = (lead > clear).all(1)[:, 0] & logits.isfinite().flatten(1).all(1)
        better = fooled & (cost < walk.best_cost)

        # With the margin taken as linear, a perturbation d is across the boundary when slope · d ≥ needs + climbed:
        # `climbed` is what the present one has gained, and `needs` what is still missing, overshoot included.
        climbed = dot(slopes, delta[:, None])
        needs = (2 * clear + overshoot * climbed.abs() - margin.detach()).nan_to_num(0.0, 0.0, 0.0)
        velocity = walk.velocity
        # Choose a goal: stay; go a share of the way to the shortest such d; or, for a cost that is not the norm,
        # slide downhill along the boundary. Then step from the goal back onto the boundary.
        if not share:
            goal = delta
        elif own_cost is None:
            goal = torch.lerp(delta, shortest_step(slopes, needs + climbed, self.norm, box), share)
        else:
            downhill = gradient(own_cost, points)
            for normal in unit(slopes).unbind(1):
                downhill = downhill - dot(downhill, normal) * normal
            velocity = _SLIDING_MOMENTUM * velocity + unit(downhill)
            goal = delta - _SLIDING_PACE * share * lengths(delta)[:, None] * unit(velocity)
        landed = self._landed(goal, slopes, needs + climbed, box)
        # While rivals race, each is judged by the cost at which its boundary would be met from here.
        expected_cost = cost
        if keep_rival:
            expected_cost = lengths(self._landed(delta, slopes, needs + climbed, box), self.norm)
            expected_cost = expected_cost * cost / lengths(delta, self.norm)
        # The linear model holds only nearby, so no step is longer than the perturbation so far, or than `reach`.
        stride = landed - delta
        longest = lengths(delta).maximum(self.reach[rows, 0])
        return _Walk(
            delta=delta + stride * (longest / lengths(stride).clamp_min(TINY)).clamp_max(1)[:, None],
            rivals=rivals,
            velocity=velocity,
            expected_cost=expected_cost,
            fooled=fooled,
            best=torch.where(better[:, None], delta, walk.best),
            best_cost=torch.where(better, cost, walk.best_cost),
        )

    def _landed(self, delta: Tensor, slopes: Tensor, heights: Tensor, box: Box | None) -> Tensor:
        """`delta` brought to where slope · delta = height: drawn in if it is past, else moved on the shortest way."""
        climbed = dot(slopes, delta[:, None])
        kept = torch.where(climbed > 0, heights / climbed, 0.0).amax(1).clamp(0.5, 1)
        delta = torch.where((climbed > heights).all(1), kept * delta, delta)
        return delta + shortest_step(slopes, heights - dot(slopes, delta[:, None]), self.norm, box and box.after(delta))

    def _rows(self) -> Tensor:
        return torch.arange(len(self.origins), device=self.origins.device)

    def _box(self, origins: Tensor) -> Box | None:
        return self.bounds and Box((self.bounds[0] - origins).clamp_max(0), (self.bounds[1] - origins).clamp_min(0))

    def _points(self, origins: Tensor, delta: Tensor) -> Tensor:
        points = origins + delta
        return points if self.bounds is None else points.clamp(*self.bounds)


def _begin(delta: Tensor, rivals: Tensor) -> _Walk:
    never = delta.new_full((len(delta),), math.inf)
    return _Walk(delta, rivals, torch.zeros_like(delta), never, never.isfinite(), delta, never)


def _others(scores: Tensor, classes: Tensor) -> Tensor:
    return scores.scatter(2, classes[..., None], -math.inf)


def _laps(steps: int) -> int:
    return max(_FEWEST_LAPS, steps // 4)


def _falling(done: float, first: float, last: float) -> float:
    return last + (first - last) * (1 + math.cos(math.pi * done)) / 2
