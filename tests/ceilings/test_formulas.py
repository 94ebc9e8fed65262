import json
import math
from pathlib import Path

import mpmath
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from smoothcert import InputError
from smoothcert.engine.sources import NumpySource
from smoothcert.measure.sector import SectorClassifier
from smoothcert.theory.ceilings import CEILINGS, evaluate, hayes_divergence, worst_sector, wu_rx, wu_rx_simple
from smoothcert.theory.noise import make_noise
from smoothcert.theory.noise.radial import cosine_within

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "values.json").read_text())
FAMILIES = [("gaussian", None), ("laplace", None), ("cube", None), ("ball", None), ("spherical", 1), ("spherical", 6)]
DIMENSIONS = [2, 3, 10, 64, 65, 784, 150528, 10**7]
RATES = np.concatenate([0.5 + np.geomspace(1e-12, 0.2, 60), 1 - np.geomspace(0.29, 1e-12, 90)])


def ceilings(noise, p, order=2):
    return {name: evaluate(formula, p=p, noise=noise, order=order).values for name, formula in CEILINGS.items()}


@pytest.mark.parametrize("case", REFERENCE["gaussian_ceiling_l2"], ids=lambda case: f"{case['p']}-{case['dimension']}")
def test_ceilings_match_the_reference(case):
    noise = make_noise("gaussian", sigma=0.5, dimension=case["dimension"])
    for name, formula in (CEILINGS | {"hayes_divergence": hayes_divergence}).items():
        assert evaluate(formula, p=case["p"], noise=noise, order=2).values == pytest.approx(0.5 * case[name], rel=1e-7)


def assert_ordered(noise, p, order):
    found = ceilings(noise, p, order)
    assert (noise.radii(p, order) <= found["halfspace"]).all()
    assert (found["halfspace"] <= found["wu"]).all()
    assert not (found["wu"] > found["wu_simple"]).any()
    assert not (found["halfspace"] > found["kumar_iid"]).any()
    assert not (found["halfspace"] > found["kumar_generalized_gaussian"]).any()


@pytest.mark.parametrize(("name", "exponent"), FAMILIES)
@pytest.mark.parametrize("dimension", DIMENSIONS)
def test_ceilings_are_finite_rising_and_in_order(name, exponent, dimension):
    noise = make_noise(name, sigma=1, dimension=dimension, exponent=exponent)
    found = ceilings(noise, RATES)
    assert np.isfinite(found["halfspace"]).all()
    assert np.isfinite(found["wu"]).all()
    assert (np.isfinite(found["wu_simple"]) == (RATES < 1 - 5e-7)).all()
    for values in found.values():
        assert (np.diff(np.log(values[~np.isnan(values)])) > -1e-11).all()  # rounding, where a curve is flat
    for order in (1, 2, math.inf):
        assert_ordered(noise, RATES, order)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    name=st.sampled_from(["gaussian", "laplace", "cube", "ball"]),
    dimension=st.integers(2, 100) | st.integers(2, 10**7),
    order=st.floats(1, 20),
    sigma=st.floats(1e-3, 1e3),
    p=st.floats(0.5, 1, exclude_min=True, exclude_max=True),
)
def test_the_order_holds_anywhere(name, dimension, order, sigma, p):
    assert_ordered(make_noise(name, sigma=sigma, dimension=dimension), p, order)


@pytest.mark.parametrize(("name", "order"), [("gaussian", 2), ("gaussian", math.inf), ("laplace", 1), ("cube", 1)])
def test_the_halfspace_meets_the_tight_certificates(name, order):
    noise = make_noise(name, sigma=1, dimension=3072)
    assert ceilings(noise, RATES, order)["halfspace"] == pytest.approx(noise.radii(RATES, order), rel=1e-9)


def test_other_norms_scale_with_the_dimension():
    gaussian, laplace = (make_noise(name, sigma=1, dimension=10_000) for name in ("gaussian", "laplace"))
    for name, value in ceilings(gaussian, 0.9).items():
        assert ceilings(gaussian, 0.9, math.inf)[name] == pytest.approx(value / 100)
        assert ceilings(gaussian, 0.9, 4)[name] == pytest.approx(value / 10)
    assert ceilings(gaussian, 0.9, 1)["wu"] == ceilings(gaussian, 0.9)["wu"]
    # The sector's direction is unknown for Laplace noise, so its worst norm counts.
    assert ceilings(laplace, 0.9, math.inf)["wu"] == ceilings(laplace, 0.9)["wu"]
    assert ceilings(laplace, 0.9, 1)["wu"] == pytest.approx(100 * ceilings(laplace, 0.9)["wu"])


def test_proposition_4_holds_on_its_whole_range():
    masses = np.geomspace(1e-6, 1, 13)
    for dimension in np.unique(np.geomspace(2, 1e9, 1500).round()):
        cosines = cosine_within(1 - masses, masses, dimension)
        assert (np.diff(cosines) < 0).all()
        assert cosines[0] < 5 / math.sqrt(dimension)
    assert cosines[0] * math.sqrt(dimension) == pytest.approx(stats.norm.isf(5e-7))


