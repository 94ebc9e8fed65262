"""Each rule's chance of a false certificate, computed exactly from what `decide` answers to every count."""

import functools
from collections import defaultdict

import numpy as np
import pytest
from scipy import stats

from smoothcert.theory.confidence import lower_bound
from smoothcert.theory.noise import make_noise
from smoothcert.theory.stopping import Look, Verdict, make_rule, radii
from smoothcert.theory.stopping.boundaries import chance_of_passing
from smoothcert.theory.stopping.claims import Claims

NEGLIGIBLE = 1e-9  # of alpha: less likely counts are not followed, and are charged as false certificates


def rule_for(n, alpha, *, radii=None, tolerance=None, noise="gaussian", norm="l2", stopping="adaptive", allowance=0):
    family = make_noise(noise, sigma=1.0, dimension=16)
    options = {"stopping": stopping, "radii": radii, "tolerance": tolerance, "allowance": allowance}
    return make_rule.__wrapped__(family, norm=norm, n=n, n0=100, alpha=alpha, **options)


def error_chance(decide, p, alpha, allowance=0):
    """Carries the distribution of the votes from look to look. `decide` takes a Look, or None at first."""
    arriving = defaultdict(lambda: defaultdict(dict))  # by next look, then by the look before, then by votes
    arriving[decide(None)][0][0] = 1.0
    false = followed = 0.0
    while arriving:
        draws = min(arriving)
        chances = np.zeros(draws + 1)
        for before, by_votes in arriving.pop(draws).items():
            fewest = min(by_votes)
            so_far = np.zeros(max(by_votes) - fewest + 1)
            so_far[np.array(list(by_votes)) - fewest] = list(by_votes.values())
            more = draws - before
            reach = 10 * np.sqrt(more * p * (1 - p)) + 40
            votes = np.arange(max(int(more * p - reach), 0), min(int(more * p + reach), more) + 1)
            joint = np.convolve(so_far, stats.binom.pmf(votes, more, p))
            chances[fewest + votes[0] :][: joint.size] += joint
        for votes in np.flatnonzero(chances > NEGLIGIBLE * alpha).tolist():
            step = decide(Look(draws, votes))
            if not isinstance(step, Verdict):
                assert step > draws
                arriving[step][draws][votes] = chances[votes]
                continue
            followed += chances[votes]
            false += chances[votes] * (step.certified and step.p_lower + allowance >= p)
    assert followed == pytest.approx(1, abs=1e-4 * alpha)
    return false + max(1 - followed, 0)


def worst(rule, rates, alpha, wrong=False):
    """The largest error over `rates`, as a share of alpha, to the digits that this recursion is good for."""
    decide = functools.cache(lambda look: rule.decide([look] if look else [], wrong=wrong))
    return round(max(error_chance(decide, p, alpha, rule.schedule.allowance) for p in rates) / alpha, 9)


def around(thresholds):
    return [p - gap * (1 - p) for p in thresholds for gap in (0, 1e-9, 0.003, 0.1, -0.003)]


@pytest.mark.parametrize(
    ("n", "alpha", "asked"),
    [
        (10, 0.001, (0.0,)),
        (100, 0.001, (0.5, 1.4)),
        (300, 0.5, (0.1, 2.0)),
        (1000, 0.05, (0.5, 1.0, 1.01, 2.5)),
        (5000, 1e-6, (1.0, 2.7)),
        (1000, 0.001, tuple(np.linspace(0, 2.4, 9))),
    ],
)
def test_given_radii_never_err_more_than_alpha(n, alpha, asked):
    rule = rule_for(n, alpha, radii=asked)
    assert 0.7 < worst(rule, around(stats.norm.cdf([0, *asked])), alpha) <= 1


def test_the_default_table_at_full_size():
    rule = rule_for(100_000, 0.001, radii=(1.0, 2.0, 3.0, 3.75))
    for p in stats.norm.cdf([0, 1, 2, 3, 3.75]):
        assert 0.5 < worst(rule, [p], 0.001) <= 1


@pytest.mark.parametrize("exact_seconds", [0.2, 0])
@pytest.mark.parametrize(("n", "alpha"), [(3000, 0.001), (20_000, 0.1)])
def test_the_boundaries_hold_even_if_every_look_is_taken_and_none_gives_up(n, alpha, exact_seconds, monkeypatch):
    monkeypatch.setattr(radii, "_EXACT_SECONDS", exact_seconds)
    schedule = rule_for(n, alpha, radii=(1.0, 2.0, 2.75)).schedule
    for p, boundary in zip(schedule.vote_rates, schedule.most_misses, strict=True):
        waiting, passed = np.ones(1), 0.0
        for more, most in zip(np.diff(schedule.looks, prepend=0), boundary, strict=True):
            waiting = np.convolve(waiting, stats.binom.pmf(np.arange(more + 1), more, 1 - p))[: boundary[-1] + 1]
            passed += waiting[: most + 1].sum()
            waiting[: most + 1] = 0
        assert passed <= alpha
        if p < 0.9:  # where misses are many, little of alpha goes unused
            assert passed > (0.9 if exact_seconds else 0.4) * alpha


