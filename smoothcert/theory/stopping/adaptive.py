"""What both adaptive rules share: choosing the class, and the short look at a class that is not the label."""

import heapq
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

from smoothcert.theory.confidence import draws_needed, lower_bound
from smoothcert.theory.stopping.protocol import Look, Stopped, Verdict


class AdaptiveRule(ABC):
    def __init__(self, *, n: int, n0: int, alpha: float, allowance: float, first_look: int) -> None:
        self._n0 = n0
        self._most_selection = min(n0 + n // 10, 32 * max(n0, 100))
        self._first_look = first_look
        self._alpha, self._allowance = alpha, allowance
        self._wrong_class_draws = min(n, 10 * draws_needed(p=0.5, alpha=alpha))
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
        return self._wrong_class_draws if wrong else self._first_look

    def at(self, look: Look, *, wrong: bool) -> int | Verdict:
        if not wrong:
            return self._after(look)
        # `wrong` follows from the selection draws alone, so this single test has all of alpha to itself.
        if look.draws != self._wrong_class_draws:
            raise KeyError(look.draws)
        if lower_bound(votes=look.votes, draws=look.draws, alpha=self._alpha) - self._allowance > 0.5:
            return Verdict(True, 0.5, 0.0, "wrong_class")
        return no_claim("unconfirmed")

    @abstractmethod
    def _after(self, look: Look) -> int | Verdict: ...


def no_claim(stopped: Stopped) -> Verdict:
    return Verdict(False, 0.0, 0.0, stopped)


def plausible_misses(look: Look, *, draws: int, z: float) -> tuple[float, float]:
    """The misses to expect by `draws`, give or take `z` standard deviations."""
    misses, more = look.draws - look.votes, draws - look.draws
    rate = (misses + 0.5) / (look.draws + 1)
    spread = z * math.sqrt(more * rate * (1 - rate) * draws / look.draws)
    return misses + max(more * rate - spread, 0), misses + min(more * rate + spread, more)
