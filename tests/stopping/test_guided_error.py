"""Guided draws keep alpha whatever the guide: each step of the proof exactly, and the whole rule in simulation."""

import hashlib
import json
from dataclasses import asdict, replace

import numpy as np
import pytest
from scipy import stats

from smoothcert.theory.noise import make_noise
from smoothcert.theory.stopping import GuidedCounts, Look, make_rule
from smoothcert.theory.stopping.boundaries import ChancesAhead
from smoothcert.theory.stopping.claims import Claims
from smoothcert.theory.stopping.recipe import EDGES, wager_for
from smoothcert.theory.stopping.wagers import evidence_lacking, is_fair, miss_rate_to_beat
from tests.support.guided import DECEITS, MASSES, linear_misses, simulate

NOISE = make_noise("gaussian", sigma=1.0, dimension=784)


def rule_for(noise=NOISE, **options):
    defaults = {"norm": "l2", "n": 100_000, "n0": 100, "alpha": 0.001, "stopping": "adaptive", "tolerance": None}
    return make_rule(noise, **(defaults | {"radii": (1.0, 2.0, 3.0), "guided": True} | options))


@pytest.mark.parametrize("seed", range(12))
def test_the_credit_is_the_blind_tests_chance_and_never_more(seed):
    rng = np.random.default_rng(seed)
    looks, p = np.cumsum(rng.integers(1, 120, 5)).tolist(), rng.choice([0.5, 0.84, 0.98, 0.999])
    boundary = [int(stats.binom.ppf(rng.uniform(0, 0.1), draws, 1 - p)) - 1 for draws in looks]
    ahead, misses = ChancesAhead(looks, boundary, p=p, alpha=0.01), np.arange(looks[-1] + 1)
    due = np.zeros(len(misses))
    for place in reversed(range(len(looks))):
        if place + 1 < len(looks):
            due = stats.binom.pmf(misses - misses[:, None], looks[place + 1] - looks[place], 1 - p) @ due
        due[misses <= boundary[place]] = 1
        found, possible = ahead.at(place, misses), misses <= looks[place]
        assert (found <= due + 1e-12)[possible].all()
        assert stats.binom.pmf(misses, looks[place], 1 - p) @ (due - found) < 1e-9


@pytest.mark.parametrize("number", range(4))
def test_one_proposal_is_a_fair_bet_wherever_the_misses_lie(number):
    wager, rng = rule_for().schedule.wagers[number], np.random.default_rng(number)
    chances, none, ones = np.array(wager.run_chances), np.zeros(len(MASSES), int), np.eye(len(MASSES), dtype=int)

    def wealth(rate, *counts):
        return np.exp(-evidence_lacking(wager, GuidedCounts(*counts), miss_rate=rate, credit=1.0))

    for _ in range(10):
        masses = rng.dirichlet(np.ones(len(MASSES)))  # The proof does not rest on the strata's masses either.
        misses = rng.random(len(MASSES)) ** 4 * 2 * stats.norm.sf(number)
        rate = masses @ misses
        after = np.array(
            [[wealth(rate, one, *rest) for rest in [(none, none), (one, none), (one, one)]] for one in ones]
        )
        odds = np.stack([1 - chances, chances * (1 - misses), chances * misses], 1)
        assert masses @ (odds * after).sum(1) == pytest.approx(wealth(rate, none, none, none), rel=1e-12)
        assert wealth(rate, none, none, none) < 1


@pytest.mark.parametrize("deceit", DECEITS)
def test_a_radius_that_is_just_false_passes_at_most_at_alpha(deceit):
    rule, rng = rule_for(n=20_000, alpha=0.2, radii=(2.0,)), np.random.default_rng(0)
    misses = DECEITS[deceit](stats.norm.sf(2), rule.schedule.wagers[1])
    assert misses @ MASSES == pytest.approx(stats.norm.sf(2))
    runs = [simulate(rule, misses, rng) for _ in range(300)]
    assert np.mean([guided for _, _, guided in runs]) > 0.5
    assert np.mean([verdict.radius == 2 for verdict, _, _ in runs]) <= 0.2


