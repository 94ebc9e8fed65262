"""Bracket a smoothed classifier's robustness: a certificate below, a witness above.

The search follows the mean of the model's logits over a fixed set of noisy copies. Votes then place the
candidates along its direction. None of those draws counts as evidence: the class of the input, its certificate
and each candidate are judged on streams of their own.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from smoothcert.engine.noisy import Span, from_rows
from smoothcert.engine.streams import Phase
from smoothcert.engine.votes import Voter
from smoothcert.measure.attack.search import Attack, View, reach_among
from smoothcert.measure.attack.targets import log_scores
from smoothcert.measure.checkpoint import SearchCheckpoint
from smoothcert.measure.gradients import TINY, Batches, TensorFunction, lengths
from smoothcert.measure.witness import UNDECIDED, Witnesses, check
from smoothcert.theory.generator_witness import CANDIDATES, candidate_looks, input_looks, provable_lead, proven_class
from smoothcert.theory.noise.grid import rounding_allowance
from smoothcert.theory.smoothing import certify
from smoothcert.vocabulary import Norm

_RIVALS = 2
_HEAD_START = 0.05
# How far each candidate lies past the place that the votes suggest, in units of σ.
_OFFSETS = (0.0, *np.geomspace(0.06, 5, CANDIDATES - 1).tolist())
_PLACING_STEPS, _PLACED_WITHIN = 12, 0.04


class Bracket(NamedTuple):
    prediction: int | None
    certified_radius: float
    """Certificate, false with probability at most alpha."""
    witness: Witnesses
    """One row. False with probability at most alpha."""


class _Count(NamedTuple):
    votes: Tensor


@dataclass(frozen=True)
class SmoothedTarget:
    function: TensorFunction
    """The model, with gradients. It only guides the search."""
    voter: Voter
    norm: Norm
    bounds: tuple[float, float] | None
    steps: int
    n: int
    alpha: float
    copies: int
    """The noisy copies of each input that the search follows; an even number."""
    batches: Batches
    round_draws: int
    """The most draws between two chances to pause."""
    scales: Tensor | None = None
    """With the shape of one input: what each value's change is divided by, in the norm."""

    def bracket(self, inputs: Tensor, indices: list[int], checkpoint: SearchCheckpoint) -> list[Bracket]:
        pairs = list(zip(inputs, indices, strict=True))
        classes = [self._decide(x, (index, 0), input_looks(self.n), checkpoint) for x, index in pairs]
        # An input that abstains is searched like the rest, so that the batches stay whole.
        search = partial(self._search, inputs, indices, [max(each, 0) for each in classes])
        points = checkpoint.once("search", search).view(inputs.shape)
        return [
            self._bracket(x, index, known, point, checkpoint)
            for (x, index), known, point in zip(pairs, classes, points, strict=True)
        ]

    def _bracket(self, x: Tensor, index: int, known: int, point: Tensor, checkpoint: SearchCheckpoint) -> Bracket:
        classes = torch.tensor([[known]], device=x.device)
        if known == UNDECIDED:
            return Bracket(None, 0.0, check(lambda *_: classes, x[None], classes, x[None], self.norm))
        votes = self._count(Span(x, Phase.ESTIMATE, index, 0, self.n), checkpoint)[known]
        noise = self.voter.streams.noise
        allowance, radius = rounding_allowance(noise), partial(noise.radius, norm=self.norm)
        certified = (
            certify(votes=int(votes), draws=self.n, alpha=self.alpha, allowance=allowance, radius=radius).radius or 0.0
        )

        def judge(number: int, perturbed: Tensor, _: Tensor) -> Tensor:
            now = self._decide(perturbed[0], (index, number), candidate_looks(self.n), checkpoint, leaving=known)
            return torch.full_like(classes, now)

        change = point - x if self.scales is None else ((point - x) / self.scales).nan_to_num(0.0)
        length = max(float(lengths(change[None])), TINY)
        heading, sigma = (point - x) / length, self.voter.streams.noise.sigma
        place = self._place(x, index, known, heading, length, checkpoint)
        for number, offset in enumerate(_OFFSETS, 1):
            candidate = self._along(x, heading, place + offset * sigma)
            found = check(partial(judge, number), x[None], classes, candidate[None], self.norm, self.scales)
            if found.distance.isfinite():
                break
        return Bracket(known, certified, found)

    def _search(self, inputs: Tensor, indices: list[int], known: list[int], checkpoint: SearchCheckpoint) -> Tensor:
        shape, classes = tuple(inputs.shape[1:]), torch.tensor(known, device=inputs.device)[:, None]
        drawn = inputs.new_empty(len(inputs), self.copies // 2, math.prod(shape))
        for index, out in zip(indices, drawn, strict=True):
            self.voter.streams.add(torch.zeros_like(out[0]), (Phase.ATTACK, index, 0), 0, out=out)
        noise = from_rows(torch.cat([drawn, -drawn], 1), shape).reshape(len(inputs), self.copies, *shape)

        def scores(points: Tensor, rows: Tensor) -> tuple[Tensor]:
            noisy = (points.view(-1, 1, *shape) + noise[rows]).flatten(0, 1)
            logits = log_scores(self.function(noisy.contiguous())).reshape(len(rows), self.copies, -1)
            return (logits.mean(1, keepdim=True),)

        # The mean may favour another class than the votes do, which would leave the search no way to go.
        (start,) = self.batches.map(scores, inputs, torch.arange(len(inputs), device=inputs.device))
        own = torch.zeros_like(start).scatter(2, classes[..., None], 1.0)
        rival = start.scatter(2, classes[..., None], -math.inf).amax(2, keepdim=True)
        boost = own * (rival + _HEAD_START * start.std(2, keepdim=True) - start).clamp_min(0)

        def view(points: Tensor, rows: Tensor) -> View:
            return View(scores(points, rows)[0] + boost[rows])

        origins, reach = inputs.flatten(1), reach_among(inputs)
        attack = Attack(view, origins, classes, reach, self.norm, self.bounds, self.batches, _RIVALS, self.scales)
        return attack.search(self.steps, checkpoint)

    def _place(
        self, x: Tensor, index: int, known: int, heading: Tensor, guess: float, checkpoint: SearchCheckpoint
    ) -> float:
        """How far along `heading` another class leads by about as much as n draws can prove."""
        sigma, draws = self.voter.streams.noise.sigma, math.ceil(self.n / 8)
        wanted = provable_lead(draws=self.n, alpha=self.alpha)
        low, high, trial, stride = 0.0, math.inf, guess + sigma / 4, sigma / 2
        for number in range(1, _PLACING_STEPS + 1):
            span = Span(self._along(x, heading, trial), Phase.ATTACK, index, 0, draws, (number,))
            if _lead(self._count(span, checkpoint), known) >= wanted:
                high = trial
            else:
                low = trial
            if high - low <= _PLACED_WITHIN * sigma:
                break
            trial, stride = min(max((low + high) / 2, high - stride), low + stride), 2 * stride
        return high if math.isfinite(high) else guess

    def _decide(
        self,
        x: Tensor,
        key: tuple[int, int],
        looks: list[int],
        checkpoint: SearchCheckpoint,
        leaving: int | None = None,
    ) -> int:
        """The smoothed class at `x`, or UNDECIDED. It gives up early where `leaving` is unlikely to be beaten."""
        counts, taken = np.zeros(self.voter.classes, np.int64), 0
        for look in sorted(set(looks)):
            counts = counts + self._count(Span(x, Phase.WITNESS, key[0], taken, look, key[1:]), checkpoint)
            if (proven := proven_class(counts, alpha=self.alpha)) is not None:
                return proven
            taken, needed = look, provable_lead(draws=looks[-1], alpha=self.alpha)
            if leaving is not None and _lead(counts, leaving) + 1 / math.sqrt(look) < needed:
                break
        return UNDECIDED

    def _count(self, span: Span, checkpoint: SearchCheckpoint) -> NDArray[np.int64]:
        def step(count: _Count, number: int) -> _Count:
            start = span.start + number * self.round_draws
            part = span._replace(start=start, stop=min(start + self.round_draws, span.stop))
            return _Count(count.votes.cpu() + torch.from_numpy(self.voter.count([part])[0]))

        name = f"votes {int(span.phase)} {span.input} {span.detail} {span.start}"
        rounds = math.ceil((span.stop - span.start) / self.round_draws)
        start = _Count(torch.zeros(self.voter.classes, dtype=torch.int64))
        return checkpoint.loop(name, start, step, rounds).votes.cpu().numpy()

    def _along(self, x: Tensor, heading: Tensor, distance: float) -> Tensor:
        point = x + distance * heading
        return point if self.bounds is None else point.clamp(*self.bounds)


def _lead(counts: NDArray[np.int64], known: int) -> float:
    """The best other class's vote rate, less that of `known`."""
    return float((np.delete(counts, known).max() - counts[known]) / counts.sum())
