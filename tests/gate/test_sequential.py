"""The statistics of the gate that stops when it knows, against independent truths."""

import itertools
import math
from dataclasses import replace

import mpmath
import numpy as np
import pytest
from scipy import special, stats

from smoothcert.theory.gate import decide
from smoothcert.theory.sequential.design import HIGHEST_VOTE_RATE, Round, make_schedule
from smoothcert.theory.sequential.evidence import Evidence, Visit
from smoothcert.theory.sequential.schedule import OTHER_SCORES, ScoredTest, Stops
from smoothcert.theory.sequential.soundness import Endings, can_end, schedule_faults, scores_are_fair, sum_stays_under
from tests.support.simulated_gate import sampled, simulate

ONE_SIGMA = float(special.ndtr(1))


def schedule(rate=ONE_SIGMA, inputs=20_000, confidence=0.95):
    clear = [Visit(place, 1, 0) for place in range(inputs)]
    return make_schedule(vote_rate=rate, inputs=inputs, confidence=confidence, min_accuracy=0.5, visits=clear)


def mean_scores(test, rate):
    """By carrying the binomial law through the looks, with no count of paths."""
    listed, means = {score[:2]: np.array(score[2:]) for score in test.scores}, np.array(OTHER_SCORES)
    alive, before = np.ones(1), 0
    for look in test.stops.looks:
        alive = np.convolve(alive, stats.binom.pmf(np.arange(min(look - before, 700) + 1), look - before, 1 - rate))
        for misses in range(len(alive)):
            if test.stops.next_look(look, misses) == look:
                means = means + alive[misses] * (listed.get((look, misses), OTHER_SCORES) - np.array(OTHER_SCORES))
                alive[misses] = 0
        alive, before = np.trim_zeros(alive, "b") if alive.any() else np.zeros(1), look
    return means


def test_the_ways_to_a_stop_are_those_of_every_sequence_of_votes():
    stops, ways = Stops((2, 5, 9), ((0, 1), (1, 3))), {}
    for misses in itertools.product((0, 1), repeat=9):
        draws = 0
        while (wanted := stops.next_look(draws, sum(misses[:draws]))) > draws:
            draws = wanted
        ways[draws, sum(misses[:draws])] = ways.get((draws, sum(misses[:draws])), 0) + 2.0 ** (draws - 9)
    assert np.exp(Endings(stops, list(ways)).log_ways) == pytest.approx(list(ways.values()))
    cells = list(itertools.product(range(11), repeat=2))
    assert can_end(stops, cells) == [cell in ways for cell in cells]


def test_the_ways_keep_their_digits_over_millions_of_draws():
    (log_ways,) = Endings(Stops((10**8,)), [(10**8, 40)]).log_ways
    assert log_ways == pytest.approx(float(mpmath.log(mpmath.binomial(10**8, 40))), rel=1e-14)


def test_the_proof_sees_a_peak_that_a_grid_would_step_over():
    endings, peak = Endings(Stops((10**6,)), [(10**6, 37)]), stats.binom.pmf(37, 10**6, 37e-6)
    assert endings.chances(np.linspace(0, 1, 1001)[:, None]).max() < 1e-100
    assert not sum_stays_under(endings, np.ones(1), peak * 0.999, 0, 1)
    assert sum_stays_under(endings, np.ones(1), peak * 1.001, 0, 1)


@pytest.mark.parametrize("rate", [0.5 + 1e-9, ONE_SIGMA, 0.977, HIGHEST_VOTE_RATE])
def test_no_input_on_the_other_side_helps_a_bet(rate):
    made = schedule(rate)
    assert list(schedule_faults(made, confidence=0.95)) == []
    shifts = np.r_[0, np.random.default_rng(0).exponential(0.4, 5), 3]
    for test in made.tests[::2]:
        below, above = (
            np.array([mean_scores(test, special.ndtr(special.ndtri(rate) + sign * shift)) for shift in shifts])
            for sign in (-1, 1)
        )
        assert max(below[:, 0].max(), above[:, 1].max()) <= made.alpha
        assert min(above[-1, 0], below[-1, 1]) > 0.98  # Clear cases count in full, so the scores are of use.


def test_the_simulation_draws_as_the_stops_say():
    (test, *_), rng = schedule().tests, np.random.default_rng(0)
    visits = sampled(Round(test.stops, [Visit(place, 0, 0) for place in range(20_000)]), np.full(20_000, 0.88), rng)
    evidence = Evidence(replace(schedule(), tests=(test,)), visits)
    means = evidence.robust.scores.mean(), evidence.other.scores.mean()
    assert means == pytest.approx(mean_scores(test, 0.88), abs=0.015)


def raised(test, side):
    scores = [(*one[:side], min(one[side] + 0.02, 1), *one[side + 1 :]) for one in test.scores]
    return replace(test, scores=tuple(scores))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda made: {"bet_risk": 0.05}, "risks add up"),
        (lambda made: {"recount_risk": -0.01, "bet_risk": 0.06}, "risks add up"),
        (lambda made: {"stakes": (0.5, 1.2)}, "stakes"),
        (lambda made: {"stakes": ()}, "stakes"),
        (lambda made: {"alpha": 1e-9}, "favour a bet"),
        (lambda made: {"least_score": -0.1}, "impossible"),
        (lambda made: {"vote_rate": made.vote_rate + 0.01}, "favour a bet"),
        (lambda made: {"vote_rate": made.vote_rate - 0.01}, "favour a bet"),
        (lambda made: {"tests": made.tests[1:]}, "do not cover"),
        (lambda made: {"tests": (raised(made.tests[0], 2),)}, "favour a bet"),
        (lambda made: {"tests": (raised(made.tests[0], 3),)}, "favour a bet"),
        (lambda made: {"tests": (replace(made.tests[0], scores=()),)}, "favour a bet"),
        (lambda made: {"tests": (replace(made.tests[0], scores=made.tests[0].scores * 2),)}, "impossible"),
        (lambda made: {"tests": tuple(replace(test, funds=0.6) for test in made.tests)}, "funds"),
        (lambda made: {"recount_looks": ()}, "do not rise"),
    ],
)
def test_a_schedule_that_cheats_is_found_out(change, words):
    made = schedule(inputs=300)
    assert words in " ".join(schedule_faults(replace(made, **change(made)), confidence=0.95))


