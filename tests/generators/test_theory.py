import json
from pathlib import Path

import numpy as np
import pytest
from pydantic import ValidationError
from scipy import integrate, stats

from smoothcert.errors import InputError
from smoothcert.results.bounds import generator_bounds
from smoothcert.schemas.generator_query import GeneratorQuery
from smoothcert.theory import generator as theory
from smoothcert.theory.generator_moduli import Lipschitz, TabulatedModulus, concave_majorant
from smoothcert.theory.generator_quantiles import (
    best_bound,
    latent_grid,
    quantile_lower_bound,
    quantile_upper_bound,
    samples_needed,
    share_upper_bounds,
)
from smoothcert.theory.generator_witness import CANDIDATES, candidate_looks, fewest_draws, input_looks, proven_class

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "values.json").read_text())["generator"]


def ask(**fields):
    return generator_bounds(GeneratorQuery(**fields))


@pytest.mark.parametrize("case", REFERENCE, ids=lambda case: str(len(case["class_probabilities"])))
def test_reference_values(case):
    shares = case["class_probabilities"]
    for radius, expected in case["fooled_within"].items():
        answer = ask(class_probabilities=shares, latent_radius=float(radius))
        assert answer.fooled_within == pytest.approx(expected, rel=1e-8)
    for quantile, expected in case["latent_quantile"].items():
        answer = ask(class_probabilities=shares, quantile=float(quantile))
        assert answer.latent_quantile == pytest.approx(expected, rel=1e-8)
    assert answer.latent_mean == pytest.approx(case["latent_mean"], rel=1e-8)


@pytest.mark.parametrize("threshold", [0.0, 0.8])
def test_two_half_spaces_meet_theorem_1_with_equality(threshold):
    z = np.random.default_rng(0).normal(size=400_000)
    distance, shares = np.abs(z - threshold), [stats.norm.cdf(threshold), stats.norm.sf(threshold)]
    for radius in (0.1, 0.5, 2):
        exact = stats.norm.cdf(threshold + radius) - stats.norm.cdf(threshold - radius)
        assert theory.fooled_within(shares=shares, latent_radius=radius) == pytest.approx(exact, abs=1e-12)
        assert (distance <= radius).mean() == pytest.approx(exact, abs=0.003)
    assert theory.latent_mean(shares=shares) == pytest.approx(distance.mean(), abs=0.003)


def test_a_ten_class_argmax_lies_under_the_bounds_and_over_the_misprint():
    top = np.sort(np.random.default_rng(0).normal(size=(200_000, 10)))[:, -2:]
    distance, answer = (top[:, 1] - top[:, 0]) / np.sqrt(2), ask(classes=10, latent_radius=1, latent_dimension=100)
    assert distance.mean() == pytest.approx(0.379, abs=0.003)
    assert distance.mean() < answer.latent_mean < answer.latent_mean_equal_classes
    assert np.quantile(distance, 0.25) < answer.latent_quantile == pytest.approx(0.158, abs=5e-4)
    assert answer.latent_quantile_normalized == pytest.approx(0.016, abs=5e-4)
    assert (distance <= 1).mean() > answer.fooled_within > answer.fooled_within_equal_classes


@pytest.mark.parametrize(("dimension", "radius"), [(1, 0.3), (5, 0.05), (50, 0.01)])
def test_the_checkerboard(dimension, radius):
    z = np.random.default_rng(0).normal(size=(50_000, dimension))
    fooled = (np.abs(z - np.round(z)).min(1) <= radius).mean()
    bound = ask(classes=2, latent_radius=radius, latent_dimension=dimension).checkerboard_fooled_within
    assert bound == pytest.approx(1 - (1 - radius) ** dimension)
    assert bound < fooled == pytest.approx(1 - (1 - 2 * radius) ** dimension, abs=0.01)


@pytest.mark.parametrize("seed", range(20))
def test_looser_forms_and_larger_shares_never_claim_more(seed):
    random = np.random.default_rng(seed)
    classes, radius = int(random.integers(5, 2000)), 1 + 4 * random.random()
    equal = ask(classes=classes, latent_radius=radius, disagreement=0.1)
    assert equal.fooled_within >= equal.fooled_within_equal_classes >= equal.fooled_within_balanced
    assert equal.both_fooled_within == pytest.approx(max(equal.fooled_within_balanced - 0.2, 0))
    assert equal.latent_mean <= equal.latent_mean_equal_classes
    shares, quantile = random.dirichlet(np.ones(6)), random.uniform(0.01, 0.99)
    found = theory.latent_quantile(shares=shares, quantile=quantile)
    assert 1 - quantile - 1e-9 < theory.far(shares=shares, latent_radius=found) <= 1 - quantile
    assert theory.latent_quantile(shares=shares + 0.01, quantile=quantile) > found
    area = integrate.quad(lambda s: theory.far(shares=shares, latent_radius=s), 0.3, 20)[0]
    assert theory.latent_mean(shares=shares, beyond=0.3) == pytest.approx(area)


@pytest.mark.parametrize(
    ("fields", "figure", "reason"),
    [
        ({"class_probabilities": [0.7, 0.3], "latent_radius": 2}, "fooled_within_balanced", "at most 1/2"),
        ({"classes": 4, "latent_radius": 2}, "fooled_within_equal_classes", "at least 5"),
        ({"class_probabilities": [0.3] + [0.14] * 5, "latent_radius": 2}, "fooled_within_equal_classes", "equal"),
        ({"classes": 10, "latent_radius": 0.9}, "fooled_within_equal_classes", "at least 1"),
        ({"classes": 3, "latent_radius": 2, "disagreement": 0.2}, "both_fooled_within", "at most 1/2"),
        ({"class_probabilities": [1, 0]}, "latent_quantile", "unbounded"),
        ({"class_probabilities": [1, 0], "lipschitz": 1}, "image_mean", "unbounded"),
        ({"classes": 2}, "image_quantile", "lipschitz or modulus"),
    ],
)
def test_a_bound_whose_conditions_fail_is_null_with_the_reason(fields, figure, reason):
    answer = ask(**fields)
    assert getattr(answer, figure) is None
    assert reason in answer.reasons[figure]
    assert {name for name, value in answer if value is None} == set(answer.reasons)


