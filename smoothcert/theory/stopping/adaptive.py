"""What both adaptive rules share: choosing the class, and the short look at a class that is not the label."""

import heapq
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

from smoothcert.theory.confidence import draws_needed
from smoothcert.theory.stopping.claims import Claims
from smoothcert.theory.stopping.guided import GuidedRule
from smoothcert.theory.stopping.protocol import Look, Verdict


class AdaptiveRule(ABC):
    guided: GuidedRule | None = None

    def __init__(self, claims: Claims, *, n0: int, first_look: int) -> None:
        self.schedule, self._claims, self._n0, self._first_look = claims.schedule, claims, n0, first_look
        n = self.schedule.looks[-1]
        self._most_selection = min(n0 + n // 10, 32 * max(n0, 100))
        self.most_draws = self._most_selection + n

    def selection_draws(self, counts: Sequence[int], label: int | None) -> int:
        """At least n0, doubled while the runner-up may yet hold the majority, which is the only way to lose here."""
        total = int(sum(counts))
        if total < self._n0:
            return self._n0
        plausible = total / 2 - math.sqrt(total)  # two standard errors under a half
        close = len(counts) > 1 and heapq.nlargest(2, counts)[1] > plausible
        matters = label is None or counts[label] > plausible
        return max(total, min(2 * total, self._most_selection)) if close and matters else total

    def decide(self, looks: Sequence[Look], *, wrong: bool) -> int | Verdict:
        if looks:
            return self.at(looks[-1], wrong=wrong)
        return (wrong and self.schedule.wrong_class_draws) or self._first_look

    def at(self, look: Look, *, wrong: bool) -> int | Verdict:
        return (not wrong and self._next_look(look)) or self._claims.at(look, wrong=wrong)

    @abstractmethod
    def _next_look(self, look: Look) -> int | None:
        """The total of draws to go on to, or None to stop here."""


def wrong_class_draws(*, n: int, alpha: float) -> int:
    """Ten times what unanimous votes need, which confirms a class that has about two thirds of them."""
    return min(n, 10 * draws_needed(p=0.5, alpha=alpha))


def plausible_misses(look: Look, *, draws: int, z: float) -> tuple[float, float]:
    """The misses to expect by `draws`, give or take `z` standard deviations."""
    misses, more = look.draws - look.votes, draws - look.draws
    rate = (misses + 0.5) / (look.draws + 1)
    spread = z * math.sqrt(more * rate * (1 - rate) * draws / look.draws)
    return misses + max(more * rate - spread, 0), misses + min(more * rate + spread, more)
