"""The protocol of Cohen et al. (2019): n0 draws choose the class, and exactly n bound its vote rate."""

from collections.abc import Sequence
from dataclasses import dataclass

from smoothcert.theory.confidence import lower_bound
from smoothcert.theory.noise import Noise
from smoothcert.theory.stopping.protocol import Look, Schedule, Verdict
from smoothcert.vocabulary import Norm


@dataclass(frozen=True)
class FixedRule:
    noise: Noise
    norm: Norm
    n: int
    n0: int
    alpha: float
    allowance: float

    @property
    def most_draws(self) -> int:
        return self.n0 + self.n

    @property
    def schedule(self) -> Schedule:
        return Schedule(looks=(self.n,), allowance=self.allowance)

    def selection_draws(self, counts: Sequence[int], label: int | None) -> int:
        return self.n0

    def decide(self, looks: Sequence[Look], *, wrong: bool) -> int | Verdict:
        return self.at(looks[-1], wrong=wrong) if looks else self.n

    def at(self, look: Look, *, wrong: bool) -> Verdict:
        if look.draws != self.n:
            raise KeyError(look.draws)
        p_lower = max(float(lower_bound(votes=look.votes, draws=look.draws, alpha=self.alpha)) - self.allowance, 0.0)
        certified = p_lower > 0.5
        radius = self.noise.radius(p_lower, self.norm) if certified else 0.0
        return Verdict(certified, p_lower, radius, "all_draws")
