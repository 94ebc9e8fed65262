"""Choose a gate's schedule, and what it draws next. These choices decide its speed, and never its soundness."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import special

from smoothcert.theory.noise.protocol import Floats
from smoothcert.theory.sequential.evidence import Evidence, Visit, scores_of
from smoothcert.theory.sequential.schedule import OTHER_SCORES, Ending, GateSchedule, ScoredTest, Stops
from smoothcert.theory.sequential.soundness import Endings, scores_are_fair
from smoothcert.theory.stopping.reach import MOST_DRAWS

HIGHEST_VOTE_RATE = 1 - 1e-6
"""Beyond it, one input's test takes millions of draws."""
MOST_INPUTS = 100_000
"""They bound a share to within half a point."""

_ALPHA, _LEAST_SCORE = 0.001, -0.5
_STAKES = (0.03, 0.06, 0.11, 0.21, 0.41, 0.8)


class _Effort(NamedTuple):
    """A small effort is cheap, but scores inputs near the threshold low on both sides. Only a close case minds that."""

    blur: float
    """The standard error of Φ⁻¹(vote rate) after a test's last look."""
    clear: float
    """The standard errors, on either side, at which it stops sooner."""
    funds: float
    due: int
    """The input from which it is taken at the latest."""


_EFFORTS = (
    _Effort(blur=0.27, clear=1.9, funds=0.6, due=0),
    _Effort(blur=0.19, clear=1.9, funds=0.1, due=150),
    _Effort(blur=0.13, clear=2.0, funds=0.15, due=400),
    _Effort(blur=0.09, clear=2.1, funds=0.08, due=1000),
    _Effort(blur=0.065, clear=2.3, funds=0.04, due=2500),
    _Effort(blur=0.04, clear=2.6, funds=0.02, due=10_000),
    _Effort(blur=0.025, clear=2.8, funds=0.01, due=MOST_INPUTS),
)
"""Tuned on the vote rates of `benchmarks.gate`."""
_REVIEWS = (32, 64, 100, 150, 250, 400, 650, 1000, 1600, 2500, 5000, 10_000)
"""The counts of inputs after which the effort may rise."""
_BEARABLE_LOSS = 1 / 3
"""The share of the lead that a blur may cost. Draws go as 1 / (loss·(lead − loss)²), which is least at a third."""
_RECOUNT_BLUR = 0.0025
_LOOK_RATIO = 1.4
_UNLISTED = -4.5
"""In standard errors: below this, a stop gets `OTHER_SCORES`."""
_FIRST_ROUND, _ROUND_GROWTH = 16, 0.1


class Round(NamedTuple):
    """Inputs that can be sampled side by side."""

    stops: Stops
    visits: list[Visit]
    """The counts that each starts from."""


def make_schedule(
    *, vote_rate: float, inputs: int, confidence: float, min_accuracy: float, visits: Sequence[Visit]
) -> GateSchedule:
    """With the tests of the inputs visited so far, and that of the next."""
    # The fewer inputs there are, the likelier it is that the recount decides.
    recount_share = min(math.sqrt(125 / inputs), 0.8)
    last = _draws_for(vote_rate, _RECOUNT_BLUR)
    return GateSchedule(
        vote_rate=vote_rate,
        inputs=inputs,
        alpha=_ALPHA,
        least_score=_LEAST_SCORE,
        stakes=_STAKES,
        bet_risk=(1 - confidence) * (1 - recount_share),
        tests=_tests(vote_rate, min_accuracy, visits[: inputs - 1]),
        recount_looks=tuple(2**power for power in range(3, round(math.log2(last)) + 1)),
        recount_risk=(1 - confidence) * recount_share,
    )


