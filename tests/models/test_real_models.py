"""Other people's models, unedited, through the service."""

import numpy as np
import pytest
import torch

import smoothcert
from smoothcert.errors import InputError
from smoothcert.models import hub
from smoothcert.models.load import LoadOptions, load_network
from tests.support.shared import shared

OWN_CONSTANTS = {"mean": [0.4914, 0.4822, 0.4465], "std": [0.2471, 0.2435, 0.2616]}
TINY = 1e-5
"""Noise so small that the smoothed class is the model's own."""


@pytest.fixture(scope="module")
def client(service):
    with smoothcert.Client(service.url) as client:
        yield client


def first(dataset, count):
    with np.load(shared(f"images/{dataset}_test.npz")) as arrays:
        return arrays["x"][:count], arrays["y"][:count]


def accuracy(finished):
    return np.mean([row.prediction == row.label for row in finished.rows])


@pytest.mark.parametrize(
    ("name", "dataset", "options", "published"),
    [
        ("mnist_lenet_noise_0.25.pth.tar", "mnist", {"architecture": "lenet", "normalize": "none"}, 0.995),
        ("cifar10_resnet20_plain.th", "cifar10", {"architecture": "akamaster_resnet20"}, 0.91),
        ("cifar10_resnet_2b.onnx", "cifar10", OWN_CONSTANTS, 0.70),
        ("cifar10_channels_last.onnx", "cifar10", {}, 0.58),
        ("mnist_opset7.onnx", "mnist", {}, 0.99),
    ],
)
def test_a_classifier_certifies_with_its_known_accuracy(client, name, dataset, options, published):
    settings = {"sigma": TINY, "n0": 1, "n": 2, "alpha": 0.3, "stopping": "fixed"}
    finished = client.certify(shared(f"models/{name}"), *first(dataset, 200), **settings, **options)
    assert accuracy(finished) == pytest.approx(published)


def noisy_accuracy(function, dataset, count, sigma):
    x, y = (torch.from_numpy(part) for part in first(dataset, count))
    x = x.reshape(*x.shape[:3], -1).permute(0, 3, 1, 2) / 255
    noise = torch.randn(x.shape, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        return float((function(x + sigma * noise).argmax(1) == y).float().mean())


@pytest.mark.parametrize(
    ("name", "dataset", "sigma", "published", "error"),
    [
        ("cifar10_resnet20_noise_0.25.pth.tar", "cifar10", 0.25, 0.74, 0.07),
        ("mnist_lenet_noise_0.50.pth.tar", "mnist", 0.5, 0.98, 0.02),
    ],
)
def test_a_noise_trained_classifier_has_its_known_accuracy_under_noise(name, dataset, sigma, published, error):
    network = load_network(shared(f"models/{name}"))
    found = noisy_accuracy(network.function(network.input_shape), dataset, 300, sigma)
    assert found == pytest.approx(published, abs=error)


def test_the_denoiser_lifts_a_model_that_never_saw_noise():
    classifier = load_network(shared("models/cifar10_resnet20_plain.th")).function((3, 32, 32))
    denoiser = load_network(shared("models/cifar10_denoiser_0.25.pt2"), LoadOptions(role="denoiser"))
    assert noisy_accuracy(classifier, "cifar10", 80, 0.25) < 0.25
    assert noisy_accuracy(torch.nn.Sequential(denoiser.function((3, 32, 32)), classifier), "cifar10", 80, 0.25) > 0.4


def test_the_generators_digits_are_of_every_class():
    path = shared("models/mnist_dcgan.pt2")
    generator = load_network(path, LoadOptions(role="generator"))
    images = generator.function((100,))(torch.randn(150, 100, generator=torch.Generator().manual_seed(0)))
    classifier = load_network(shared("models/mnist_lenet_noise_0.25.pth.tar")).function((1, 28, 28))
    assert (generator.normalization.name, len(classifier(images).argmax(1).unique())) == ("[-1, 1]", 10)
    assert 0 <= images.min() < 0.01 < 0.99 < images.max() <= 1
    with pytest.raises(InputError, match="is its role generator or denoiser"):
        load_network(path)


def test_a_model_from_the_hub_certifies_photographs(client):
    photographs = shared("images/imagenet_50.zip")
    try:
        hub.download("timm/resnet18.a1_in1k")
    except InputError as error:
        pytest.skip(f"The hub cannot be reached: {error}")
    settings = {"sigma": TINY, "n0": 1, "n": 2, "alpha": 0.3, "stopping": "fixed", "select": {"count": 8}}
    assert accuracy(client.certify("timm/resnet18.a1_in1k", photographs, **settings)) >= 5 / 8


def test_a_name_that_is_none_of_the_hubs_is_refused():
    with pytest.raises(InputError, match="not a file here"):
        hub.download("a/b/c")
