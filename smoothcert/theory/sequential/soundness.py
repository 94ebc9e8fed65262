"""Prove by computation that a schedule's passes, and its fails, are false no more often than it says."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise

import numpy as np
from scipy import special

from smoothcert.theory.noise.protocol import Floats
from smoothcert.theory.sequential.schedule import OTHER_SCORES, GateSchedule, ScoredTest, Stops

_ROUNDING = 1e-9
"""Far more than the error of a sum of a few thousand probabilities."""
_MOST_LOOKS, _MOST_MISSES, _MOST_SCORES = 100, 2000, 5000
_MOST_TERMS = 2 * 10**7
"""The proof of one score gives up after this many."""


class Endings:
    """The chance that a test ends at each of some stops, as a function of the miss rate q.

    A stop at m misses in n draws has the chance w·qᵐ(1 − q)ⁿ⁻ᵐ, where w counts the ways of getting there.
    """

    def __init__(self, stops: Stops, ends: Sequence[tuple[int, int]]) -> None:
        """`ends` are (draws, misses), each a stop."""
        self.draws, self.misses = np.array(ends, np.int64).reshape(-1, 2).T
        self.log_ways = np.full(len(ends), -np.inf)
        alive, ways, before = np.zeros(1, np.int64), np.zeros(1), 0
        for look, (fewest, most) in zip(stops.looks, [*stops.going_on, (0, 0)], strict=True):
            here, onward = self.draws == look, np.arange(fewest, most + 1)
            reached = _log_ways_on(ways, alive, np.concatenate([self.misses[here], onward]), look - before)
            self.log_ways[here], ways = np.split(reached, [here.sum()])
            alive, before = onward, look

    def chances(self, q: Floats) -> Floats:
        """`q` is a column of miss rates, or has a column for each stop."""
        logs = special.xlogy(self.misses, q) + special.xlog1py(self.draws - self.misses, -q)
        return np.asarray(np.exp(self.log_ways + logs))


def _log_ways_on(ways: Floats, misses: np.ndarray, later: np.ndarray, draws: int) -> Floats:
    """From the log of the ways to each of `misses`: that of the ways to each of `later`, after `draws` more."""
    added = later[:, None] - misses
    steps = np.arange(min(max(added.max(), 0), draws))
    log_choose = np.concatenate([[0.0], np.log((draws - steps) / (steps + 1)).cumsum()])
    possible = (added >= 0) & (added <= draws)
    return np.asarray(np.logaddexp.reduce(np.where(possible, ways + log_choose[added * possible], -np.inf), axis=1))


def sum_stays_under(endings: Endings, weights: Floats, limit: float, low: float, high: float) -> bool:
    """Whether Σ weight·chance is proved to be at most `limit` for every miss rate from `low` to `high`.

    Each chance rises up to q = misses/draws and falls after it. So on an interval it is greatest at the point nearest
    to that, and least at an end. This bounds the sum on the whole interval. One whose bound is too high is halved.
    """
    peaks, terms = endings.misses / endings.draws, 0
    starts, stops = np.array([[low]]), np.array([[high]])
    while len(starts):
        if (terms := terms + len(starts) * max(len(weights), 1000 // len(starts))) > _MOST_TERMS:
            return False
        at_start, at_stop = endings.chances(starts), endings.chances(stops)
        if not max((at_start @ weights).max(), (at_stop @ weights).max()) <= limit:
            return False
        worst = np.where(weights > 0, endings.chances(peaks.clip(starts, stops)), np.minimum(at_start, at_stop))
        open_ = worst @ weights > limit - _ROUNDING
        middles = (starts[open_] + stops[open_]) / 2
        starts, stops = np.concatenate([starts[open_], middles]), np.concatenate([middles, stops[open_]])
    return True


def scores_are_fair(test: ScoredTest, *, vote_rate: float, alpha: float) -> bool:
    """Whether each score's mean is at most `alpha` for every input that should not help its bet."""
    for side, span in enumerate([(1 - vote_rate, 1.0), (0.0, 1 - vote_rate)]):
        other = OTHER_SCORES[side]
        listed = {(draws, misses): scores[side] for draws, misses, *scores in test.scores if scores[side] != other}
        weights = np.array([*listed.values()]) - other
        if not sum_stays_under(Endings(test.stops, [*listed]), weights, alpha - other, *span):
            return False
    return True


def schedule_faults(schedule: GateSchedule, *, confidence: float) -> Iterator[str]:
    """Nothing, if each bound of `Evidence` is false with probability at most 1 - `confidence`."""
    risks = schedule.bet_risk, schedule.recount_risk
    if not (min(risks) > 0 and sum(risks) <= (1 - confidence) * (1 + _ROUNDING)):
        yield f"its risks add up to {sum(risks):.3g}"
    if not (0.5 <= schedule.vote_rate < 1 and 0 < schedule.alpha < 1 and schedule.least_score < 0):
        yield "its vote rate, its alpha or its least score is out of range"
        return
    if not 0 < len(schedule.stakes) <= _MOST_LOOKS or not all(0 <= stake < 1 for stake in schedule.stakes):
        yield "its stakes are not shares of a bettor's wealth"
    funds = [test.funds for test in schedule.tests]
    if not (min(funds, default=0) > 0 and sum(funds) <= 1 + _ROUNDING):
        yield "its funds are not shares of a wealth of 1"
    if not _rise(schedule.recount_looks):
        yield "the looks of its recount do not rise"
    firsts = [test.first + 1 for test in schedule.tests]
    if not _rise(firsts) or firsts[0] != 1:
        yield "its tests do not cover the inputs in order"
        return
    for test in schedule.tests:
        if not _well_formed(test, schedule.least_score):
            yield f"its test from input {test.first} on has impossible stops or scores"
        elif not scores_are_fair(test, vote_rate=schedule.vote_rate, alpha=schedule.alpha):
            yield f"its test from input {test.first} on gives scores that favour a bet"


def _rise(totals: Sequence[int]) -> bool:
    return 0 < len(totals) <= _MOST_LOOKS and all(a < b < 2**53 for a, b in pairwise((0, *totals)))


def _well_formed(test: ScoredTest, least_score: float) -> bool:
    stops, ends = test.stops, {score[:2] for score in test.scores}
    return (
        _rise(stops.looks)
        and len(stops.going_on) == len(stops.looks) - 1
        and all(0 <= fewest <= most <= _MOST_MISSES for fewest, most in stops.going_on)
        and len(ends) == len(test.scores) <= _MOST_SCORES
        and all(_is_stop(stops, draws, misses) and misses <= _MOST_MISSES for draws, misses in ends)
        and all(least_score <= score <= 1 for _, _, *scores in test.scores for score in scores)
    )


def can_end(stops: Stops, ends: Sequence[tuple[int, int]]) -> list[bool]:
    """For each (draws, misses): whether some run of votes leads a test there, and stops it."""

    @cache
    def reached(draws: int, misses: int) -> bool:
        if not _is_stop(stops, draws, misses):
            return False
        fewest = most = before = 0
        for look, span in zip(stops.looks, [*stops.going_on, (0, 0)], strict=True):
            most += look - before
            if look == draws:
                break
            fewest, most, before = max(fewest, span[0]), min(most, span[1]), look
            if fewest > most:
                return False
        return fewest <= misses <= most

    return [reached(*end) for end in ends]


def _is_stop(stops: Stops, draws: int, misses: int) -> bool:
    return 0 <= misses <= draws and draws in stops.looks and stops.next_look(draws, misses) == draws
