import math

import numpy as np
import pytest
import torch
from scipy import special, stats

from smoothcert.engine.sources import NumpySource
from smoothcert.theory.noise import SphericalNoise, make_noise

SIGMA = 0.25
IMAGENET = 150528
FAMILIES = [
    ("gaussian", None),
    ("laplace", None),
    ("cube", None),
    ("ball", None),
    ("spherical", 0.5),
    ("spherical", 2),
    ("spherical", 1000),
]


def draws(noise, rows):
    sample = noise.sample(NumpySource(np.random.SeedSequence(1)), rows)
    assert sample.shape == (rows, noise.dimension)
    assert sample.dtype == np.float64
    return sample.astype(np.float64)


def assert_share(events, p):
    assert stats.binomtest(int(np.sum(events)), len(events), p).pvalue > 1e-4


@pytest.mark.parametrize(("name", "exponent"), FAMILIES)
@pytest.mark.parametrize("dimension", [2, 48])
def test_each_sampler_has_the_sigma_it_claims(name, exponent, dimension):
    z = draws(make_noise(name, sigma=SIGMA, dimension=dimension, exponent=exponent), 2_000_000 // dimension)
    squares = (z**2).mean(1)
    assert abs(squares.mean() - SIGMA**2) < 4 * stats.sem(squares) < 0.02 * SIGMA**2
    assert np.abs(z.mean(0)).max() < 4.5 * SIGMA / math.sqrt(len(z))
    assert abs(np.mean(z[:, 0] * z[:, 1])) < 4 * stats.sem(z[:, 0] * z[:, 1])


@pytest.mark.parametrize(("name", "exponent"), FAMILIES)
@pytest.mark.parametrize("dimension", [2, 7, 80])
def test_projections_and_lengths_have_the_stated_laws(name, exponent, dimension):
    noise = make_noise(name, sigma=SIGMA, dimension=dimension, exponent=exponent)
    z = draws(noise, 60_000)
    rates = np.array([0.6, 0.9, 0.995])
    laws = zip(
        rates, noise.axis_quantile(rates), noise.diagonal_quantile(rates), noise.length_passed(1 - rates), strict=True
    )
    for p, axis, diagonal, length in laws:
        assert_share(z[:, -1] < axis, p)
        assert_share(z.sum(1) / math.sqrt(dimension) < diagonal, p)
        inside = np.linalg.norm(z, axis=1) < length
        if isinstance(noise, SphericalNoise):
            assert_share(inside, p)
        else:
            assert inside.mean() > p


@pytest.mark.parametrize(
    ("name", "exponent", "dimension"),
    [
        ("gaussian", None, IMAGENET),
        ("ball", None, IMAGENET),
        ("ball", None, 2_000_000),
        ("spherical", 0.01, IMAGENET),
        ("spherical", 1000, IMAGENET),
        ("spherical", 0.01, 100),
        ("spherical", 1000, 2),
    ],
)
def test_rounding_keeps_the_law_of_the_length(name, exponent, dimension):
    noise = make_noise(name, sigma=SIGMA, dimension=dimension, exponent=exponent)
    lengths = np.linalg.norm(draws(noise, min(16_000_000 // dimension, 20_000)), axis=1)
    assert 0 < lengths.min() < lengths.max() < noise.longest
    assert stats.kstest([noise.mass_outside(length) for length in lengths], "uniform").pvalue > 1e-3


class FarSource:
    """Ordinary variates, but for the first of one kind, which lies as far out as the test says."""

    def __init__(self, kind, value):
        self.kind, self.value, self.plain = kind, value, NumpySource(np.random.SeedSequence(2))

    def __getattr__(self, kind):
        def draw(*arguments):
            variates = getattr(self.plain, kind)(*arguments)
            if kind == self.kind:
                variates[0, 0] = self.value(arguments[0])
            return variates

        return draw


# 1% of the miss rate that the top radius claims, at the largest n.
UNREACHED = 0.01 * math.log(1000) / 10**8


@pytest.mark.parametrize(
    ("name", "exponent", "kind", "law"),
    [
        ("gaussian", None, "normal", stats.norm),
        ("laplace", None, "laplace", stats.laplace),
        ("cube", None, "uniform", stats.uniform(-1, 2)),
        ("ball", None, "normal", stats.norm),
        ("spherical", 1, "normal", stats.norm),
    ],
)
def test_no_family_shortens_its_source_s_tail_in_a_coordinate(name, exponent, kind, law):
    noise = make_noise(name, sigma=SIGMA, dimension=IMAGENET, exponent=exponent)
    mass = UNREACHED / IMAGENET / 2
    far = noise.sample(FarSource(kind, lambda _: law.isf(mass)), 1)[0, 0]
    assert far == pytest.approx(noise.axis_quantile(np.array(1 - mass)), rel=0.01)


@pytest.mark.parametrize(("exponent", "dimension"), [(0.01, 100), (0.01, IMAGENET), (1, 3072), (1000, IMAGENET)])
def test_spherical_noise_reaches_its_longest_lengths(exponent, dimension):
    noise = make_noise("spherical", sigma=SIGMA, dimension=dimension, exponent=exponent)
    source = FarSource("gamma", lambda shape: 1e-9 if shape == 1 else special.gammainccinv(shape, UNREACHED))
    assert noise.mass_outside(np.linalg.norm(noise.sample(source, 1).astype(np.float64))) < UNREACHED


class TorchSource:
    """The same variates as float64 tensors, as on a GPU."""

    def __init__(self):
        self.plain = NumpySource(np.random.SeedSequence(1))

    def __getattr__(self, kind):
        return lambda *arguments: torch.from_numpy(getattr(self.plain, kind)(*arguments)).double()


@pytest.mark.parametrize(("name", "exponent"), FAMILIES)
def test_tensors_and_arrays_give_the_same_noise(name, exponent):
    noise = make_noise(name, sigma=SIGMA, dimension=20, exponent=exponent)
    np.testing.assert_allclose(noise.sample(TorchSource(), 50).numpy(), draws(noise, 50), rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "exponent"), [("gaussian", None), ("ball", None), ("spherical", 1), ("spherical", 40)]
)
@pytest.mark.parametrize("mass", [1, 0.3, 1e-5, 1e-9])
def test_conditioned_lengths_have_the_conditional_law(name, exponent, mass):
    noise, rng = make_noise(name, sigma=SIGMA, dimension=12, exponent=exponent), np.random.default_rng(3)
    if mass == 1:
        lengths = noise.lengths(rng, 4000)
    else:
        lengths = noise.lengths_outside(rng, 4000, float(noise.length_passed(np.array(mass))))
    assert stats.kstest([noise.mass_outside(length) / mass for length in lengths], "uniform").pvalue > 1e-3


def test_conditioned_lengths_where_the_tail_underflows():
    noise, length = make_noise("gaussian", sigma=1, dimension=3072), 3 * math.sqrt(3072)
    assert noise.mass_outside(length) == 0
    excess = (noise.lengths_outside(np.random.default_rng(4), 4000, length) ** 2 - length**2) / 2
    # So far out, Gamma(1536) falls like an exponential with the slope of its log density.
    assert stats.kstest(excess * (1 - 1535 / (length**2 / 2)), "expon").pvalue > 1e-3
    steep = make_noise("spherical", sigma=1, dimension=3, exponent=1000)
    assert (steep.lengths_outside(np.random.default_rng(4), 10, 100.0) == 100).all()
