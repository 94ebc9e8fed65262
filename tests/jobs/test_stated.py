"""A state dict runs only when its file or its user says what it computes."""

import re

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import smoothcert
from smoothcert import demo
from smoothcert.errors import UnstatedError
from smoothcert.limits import Limits
from smoothcert.models.architectures import catalog
from smoothcert.models.architectures.descriptions import forward_pass
from smoothcert.models.load import LoadOptions, load_network
from tests.support.model_zoo import Lambda, inputs, seeded

X, Y = inputs((1, 28, 28)).numpy(), np.arange(4)
QUICK = {"sigma": 0.25, "n": 20, "seed": 0}


def saved(path, name, shape=(1, 28, 28), classes=10, **beside):
    torch.save({"state_dict": seeded(catalog.build, name, shape, classes).state_dict(), **beside}, path)
    return path


def lenet(activation=F.relu, pool=F.max_pool2d):
    def forward(m, x):
        x = pool(activation(m.conv2(pool(activation(m.conv1(x)), 2))), 2)
        return m.fc2(activation(m.fc1(x.flatten(1))))

    convs = {"conv1": nn.Conv2d(1, 20, 5), "conv2": nn.Conv2d(20, 50, 5)}
    return Lambda(forward, **convs, fc1=nn.Linear(800, 500), fc2=nn.Linear(500, 10))


@pytest.mark.parametrize("variant", [(torch.tanh,), (F.gelu,), (F.relu, F.avg_pool2d)])
def test_a_variant_with_the_published_keys_is_asked_about(tmp_path, variant):
    torch.save(seeded(lenet, *variant).state_dict(), tmp_path / "m")
    told = r"(?s)looks like lenet.*ReLU and 2×2 max pooling.*no normaliser.*--model-class net\.py:Net.*torch\.export"
    with pytest.raises(UnstatedError, match=rf"{told}.*architecture=lenet&normalize=none") as raised:
        smoothcert.certify(tmp_path / "m", X, Y, **QUICK)
    assert [reading.options["normalize"] for reading in raised.value.readings] == ["none", "mnist"]


def test_each_reading_runs_as_the_module_that_it_describes(tmp_path):
    module = seeded(lenet)
    torch.save(module.state_dict(), tmp_path / "m")
    with pytest.raises(UnstatedError) as raised:
        smoothcert.certify(tmp_path / "m", X, **QUICK)
    for reading in raised.value.readings:
        own = smoothcert.certify(module, X, **QUICK, normalize=reading.options["normalize"])
        assert smoothcert.certify(tmp_path / "m", X, **QUICK, **reading.options).rows == own.rows


def test_a_normaliser_that_was_stated_is_told_and_not_asked_for_again(tmp_path):
    with pytest.raises(UnstatedError, match=r"mean 0\.25; std 2\), as you gave") as raised:
        smoothcert.certify(saved(tmp_path / "m", "lenet"), X, **QUICK, mean=[0.25], std=[2])
    assert [reading.options for reading in raised.value.readings] == [{"architecture": "lenet"}]


SMOOTHED = {"dataset": "data", "sigma": 0.25}


@pytest.mark.parametrize("dry_run", [False, True])
@pytest.mark.parametrize(
    ("field", "job"),
    [
        ("model", {"kind": "certify", "model": "lenet", **SMOOTHED}),
        ("denoiser", {"kind": "certify", "model": "named", "denoiser": "dncnn-3-4", **SMOOTHED}),
        ("model", {"kind": "predict", "model": "lenet", "inputs": X[:1].tolist(), "sigma": 0.25}),
        ("generator", {"kind": "predict", "model": "named", "generator": "dcgan-4", **SMOOTHED}),
        ("models.1", {"kind": "sweep", "models": ["named", "lenet"], "sigmas": [0.25, 0.5], "dataset": "data"}),
        ("model", {"kind": "smoothing_bound", "model": "lenet", **SMOOTHED}),
        ("second_model", {"kind": "attack", "model": "named", "second_model": "lenet", "generator": "gan"}),
        ("generator", {"kind": "modulus", "generator": "dcgan-4", "latent_radii": [0.1]}),
        ("model", {"kind": "generator_bound", "generator": "gan", "model": "lenet"}),
        ("model", {"kind": "train", "model": "lenet", **SMOOTHED}),
    ],
)
def test_every_kind_stops_for_a_guess_in_any_role(tmp_path, field, job, dry_run):
    files = {name: saved(tmp_path / name, name) for name in ("lenet", "dncnn-3-4", "dcgan-4")}
    files |= {"named": demo.CLASSIFIER, "gan": demo.GENERATOR, "data": (X, Y)}
    with pytest.raises(UnstatedError, match="does not name its architecture") as raised:
        smoothcert.run(job | {"dry_run": dry_run}, files)
    assert raised.value.field == field
    options = raised.value.readings[0].options
    assert load_network(files[options["architecture"]], LoadOptions(**options)).named_by == "user"


@pytest.mark.parametrize(
    ("name", "arch", "named_by"),
    [
        ("cifar_resnet8", "cifar_resnet8", "file"),
        ("dncnn", "cifar_dncnn", "file"),
        ("dncnn", "cifar_dncnn_wide", "guess"),
        *(("cifar_resnet8", arch, "guess") for arch in ("cifar_resnet20", "resnet8", "cifar_resnet8_v2", "mine", None)),
    ],
)
def test_only_the_very_name_or_a_published_alias_names_an_architecture(tmp_path, name, arch, named_by):
    assert load_network(saved(tmp_path / "m", name, (3, 32, 32), arch=arch)).named_by == named_by


@pytest.mark.parametrize(("prefix", "named_by"), [("", "file"), ("module.", "file"), ("1.", "guess"), ("fc.", "guess")])
def test_a_linear_layer_needs_no_name_unless_it_is_part_of_something_larger(tmp_path, prefix, named_by):
    torch.save(nn.Linear(3, 2).state_dict(prefix=prefix), tmp_path / "m")
    assert load_network(tmp_path / "m").named_by == named_by


@pytest.mark.parametrize("spelling", catalog.NAMES)
def test_each_description_has_its_modules_pooling_and_epsilon(spelling):
    name = re.sub(r"\{(\d+).*|\[.*", r"\1", spelling).replace("DEPTH-FACTOR", "10-1")
    module = catalog.outline(catalog.Blueprint(name, (3, 32, 32), 10), Limits())
    epsilons = {part.eps for part in module.modules() if isinstance(part, nn.BatchNorm2d)}
    assert set(map(float, re.findall(r"epsilon (1e-\d)", forward_pass(name)))) == epsilons
    assert ("max pooling" in forward_pass(name)) == any(isinstance(part, nn.MaxPool2d) for part in module.modules())
