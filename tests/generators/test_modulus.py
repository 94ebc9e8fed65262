import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

from smoothcert.datasets.arrays import from_arrays
from smoothcert.engine.rewrites.differentiable import for_gradients
from smoothcert.engine.rewrites.upsampling import Upsample
from smoothcert.errors import InputError
from smoothcert.jobs.searching import generator_for
from tests.support.toys import Apply, as_generator, curved_generator, image_classifier, linear, run
from tests.support.turns import run_in_shortest_turns

HALVES = linear([[1.0, 0, 0], [-1.0, 0, 0]])
TWICE = as_generator(linear(2 * np.eye(3)))


@pytest.mark.parametrize(("outputs", "latent"), [(300, 100), (20, 5), (3, 40), (6, 1)])
def test_a_linear_generators_modulus_is_its_largest_singular_value(outputs, latent):
    weight = np.random.default_rng(0).normal(size=(outputs, latent))
    outcome = run("modulus", generator=linear(weight), latent_radii=[0.5, 0.01, 3], samples=10)
    truth = np.linalg.norm(weight, 2) * np.array([0.01, 0.5, 3])
    ratios = np.array([row.suprema for row in outcome.rows]) / truth
    assert 0.995 < ratios.min() <= ratios.max() < 1.0001
    assert [point.converged for point in outcome.result.curve] == [1, 1, 1]


def test_in_linf_it_is_the_longest_row():
    weight = np.random.default_rng(0).normal(size=(200, 30))
    (point,) = run("modulus", generator=linear(weight), latent_radii=[0.5], samples=4, norm="linf").result.curve
    assert point.mean == pytest.approx(0.5 * np.linalg.norm(weight, axis=1).max(), rel=1e-4)


@pytest.mark.parametrize(("norm", "order"), [("l1", 1), ("l2", 2), ("linf", np.inf)])
def test_a_curved_generators_suprema_match_a_sweep_of_the_circle(norm, order):
    network = curved_generator(latent=2)
    rows = run("modulus", generator=network, latent_radii=[0.4], samples=12, norm=norm).rows
    generator, angles = generator_for(network, torch.device("cpu")), torch.linspace(0, 2 * torch.pi, 2000)
    circle = 0.4 * torch.stack([angles.cos(), angles.sin()], 1)
    for row, z in zip(rows, generator.latents(0, range(12)), strict=True):
        moved = (generator.forms.plain(z + circle) - generator.forms.plain(z[None])).flatten(1)
        assert 0.97 < row.suprema[0] / float(moved.norm(p=order, dim=1).max()) < 1.001


def test_intervals_hold_their_quantiles_and_are_null_for_few_samples():
    (point,) = run("modulus", generator=curved_generator(), latent_radii=[0.5], samples=20).result.curve
    assert point.quantile_intervals["0.5"].lower < point.quantiles["0.5"] < point.quantile_intervals["0.5"].upper
    assert point.quantile_intervals["0.9"].upper is None


def test_a_search_cut_short_says_so():
    weight = np.random.default_rng(0).normal(size=(300, 100))
    result = run("modulus", generator=linear(weight), latent_radii=[1], samples=4, steps=10).result
    assert result.curve[0].converged == 0
    assert "Raise steps" in " ".join(result.notes)


def test_algorithm_1_is_tight_for_two_half_spaces():
    result = run("generator_bound", generator=TWICE, classes=2, samples=200, steps=10, quantile=0.1).result
    assert [each.quantile for each in result.quantiles] == [0.1, 0.25, 0.5, 0.75]
    for each in result.quantiles:
        latent = stats.norm.ppf(0.5 + each.quantile / 2)
        assert each.latent_estimate == pytest.approx(latent)
        assert 2 * latent < each.plain_estimate <= each.estimate < 2 * stats.norm.ppf(0.53 + each.quantile / 2)
        assert each.estimate_normalized == pytest.approx(each.estimate / result.mean_image_norm)
    assert result.mean.estimate == pytest.approx(2 * np.sqrt(2 / np.pi), rel=1e-4)
    assert result.mean.modulus == "assumed"


def test_shares_come_from_the_model_and_the_wasserstein_term_from_the_data():
    model = linear([[1.0, 0, 0], [0, 0, 0]], [-2.0, 0])
    real = 2 * np.random.default_rng(0).normal(size=(300, 3)).astype(np.float32) + np.float32([0, 10, 0])
    result = run("generator_bound", generator=TWICE, model=model, dataset=real, steps=10, lipschitz=2).result
    truth = stats.norm.cdf([-1, 1])
    assert result.class_probabilities == pytest.approx(truth, abs=0.01)
    assert (np.array(result.class_upper_bounds) > np.maximum(truth, result.class_probabilities)).all()
    assert result.mean.wasserstein_estimate == pytest.approx(10, abs=0.5)
    assert result.mean.estimate == pytest.approx(2 * result.mean.latent_estimate + result.mean.wasserstein_estimate)


