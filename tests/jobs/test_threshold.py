"""The cut of a lone score is stated, shown by the model or the labels, or asked for; and it is recorded."""

from dataclasses import replace

import numpy as np
import pytest
from torch import nn

import smoothcert
from smoothcert.datasets.arrays import from_arrays
from smoothcert.errors import InputError, UnstatedError
from smoothcert.jobs.fitting import fit
from smoothcert.models.architectures.catalog import fresh_network
from smoothcert.models.load import LoadOptions, from_module, load_network
from smoothcert.models.save import to_safetensors
from tests.support import toys
from tests.support.model_zoo import save_onnx, save_pt2

FEW = np.array([[2, 0]] * 6 + [[0.3, 0], [-0.3, 0]], "f4")
MANY = np.random.default_rng(0).normal(size=(200, 2)).astype("f4")
QUICK = {"sigma": 0.25, "n": 2000, "seed": 0}


def fitted_to_labels():
    """Its score is ½ where the first feature is 0."""
    return toys.linear([[0.25, 0]], [0.5])


def logit():
    return toys.linear([[2, 0]])


def labelled(x):
    return x, (x[:, 0] > 0).astype(int)


def cut(network, *data):
    settled = fit(from_arrays(*data), network if hasattr(network, "module") else from_module(network))[1]
    return settled.threshold, settled.threshold_source


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (fitted_to_labels(), labelled(FEW)),
        (fitted_to_labels(), (MANY,)),
        (logit(), (MANY,)),
        (nn.Sequential(logit(), nn.Tanh()), (MANY,)),
        (fitted_to_labels(), (MANY, np.arange(200) % 2)),
        (toys.linear([[4, 0]], [0.5]), labelled(MANY)),  # As much a biased logit as a fit to 0 and 1.
        (nn.Sequential(toys.linear([[2, 0]], [0.55]), nn.Tanh()), labelled(MANY)),  # Biased, and cut at 0.
    ],
)
def test_a_cut_in_doubt_is_asked_for(model, data):
    with pytest.raises(UnstatedError) as raised:
        cut(model, *data)
    assert raised.value.field == "model"
    assert [reading.options for reading in raised.value.readings] == [{"threshold": 0}, {"threshold": 0.5}]


def test_labels_that_leave_no_doubt_settle_the_cut():
    assert cut(fitted_to_labels(), *labelled(MANY)) == (0.5, "labels")
    assert cut(logit(), *labelled(MANY)) == (0, "labels")


@pytest.mark.parametrize("save", [save_pt2, save_onnx])
def test_a_sigmoid_settles_it_in_a_graph_too_and_a_stated_cut_comes_first(tmp_path, save):
    path = save(nn.Sequential(logit(), nn.Sigmoid()), (2,), tmp_path / "m")
    assert cut(load_network(path), FEW) == (0.5, "output_range")
    assert cut(load_network(path, LoadOptions(threshold=0.9)), FEW) == (0.9, "user")


def test_our_own_training_settles_it():
    assert cut(replace(fresh_network("linear", (2,), 1), recipe={"method": "noise"}), FEW) == (0, "training")


def test_a_cut_is_refused_for_several_scores_and_unless_it_is_a_number():
    with pytest.raises(InputError, match="gives 2 scores"):
        smoothcert.certify(nn.Linear(2, 2), FEW, threshold=0.5, **QUICK)
    with pytest.raises(InputError, match="finite number"):
        LoadOptions(threshold=np.nan)


def test_the_stated_cut_is_certified_and_recorded_here_and_on_a_service(service):
    with smoothcert.Client(service.url) as client:
        for runner in (smoothcert, client):
            with pytest.raises(smoothcert.SmoothcertError, match=r"threshold=0\.5"):
                runner.certify(fitted_to_labels(), *labelled(FEW), **QUICK)
            outcome = runner.certify(fitted_to_labels(), *labelled(FEW), threshold=0.5, **QUICK)
            near = list(outcome.rows)[-2:]
            assert [row.prediction for row in near] == [1, 0]
            assert all(0.2 < row.radius <= 0.3 for row in near)
            assert (outcome.result.preflight.threshold, outcome.result.preflight.threshold_source) == (0.5, "user")


def test_a_warm_model_does_not_keep_the_cut_of_other_labels():
    network = from_module(fitted_to_labels())
    for boundary, level in [(0, 0.5), (-2, 0)]:
        outcome = smoothcert.predict(network, MANY, MANY[:, 0] > boundary, sigma=1e-3, n=20)
        assert (outcome.result.preflight.threshold, outcome.result.accuracy) == (level, pytest.approx(1, abs=0.011))


def test_an_attack_measures_from_the_cut_and_asks_about_each_model():
    stated = from_module(fitted_to_labels(), LoadOptions(threshold=0.5))
    outcome = toys.run("attack", model=stated, dataset=labelled(FEW[-3:]))
    np.testing.assert_allclose(toys.distances(outcome), [2, 0.3, 0.3], rtol=0.02)
    with pytest.raises(UnstatedError) as raised:
        toys.run("attack", model=stated, second_model=fitted_to_labels(), dataset=labelled(FEW))
    assert raised.value.field == "second_model"


def test_a_generator_bound_counts_classes_at_the_cut():
    common = {"generator": toys.as_generator(toys.linear(np.eye(2))), "samples": 40, "steps": 10, "class_samples": 999}
    with pytest.raises(UnstatedError, match="threshold is unknown"):
        toys.run("generator_bound", model=fitted_to_labels(), **common)
    outcome = toys.run("generator_bound", model=from_module(fitted_to_labels(), LoadOptions(threshold=0.5)), **common)
    assert outcome.result.class_probabilities == pytest.approx([0.5, 0.5], abs=0.06)


def test_fine_tuning_asks_for_the_cut_and_the_trained_file_keeps_it(tmp_path):
    start = fresh_network("linear", (2,), 1)
    common = {"dataset": labelled(FEW.repeat(2, 0)), "sigma": 0.25, "epochs": 1, "holdout": 0}
    with pytest.raises(UnstatedError, match="threshold is unknown"):
        toys.run("train", model=start, **common)
    (trained,) = toys.run("train", model=replace(start, threshold=0.5), **common).models.values()
    (tmp_path / "m").write_bytes(to_safetensors(trained))
    assert cut(load_network(tmp_path / "m"), FEW)[0] == 0.5
