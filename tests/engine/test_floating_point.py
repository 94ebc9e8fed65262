"""Certificates hold for models that look at the last bits of their input."""

import math
from fractions import Fraction
from types import SimpleNamespace
from unittest.mock import Mock

import mpmath
import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

import smoothcert
from smoothcert.engine.noisy import Subspace
from smoothcert.engine.sources import ARCS, CudaSource, NumpySource
from smoothcert.engine.streams import Phase, Streams, source_for
from smoothcert.theory.noise import make_noise
from smoothcert.theory.noise.grid import CELL_ERROR, grid_step, rounding_allowance

FAMILIES = [("gaussian", None), ("laplace", None), ("cube", None), ("ball", None), ("spherical", 0.7)]
UNIT = 2.0**-53


class LatticeReader(nn.Module):
    """Class 1 where every value could be a float32 sum of `anchor` and something."""

    def __init__(self, anchor):
        super().__init__()
        self.anchor = anchor

    def forward(self, x):
        fits = ((x - self.anchor) + self.anchor == x).all(1, keepdim=True).float()
        return torch.cat([1 - fits, fits], 1)


@pytest.mark.parametrize(("name", "exponent"), FAMILIES)
def test_two_near_inputs_get_one_class_from_a_model_that_reads_the_lattice(device, name, exponent):
    x = torch.stack([torch.full((300,), 0.8), torch.full((300,), 0.8)])
    x[1] -= 1e-4
    options = {"sigma": 1, "noise": name, "exponent": exponent, "n": 300, "seed": 0, "device": device}
    for job in (smoothcert.certify, smoothcert.predict):
        first, second = job(LatticeReader(x[0]), x, **options).rows
        assert first.prediction == second.prediction is not None


@pytest.mark.parametrize(("name", "exponent"), FAMILIES)
def test_the_model_sees_the_exact_sum_rounded_to_the_grid(device, name, exponent):
    """The truth is rational arithmetic. The inputs include tiny ones, -0, and one whose cells float32 cannot hold."""
    x = torch.tensor([0.0, -0.0, -1e-30, 1e-9, 0.3, 209 / 255, -77.7, 131071.3], device=device)
    noise = make_noise(name, sigma=0.3, dimension=len(x), exponent=exponent)
    streams, out = Streams(noise, 5, device), torch.empty(200, len(x), device=device)
    streams.add(x, (Phase.ESTIMATE, 0), 0, out=out)
    draws = noise.sample(source_for(device, 5, Phase.ESTIMATE, 0, 0), streams.block)[:200].tolist()
    step = Fraction(grid_step(noise))
    due = [
        [float(round((Fraction(a) + Fraction(b)) / step) * step) for a, b in zip(x.tolist(), row, strict=True)]
        for row in draws
    ]
    assert out.cpu().numpy().tobytes() == np.array(due, np.float32).tobytes()


def test_the_sign_of_a_zero_says_nothing_of_the_input(device):
    streams = Streams(make_noise("gaussian", sigma=1, dimension=2**14), 0, device)
    out = torch.empty(8, 2**14, device=device)
    streams.add(torch.full_like(out[0], -1e-20), (Phase.ESTIMATE, 0), 0, out=out)
    assert (out == 0).sum() > 100
    assert not out[out == 0].signbit().any()


def test_the_grid_is_a_power_of_two_far_below_sigma():
    rng = np.random.default_rng(0)
    for sigma, dimension in zip(10 ** rng.uniform(-9, 9, 200), 10 ** rng.uniform(0, 8, 200), strict=True):
        step = grid_step(make_noise("gaussian", sigma=sigma, dimension=int(dimension)))
        assert math.frexp(step)[0] == 0.5
        assert sigma / 2**17 < step <= sigma / 256


def source_of(uniforms, bits):
    source = NumpySource(np.random.SeedSequence(0))
    source._generator = SimpleNamespace(random=lambda _: uniforms.copy())
    source._bits = lambda count: bits[:count].copy()
    return source


