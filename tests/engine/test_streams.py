import math
from itertools import pairwise

import numpy as np
import pytest
import torch
from scipy import stats

from smoothcert.engine.sources import NumpySource
from smoothcert.engine.streams import Phase, Streams, source_for
from smoothcert.theory.noise import make_noise

FAMILIES = [("gaussian", None), ("laplace", None), ("cube", None), ("ball", None), ("spherical", 0.7)]


def numbers(array):
    return torch.as_tensor(array).double().cpu().numpy()


def noisy(streams, key, start, rows, x=0.0):
    out = torch.empty(rows, streams.noise.dimension, device=streams.device)
    streams.add(torch.full_like(out[0], x), key, start, out=out)
    return out


@pytest.mark.parametrize(
    ("name", "law"), [("normal", stats.norm()), ("laplace", stats.laplace()), ("uniform", stats.uniform(-1, 2))]
)
def test_variates_have_their_law_and_are_independent(device, name, law):
    z = numbers(getattr(source_for(device, 1), name)(200_001, 2)).T
    assert stats.kstest(z.ravel(), law.cdf).pvalue > 1e-3
    # The two columns hold the two halves of each Box-Muller pair.
    for pair in (z, np.abs(z), (z[0, 1:], z[0, :-1])):
        assert stats.pearsonr(*pair).pvalue > 1e-3


@pytest.mark.parametrize("shape", [0.3, 4, 3e6])
def test_gamma_variates_have_their_law(device, shape):
    assert stats.kstest(numbers(source_for(device, 2).gamma(shape, 50_000))[:, 0], stats.gamma(shape).cdf).pvalue > 1e-3


def test_the_far_tail_has_its_due_share():
    """The length of a pair passes 5 with probability exp(-12.5)."""
    source = NumpySource(np.random.SeedSequence(3))
    far = sum(int(((source.normal(2**19, 2) ** 2).sum(1) > 25).sum()) for _ in range(48))
    assert stats.binomtest(far, 48 * 2**19, math.exp(-12.5)).pvalue > 1e-3


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_the_gpu_reaches_past_the_end_of_float32_normals():
    source, rounds, size = source_for(torch.device("cuda"), 5), 1500, 2**28
    extremes = [source.normal(1, size).aminmax() for _ in range(rounds)]
    far = int(sum((low < -6.77).int() + (high > 6.77).int() for low, high in extremes))
    assert far > 0
    assert stats.binomtest(far, rounds * size, 2 * stats.norm.sf(6.77)).pvalue > 1e-3


@pytest.mark.parametrize(("name", "exponent"), FAMILIES)
def test_a_draw_is_the_same_however_the_stream_is_cut(device, name, exponent):
    streams = Streams(make_noise(name, sigma=0.5, dimension=3001, exponent=exponent), 7, device)
    total = 3 * streams.block + 5
    whole = noisy(streams, (Phase.ESTIMATE, 4), 0, total)
    cuts = [0, *sorted(np.random.default_rng(0).choice(np.arange(1, total), 6, replace=False).tolist()), total]
    pieces = [noisy(streams, (Phase.ESTIMATE, 4), a, b - a) for a, b in pairwise(cuts)]
    assert torch.equal(whole, torch.cat(pieces))
    assert len(torch.unique(whole[:, :4], dim=0)) == total
    assert whole.std().item() == pytest.approx(0.5, rel=0.02)


def test_seeds_inputs_and_phases_never_share_noise(device):
    noise = make_noise("gaussian", sigma=1, dimension=50)
    keys = [(1, Phase.SELECT, 0), (1, Phase.ESTIMATE, 0), (1, Phase.SELECT, 1), (1 + 2**32, Phase.SELECT, 0)]
    draws = torch.stack([noisy(Streams(noise, seed, device), key, 0, 200).ravel() for seed, *key in keys])
    assert (torch.corrcoef(draws).cpu() - torch.eye(4)).abs().max() < 0.04


def test_noise_is_not_clipped(device):
    out = noisy(Streams(make_noise("gaussian", sigma=0.25, dimension=100), 0, device), (Phase.SELECT, 0), 0, 100, x=1.0)
    assert (out > 1).float().mean().item() == pytest.approx(0.5, abs=0.02)