@pytest.mark.parametrize("dimension", [2, 784, 10**7])
@pytest.mark.parametrize("p", [0.5001, 0.9, 1 - 1e-7, 1 - 1e-12])
def test_the_sector_has_its_vote_rate_in_50_digits(dimension, p):
    sector = worst_sector(p=p, noise=make_noise("gaussian", sigma=1, dimension=dimension))
    with mpmath.workdps(50):
        shape, level = mpmath.mpf(dimension) / 2, mpmath.mpf(sector.radius) ** 2 / 2
        panels = level + (mpmath.sqrt(shape) + 3) * np.array([0, 1, 3, 9, 40])
        outside = mpmath.quad(lambda u: mpmath.exp((shape - 1) * mpmath.log(u) - u - mpmath.loggamma(shape)), panels)
        cap = (1 - mpmath.betainc(0.5, shape - 0.5, 0, mpmath.mpf(sector.cosine) ** 2, regularized=True)) / 2
        assert float(outside + (1 - outside) * cap) == pytest.approx(1 - p, rel=1e-9, abs=1e-8 * (dimension == 2))


@pytest.mark.parametrize("dimension", [2, 5, 64, 65, 300])
def test_diagonal_quantiles_against_exact_sums(dimension):
    def cube_tail(x):
        edge = mpmath.mpf(dimension) / 2 - x * mpmath.sqrt(mpmath.mpf(dimension) / 12)
        terms = ((-1) ** j * math.comb(dimension, j) * (edge - j) ** dimension for j in range(math.ceil(edge)))
        return mpmath.fsum(terms) / math.factorial(dimension)

    def laplace_tail(x):
        j = np.arange(dimension)
        return stats.nbinom.pmf(j, dimension, 0.5) @ special.gammaincc(dimension - j, x * math.sqrt(2 * dimension))

    rates = np.array([0.5001, 0.6, 0.97, 1 - 1e-6, 1 - 1e-14])
    for name, tail in (("cube", cube_tail), ("laplace", laplace_tail)):
        quantiles = make_noise(name, sigma=1, dimension=dimension).diagonal_quantile(rates)
        with mpmath.workdps(200):
            assert all(
                tail(x) <= 1 - p < tail(x * (1 - 1e-3 * (p < 0.6) - 1e-6))
                for p, x in zip(rates, quantiles, strict=True)
            )


def test_the_sampled_ceiling_and_its_simple_form():
    noise = make_noise("gaussian", sigma=1, dimension=3)
    # In three dimensions a direction's coordinate is uniform, so c(ε) = 1 - ε.
    assert wu_rx(r_x=10, p_inside=0.9, noise=noise, order=2) == pytest.approx(8)
    assert wu_rx(r_x=10, p_inside=1, noise=noise, order=math.inf) == pytest.approx(10 / math.sqrt(3))
    assert wu_rx_simple(r_x=10, p_inside=0.9, noise=noise, order=2) == pytest.approx(50 / math.sqrt(3))
    assert wu_rx_simple(r_x=10, p_inside=1 - 1e-7, noise=noise, order=2) is None


@pytest.mark.parametrize(("name", "exponent"), [("gaussian", None), ("ball", None), ("spherical", 1)])
@pytest.mark.parametrize(("dimension", "p"), [(3, 0.7), (48, 0.9), (784, 0.99)])
def test_the_sector_classifier_has_rate_p_and_loses_its_majority_at_the_ceiling(name, exponent, dimension, p):
    noise, rows = make_noise(name, sigma=0.25, dimension=dimension, exponent=exponent), 20_000
    centre = torch.linspace(0, 1, dimension)
    model = SectorClassifier(worst_sector(p=p, noise=noise), centre)
    z = torch.from_numpy(noise.sample(NumpySource(np.random.SeedSequence(5)), rows))

    def votes(x):
        return int(model(x + z).argmax(1).sum())

    assert stats.binomtest(votes(centre), rows, p).pvalue > 1e-3
    assert stats.binomtest(votes(centre + model.shift), rows, 0.5, alternative="greater").pvalue > 1e-3
    for order in (2, math.inf):
        assert float(model.shift.norm(order)) == pytest.approx(ceilings(noise, p, order)["wu"], rel=1e-5)
    within = noise.radius(p, "l2") * 0.9 * model.direction
    assert votes(centre + within) > rows / 2


def test_the_sector_needs_spherical_noise_and_a_majority():
    with pytest.raises(InputError, match="spherical"):
        worst_sector(p=0.9, noise=make_noise("cube", sigma=1, dimension=9))
    with pytest.raises(InputError, match=r"above 0\.5"):
        worst_sector(p=0.5, noise=make_noise("ball", sigma=1, dimension=9))