def test_the_samplers_rounding_is_within_what_the_allowance_assumes():
    """Against 40 digits, on random bits and on the extremes, which also show how far the tail reaches."""
    rng = np.random.default_rng(0)
    uniforms = np.concatenate([[0, UNIT, 1 - UNIT, 1 - UNIT], rng.random(3000), 1 - 2.0 ** -rng.integers(1, 54, 500)])
    bits = np.concatenate([[0, -1, 2**63 - 1, -(2**63)], rng.integers(-(2**63), 2**63, len(uniforms) - 4)])
    pairs, laplace = source_of(uniforms, bits).normal(len(bits), 2), source_of(uniforms, bits).laplace(len(bits), 1)
    worst = 0
    with mpmath.workdps(40):
        for u, word, pair, (one,) in zip(uniforms.tolist(), bits.tolist(), pairs, laplace, strict=True):
            exponential = -mpmath.log(1 - mpmath.mpf(u))
            length, angle = mpmath.sqrt(2 * exponential), (word % ARCS + 0.5 + mpmath.mpf(word) / 2**64) / ARCS
            exact = length * mpmath.expjpi(2 * angle)
            errors = abs(pair[0] - exact.real), abs(pair[1] - exact.imag)
            worst = max(worst, float(max(errors) / (length or 1)))
            assert abs(abs(one) - exponential) <= 2 * UNIT * exponential
    longest = math.sqrt(2 * 53 * math.log(2))
    assert np.hypot(*pairs.T).max() == pytest.approx(longest)
    # Scaling by σ and adding the offset round once each. The lattice of the uniforms adds 15 units.
    assert 2 * longest * (worst + 2 * UNIT) + 15 * UNIT < CELL_ERROR


def test_a_projection_keeps_its_digits_on_a_large_input(device):
    basis = torch.linalg.qr(torch.randn(3000, 4, dtype=torch.float64))[0]
    x = (1e6 * torch.randn(2, 3000)).float()
    x[1] = 0
    found = Subspace(basis.to(device), None).coordinates(x.to(device)).tolist()
    for row, coordinates in zip(x.tolist(), found, strict=True):
        for column, value in zip(basis.T.tolist(), coordinates, strict=True):
            exact = sum(Fraction(a) * Fraction(b) for a, b in zip(row, column, strict=True))
            assert abs(Fraction(value) - exact) <= 1.1 * UNIT * abs(exact)


def test_noise_in_a_subspace_is_on_the_grid_too(device):
    """A first layer that copies two coordinates would hand the lattice on to the layers after it."""
    anchor = torch.full((100,), 0.8)
    first = nn.Linear(400, 100, bias=False)
    first.weight.data = torch.eye(100, 400)
    x = torch.stack([torch.full((400,), 0.8), torch.full((400,), 0.7999)])
    outcome = smoothcert.certify(nn.Sequential(first, LatticeReader(anchor)), x, sigma=1, n=300, seed=0, device=device)
    assert outcome.result.engine.optimisations == ["subspace_noise"]
    assert outcome.rows[0].prediction == outcome.rows[1].prediction is not None


@pytest.mark.parametrize("options", [{"stopping": "fixed"}, {}])
def test_the_allowance_is_taken_off_and_recorded(options):
    model = nn.Linear(64, 2)
    model.weight.data.zero_()
    outcome = smoothcert.certify(model, torch.zeros(1, 64), sigma=0.5, n=1000, seed=0, **options)
    (row,) = outcome.rows
    assert outcome.result.stopping.allowance == 2.0**-23
    assert outcome.result.engine.grid_step == 2.0**-16
    assert row.p_lower == pytest.approx(0.001 ** (1 / 1000) - 2.0**-23, abs=1e-13)
    assert row.radius == outcome.result.largest_radius == pytest.approx(0.5 * stats.norm.ppf(row.p_lower))


def test_the_allowance_costs_the_top_radius_little_at_imagenet_size():
    allowance = rounding_allowance(make_noise("gaussian", sigma=0.25, dimension=3 * 224 * 224))
    assert stats.norm.ppf(0.001 ** (1 / 100_000) - allowance) > 3.8


def test_a_gpu_gets_its_gamma_variates_from_the_cpu(monkeypatch):
    """torch's own on CUDA have the digits of a float32, for which the allowance does not pay."""
    monkeypatch.setattr(torch, "Generator", lambda _: Mock())
    seed = np.random.SeedSequence(4)
    gpu, cpu = CudaSource(seed, torch.device("cpu")), NumpySource(seed)
    for shape in (1.0, 7.5):
        assert gpu.gamma(shape, 9).tolist() == cpu.gamma(shape, 9).tolist()
