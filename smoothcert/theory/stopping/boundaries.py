"""Passing boundaries of a sequential binomial test. All of the guarantee with `radii` rests on this file.

A miss is a vote for another class. The test of "the vote rate is at most p" passes at the first look whose misses
are at most its boundary. Fewer misses are likeliest when the rate is p itself, so each function works there.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from smoothcert.theory.noise.protocol import Floats

Counts = NDArray[np.int64]

# A tail of at most _CUT * alpha is cut off four times a look, and sums of positive terms err by under 1e-9 of their
# size. With at most 300 looks, the share _MARGIN of alpha that is never spent covers both several times over.
_CUT = 1e-9
_MARGIN = 1e-5
LONGEST_CHECK_SECONDS = 10


def chance_of_at_most(misses: ArrayLike, *, draws: ArrayLike, p: ArrayLike) -> Floats:
    """The binomial distribution function of the misses, for -1 <= misses < draws."""
    k = np.asarray(misses)
    return np.where(k >= 0, special.betainc(np.asarray(draws) - k, np.maximum(k, 0) + 1, p), 0.0)


def most_misses(*, draws: int, p: Floats, level: Floats | float) -> Counts:
    """The boundary of a test with one look: the most misses whose chance is at most `level`, or -1.

    >>> most_misses(draws=100, p=np.array([0.5, 0.99]), level=0.001).tolist()
    [34, -1]
    """
    level = np.broadcast_to(level, p.shape)
    z = special.ndtri(np.clip(level, 1e-300, 0.5))
    guess = draws * (1 - p) + z * np.sqrt(draws * p * (1 - p)) + (z * z - 1) * (2 * p - 1) / 6 - 0.5
    misses = np.where(level > 0, np.clip(guess, -1, draws * (1 - p)), -1).astype(np.int64)
    moving = np.flatnonzero(level > 0)
    while moving.size:
        moving = moving[misses[moving] + 1 < draws]
        moving = moving[chance_of_at_most(misses[moving] + 1, draws=draws, p=p[moving]) <= level[moving]]
        misses[moving] += 1
    moving = np.flatnonzero(level > 0)
    while moving.size:
        moving = moving[chance_of_at_most(misses[moving], draws=draws, p=p[moving]) > level[moving]]
        misses[moving] -= 1
    return misses


def exact_boundary(looks: Sequence[int], *, p: float, last: int, alpha: float, spending: Floats) -> Counts:
    """The boundary at each look, ending in `last`, of a test that passes falsely with probability at most `alpha`.

    The last look alone uses up a part of alpha. An earlier look costs only the paths that first pass there *and*
    would have failed the last; `spending` is the share of the remainder that may be gone after each look.
    """
    spare = float(_spare(last, draws=looks[-1], p=p, alpha=alpha))
    boundary = np.full(len(looks), -1)
    boundary[-1] = last
    tail = -math.log(_CUT * alpha)
    fewest, waiting = 0, np.ones(1)  # waiting[i]: the chance of fewest + i misses, with no look passed yet
    spent, taken = 0.0, 0
    for k, draws in enumerate(looks[:-1]):
        first, step = _binomial(draws - taken, p, tail)
        fewest, taken = fewest + first, draws
        most = min(last, _window(draws, p, tail)[1])
        waiting = np.convolve(waiting, step)[: max(most - fewest + 1, 0)]
        first, rest = _binomial(looks[-1] - draws, p, tail)
        more_than = np.append(np.cumsum(rest[::-1])[::-1], 0.0)
        fails_last = more_than[np.clip(last - fewest - first + 1 - np.arange(waiting.size), 0, rest.size)]
        cost = np.cumsum(waiting * fails_last)
        passing = int(np.searchsorted(cost, spare * spending[k] - spent, side="right"))
        if passing:
            spent += cost[passing - 1]
            fewest, waiting = fewest + passing, waiting[passing:]
            boundary[k] = fewest - 1
        if not waiting.size:
            break
    # Misses never fall, so whatever passes a look by a repeated boundary had passed before.
    return np.maximum.accumulate(boundary)


def exact_seconds(looks: Sequence[int], *, p: Floats) -> float:
    """Roughly how long `exact_boundary` takes for all of `p`. A formula, so that every machine picks the same rule."""
    draws = np.asarray(looks, np.float64)
    products = 165 * np.sum(p * (1 - p)) * np.sum(np.sqrt(draws * np.diff(draws, prepend=0)))
    return float(1e-4 * p.size * draws.size + 3e-10 * products)


def union_boundaries(looks: Sequence[int], *, p: Floats, last: Counts, alpha: float, spending: Floats) -> Counts:
    """`exact_boundary` for each of `p`, but charging each early look in full. Stricter, and quick at any size."""
    spare = _spare(last, draws=looks[-1], p=p, alpha=alpha)
    spent = np.zeros(p.size)
    columns = []
    for k, draws in enumerate(looks[:-1]):
        columns.append(np.minimum(most_misses(draws=draws, p=p, level=spare * spending[k] - spent), last))
        spent += chance_of_at_most(columns[-1], draws=draws, p=p)
    return np.maximum.accumulate(np.stack([*columns, last], axis=1), axis=1)


def chance_of_passing(looks: Sequence[int], boundary: Sequence[int], *, p: float, alpha: float) -> float:
    """A bound on the chance that a test passes at the rate `p`. It is all but exact wherever it is above `alpha`.

    >>> round(chance_of_passing([2, 4], [0, 1], p=0.5, alpha=0.1), 6)  # 1/4, and 2 of the 16 paths after that.
    0.375
    """
    # Misses never fall, so a look adds a chance only if its boundary is above every earlier one.
    highest = np.maximum.accumulate([-1, *(max(most, -1) for most in boundary)])
    kept = np.flatnonzero(np.diff(highest) > 0)
    draws, most = np.asarray(looks)[kept], highest[1:][kept]
    if (most >= draws).any():
        return 1.0
    in_full = float(chance_of_at_most(most, draws=draws, p=p).sum())
    if in_full <= alpha or exact_seconds(draws.tolist(), p=np.array([p])) > LONGEST_CHECK_SECONDS:
        return in_full
    tail = -math.log(_CUT * alpha)
    fewest, waiting, taken, passed = 0, np.ones(1), 0, 4 * len(kept) * _CUT * alpha  # The cut tails count as passes.
    for total, limit in zip(draws.tolist(), most.tolist(), strict=True):
        first, step = _binomial(total - taken, p, tail)
        fewest, taken = fewest + first, total
        waiting = np.convolve(waiting, step)[: max(_window(total, p, tail)[1] - fewest + 1, 1)]
        passing = max(limit - fewest + 1, 0)
        passed += float(waiting[:passing].sum())
        fewest, waiting = fewest + passing, waiting[passing:]
        if not waiting.size:
            break
    return min(passed, in_full)


class ChancesAhead:
    """From each look and count of misses: at least how likely a test is to pass there or later, at the rate `p`.

    >>> ahead = ChancesAhead([2, 4], [0, 1], p=0.5, alpha=0.1)
    >>> [round(float(ahead.at(0, misses)), 6) for misses in (0, 1, 2)]
    [1.0, 0.25, 0.0]
    """

    def __init__(self, looks: Sequence[int], boundary: Sequence[int], *, p: float, alpha: float) -> None:
        self._boundary, tail = boundary, -math.log(_CUT * alpha)
        self._chances = {len(looks) - 1: (0, np.zeros(1))}  # The fewest misses, and from there on the chances.
        for place in reversed(range(len(looks) - 1)):
            fewest, most = _window(looks[place], p, tail)
            fewest = min(max(fewest, boundary[place] + 1), most)
            first, step = _binomial(looks[place + 1] - looks[place], p, tail)
            then = self.at(place + 1, np.arange(fewest + first, most + first + step.size))
            self._chances[place] = fewest, np.append(np.correlate(then, step), 0.0)

    def at(self, place: int, misses: Counts | int) -> Floats:
        """The chance falls as misses rise, so below the window that of its first count will do."""
        fewest, chances = self._chances[place]
        return np.where(misses <= self._boundary[place], 1.0, chances.take(misses - fewest, mode="clip"))


def _spare(last: ArrayLike, *, draws: int, p: ArrayLike, alpha: float) -> Floats:
    return alpha * (1 - _MARGIN) - chance_of_at_most(last, draws=draws, p=p)


def _window(draws: int, p: float, tail: float) -> tuple[int, int]:
    """By Bernstein's inequality, the misses fall beyond either end with probability at most exp(-tail)."""
    mean = draws * (1 - p)
    reach = tail / 3 + math.sqrt(tail * tail / 9 + 2 * tail * mean * p)
    return max(math.floor(mean - reach), 0), min(math.ceil(mean + reach), draws)


def _binomial(draws: int, p: float, tail: float) -> tuple[int, Floats]:
    """The fewest misses in the window, and the chance of each count from there on, never rounded down by the cut."""
    first, final = _window(draws, p, tail)
    misses = np.arange(first, final, dtype=np.float64)
    logs = np.zeros(final - first + 1)
    np.cumsum(np.log((draws - misses) / (misses + 1) * ((1 - p) / p)), out=logs[1:])
    chances = np.exp(logs - logs.max())
    return first, chances / chances.sum()