def test_a_good_guide_saves_draws_and_certifies_as_much():
    rule, rates = rule_for(), stats.norm.sf(np.linspace(0, 4, 400))
    draws, radii = {}, {}
    for guided in (True, False):
        rng = np.random.default_rng(1)
        runs = [simulate(rule, linear_misses(rate, 0.85), rng, guided=guided) for rate in rates]
        draws[guided], radii[guided] = sum(run[1] for run in runs), np.mean([run[0].radius for run in runs])
    assert draws[False] > 1.4 * draws[True]
    assert radii[True] > radii[False] - 0.02


def test_a_weak_guide_still_proves_a_gap_that_blind_draws_would():
    """Its scores vary more than the wager expects, so that every stake but the lowest is too high."""
    rule, rng = rule_for(), np.random.default_rng(2)
    assert sum(simulate(rule, linear_misses(0.0203, 0.6), rng)[0].radius == 2 for _ in range(30)) >= 27


@pytest.mark.parametrize(
    "options",
    [
        {"guided": False},
        {"stopping": "fixed"},
        {"radii": None},
        {"n": 10_000},
        {"noise": make_noise("gaussian", sigma=1.0, dimension=255)},
        {"noise": make_noise("laplace", sigma=1.0, dimension=784), "norm": "l1"},
    ],
)
def test_other_jobs_stay_blind(options):
    rule = rule_for(**options)
    assert (rule.guided, rule.schedule.wagers) == (None, None)


@pytest.mark.parametrize(
    ("field", "change", "fair"),
    [
        ("shares", lambda share: share * 1.1, False),
        ("stakes", lambda stake: stake * 1.2, False),
        ("stakes", lambda stake: -stake, False),
        ("run_chances", lambda chance: chance + 1e-7, False),
        ("run_chances", lambda chance: 0.0, False),
        ("run_chances", lambda chance: chance + 2**-16, True),
        ("guesses", lambda guess: guess + 0.01, True),
    ],
)
def test_a_wager_that_is_unfair_or_could_have_been_fitted_to_the_draws_is_a_fault(field, change, fair):
    schedule = rule_for(radii=(2.0,)).schedule
    first, last = schedule.wagers
    other = replace(last, **{field: tuple(map(change, getattr(last, field)))})
    assert is_fair(other, miss_rate=stats.norm.sf(2)) == fair
    (found,) = Claims(replace(schedule, wagers=(first, other)), NOISE, "l2", 0.001).faults()
    assert "not the one for its test" in found


def test_strata_of_ones_own_are_a_fault():
    schedule = rule_for().schedule
    (found,) = Claims(replace(schedule, edges=(-1.1, *schedule.edges[1:])), NOISE, "l2", 0.001).faults()
    assert "known strata" in found


def test_every_wager_of_the_recipe_is_fair():
    rng, wagers = np.random.default_rng(0), 0
    for _ in range(400):
        n, rate, alpha = (
            int(10 ** rng.uniform(4.3, 8)),
            stats.norm.sf(rng.uniform(0, 4.8)),
            10 ** rng.uniform(-12, -0.3),
        )
        if wager := wager_for(1 - rate, 2e-7, n=n, last=int(stats.binom.ppf(alpha, n, rate)) - 1):
            wagers += 1
            assert is_fair(wager, miss_rate=miss_rate_to_beat(1 - rate, 2e-7))
    assert wagers > 200


def test_the_recipe_stays_as_saved_results_have_it():
    assert EDGES == (-1.0, -0.4, 0.2, 0.7, 1.2, 1.6, 2.0, 2.4, 2.8, 3.3)
    tests = [(0.5, 100_000, 49_400), (0.84, 20_000, 3030), (0.977, 10**6, 22_400), (0.99865, 100_000, 98)]
    wagers = [asdict(wager_for(rate, 1.8e-7, n=n, last=last)) for rate, n, last in tests]
    assert hashlib.sha256(json.dumps(wagers).encode()).hexdigest()[:16] == "b4ee34211816b4de"


def test_guided_draws_cannot_confirm_a_wrong_class():
    rule = rule_for()
    with pytest.raises(KeyError):
        Claims(rule.schedule, NOISE, "l2", 0.001).at(Look(100, 90), wrong=True, guided=rule.guided.no_counts)
