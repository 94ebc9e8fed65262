"""A checkpoint in the user's own module."""

import pytest
import safetensors.torch
import torch
from torch import nn

from smoothcert import demo
from smoothcert.errors import InputError
from smoothcert.limits import Limits
from smoothcert.models.checkpoints.own import came_after_a_layer, load_into
from smoothcert.models.load import load_network
from tests.support.model_zoo import Lambda, inputs, seeded

NORMALISER = {"mean": torch.tensor([0.25]), "std": torch.tensor([2.0])}


def net():
    return Lambda(lambda m, x: m.body(x), body=nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.SiLU())).eval()


def normalising_net(*, persistent=True):
    module = net()
    for name in NORMALISER:
        module.register_buffer(name, torch.ones(1), persistent=persistent)
    return module


@pytest.fixture
def load(tmp_path):
    def load(module, saved):
        torch.save(saved, tmp_path / "file")
        return load_into(module, tmp_path / "file", Limits())

    return load


@pytest.mark.parametrize("prefix", ["", "module.", "model._orig_mod.", "1.module."])
def test_any_container_and_prefix_gives_the_trained_function(load, tmp_path, prefix):
    trained, fresh = seeded(net), net()
    weights = {key: value for key, value in trained.state_dict(prefix=prefix).items() if "num_batches" not in key}
    assert load(fresh, {"epoch": 3, "state_dict": weights | {"criterion.weight": torch.ones(4)}}) is None
    assert torch.equal(fresh(inputs((3,))), trained(inputs((3,))))
    assert came_after_a_layer(tmp_path / "file", Limits()) == prefix.startswith("1.")


def test_a_module_with_a_wrapper_inside_it_or_with_no_key_called_weight_loads(load):
    wrapped = Lambda(None, module=nn.Linear(2, 2))
    load(wrapped, {"weight": torch.eye(2), "bias": torch.ones(2)})
    plain = Lambda(None, W=nn.Parameter(torch.zeros(2)))
    load(plain, {"model": {"W": torch.ones(2)}})
    assert (wrapped.module.bias.tolist(), plain.W.tolist()) == ([1, 1], [1, 1])


def test_tied_weights_that_safetensors_holds_once_load(tmp_path):
    trained, fresh = (nn.Sequential(*[nn.Linear(2, 2)] * 2) for _ in range(2))
    safetensors.torch.save_model(trained, tmp_path / "file")
    load_into(fresh, tmp_path / "file", Limits())
    assert torch.equal(fresh(inputs((2,))), trained(inputs((2,))))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"body.0.bias": None}, r"The file lacks body\.0\.bias\."),
        ({"gate.weight": torch.ones(1)}, r"Lambda has no gate\.weight\."),
        ({"body.0.bias": torch.ones(7)}, r"size mismatch for body\.0\.bias"),
        ({"module.body.0.bias": torch.ones(4)}, "same keys twice"),
    ],
)
def test_keys_that_differ_are_named(load, changes, cause):
    with pytest.raises(InputError, match=cause):
        load(net(), {key: value for key, value in (net().state_dict() | changes).items() if value is not None})


def test_a_normaliser_in_the_file_is_applied_exactly_once(load):
    beside = {f"0.{name}": value for name, value in NORMALISER.items()} | net().state_dict(prefix="1.")
    found = load(net(), beside)
    assert (found.mean, found.std, found.source) == ((0.25,), (2.0,), "file")
    assert load(module := normalising_net(), net().state_dict() | NORMALISER) is None
    assert module.mean.item() == 0.25
    with pytest.raises(InputError, match="has no mean, std"):
        load(normalising_net(persistent=False), net().state_dict() | NORMALISER)


def test_our_own_file_brings_its_normaliser():
    network = load_network(demo.CLASSIFIER)
    assert load_into(network.module, demo.CLASSIFIER, Limits()) == network.normalization
