"""Comparing two certifications of the same inputs. Pairing cancels how hard each input is."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from smoothcert.theory.confidence import lead_p_value


class DifferenceInterval(NamedTuple):
    low: float
    high: float


def share_difference(*, only_first: int, only_second: int, inputs: int, confidence: float) -> DifferenceInterval:
    """Estimate: the second share less the first, on unseen data. Wald's interval, with one more input of each kind.

    >>> [round(end, 3) for end in share_difference(only_first=10, only_second=30, inputs=500, confidence=0.95)]
    [0.015, 0.065]
    """
    first, second = (only_first + 1) / (inputs + 2), (only_second + 1) / (inputs + 2)
    error = math.sqrt((first + second - (second - first) ** 2) / (inputs + 2))
    reach = float(special.ndtri((1 + confidence) / 2)) * error
    return DifferenceInterval(max(second - first - reach, -1.0), min(second - first + reach, 1.0))


def mean_difference(differences: ArrayLike, *, confidence: float) -> DifferenceInterval | None:
    """Estimate: Student's interval for the mean. None for a single input."""
    values = np.asarray(differences, np.float64)
    if values.size < 2:
        return None
    reach = special.stdtrit(values.size - 1, (1 + confidence) / 2) * values.std(ddof=1) / math.sqrt(values.size)
    return DifferenceInterval(float(values.mean() - reach), float(values.mean() + reach))


def adjusted_p_values(disagreements: Sequence[tuple[int, int]]) -> list[float]:
    """McNemar's exact two-sided test of each (only first, only second), with Holm's correction for testing them all.

    >>> [round(p, 4) for p in adjusted_p_values([(0, 10), (3, 4)])]
    [0.0039, 1.0]
    """
    raw = np.array([lead_p_value(top=max(pair), runner_up=min(pair)) for pair in disagreements])
    order = np.argsort(raw)
    adjusted = np.empty(raw.size)
    adjusted[order] = np.maximum.accumulate(raw[order] * np.arange(raw.size, 0, -1))
    return [min(p, 1.0) for p in adjusted.tolist()]
