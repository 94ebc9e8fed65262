"""Choose guided draws. A proposal is one number, the noise along the guide, so most can be passed over at no cost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
import torch
from numpy.typing import NDArray

from smoothcert.engine.sources import NumpySource
from smoothcert.engine.streams import Along, Phase, Streams, seed_sequence
from smoothcert.theory.noise.gaussian import Gaussian
from smoothcert.theory.stopping import GuidedCounts
from smoothcert.theory.stopping.wagers import CHANCE_STEPS

_BLOCK = 4096


@dataclass(frozen=True)
class Steering:
    """An input's guided draws, from number `first` on."""

    direction: torch.Tensor
    """Flat, in float64, and of length 1."""
    first: int
    lengths: torch.Tensor
    """Each draw's noise in that direction."""
    strata: torch.Tensor
    proposed: NDArray[np.int64]
    """In each stratum: these draws, and the proposals that were passed over on the way to them."""

    def along(self, start: int, stop: int) -> Along:
        return Along(self.direction, self.lengths[start - self.first : stop - self.first])

    def strata_of(self, start: int, stop: int) -> torch.Tensor:
        return self.strata[start - self.first : stop - self.first]

    def counted(self, votes: NDArray[np.int64], candidate: int, before: GuidedCounts | None = None) -> GuidedCounts:
        """`votes` are those of these draws, for each stratum and class. They are added to the counts `before`."""
        run = votes.sum(1)
        totals = np.add(before or 0, [self.proposed, run, run - votes[:, candidate]])
        return GuidedCounts(*map(tuple, totals.tolist()))


def unit_direction(slope: torch.Tensor) -> torch.Tensor | None:
    """Of a flat float32 vector, good to the last bits: a longer one would stretch the noise. None if it has none."""
    direction = slope.float().double()
    length = math.sqrt(math.fsum(direction.square().tolist()))
    return direction / length if 0 < length < math.inf else None


def steer(
    streams: Streams,
    input: int,
    direction: torch.Tensor,
    draws: range,
    *,
    edges: Sequence[float],
    run_chances: Sequence[float],
    after: int,
) -> Steering:
    """The numbered `draws`, from the proposals `after` so many. They are the same however a stretch is cut.

    Proposals are made on the CPU and from raw bits, so that any machine can make them again.
    """
    line, missing = Gaussian(streams.noise.sigma, 1), len(draws)
    limits, proposed = np.multiply(run_chances, CHANCE_STEPS), np.zeros(len(run_chances), np.int64)
    lengths, strata = [], []
    first_block, skip = divmod(after, _BLOCK)
    for block in count(first_block):
        for_values, for_lots = (seed_sequence(streams.seed, Phase.PROPOSE, input, use, block) for use in (0, 1))
        values = np.asarray(line.sample(NumpySource(for_values), _BLOCK))[skip:, 0]
        lots = np.random.SFC64(for_lots).random_raw(_BLOCK)[skip:] % CHANCE_STEPS
        found = np.searchsorted(edges, values / line.sigma)
        chosen = np.flatnonzero(lots < limits[found])[:missing]
        lengths.append(values[chosen])
        strata.append(found[chosen])
        skip, missing = 0, missing - len(chosen)
        proposed += np.bincount(found if missing else found[: chosen[-1] + 1], minlength=len(proposed))
        if not missing:
            break

    def joined(parts: Sequence[NDArray[np.generic]]) -> torch.Tensor:
        return torch.from_numpy(np.concatenate(parts)).to(streams.device)

    return Steering(direction.to(streams.device), draws.start, joined(lengths), joined(strata), proposed)
