"""The mistakes that users of other tools have reported, one test for each."""

import numpy as np
import pytest
import torch
from torch import nn

import smoothcert
from smoothcert import InputError, demo
from smoothcert.models.load import LoadOptions, load_network
from tests.support.shared import shared

AKAMASTER = {"architecture": "akamaster_resnet20"}
QUICK = {"sigma": 0.5, "n": 200, "seed": 0, "select": {"count": 4}}


@pytest.fixture(scope="module")
def model():
    return load_network(demo.CLASSIFIER)


@pytest.fixture(scope="module")
def data():
    with np.load(demo.IMAGES) as arrays:
        return arrays["x"][:32].reshape(-1, 1, 28, 28), arrays["y"][:32].astype(np.int64)


@pytest.fixture(scope="module")
def clean_rows(model, data):
    return smoothcert.certify(model, *data, **QUICK).rows


def refused(cause, *given, **options):
    with pytest.raises(InputError, match=cause) as raised:
        smoothcert.certify(*given, **QUICK | options)
    return raised.value.field


def test_n_too_small_for_alpha_names_the_n_needed(model, data):
    assert refused("at least 10", model, *data, n=9) == "n"
    with pytest.raises(InputError, match="at least 11"):
        smoothcert.predict(model, *data, sigma=0.5, n=10)


def test_a_radius_out_of_reach_names_the_n_needed(model, data):
    assert refused("at least 301", model, *data, radii=[1.0]) == "radii"
    assert smoothcert.certify(model, *data, **QUICK | {"radii": [1.0], "n": 301}).result.inputs == 4


@pytest.mark.parametrize("sigma", [4, 64])
def test_sigma_in_byte_units_is_stopped_unless_the_range_is_stated(model, data, sigma):
    assert refused(f"0–255 units, use sigma = {sigma / 255:.4g}", model, *data, sigma=sigma) == "sigma"
    assert smoothcert.certify(model, *data, **QUICK | {"sigma": sigma}, value_range=[0, 1]).result.inputs == 4


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x: x.astype(np.float32), "from 0 to 255.*divide them by 255"),
        (lambda x: x.reshape(-1, 784).astype(np.float32), "from 0 to 255.*divide them by 255"),
        (lambda x: x / 127.5 - 1, "from -1 to 1.*already normalised"),
    ],
)
def test_images_outside_the_unit_range_are_stopped_unless_it_is_stated(model, data, change, cause):
    x = change(data[0])
    assert refused(cause, model, x, data[1]) == "dataset"
    assert refused("outside value_range", model, x, value_range=[0, 1]) == "value_range"
    assert smoothcert.certify(model, x, **QUICK, value_range=[-1, 255]).result.inputs == 4


def test_noise_that_float32_would_swallow_is_refused():
    assert refused("rounded away", nn.Linear(2, 2), [[1e8, 0.0]], sigma=0.5) == "sigma"


def test_the_wrong_normaliser_is_stopped_by_name_unless_it_was_chosen():
    module = load_network(shared("models/cifar10_resnet20_plain.th")).module
    bare, images = nn.Sequential(module), shared("images/cifar10_test.npz")
    assert refused(r"(?s)looks wrong.*normalize=cifar10 .*normalize=imagenet ", bare, images, sigma=0.05) == "model"
    assert (
        smoothcert.certify(bare, images, **QUICK, normalize="none", dry_run=True).result.preflight.clean_accuracy < 0.6
    )


def test_what_a_denoiser_costs_is_not_blamed_on_the_normaliser():
    path, images = shared("models/cifar10_resnet20_plain.th"), shared("images/cifar10_test.npz")
    with np.load(images) as arrays:
        x, y = arrays["x"][:64], arrays["y"][:64]
    blur = nn.Sequential(nn.AvgPool2d(3, 1, 1))
    assert (
        smoothcert.certify(
            path, x, y, **QUICK, **AKAMASTER, denoiser=blur, dry_run=True
        ).result.preflight.clean_accuracy
        < 0.7
    )


def test_a_model_that_never_saw_noise_runs_and_is_told_what_helps():
    path, images = shared("models/cifar10_resnet20_plain.th"), shared("images/cifar10_test.npz")
    result = smoothcert.certify(path, images, sigma=0.25, n=20, select={"count": 1}, **AKAMASTER).result
    assert result.preflight.noisy_accuracy < 0.3 < 0.7 < result.preflight.clean_accuracy
    assert any("near chance" in note and "denoiser" in note for note in result.notes)


@pytest.mark.parametrize("shape", [(28, 28), (28, 28, 1), (784,)])
def test_other_layouts_give_the_same_rows(model, data, clean_rows, shape):
    assert (
        smoothcert.certify(model, (data[0] / np.float32(255)).reshape(-1, *shape), data[1], **QUICK).rows == clean_rows
    )


def test_colour_channels_first_or_last_give_the_same_rows():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(4 * 6 * 8, 3))
    x = torch.rand(4, 3, 8, 10)
    assert smoothcert.certify(net, x, **QUICK).rows == smoothcert.certify(net, x.permute(0, 2, 3, 1), **QUICK).rows


class Unflattening(nn.Module):
    def __init__(self, inner, shape):
        super().__init__()
        self.inner, self.shape = inner, shape

    def forward(self, x):
        if x.shape[1:] != self.shape:
            raise ValueError("the wrong shape")
        return self.inner(x.reshape(-1, 1, 28, 28))