def _tests(vote_rate: float, min_accuracy: float, visits: Sequence[Visit]) -> tuple[ScoredTest, ...]:
    """Each input's test follows from earlier inputs alone, which is all that a bet asks."""
    tests, level, start, robust = [_scored_test(vote_rate, _EFFORTS[0])], 0, 0, 0.0
    for review in (review for review in _REVIEWS if review <= len(visits)):
        for_pass, for_fail = scores_of(tests[-1], visits[tests[-1].first : review])
        # The two scores of a clear input add up to 1. What is missing is lost to blur, about equally on each side.
        losses = (1 - for_pass - for_fail) / 2
        robust, start = robust + (for_pass + losses)[start - review :].sum(), review
        lead = abs(robust / review - min_accuracy) + 1.5 * math.sqrt(0.25 / review)  # As large as it may well be.
        loss_for_blur = losses.mean() / _EFFORTS[level].blur
        before = level
        while level + 1 < len(_EFFORTS) and (
            _EFFORTS[level + 1].due <= review or loss_for_blur * _EFFORTS[level].blur > _BEARABLE_LOSS * lead
        ):
            level += 1
        if level > before:
            funds = sum(effort.funds for effort in _EFFORTS[before + 1 : level + 1])
            tests.append(replace(_scored_test(vote_rate, _EFFORTS[level]), first=review, funds=funds))
    return tuple(tests)


def is_usual(schedule: GateSchedule, usual: GateSchedule) -> bool:
    """Whether it is the same as today's, but for the last digits of scores, which differ from solver to solver."""
    if replace(usual, tests=()) != replace(schedule, tests=()) or len(usual.tests) != len(schedule.tests):
        return False
    return all(
        (replace(one, scores=()), len(one.scores)) == (replace(other, scores=()), len(other.scores))
        and np.allclose(one.scores, other.scores, rtol=0, atol=0.01)
        for one, other in zip(usual.tests, schedule.tests, strict=True)
    )


def fewest_draws(vote_rate: float) -> int:
    """The smallest budget with which a gate can begin."""
    return _stops(vote_rate, _EFFORTS[0]).looks[-1]