def test_a_given_modulus_that_the_search_refutes_gives_no_bound():
    mean = run("generator_bound", generator=TWICE, classes=2, samples=40, steps=10, lipschitz=1.5).result.mean
    assert mean.estimate is None
    assert "too low" in mean.reason


def test_chosen_radii_do_not_lower_the_bound_on_the_mean():
    fields = {"generator": curved_generator(), "classes": 10, "samples": 40, "steps": 20}
    chosen, free = run("generator_bound", latent_radii=[5], **fields), run("generator_bound", **fields)
    assert chosen.result.quantiles[0].latent_radius == 5
    assert chosen.result.mean.estimate == pytest.approx(free.result.mean.estimate, rel=0.03)


def test_rows_do_not_depend_on_turns():
    images = from_arrays(np.random.default_rng(0).random((20, 1, 4, 4), np.float32))
    things = {"generator": curved_generator(), "model": image_classifier(), "dataset": images}
    fields = {"samples": 26, "steps": 12, "class_samples": 1500, "norm": "linf", "latent_radii": [1.5, 3]}
    whole = run("generator_bound", **things, **fields)
    request = {"kind": "generator_bound", "seed": 0, **fields, **{name: name for name in things}}
    result, rows, turns = run_in_shortest_turns(request, things)
    assert turns > 15
    assert (rows, result.quantiles, result.mean) == (whole.rows, whole.result.quantiles, whole.result.mean)


def after_linear(function):
    return as_generator(nn.Sequential(linear(np.eye(3)), Apply(function)))


@pytest.mark.parametrize(
    ("kind", "fields", "message"),
    [
        ("modulus", {"samples": 20, "quantiles": [0.99]}, "at least 368"),
        ("modulus", {"samples": 5, "confidence": 0.99}, "samples must be at least"),
        ("modulus", {"generator": after_linear(torch.round)}, "none pass through the generator"),
        ("modulus", {"generator": after_linear(torch.detach)}, "none pass through the generator"),
        ("modulus", {"generator": after_linear(lambda x: x + torch.randn_like(x))}, "same on every call"),
        ("modulus", {"generator": after_linear(lambda x: (x + 4).log()), "latent_radii": [9]}, "NaN"),
        ("generator_bound", {}, "exactly one of"),
        ("generator_bound", {"classes": 2, "model": HALVES}, "exactly one of"),
        ("generator_bound", {"class_probabilities": [0.6, 0.6]}, "sum to 1.2"),
        ("generator_bound", {"class_probabilities": [1, 0]}, "One class has all"),
        ("generator_bound", {"classes": 2, "samples": 10}, "at least 30"),
        ("generator_bound", {"classes": 2, "latent_radii": [0.01]}, "No latent radius is large enough"),
        ("generator_bound", {"model": image_classifier()}, "does not fit the classifier"),
        ("generator_bound", {"model": linear(np.zeros((2, 3)), [1.0, 0])}, "in class 0"),
        ("generator_bound", {"classes": 2, "dataset": np.zeros((9, 5), np.float32)}, r"have shape \(5,\)"),
    ],
)
def test_bad_set_ups_are_refused_with_the_cause(kind, fields, message):
    with pytest.raises(InputError, match=message):
        run(kind, **{"generator": TWICE, **fields})


@pytest.mark.parametrize("seed", range(25))
def test_the_faster_upsampling_has_the_same_values_and_gradients(seed):
    random = np.random.default_rng(seed)
    torch.manual_seed(seed)
    size, stride, outputs = (int(random.integers(1, most)) for most in (6, 4, 11))
    layer = nn.ConvTranspose2d(3, outputs, size, stride, int(random.integers((size + 1) // 2)), bias=seed % 2 == 0)
    tuned = for_gradients(nn.Sequential(layer), torch.device("cpu"))
    assert any(isinstance(part, Upsample) for part in tuned.modules())
    for shape in ((1, 1), (4, 5)):
        x = torch.randn(2, 3, *shape, requires_grad=True)
        torch.testing.assert_close(tuned(x), layer(x))
        torch.testing.assert_close(*(torch.autograd.grad(form(x).square().sum(), x)[0] for form in (tuned, layer)))
