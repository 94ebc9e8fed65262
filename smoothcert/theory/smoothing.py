"""Randomized smoothing, from counts of votes: Cohen, Rosenfeld and Kolter (2019), https://arxiv.org/abs/1902.02918.

The smoothed classifier g gives the class that a model f gives most often for x + noise. The paper's pseudocode for it
has two procedures, and this file has all of both but the sampling:

    CERTIFY(f, σ, x, n0, n, α)                               PREDICT(f, σ, x, n, α)
      n0 draws choose a class             choose_class         n draws, and a test of the top two     predict
      n fresh draws bound its rate        certify
      that bound gives a radius           gaussian_radius

`engine.sampler` draws and counts. The paper's LowerConfBound and BinomPValue are `lower_bound` and `lead_p_value`, in
`theory.confidence`.

A `predict` job is PREDICT, and a `certify` job with `stopping: "fixed"` is CERTIFY, as they stand here. By default a
`certify` job stops early. It shares `choose_class` and the radius, but may take more than n0 draws to choose, and its
bound is one that holds over several looks (`theory.stopping.claims`). It calls `certify` only to confirm a wrong class.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from smoothcert.theory.confidence import lead_p_value, lower_bound


class Certificate(NamedTuple):
    p_lower: float
    """A lower confidence bound on the chosen class's vote rate."""
    radius: float | None
    """None is an abstention."""


class Prediction(NamedTuple):
    top: int | None
    """The class. None is an abstention."""
    p_value: float


def gaussian_radius(*, p_lower: ArrayLike, sigma: float) -> NDArray[np.float64]:
    """Certificate: under N(0, σ²I) noise, g is constant within this ℓ2 distance of x.

    Theorem 1 gives σ/2·(Φ⁻¹(p_A) − Φ⁻¹(p_B)). With the runner-up's rate p_B bounded by 1 − p_A, that is σ·Φ⁻¹(p_A).

    Args:
        p_lower: A lower bound on the top class's vote rate, above 1/2.
        sigma: The noise's standard deviation.

    >>> round(float(gaussian_radius(p_lower=0.9, sigma=0.5)), 4)
    0.6408
    """
    return np.asarray(sigma * special.ndtri(p_lower))


def choose_class(counts: Sequence[int]) -> int:
    """The class with the most votes. These draws must never count towards its bound.

    >>> choose_class([3, 90, 7])
    1
    """
    return int(np.argmax(counts))


def certify(*, votes: int, draws: int, alpha: float, allowance: float, radius: Callable[[float], float]) -> Certificate:
    """Certificate: g gives the chosen class within the radius, except with probability `alpha` (Proposition 2).

    Args:
        votes: How many of the draws voted for the chosen class.
        draws: The number of fresh draws, fixed before the first of them.
        alpha: The most probability that the certificate is false.
        allowance: What floating point may add to a vote rate (`theory.noise.grid`). The paper has 0.
        radius: The noise's radius at a vote rate: `gaussian_radius`, or another family's.

    >>> cohen = lambda p: float(gaussian_radius(p_lower=p, sigma=0.5))
    >>> round(certify(votes=990, draws=1000, alpha=0.001, allowance=0, radius=cohen).radius, 4)
    0.989
    >>> certify(votes=520, draws=1000, alpha=0.001, allowance=0, radius=cohen).radius is None
    True
    """
    p_lower = max(float(lower_bound(votes=votes, draws=draws, alpha=alpha)) - allowance, 0.0)
    return Certificate(p_lower, radius(p_lower) if p_lower > 0.5 else None)


def predict(counts: Sequence[int], *, alpha: float) -> Prediction:
    """g's class, or an abstention. It is another class with probability at most `alpha` (Proposition 1).

    Args:
        counts: Each class's votes, in a number of draws fixed beforehand.
        alpha: The level of the two-sided binomial test between the two most frequent classes.

    >>> predict([10, 90], alpha=0.001).top, predict([45, 55], alpha=0.001).top
    (1, None)
    """
    runner_up, top = sorted(counts)[-2:]
    p_value = lead_p_value(top=top, runner_up=runner_up)
    return Prediction(choose_class(counts) if p_value <= alpha else None, p_value)
