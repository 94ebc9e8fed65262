"""The normaliser check, on models whose true normaliser is known because the labels were made with it."""

import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import smoothcert
from smoothcert.datasets.arrays import from_arrays
from smoothcert.engine.engine import VotingEngine
from smoothcert.errors import UnstatedError
from smoothcert.jobs.preflight.normalizer_trials import try_normalizers
from smoothcert.models.architectures.catalog import build
from smoothcert.models.load import LoadOptions, from_module, load_network
from smoothcert.models.normalization import PRESETS
from tests.support.model_zoo import Lambda, inputs, seeded
from tests.support.shared import shared

DRY = {"sigma": 0.01, "n": 20, "seed": 0, "dry_run": True}
HALF = {"mean": [0.5], "std": [0.5]}
COLOURS = inputs((3, 1, 1), 64).expand(-1, -1, 32, 32).contiguous()


def normalised(x, preset):
    mean, std = (torch.tensor(values).reshape(-1, 1, 1) for values in (PRESETS[preset].mean, PRESETS[preset].std))
    return (x - mean) / std


def cohens_file(path, preset):
    """A ResNet whose ten classes tell plain colours apart behind this preset, and its labels for COLOURS."""
    module = seeded(build, "cifar_resnet8", (3, 32, 32), 10).requires_grad_(False)
    head, module.fc = module.fc, nn.Identity()
    features = module(normalised(COLOURS, preset))
    head.weight.copy_(features[:10])
    head.bias.copy_(-features[:10].square().sum(1) / 2)  # The nearest of the first ten colours.
    module.fc = head
    torch.save({"arch": "cifar_resnet8", "state_dict": module.state_dict(prefix="1.")}, path)
    return path, head(features).argmax(1)


def asked(*given, match, **options):
    with pytest.raises(UnstatedError, match=match) as raised:
        smoothcert.certify(*given, **DRY | options)
    assert raised.value.field == "model"
    return [reading.options.get("normalize", reading.options) for reading in raised.value.readings]


def test_labels_tell_cohens_file_from_salmans(tmp_path):
    cohen, labels = cohens_file(tmp_path / "cohen", "cifar10")
    assert smoothcert.certify(cohen, COLOURS, labels, **DRY).result.preflight.normalization == "cifar10"
    salman, labels = cohens_file(tmp_path / "salman", "cifar10-mean")
    choices = asked(salman, COLOURS, labels, match="the assumed one, cifar10, looks wrong")
    assert (choices[0], choices[-1]) == ("cifar10-mean", "cifar10")
    assert smoothcert.certify(salman, COLOURS, labels, **DRY, normalize=choices[0]).result.notes == []


def test_the_user_is_asked_where_no_labels_settle_it(tmp_path):
    path, labels = cohens_file(tmp_path / "m", "cifar10")
    both = ["cifar10", "cifar10-mean"]
    assert asked(path, COLOURS, match="No labels can settle it") == both
    assert asked(path, COLOURS[:4], labels[:4], match="labels do not settle it") == both
    assert asked(path, COLOURS, match="No labels", architecture="cifar_resnet8") == [*both, "none"]
    with pytest.raises(UnstatedError, match="No labels"):
        smoothcert.run({"kind": "predict", "model": "m", "inputs": COLOURS[:1].tolist(), **DRY}, {"m": path})
    assert smoothcert.certify(path, COLOURS, **DRY, normalize="cifar10").result.kind == "dry_run"


def test_naming_lenet_does_not_state_its_normaliser_though_both_do_equally_well(tmp_path):
    weights = seeded(build, "lenet", (1, 28, 28), 2).state_dict() | {"fc2.bias": torch.tensor([9.0, 0])}
    torch.save(weights, tmp_path / "m")
    data = inputs((1, 28, 28), 40), np.zeros(40, int)
    assert asked(tmp_path / "m", *data, architecture="lenet", match="none gets 100%") == ["none", "mnist"]
    torch.save({"arch": "lenet", "state_dict": weights}, tmp_path / "named")
    assert asked(tmp_path / "named", data[0], match="No labels") == ["none", "mnist"]


def test_data_that_is_already_normalised_is_advised_none(tmp_path):
    path, labels = cohens_file(tmp_path / "m", "cifar10")
    x = normalised(COLOURS, "cifar10")
    assert asked(path, x, labels, value_range=[-2.5, 2.8], match="looks wrong") == ["none", "cifar10"]
    assert asked(path, x, value_range=[-2.5, 2.8], match="No labels") == ["cifar10", "none"]


def brightness(seen=None):
    """Class 1 where the mean is above 0, so behind mean = std = 0.5 it finds the bright images."""

    def forward(_, x):
        if seen is not None:
            seen.append((threading.get_ident(), len(x)))
        return torch.stack([-x.mean((1, 2, 3)), x.mean((1, 2, 3))], 1)

    return Lambda(forward)


