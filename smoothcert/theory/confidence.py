"""Exact confidence bounds and tests for a binomial count, at a number of draws fixed beforehand."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

# SciPy's inverse is good to a few units in the last place. Widening by more keeps each bound on its safe side.
_WIDEN = 8 * np.finfo(np.float64).eps


def lower_bound(*, votes: ArrayLike, draws: ArrayLike, alpha: float) -> NDArray[np.float64]:
    """One-sided Clopper-Pearson: the true rate is below this with probability at most `alpha`.

    Never valid for counts that stopped early.

    >>> round(float(lower_bound(votes=990, draws=1000, alpha=0.001)), 6)
    0.976036
    """
    k, n = np.asarray(votes, np.float64), np.asarray(draws, np.float64)
    return np.where(k > 0, special.betaincinv(np.maximum(k, 1), n - k + 1, alpha) * (1 - _WIDEN), 0.0)


def upper_bound(*, votes: ArrayLike, draws: ArrayLike, alpha: float) -> NDArray[np.float64]:
    """One-sided Clopper-Pearson: the true rate is above this with probability at most `alpha`."""
    k, n = np.asarray(votes, np.float64), np.asarray(draws, np.float64)
    bound = special.betainccinv(k + 1, np.maximum(n - k, 1), alpha) * (1 + _WIDEN)
    return np.where(k < n, np.minimum(bound, 1.0), 1.0)


def top_rate_upper_bound(*, votes: ArrayLike, draws: ArrayLike, alpha: float) -> NDArray[np.float64]:
    """The top class's rate is above this with probability at most `alpha`, whichever class `votes` were for.

    If that class is the top one, its own bound holds. If not, the top class is among the others, and the bound on
    their sum holds. Only one of the two can be the case, so each may use all of `alpha`.

    >>> round(float(top_rate_upper_bound(votes=450, draws=1000, alpha=0.001)), 3)
    0.599
    """
    k, n = np.asarray(votes, np.float64), np.asarray(draws, np.float64)
    return upper_bound(votes=np.maximum(k, n - k), draws=n, alpha=alpha)


def draws_needed(*, p: float, alpha: float) -> int:
    """The fewest draws whose lower bound can pass `p`, which is when every vote agrees. Needs 0 < p < 1.

    >>> draws_needed(p=0.5, alpha=0.001)
    10
    """
    return math.floor(math.log(alpha) / math.log(p)) + 1


def lead_p_value(*, top: int, runner_up: int) -> float:
    """The two-sided binomial test that two classes are equally likely, for `top` >= `runner_up` votes.

    >>> round(lead_p_value(top=10, runner_up=0), 6)
    0.001953
    """
    return min(1.0, 2 * float(special.betainc(top, runner_up + 1, 0.5))) if top else 1.0


def accuracy_lower_bound(*, certified: ArrayLike, inputs: int, alpha: float, confidence: float) -> NDArray[np.float64]:
    """With this confidence, the smoothed classifier is right and robust on at least this share of unseen data.

    It allows for the sampling of the test set and, by subtracting `alpha`, for false certificates.

    >>> round(float(accuracy_lower_bound(certified=300, inputs=500, alpha=0.001, confidence=0.999)), 3)
    0.529
    """
    return np.maximum(lower_bound(votes=certified, draws=inputs, alpha=1 - confidence) - alpha, 0.0)
