"""When to look, and when to give up. Nothing here can make a certificate false; it trades draws against accuracy."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from smoothcert.theory.noise.protocol import Floats
from smoothcert.theory.stopping.boundaries import Counts

_STRIDE = 32
"""Looks are multiples of this, since a round of fewer draws costs more than it saves."""

# A test may lose what a radius larger by about _SLACK standard deviations of Gaussian noise would lose.
_SLACK = 0.005
_LEAST_SHIFT, _MOST_SHIFT = 0.02, 0.35


def geometric_looks(n: int, ratio: float) -> list[int]:
    """Totals of draws that grow by about `ratio`, ending in n.

    >>> geometric_looks(1000, 2)
    [32, 64, 128, 256, 512, 1000]
    """
    steps = range(1, math.ceil(math.log(n / _STRIDE, ratio)) + 1)
    early = {_STRIDE * round(n / ratio**step / _STRIDE) for step in steps}
    return [*sorted(draws for draws in early if 0 < draws <= n - _STRIDE / 2), n]


def affordable_shift(*, p: Floats, n: int) -> Floats:
    """How much stricter than fixed n the test of each rate may be, in standard errors of n draws.

    Where n draws resolve far more finely than any table of radii needs, more can be given up.
    """
    density = np.exp(-(special.ndtri(p) ** 2) / 2) / math.sqrt(2 * math.pi)
    shift: Floats = _SLACK * density / np.sqrt(p * (1 - p) / n)
    return shift.clip(_LEAST_SHIFT, _MOST_SHIFT)


def allowed_stray(share: Floats | float, *, shift: Floats | float) -> Floats:
    """How many standard deviations a run may lie above the path to the last boundary, after this share of its draws.

    Giving up at z loses about exp(-z²/2) of the runs, so z² grows with the logarithms of the loss allowed and of the
    share. The two constants are a choice, not a derivation: `benchmarks/stopping.py` measures the draws that they
    save and the accuracy they lose.
    """
    care = -np.log(shift)
    return np.asarray(np.sqrt(np.maximum(care - (1.1 + care / 4) * np.log(share), 0)))


def hopeless_above(looks: Sequence[int], *, last: Counts, shift: Floats) -> Counts:
    """For each test and look, the misses beyond which the last look's boundary `last` is implausible.

    Had a run ended on that boundary, its misses so far would be hypergeometric; this is a high quantile of theirs.
    It is higher early, when going on is cheap, and where `shift` allows little loss.
    """
    n = looks[-1]
    share = np.asarray(looks) / n
    total = last[:, None] + 0.5
    rate = total / n
    z = allowed_stray(share, shift=shift[:, None])
    skew = (z * z - 1) / 6 * (1 - 2 * rate) * (1 - 2 * share)
    quantile = total * share + z * np.sqrt(total * (1 - rate) * share * (1 - share)) + np.maximum(skew, 0)
    return np.asarray(np.minimum(quantile, last[:, None]), np.int64)
