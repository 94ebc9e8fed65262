"""Find the direction in which noise most often turns an input's vote. Its draws never count towards a bound."""

from typing import NamedTuple

import torch
from torch import Tensor

from smoothcert.engine.noisy import from_rows, to_rows
from smoothcert.engine.steering import unit_direction
from smoothcert.engine.streams import Phase, Streams
from smoothcert.measure.gradients import TINY, Batches, TensorFunction, gradient
from smoothcert.models.checks import are_probabilities

_TRIED, _FOLLOWED = 96, 32
"""The draws that weigh the rivals and judge the guide, and the others, whose gradients make it."""
GUIDE_DRAWS = _TRIED + _FOLLOWED


class Guide(NamedTuple):
    direction: Tensor
    """Flat, in float64, and of length 1."""
    correlation: float
    """Estimate: of the noise in that direction with the lead of the closest rival."""


def find_guide(
    classify: TensorFunction, batches: Batches, streams: Streams, x: Tensor, input: int, candidate: int
) -> Guide | None:
    """The mean gradient of the rivals' leads over the candidate, or None if there is none."""
    centre = to_rows(x[None].float())[0]
    rows = centre.new_empty(GUIDE_DRAWS, len(centre))
    streams.add(centre, (Phase.GUIDE, input), 0, out=rows)
    tried, followed = torch.split(rows, [_TRIED, _FOLLOWED])

    def scores_of(points: Tensor) -> Tensor:
        return classify(from_rows(points, tuple(x.shape)).clone(memory_format=torch.contiguous_format)).float()

    scores = batches.forward(torch.no_grad()(scores_of), tried)
    on_logs = are_probabilities(scores)

    def leads(scores: Tensor) -> Tensor:
        logits = scores.clamp_min(TINY).log() if on_logs else scores
        return logits - logits[:, candidate, None]

    spread, mean = torch.std_mean(leads(scores), 0)
    if not (usable := spread > 0).any():
        return None
    # Each rival counts by the chance that it wins, if its lead were Gaussian.
    weights = torch.special.log_ndtr(mean / spread).where(usable, -torch.inf).softmax(0) / spread.where(usable, 1)

    def slopes(points: Tensor) -> tuple[Tensor]:
        points = points.clone().requires_grad_()
        return (gradient(leads(scores_of(points)) @ weights.clone(), points),)

    if (direction := unit_direction(batches.map(slopes, followed)[0].mean(0))) is None:
        return None
    closest = (leads(scores) / spread)[:, usable].amax(1)
    return Guide(direction, float(torch.corrcoef(torch.stack([(tried - centre) @ direction.float(), closest]))[0, 1]))