def next_round(evidence: Evidence, *, min_accuracy: float, budget: int) -> Round | Ending:
    """What to sample next, which cannot take the draws past `budget`; or why the gate ends."""
    schedule, tested = evidence.schedule, evidence.tested
    left = budget - int(evidence.draws.sum())
    if tested and evidence.verdict(min_accuracy) != "inconclusive":
        return "settled"
    if tested < schedule.inputs:
        stops = schedule.tests[-1].stops
        end = min(place for place in (*_REVIEWS, schedule.inputs) if place > tested)
        size = min(max(round(_ROUND_GROWTH * tested), _FIRST_ROUND), end - tested, left // stops.looks[-1])
        return Round(stops, [Visit(place, 0, 0) for place in range(tested, tested + size)]) if size else "draws"

    sides = (evidence.robust, min_accuracy), (evidence.other, 1 - min_accuracy)
    undecided = ~(evidence.robust.proved | evidence.other.proved) & (evidence.draws < schedule.recount_looks[-1])
    if not any(side.proofs_exceed(share, further=int(undecided.sum())) for side, share in sides):
        return "inputs"
    look = next(look for look in schedule.recount_looks if look > evidence.draws[undecided].min())
    places = np.flatnonzero(undecided & (evidence.draws < look))
    places = places[(look - evidence.draws[places]).cumsum() <= left]
    visits = map(Visit, places.tolist(), evidence.draws[places].tolist(), evidence.votes[places].tolist())
    return Round(Stops((look,)), list(visits)) if len(places) else "draws"


def inputs_expected(evidence: Evidence, *, min_accuracy: float) -> int:
    """Estimate: the inputs after which a bet wins, if their scores stay as they are."""
    schedule, tested = evidence.schedule, evidence.tested
    sides = (evidence.robust, min_accuracy), (evidence.other, 1 - min_accuracy)
    lead = max(side.scores.mean() - share for side, share in sides) if tested else 0
    # A lead within chance is taken to be as large as chance, so that the estimate grows with the inputs seen.
    variance = max(min_accuracy * (1 - min_accuracy), 0.05)
    lead = max(lead, math.sqrt(variance / max(tested, _FIRST_ROUND)))
    return min(math.ceil(2 * variance * (1 - math.log(schedule.bet_risk)) / lead**2), schedule.inputs)


def _draws_for(vote_rate: float, blur: float) -> int:
    density = math.exp(-(special.ndtri(vote_rate) ** 2) / 2) / math.sqrt(2 * math.pi)
    # Near a rate of 1, there must be room for a run of unanimous votes to mean something.
    wanted = max(vote_rate * (1 - vote_rate) / (density * blur) ** 2, 3 / (1 - vote_rate))
    return min(math.ceil(wanted) + 8, MOST_DRAWS)


def _leads(draws: int, vote_rate: float) -> Floats:
    """For 0, 1, 2... misses: by how many standard errors the votes are above `vote_rate`. It ends past `_UNLISTED`."""
    usual = draws * (1 - vote_rate)
    shares = np.arange(min(draws, round(usual + 6 * math.sqrt(usual)) + 12) + 1) / draws
    divergence = special.rel_entr(shares, 1 - vote_rate) + special.rel_entr(1 - shares, vote_rate)
    return np.asarray(np.sign(1 - vote_rate - shares) * np.sqrt(2 * draws * np.abs(divergence)))


@lru_cache(maxsize=256)
def _stops(vote_rate: float, effort: _Effort) -> Stops:
    last = _draws_for(vote_rate, effort.blur)
    count = math.ceil(math.log(last / 2, _LOOK_RATIO))
    looks, going_on = [], []
    for look in np.unique(np.geomspace(2, last, count + 1).round().astype(int))[:-1].tolist():
        leads = _leads(look, vote_rate)
        unclear = np.flatnonzero(np.abs(leads) <= effort.clear)
        if len(unclear) <= look:  # Else nothing could stop here.
            looks.append(look)
            going_on.append((int(unclear[0]), int(unclear[-1])))
    return Stops((*looks, last), tuple(going_on))


@lru_cache(maxsize=256)
def _scored_test(vote_rate: float, effort: _Effort) -> ScoredTest:
    """The scores with the highest mean over inputs of all radii, among those that are fair, by a linear programme."""
    from scipy.optimize import linprog

    stops, ends = _stops(vote_rate, effort), []
    for look in stops.looks:
        listed = np.flatnonzero(_leads(look, vote_rate) > _UNLISTED).tolist()
        ends += [(look, misses) for misses in listed if stops.next_look(look, misses) == look]
    ends = [end for end, ways in zip(ends, Endings(stops, ends).log_ways, strict=True) if ways > -np.inf]
    endings, edge = Endings(stops, ends), -special.ndtri(vote_rate)

    def chances(shifts: Floats) -> Floats:
        return endings.chances(special.ndtr(edge + shifts)[:, None])

    usual, away = (
        chances(np.linspace(-3, 3, 301)).sum(axis=0),
        np.r_[0, np.geomspace(effort.blur / 30, 8, 100)],
    )
    best = []
    for other, unfair in zip(OTHER_SCORES, (chances(away), chances(-away)), strict=True):
        unlisted = other * (1 - unfair.sum(axis=1))
        best.append(linprog(-usual, unfair, -unlisted, bounds=(_LEAST_SCORE, 1)).x)
    # The programme holds only at the rates of its grid. Alpha leaves room for those between, and the proof decides.
    for caution in (0, _ALPHA, 10 * _ALPHA, 100 * _ALPHA):
        scores = (np.floor(1e4 * (np.array(best).T - caution) + 1e-6) / 1e4).clip(_LEAST_SCORE, 1).tolist()
        listed_scores = [
            (*end, yes, no) for end, (yes, no) in zip(ends, scores, strict=True) if (yes, no) != OTHER_SCORES
        ]
        test = ScoredTest(0, effort.funds, stops, tuple(listed_scores))
        if scores_are_fair(test, vote_rate=vote_rate, alpha=_ALPHA):
            return test
    raise RuntimeError(f"No fair scores were found for the vote rate {vote_rate}.")