def test_the_plain_score_of_a_binomial_test_is_fair_at_its_level_and_not_below():
    level = stats.binom.cdf(1, 40, 0.2)
    test = ScoredTest(0, 1, Stops((40,)), tuple((40, misses, float(misses <= 1), 0.0) for misses in range(41)))
    assert scores_are_fair(test, vote_rate=0.8, alpha=level * 1.01)
    assert not scores_are_fair(test, vote_rate=0.8, alpha=level * 0.99)


@pytest.mark.parametrize(
    ("above", "below"), [(1e-6, 1e-6), (0.2, 0.2), (5, 1e-6), (1e-6, 5), (5, 5)], ids=lambda shift: f"{shift:g}"
)
def test_false_passes_and_false_fails_keep_the_confidence(above, below):
    """Half the inputs lie `above` what the radius needs and half `below`, so at 0.5 any verdict is as good as false."""
    rng, rates, repeats = np.random.default_rng(0), special.ndtr([1 + above, 1 - below]), 60
    runs = [
        simulate(rng.choice(rates, 120), vote_rate=ONE_SIGMA, min_accuracy=0.5, confidence=0.7, rng=rng)[0]
        for _ in range(repeats)
    ]
    verdicts = [evidence.verdict(0.5) for evidence in runs]
    assert max(verdicts.count("pass"), verdicts.count("fail")) <= 0.3 * repeats
    if above == below == 5:  # The risk is really spent, so this test would see a rule that spends much more.
        assert min(verdicts.count("pass"), verdicts.count("fail")) >= 0.08 * repeats


def test_the_bets_alone_keep_their_risk_on_a_long_file():
    made, rng = replace(schedule(), bet_risk=0.2, recount_risk=1e-12), np.random.default_rng(0)
    side = Evidence(made, []).robust
    wins = [side._replace(scores=(rng.random(3000) < 0.3) * 1.0).exceeds(0.3) for _ in range(300)]
    assert 0.06 < np.mean(wins) < 0.2


def test_the_effort_rises_at_once_where_many_inputs_are_close():
    """With the efforts that suit published runs, these would take the whole file."""
    rng = np.random.default_rng(0)
    for threshold, due in ((0.4, "pass"), (0.6, "fail")):
        runs = [
            simulate(special.ndtr(rng.normal(1, 0.5, 5000)), vote_rate=ONE_SIGMA, min_accuracy=threshold, rng=rng)[0]
            for _ in range(5)
        ]
        assert {evidence.verdict(threshold) for evidence in runs} == {due}
        assert np.median([evidence.tested for evidence in runs]) < 1500
        assert list(schedule_faults(runs[0].schedule, confidence=0.95)) == []


def test_the_wealth_is_that_of_the_formula():
    made, scores = schedule(), np.random.default_rng(0).uniform(-0.2, 1, 450)
    mean = 0.4 + 0.6 * made.alpha
    due = sum(
        test.funds
        * np.mean([math.prod(1 + stake * (scores[test.first :] - mean) / (mean + 0.5)) for stake in made.stakes])
        for test in made.tests[:3]
    )
    assert math.exp(Evidence(made, []).robust._replace(scores=scores).winnings(0.4)[-1]) == pytest.approx(due)


@pytest.mark.parametrize("seed", range(12))
def test_the_bounds_agree_with_the_verdict_and_the_budget_holds(seed):
    rng = np.random.default_rng(seed)
    rates, threshold = special.ndtr(rng.normal(1, 1.5, rng.integers(1, 900))), rng.choice([0, 0.4, 0.5, 0.6, 1])
    budget = int(10 ** rng.uniform(2, 6.5))
    evidence, ended = simulate(rates, vote_rate=ONE_SIGMA, min_accuracy=threshold, rng=rng, budget=budget)
    decision = evidence.decision(threshold)
    assert 0 < evidence.draws.sum() <= budget
    assert 0 <= decision.lower_bound <= decision.upper_bound <= 1
    assert (decision.verdict == "pass") == (decision.lower_bound >= threshold)
    assert (decision.verdict == "fail") == (decision.upper_bound < threshold)
    assert (decision.verdict == "inconclusive") == (ended != "settled")


@pytest.mark.parametrize("needed", [0, 1, 2])
def test_500_inputs_settle_what_lies_three_points_outside_the_fixed_interval(needed):
    rng, rate = np.random.default_rng(needed), float(special.ndtr(needed)) + 1e-9
    for _ in range(5):
        rates = special.ndtr(rng.normal(1, 1.5, 500))
        fixed = decide(certified=int(np.sum(rates > rate)), inputs=500, min_accuracy=0, alpha=0.001, confidence=0.95)
        for threshold, due in ((fixed.lower_bound - 0.03, "pass"), (fixed.upper_bound + 0.03, "fail")):
            assert simulate(rates, vote_rate=rate, min_accuracy=threshold, rng=rng)[0].verdict(threshold) == due
