"""How alpha is shared among the tests behind a witness against a smoothed classifier.

Such a witness makes two claims: the smoothed class of the input, and another smoothed class at the perturbed
input. Each is the test of `predict`, on fresh draws, repeated at a few looks and for a few candidates. Every test
that could be made has its share, made or not, so the witness is false with probability at most alpha.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import special

from smoothcert.theory.confidence import draws_needed, lead_p_value

CANDIDATES = 8
# The looks, as multiples of n. A near tie at the input itself earns more draws: without its class nothing is claimed.
_CANDIDATE_LOOKS = (1 / 16, 1 / 4, 1)
_INPUT_LOOKS = (*_CANDIDATE_LOOKS, 4, 16)
_TESTS = len(_INPUT_LOOKS) + CANDIDATES * len(_CANDIDATE_LOOKS)


def input_looks(n: int) -> list[int]:
    return [math.ceil(n * part) for part in _INPUT_LOOKS]


def candidate_looks(n: int) -> list[int]:
    return [math.ceil(n * part) for part in _CANDIDATE_LOOKS]


def fewest_draws(*, alpha: float) -> int:
    """The least n at which a unanimous vote confirms a candidate."""
    return draws_needed(p=0.5, alpha=alpha / _TESTS / 2)


def proven_class(counts: NDArray[np.int64], *, alpha: float) -> int | None:
    """The class with the most votes, if one of the tests that share `alpha` shows it to lead. None abstains."""
    runner_up, top = np.sort(counts)[-2:]
    return int(counts.argmax()) if lead_p_value(top=int(top), runner_up=int(runner_up)) <= alpha / _TESTS else None


def provable_lead(*, draws: int, alpha: float) -> float:
    """About the least lead in vote rate that `proven_class` accepts from this many draws. It only guides search."""
    return min(1.0, -float(special.ndtri(alpha / _TESTS / 2)) / math.sqrt(draws))
