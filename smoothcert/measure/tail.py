"""Count votes on noise that is conditioned on its length, in search of Wu's R_x."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np
import torch

from smoothcert.engine.noisy import Span
from smoothcert.engine.streams import Phase
from smoothcert.engine.votes import Voter
from smoothcert.theory.noise import Noise, SphericalNoise, VariateSource
from smoothcert.theory.noise.protocol import Floats
from smoothcert.theory.tail_search import TailSearch


@dataclass(frozen=True)
class Conditioned:
    """Spherical noise, given that its length is `outside` or within `length`, which is at least the median."""

    noise: SphericalNoise
    length: float
    outside: bool

    @property
    def dimension(self) -> int:
        return self.noise.dimension

    def sample(self, source: VariateSource, rows: int) -> torch.Tensor:
        # Lengths are drawn on the host, by a generator whose seed is the bits of the stream's first variates.
        rng = np.random.default_rng(np.array(source.gamma(1.0, 4).tolist()).ravel().view(np.uint64))
        directions = torch.as_tensor(source.normal(rows, self.dimension))
        lengths = torch.from_numpy(self._lengths(rng, rows)).to(directions.device)
        return directions.mul_((lengths / directions.norm(dim=1).clamp_min(1e-300))[:, None])

    def _lengths(self, rng: np.random.Generator, rows: int) -> Floats:
        if self.outside:
            return self.noise.lengths_outside(rng, rows, self.length)
        kept = np.empty(0)
        while len(kept) < rows:
            drawn = self.noise.lengths(rng, 2 * rows)
            kept = np.append(kept, drawn[drawn <= self.length])
        return kept[:rows]


@dataclass
class TailTally:
    """One input's search so far. It is plain JSON, so another worker can go on from it."""

    input: int
    candidate: int
    passed: list[bool] = field(default_factory=list)
    draws: int = 0
    votes: int = 0
    """For the candidate, in the present test; after the last test, within R_x."""
    total: int = 0
    """The draws of all tests."""


def search_tail(
    tally: TailTally, search: TailSearch, voter: Voter, x: torch.Tensor, *, round_draws: int, pause: Callable[[], bool]
) -> bool:
    """Go on in rounds until the search is over, which gives True, or until `pause()` is true."""
    while True:
        tested, found = search.next_length(tally.passed), search.found(tally.passed)
        if tested is not None:
            noise = Conditioned(search.noise, tested, outside=True)
        elif found is not None and tally.draws < search.draws:
            noise = Conditioned(search.noise, found, outside=False)
        else:
            return True
        stop = min(search.next_look(tally.draws), tally.draws + round_draws)
        span = Span(x, Phase.TAIL, tally.input, tally.draws, stop, (len(tally.passed),))
        counts = replace(voter, streams=replace(voter.streams, noise=cast(Noise, noise))).count([span])
        tally.total += stop - tally.draws
        tally.draws, tally.votes = stop, tally.votes + int(counts[0, tally.candidate])
        if noise.outside and (outcome := search.decide(votes=tally.votes, draws=tally.draws)) is not None:
            tally.passed.append(outcome)
            tally.draws = tally.votes = 0
        if pause():
            return False
