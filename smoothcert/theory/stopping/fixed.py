"""The protocol of Cohen et al. (2019): n0 draws choose the class, and exactly n bound its vote rate."""

from collections.abc import Sequence

from smoothcert.theory.noise import Noise
from smoothcert.theory.stopping.claims import Claims
from smoothcert.theory.stopping.protocol import Look, Schedule, Verdict
from smoothcert.vocabulary import Norm


class FixedRule:
    guided = None

    def __init__(self, noise: Noise, *, norm: Norm, n: int, n0: int, alpha: float, allowance: float) -> None:
        self._n, self._n0, self.most_draws = n, n0, n0 + n
        self.schedule = Schedule(looks=(n,), allowance=allowance)
        self._claims = Claims(self.schedule, noise, norm, alpha)

    def selection_draws(self, counts: Sequence[int], label: int | None) -> int:
        return self._n0

    def decide(self, looks: Sequence[Look], *, wrong: bool) -> int | Verdict:
        return self.at(looks[-1], wrong=wrong) if looks else self._n

    def at(self, look: Look, *, wrong: bool) -> Verdict:
        return self._claims.at(look, wrong=wrong)
