"""The rule that decides given radii: one sequential test for each, on the same draws, each with all of alpha."""

from bisect import bisect_right
from collections.abc import Sequence

import numpy as np

from smoothcert.theory.noise import Noise
from smoothcert.theory.noise.protocol import Floats
from smoothcert.theory.stopping import boundaries
from smoothcert.theory.stopping.adaptive import AdaptiveRule, plausible_misses, wrong_class_draws
from smoothcert.theory.stopping.boundaries import Counts
from smoothcert.theory.stopping.claims import Claims
from smoothcert.theory.stopping.futility import affordable_shift, geometric_looks, hopeless_above
from smoothcert.theory.stopping.guided import GuidedRule
from smoothcert.theory.stopping.protocol import Look, Schedule
from smoothcert.theory.stopping.recipe import EDGES, wager_for
from smoothcert.vocabulary import Norm

_EXACT_RATIOS = (1.06, 1.12, 1.25, 1.5)
_UNION_RATIO = 1.5
_EXACT_SECONDS = 0.2


class RadiiRule(AdaptiveRule):
    def __init__(
        self,
        noise: Noise,
        *,
        norm: Norm,
        n: int,
        n0: int,
        alpha: float,
        allowance: float,
        radii: Sequence[float],
        guided: bool,
    ) -> None:
        self._radii = tuple(sorted({0.0, *radii}))
        rates = np.maximum.accumulate([noise.needed(radius, norm) for radius in self._radii])
        self._rates = tuple(rates.tolist())
        rates += allowance
        shift = affordable_shift(p=rates, n=n)
        # The reach was checked, so unanimous votes pass the fixed test.
        fixed = np.maximum(boundaries.most_misses(draws=n, p=rates, level=alpha * (1 - 1e-9)), 0)
        last = np.maximum(fixed - np.round(shift * np.sqrt(fixed * rates)).astype(np.int64), 0)
        self._looks, passing = _passing(n, rates=rates, last=last, alpha=alpha)
        passing = np.minimum.accumulate(passing)  # a radius counts only along with every smaller one
        hopeless = hopeless_above(self._looks, last=passing[:, -1], shift=shift)

        self._index = {draws: k for k, draws in enumerate(self._looks)}
        self._settling = [_settling(*columns) for columns in zip(passing.T.tolist(), hopeless.T.tolist(), strict=True)]
        ends = zip(self._rates, passing[:, -1].tolist(), strict=True)
        wagers = tuple(wager_for(rate, allowance, n=n, last=end) for rate, end in ends) if guided else ()
        schedule = Schedule(
            looks=tuple(self._looks),
            wrong_class_draws=wrong_class_draws(n=n, alpha=alpha),
            radii=self._radii,
            vote_rates=self._rates,
            most_misses=tuple(map(tuple, passing.tolist())),
            allowance=allowance,
            edges=EDGES if any(wagers) else None,
            wagers=wagers if any(wagers) else None,
        )
        super().__init__(Claims(schedule, noise, norm, alpha), n0=n0, first_look=self._looks[0])
        self.guided = GuidedRule(self._claims, hopeless.tolist()) if any(wagers) else None

    def _next_look(self, look: Look) -> int | None:
        """The first look with a fair chance of settling the input. Skipping a look only drops a chance to pass."""
        k = self._index[look.draws]
        if k == len(self._looks) - 1 or bisect_right(self._settling[k], look.draws - look.votes) % 2 == 0:
            return None
        for later in range(k + 1, len(self._looks) - 1):
            fewest, most = plausible_misses(look, draws=self._looks[later], z=1.6)
            edges = self._settling[later]
            place = bisect_right(edges, round(fewest))
            if place % 2 == 0 or edges[place] <= round(most):
                return self._looks[later]
        return self._looks[-1]


def _passing(n: int, *, rates: Floats, last: Counts, alpha: float) -> tuple[list[int], Counts]:
    """The looks, and a boundary for each rate: exact, on the finest looks that can be computed quickly."""
    for ratio in _EXACT_RATIOS:
        looks = geometric_looks(n, ratio)
        if boundaries.exact_seconds(looks, p=rates) <= _EXACT_SECONDS:
            return looks, np.stack(
                [
                    boundaries.exact_boundary(looks, p=p, last=end, alpha=alpha, spending=_spending(looks))
                    for p, end in zip(rates.tolist(), last.tolist(), strict=True)
                ]
            )
    looks = geometric_looks(n, _UNION_RATIO)
    return looks, boundaries.union_boundaries(looks, p=rates, last=last, alpha=alpha, spending=_spending(looks))


def _spending(looks: Sequence[int]) -> Floats:
    """The share of the spare alpha that may be gone after each early look.

    An input d away from a threshold takes about 1/d² draws, so evenly spread inputs stop evenly in √draws.
    """
    early = np.asarray(looks[:-1], np.float64)
    return np.sqrt(early / early[-1:])


def _settling(passing: Sequence[int], hopeless: Sequence[int]) -> list[int]:
    """The rising counts of misses at which one look turns from settling an input to not, and back."""
    edges: list[int] = []
    for j in reversed(range(len(passing))):
        start, end = passing[j] + 1, min(hopeless[j], passing[j - 1] if j else hopeless[j]) + 1
        if start >= end:
            continue
        if edges and edges[-1] == start:
            edges[-1] = end
        else:
            edges += [start, end]
    return edges
