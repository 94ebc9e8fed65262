import numpy as np
import pytest
import torch

from smoothcert.jobs.searching import projection_onto
from smoothcert.measure.projection import Projection
from tests.support.toys import curved_generator, distances, linear, run

MATRIX = np.random.default_rng(0).normal(size=(12, 3))
ONTO = torch.from_numpy(MATRIX @ np.linalg.pinv(MATRIX)).float()


def test_a_linear_generator_gives_the_orthogonal_projection_and_its_gradient():
    x, pull = torch.randn(2, 5, 12, generator=torch.Generator().manual_seed(0))
    projected = Projection(linear(MATRIX), 3)(x.requires_grad_())
    torch.testing.assert_close(projected, x @ ONTO, atol=5e-3, rtol=0)
    torch.testing.assert_close(torch.autograd.grad(projected, x, pull)[0], pull @ ONTO, atol=5e-3, rtol=0)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_each_output_depends_on_its_own_input_alone(mode):
    projection = projection_onto(curved_generator(), (1, 4, 4))
    with mode():
        x = torch.rand(20, 1, 4, 4, generator=torch.Generator().manual_seed(0))
        x[3, 0, 0, 0] = torch.nan
        together = projection(x)
        assert torch.equal(projection(x[17:18])[0], together[17])
        assert torch.equal(projection(x.flip(0)).flip(0)[4:], together[4:])
    assert together.flatten(1).isnan().any(1).nonzero().tolist() == [[3]]


def test_theorem_2_the_projecting_classifier_keeps_half_the_in_distribution_distance():
    # Nearly all of this slope points off the range, which makes the plain classifier fragile.
    slope = np.random.default_rng(1).normal(size=12)
    slope = slope - 0.95 * ONTO.numpy() @ slope
    fields = {"model": linear([slope, 0 * slope]), "generator": linear(MATRIX), "samples": 4, "steps": 10}
    plain, projected = run("attack", **fields), run("attack", project=True, **fields)
    in_range = distances(plain, "in_distribution")
    assert (distances(plain) < in_range / 5).all()
    assert distances(projected) == pytest.approx(in_range, rel=0.05)


def test_predict_ignores_what_lies_off_the_range():
    fields = {"model": linear([[1.0, 1], [0, 0]]), "inputs": [[1, -9], [-1, 9]], "sigma": 0.1, "n": 16}
    assert run("predict", **fields).result.predictions == [1, 0]
    assert run("predict", generator=linear([[1.0], [0]]), **fields).result.predictions == [0, 1]
