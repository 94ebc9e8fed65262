"""The preflight looks at the same inputs, and finds the same, however fast the machine is."""

from dataclasses import replace

import numpy as np
import pytest
from torch import nn

import smoothcert
from smoothcert.datasets.arrays import from_arrays
from smoothcert.engine.engine import VotingEngine
from smoothcert.jobs.preflight.sample import sample_of
from smoothcert.models.architectures.catalog import fresh_network
from tests.support import toys


def test_a_slow_machine_finds_what_a_fast_one_does(monkeypatch):
    x, measure, found = np.random.default_rng(0).normal(size=(300, 2)), VotingEngine.measure, []
    for speed in (5.0, 1e7):
        monkeypatch.setattr(
            VotingEngine, "measure", lambda *a, speed=speed: replace(measure(*a), draws_per_second=speed)
        )
        monkeypatch.setattr("smoothcert.jobs.local._remembered", {})
        model = nn.Sequential(toys.linear([[0, 0], [1, 0]]))
        found.append(smoothcert.certify(model, x, x[:, 0] > 0, sigma=1, dry_run=True).result)
    slow, fast = found
    assert slow.estimated_seconds > 1000 * fast.estimated_seconds
    assert (slow.preflight, slow.notes) == (fast.preflight, fast.notes)
    assert slow.preflight.inputs_checked == 256


@pytest.mark.parametrize(
    ("name", "side", "least", "most"), [("cifar_resnet20", 32, 256, 256), ("cifar_resnet110", 32, 100, 140)]
)
def test_the_sample_shrinks_as_the_model_grows(name, side, least, most):
    dataset = from_arrays(np.zeros((300, 3, side, side), "u1"))
    assert least <= len(sample_of(dataset, [fresh_network(name, dataset.shape, 10)], 256)) <= most