@pytest.mark.parametrize("shape", [(784,), (784, 1)])
def test_a_model_that_takes_images_flattened_gives_the_same_rows(model, data, clean_rows, shape):
    flat = Unflattening(model.function((1, 28, 28)), shape)
    assert smoothcert.certify(flat, *data, **QUICK).rows == clean_rows


@pytest.mark.parametrize("change", [lambda y: np.eye(10)[y], lambda y: y[:, None], lambda y: y.astype(float)])
def test_other_forms_of_labels_give_the_same_rows(model, data, clean_rows, change):
    assert smoothcert.certify(model, data[0], change(data[1]), **QUICK).rows == clean_rows


def test_without_labels_there_are_radii_and_no_accuracy(model, data):
    result = smoothcert.certify(model, data[0], **QUICK).result
    assert result.certified_accuracy is None
    assert result.average_radius > 0.2


def test_a_label_outside_the_classes_names_its_row(model, data):
    refused("row 17 is 10", model, data[0], np.where(np.arange(32) >= 17, 10, data[1]))


def test_one_logit_is_a_threshold_and_never_always_class_0():
    head = nn.Linear(1, 1, bias=False).requires_grad_(False)
    head.weight.fill_(1)
    assert [row.prediction for row in smoothcert.certify(head, [[-5.0], [5.0]], **QUICK, threshold=0).rows] == [0, 1]


class Root(nn.Module):
    def forward(self, x):
        return x.sqrt()


def test_nan_in_weights_inputs_or_logits_says_where():
    broken = nn.Linear(2, 2).requires_grad_(False)
    broken.bias[1] = torch.nan
    refused("bias", broken, [[0.0, 1.0]])
    refused("1", nn.Linear(2, 2), [[0.0, 1.0], [np.inf, 0.0]])
    refused("NaN or infinite logits on a noisy copy of input 1", Root(), [[9.0, 8.0], [1.8, 9.0]], n=100_000)


def test_training_mode_is_turned_off_in_a_copy(model, data, clean_rows):
    training = nn.Sequential(nn.Dropout(0.5), load_network(demo.CLASSIFIER).function((1, 28, 28))).train()
    assert smoothcert.certify(training, *data, **QUICK).rows == clean_rows
    assert all(part.training for part in training.modules())


def test_a_model_that_depends_on_its_batch_mates_is_refused():
    net = nn.Sequential(nn.BatchNorm1d(2, track_running_stats=False), nn.Linear(2, 2))
    refused("batch", net, [[0.0, 1.0], [1.0, 0.0]])


def test_noise_is_fresh_unclipped_and_added_before_normalising():
    """Class 1 past 1.25 in the data's units. From 1, at σ = 0.25, that is 16% of draws; none if clipped or scaled."""
    net = nn.Sequential(nn.Flatten(), nn.Linear(4, 2)).requires_grad_(False)
    net[1].weight.zero_()[1, 0] = 1
    net[1].bias.copy_(torch.tensor([(1.25 - 0.5) / 0.1, 0]))
    options = {"sigma": 0.25, "n": 20_000, "stopping": "fixed", "mean": [0.5], "std": [0.1], "seed": 0}
    (row,) = smoothcert.certify(net, np.ones((1, 1, 2, 2), np.float32), **options).rows
    assert row.votes / row.draws == pytest.approx(0.8413, abs=0.01)


def test_a_long_input_shows_signs_of_life(model, data, monkeypatch):
    monkeypatch.setattr("smoothcert.jobs.local.TURN_SECONDS", 0)
    monkeypatch.setattr("smoothcert.engine.engine._ROUND_SECONDS", 0)
    seen = []
    options = {
        "device": "cpu",
        "n": 20_000,
        "stopping": "fixed",
        "select": {"count": 1},
        "progress": lambda *step: seen.append(step),
    }
    smoothcert.certify(model, *data, **QUICK | options)
    assert (seen[0], seen[-1]) == ((0, 1), (1, 1))
    assert any(0.1 < done < 1 for done, _ in seen)


def test_a_dry_run_gives_the_preflight_alone_and_changes_no_row(data, clean_rows):
    fresh = load_network(demo.CLASSIFIER, LoadOptions())
    outcome = smoothcert.certify(fresh, *data, **QUICK, dry_run=True)
    assert (outcome.result.kind, outcome.rows) == ("dry_run", [])
    assert outcome.result.preflight.largest_radius == pytest.approx(0.5 * 1.8257, abs=1e-3)
    assert smoothcert.certify(fresh, *data, **QUICK).rows == clean_rows


def test_a_warm_model_gets_a_new_preflight_for_new_inputs_or_labels(model, data):
    x, y = data
    right, wrong, fewer = (
        smoothcert.certify(model, *given, **QUICK, dry_run=True).result.preflight
        for given in [(x, y), (x, (y + 1) % 10), (x[:20], y[:20])]
    )
    assert right.clean_accuracy > 0.6 > wrong.clean_accuracy
    assert right.fingerprint == wrong.fingerprint != fewer.fingerprint


def test_a_mistyped_field_or_an_empty_selection_does_not_run(model, data):
    refused("Did you mean alpha", model, *data, alhpa=0.5)
    refused("only 32 inputs", model, *data, select={"start": 32})