def bright_images(share, count=1000, dark=0.3):
    labels = np.arange(count) < share * count
    return np.where(labels, 0.7, dark).astype(np.float32).repeat(16).reshape(-1, 1, 4, 4), labels.astype(int)


def test_a_model_above_95_percent_is_checked_and_half_is_known():
    assert asked(brightness(), *bright_images(0.97), match="none gets 9[6-8]% right") == [HALF, "none"]
    assert smoothcert.certify(brightness(), *bright_images(0.97), **DRY, **HALF).result.preflight.clean_accuracy == 1


def test_a_normaliser_that_is_wrong_only_under_noise_is_noticed():
    x, y = bright_images(0.5, dark=0.125)  # Just below MNIST's mean, so `mnist` is right on every clean image.
    note, *_ = smoothcert.certify(brightness(), x, y, **DRY | {"sigma": 0.2}, normalize="mnist").result.notes
    assert "mnist gets 100% right" in note


@pytest.mark.parametrize("source", ["user", "file"])
def test_a_stated_normaliser_that_does_far_worse_runs_with_a_note_that_names_the_better(source):
    network = replace(from_module(brightness()), normalization=replace(PRESETS["mnist"], source=source))
    result = smoothcert.certify(network, *bright_images(0.5), **DRY).result
    assert result.preflight.normalization == "mnist"
    assert any("mnist, looks wrong" in note and "mean=0.5&std=0.5" in note for note in result.notes)


@pytest.mark.parametrize(
    ("field", "job"),
    [
        ("model", {"kind": "predict", "model": "wrong", "sigma": 0.01}),
        ("model", {"kind": "attack", "model": "wrong"}),
        ("model", {"kind": "smoothing_bound", "model": "wrong", "sigma": 0.01}),
        ("models.1", {"kind": "sweep", "models": ["right", "wrong"], "sigmas": [0.01, 0.02]}),
    ],
)
def test_other_kinds_are_guarded_too(field, job):
    files = {"wrong": brightness(), "right": brightness(), "data": bright_images(0.5)}
    options = {"right": LoadOptions(**HALF)}
    with pytest.raises(UnstatedError, match="looks wrong") as raised:
        smoothcert.run(job | {"dataset": "data", "dry_run": True}, files, options=options)
    assert raised.value.field == field


def test_the_answer_is_the_same_on_a_slow_machine_and_with_any_seed(monkeypatch):
    def refusal(seed):
        with pytest.raises(UnstatedError) as raised:
            smoothcert.certify(brightness(), *bright_images(0.9), **DRY | {"seed": seed, "sigma": 0.5})
        return str(raised.value)

    fast, measure = refusal(1), VotingEngine.measure
    monkeypatch.setattr(VotingEngine, "measure", lambda *given: replace(measure(*given), draws_per_second=1.0))
    monkeypatch.setattr("smoothcert.jobs.local._remembered", {})
    assert refusal(2) == fast


def test_rivals_that_are_clearly_out_cost_little_and_one_thread_calls_the_model():
    seen = []
    network, data = from_module(brightness(seen), LoadOptions(**HALF)), from_arrays(*bright_images(0.5))
    rivals = [PRESETS["none"], PRESETS["mnist"]]
    verdict = try_normalizers(network, data, 0.01, torch.device("cpu"), rivals=rivals, doubted=[], least_lead=0.02)
    assert verdict.better == ()
    assert {thread for thread, _ in seen} == {threading.get_ident()}
    assert sum(rows for _, rows in seen) < 300


def test_the_real_resnet_runs_unasked_and_its_twins_behind_other_normalisers_do_not(tmp_path):
    path = shared("models/cifar10_resnet20_noise_0.25.pth.tar")
    with np.load(shared("images/cifar10_test.npz")) as arrays:
        data = arrays["x"][:100], arrays["y"][:100]
    assert smoothcert.certify(path, *data, **DRY | {"sigma": 0.25}).result.notes == []
    [note] = smoothcert.certify(path, *data, **DRY | {"sigma": 0.25}, normalize="mnist").result.notes
    assert note.endswith("normalize=cifar10.")
    weights = load_network(path).module.state_dict()
    mean, std = (torch.tensor(v).reshape(3, 1, 1) for v in (PRESETS["cifar10"].mean, PRESETS["cifar10"].std))
    weights["bn1.running_mean"] -= (weights["conv1.weight"] * (0.5 - mean) / std).sum((1, 2, 3))
    weights["conv1.weight"] *= 0.5 / std
    torch.save(weights, tmp_path / "half")
    choices = asked(tmp_path / "half", *data, sigma=0.25, match="looks like")
    assert choices[0] == {"architecture": "cifar_resnet20"} | HALF