def entries(*pairs):
    return [{"latent_radius": latent, "radius": image} for latent, image in pairs]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"class_probabilities": [0.5, 0.4]}, "sum to 0.9"),
        ({"class_probabilities": [0.5, 0.5], "classes": 2}, "not both"),
        ({"latent_radius": 1}, "Give class_probabilities"),
        ({"classes": 2, "radius": 1}, "needs lipschitz or modulus"),
        ({"classes": 2, "radius": 1, "latent_radius": 1, "lipschitz": 1}, "not both"),
        ({"classes": 2, "lipschitz": 1, "modulus": entries((1, 1))}, "not both"),
        ({"classes": 2, "modulus": entries((1, 2), (2, 1))}, "never falls"),
    ],
)
def test_bad_queries_name_the_cause(fields, message):
    with pytest.raises((InputError, ValidationError), match=message):
        ask(**fields)


def test_rounded_shares_and_empty_classes_give_the_clean_answer():
    clean = ask(classes=3, latent_radius=0.5)
    for shares in ([0.3333] * 3, [1 / 3, 0, 1 / 3, 1 / 3]):
        answer = ask(class_probabilities=shares, latent_radius=0.5)
        assert (answer.fooled_within, answer.latent_mean) == pytest.approx((clean.fooled_within, clean.latent_mean))


def test_a_lipschitz_constant_scales_every_distance():
    latent, image = ask(classes=10, latent_radius=0.5), ask(classes=10, radius=2, lipschitz=4, wasserstein=0.5)
    assert image.fooled_within == latent.fooled_within
    assert image.image_quantile == pytest.approx(4 * latent.latent_quantile)
    assert image.image_mean == pytest.approx(4 * latent.latent_mean + 0.5)


@pytest.mark.parametrize("seed", range(10))
def test_a_table_is_never_below_the_modulus_it_samples(seed):
    random = np.random.default_rng(seed)
    table = TabulatedModulus.of((s, np.sqrt(s)) for s in random.uniform(0.01, 2, size=1 + seed))
    for value in random.uniform(0, 5, size=50):
        assert table.radius(value) >= np.sqrt(value)
        assert np.sqrt(table.latent_radius(value)) <= value
    two_half_spaces = np.abs(random.normal(size=20_000))
    assert table.mean([0.5, 0.5]) >= 0.99 * np.mean([table.radius(s) for s in two_half_spaces])


def test_a_fine_table_gives_the_lipschitz_bound():
    table = TabulatedModulus.of((s, 3 * s) for s in np.linspace(0.005, 4, 800))
    assert 1 <= table.mean([0.1] * 10) / Lipschitz(3).mean([0.1] * 10) < 1.01


def test_the_concave_majorant():
    points = {"latent_radii": [1, 2, 3], "radii": [2, 2, 4]}
    assert [concave_majorant(**points, at=at) for at in (0.5, 1, 2, 3, 6)] == [1, 2, 3, 4, 8]


def test_quantile_and_share_bounds_cover_the_truth():
    random = np.random.default_rng(0)
    samples = random.random((2000, 40))
    too_low = np.mean([quantile_upper_bound(row, quantile=0.7, alpha=0.1) < 0.7 for row in samples])
    too_high = np.mean([quantile_lower_bound(row, quantile=0.7, alpha=0.1) > 0.7 for row in samples])
    assert 0.03 < too_low < 0.11
    assert 0.03 < too_high < 0.11
    assert quantile_upper_bound(samples[0], quantile=0.99, alpha=0.1) == np.inf
    shares = np.array([0.1, 0.2, 0.3, 0.4])
    counts = random.multinomial(200, shares, size=2000)
    assert 0.03 < np.mean([(share_upper_bounds(row, alpha=0.1) < shares).any() for row in counts]) < 0.11


@pytest.mark.parametrize("quantile", [0.01, 0.25, 0.75, 0.95])
def test_the_samples_that_are_asked_for_are_enough(quantile):
    shares, alpha = [0.2] * 5, 0.002
    samples = samples_needed(quantile=quantile, alpha=alpha)
    radii = latent_grid(shares=shares, quantiles=[quantile], samples=samples, alpha=alpha)
    suprema = np.tile(2 * np.array(radii), (samples, 1))
    bound = best_bound(shares=shares, latent_radii=radii, suprema=suprema, quantile=quantile, alpha=alpha)
    assert bound.radius == 2 * min(radii)
    assert bound.kappa + theory.far(shares=shares, latent_radius=bound.latent_radius) == pytest.approx(1 - quantile)


def test_all_of_a_smoothed_witness_tests_together_stay_within_alpha():
    alpha, n, total = 0.05, 64, 0.0
    for draws in [*input_looks(n), *candidate_looks(n) * CANDIDATES]:
        proven = [proven_class(np.array([k, draws - k]), alpha=alpha) is not None for k in range(draws + 1)]
        total += stats.binom.pmf(np.flatnonzero(proven), draws, 0.5).sum()
    assert alpha / 10 < total <= alpha
    least = fewest_draws(alpha=alpha)
    assert [proven_class(np.array([0, votes]), alpha=alpha) for votes in (least - 1, least)] == [None, 1]
