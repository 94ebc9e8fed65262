import dataclasses
import json

import pytest
import safetensors.torch
import torch

from smoothcert.errors import InputError, LimitError
from smoothcert.limits import Limits
from smoothcert.models import normalization
from smoothcert.models.architectures.catalog import Blueprint, build, fresh_network, outline
from smoothcert.models.load import load_network
from smoothcert.models.network import Resize
from smoothcert.models.save import to_safetensors
from tests.support.model_zoo import inputs, seeded


@pytest.mark.parametrize(
    ("name", "shape", "classes", "published"),
    [
        ("cifar_resnet110", (3, 32, 32), 10, 1_730_714),
        ("akamaster_resnet20", (3, 32, 32), 10, 269_722),
        ("kuangliu_resnet18", (3, 32, 32), 10, 11_173_962),
        ("resnet18", (3, 224, 224), 1000, 11_689_512),
        ("resnet50", (3, 224, 224), 1000, 25_557_032),
        ("resnet152", (3, 224, 224), 1000, 60_192_808),
        ("wrn-28-10", (3, 32, 32), 10, 36_479_194),
        ("vgg16", (3, 32, 32), 10, 14_728_266),
        ("lenet", (1, 28, 28), 10, 431_080),
        ("dcgan", (3, 64, 64), 100, 3_576_704),
    ],
)
def test_the_number_of_parameters_is_the_published_one(name, shape, classes, published):
    assert (
        sum(weight.numel() for weight in outline(Blueprint(name, shape, classes), Limits()).parameters()) == published
    )


CLASSIFIERS = "cifar_resnet8 akamaster_resnet8 fawzi_resnet10 wrn-10-1 vgg11 fawzi_vgg lenet fawzi_lenet small_cnn-4"


@pytest.mark.parametrize("name", [*CLASSIFIERS.split(), "mlp-7", "linear"])
def test_a_classifier_adapts_to_the_data_traces_and_leaves_its_input_alone(name):
    shape = (2, 22, 35)
    function = seeded(lambda: build(name, shape, 7))
    x = inputs(shape, 2)
    logits = torch.fx.symbolic_trace(function)(x.contiguous(memory_format=torch.channels_last))
    assert logits.shape == (2, 7)
    torch.testing.assert_close(logits, function(x))
    assert torch.equal(x, inputs(shape, 2))


@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 32, 32), (3, 64, 64), (1, 8, 12)])
def test_the_generator_makes_images_of_the_datas_shape(shape):
    images = fresh_network("dcgan-4", shape, 20).function((20,))(inputs((20,)) * 1e6)
    assert images.shape == (4, *shape)
    assert 0 <= images.min() < 0.5 < images.max() <= 1


@pytest.mark.parametrize(
    ("name", "shape", "error", "message"),
    [
        ("cifar_resnet21", (3, 32, 32), InputError, r"6n \+ 2"),
        ("lenet", (784,), InputError, "use mlp or linear"),
        ("lenet", (1, 8, 8), InputError, "at least 16×16"),
        ("dcgan", (1, 27, 27), InputError, "even sides"),
        ("wrn-28-9999", (3, 32, 32), LimitError, "tensor_bytes"),
    ],
)
def test_what_cannot_be_built_is_refused(name, shape, error, message):
    with pytest.raises(error, match=message):
        build(name, shape, 10)


@pytest.mark.parametrize("name", ["cifar_resnet8", "mlp-5-4", "dcgan-4", "dncnn-3-4"])
def test_a_saved_network_comes_back_whole(tmp_path, name):
    network = dataclasses.replace(
        fresh_network(name, (3, 8, 8), 2),
        normalization=normalization.constants([0.1, 0.2, 0.3], [2], "file"),
        resize=Resize((8, 8), 9, "bicubic"),
        class_names=("cat", "dog"),
        recipe={"sigma": 0.25, "steps": [1, 2]},
    )
    (tmp_path / "model").write_bytes(to_safetensors(network))
    loaded = load_network(tmp_path / "model")
    assert dataclasses.replace(loaded, module=network.module, format="module") == network
    shape = network.input_shape
    assert torch.equal(loaded.function(shape)(inputs(shape)), network.function(shape)(inputs(shape)))
    assert to_safetensors(loaded) == to_safetensors(network)


def test_a_newer_format_is_refused(tmp_path):
    safetensors.torch.save_file({"x": torch.ones(1)}, tmp_path / "model", {"smoothcert": json.dumps({"version": 2})})
    with pytest.raises(InputError, match="format version 2"):
        load_network(tmp_path / "model")
