"""The guarantee end to end, on a classifier whose true distance to the boundary is known."""

import numpy as np
import pytest
import torch
from scipy import stats

import smoothcert

INPUTS, ALPHA = 1000, 0.1


def certify_at(distance, **options):
    """Smoothing leaves a linear classifier as it is, so any radius above `distance` is false."""
    model = torch.nn.Linear(2, 2, bias=False)
    model.weight.data = torch.tensor([[0.6, 0.8], [-0.6, -0.8]])
    x = np.tile(np.float32([0.6, 0.8]) * distance, (INPUTS, 1))
    return smoothcert.certify(model, x, np.zeros(INPUTS, int), sigma=0.5, n=2000, alpha=ALPHA, seed=1, **options)


@pytest.mark.parametrize(
    ("distance", "options"),
    [(0.4999, {"radii": [0.25, 0.5, 0.75]}), (0.5, {"tolerance": 0.05}), (0.0001, {"radii": [0.001]})],
)
def test_false_certificates_are_no_more_common_than_alpha(distance, options):
    outcome = certify_at(distance, **options)
    false = sum(row.prediction == 1 or row.radius > distance for row in outcome.rows)
    assert INPUTS * ALPHA / 3 < false <= stats.binom.ppf(0.999, INPUTS, ALPHA)
    assert outcome.result.draws < 0.8 * INPUTS * 2100