def test_many_radii():
    asked = tuple(np.linspace(0, 2.6, 256))
    assert 0.5 < worst(rule_for(3000, 0.001, radii=asked), stats.norm.cdf(asked[::15]), 0.001) <= 1


@pytest.mark.parametrize(
    ("n", "alpha", "tolerance", "noise", "norm"),
    [
        (10, 0.001, None, "gaussian", "l2"),
        (500, 0.3, 0.1, "gaussian", "l2"),
        (2000, 0.001, 0.05, "gaussian", "l2"),
        (2000, 0.01, 0.6, "laplace", "l1"),
        (3000, 0.001, 0.02, "cube", "l1"),
    ],
)
def test_a_tolerance_never_errs_more_than_alpha(n, alpha, tolerance, noise, norm):
    rule = rule_for(n, alpha, tolerance=tolerance, noise=noise, norm=norm)
    # The error peaks at the edges of the bands, and at rates that some count gives as its bound.
    edges = [band.low for band in rule.schedule.bands]
    verdicts = [
        rule.decide([Look(draws, round(share * draws))], wrong=False)
        for draws in rule.schedule.looks
        for share in (0.6, 0.8, 0.95, 0.99, 1)
    ]
    claims = [verdict.p_lower for verdict in verdicts if isinstance(verdict, Verdict) and verdict.certified]
    assert 0.85 < worst(rule, [*around(edges), *claims], alpha) <= 1


def test_the_default_tolerance_at_full_size():
    rule = rule_for(100_000, 0.001)
    rates = [0.5, 0.9, 0.9999, *around([band.low for band in rule.schedule.bands[-2:]])]
    assert 0.85 < worst(rule, rates, 0.001) <= 1


@pytest.mark.parametrize("asked", [None, (0.5,)])
@pytest.mark.parametrize(("n", "alpha"), [(40, 0.01), (100_000, 0.001)])
def test_the_short_look_at_a_wrong_class(n, alpha, asked):
    assert 0.3 < worst(rule_for(n, alpha, radii=asked), around([0.5]), alpha, wrong=True) <= 1


def test_fixed_n():
    assert 0.8 < worst(rule_for(1000, 0.01, stopping="fixed"), np.linspace(0.5, 0.995, 30), 0.01) <= 1


@pytest.mark.parametrize("wrong", [False, True])
@pytest.mark.parametrize("options", [{"stopping": "fixed"}, {"radii": (0.5, 1.0)}, {"tolerance": 0.05}], ids=str)
def test_every_rule_leaves_the_allowance_between_its_claim_and_the_true_rate(options, wrong):
    rule = rule_for(1000, 0.01, allowance=0.03, **options)
    assert 0.3 < worst(rule, around(stats.norm.cdf([0, 0.5, 1]) + 0.03), 0.01, wrong) <= 1


def test_the_recursion_catches_a_rule_that_peeks():
    def peeking(look):
        if look is None:
            return 100
        p_lower = float(lower_bound(votes=look.votes, draws=look.draws, alpha=0.01))
        done = p_lower > 0.5 or look.draws == 1000
        return Verdict(p_lower > 0.5, p_lower, 0.0, "tolerance") if done else look.draws + 100

    assert error_chance(peeking, 0.5, 0.01) > 0.03


def test_the_check_of_a_schedule_accepts_every_rule_that_is_made():
    rng = np.random.default_rng(0)
    for _ in range(60):
        n, alpha = int(10 ** rng.uniform(2.3, 7)), 10 ** rng.uniform(-9, -0.4)
        reach = stats.norm.ppf(alpha ** (1 / n) - 1e-7)
        options = [
            {"radii": tuple(rng.uniform(0, 0.99 * reach, rng.integers(1, 5)))},
            {"tolerance": rng.uniform(0.005, 0.5)},
        ]
        rule = rule_for(n, alpha, allowance=1e-7, **options[rng.integers(2)])
        assert list(Claims(rule.schedule, make_noise("gaussian", sigma=1, dimension=16), "l2", alpha).faults()) == []


def test_the_chance_of_passing_is_that_of_every_path():
    rng = np.random.default_rng(1)
    paths = (np.arange(2**14)[:, None] >> np.arange(14)) & 1
    for _ in range(40):
        looks, p = [*sorted(rng.choice(np.arange(1, 14), 3, replace=False).tolist()), 14], rng.uniform(0.5, 0.95)
        boundary = [int(rng.integers(-1, draws // 2 + 1)) for draws in looks]
        passes = (paths.cumsum(1)[:, np.array(looks) - 1] <= boundary).any(1)
        truth = (p ** (14 - paths.sum(1)) * (1 - p) ** paths.sum(1))[passes].sum()
        assert chance_of_passing(looks, boundary, p=p, alpha=1e-6) == pytest.approx(truth, abs=1e-9)
