"""Known weights in the wrappers that training tools leave, and the choice among several sets."""

import copy
from dataclasses import replace

import pytest
import safetensors.torch
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel

import smoothcert
from smoothcert.errors import InputError, UnstatedError
from smoothcert.limits import Limits
from smoothcert.models.architectures.catalog import build
from smoothcert.models.export import export_network
from smoothcert.models.identity import function_hash
from smoothcert.models.load import LoadOptions, from_module, load_network
from smoothcert.models.network import Network, Normalization
from smoothcert.models.save import to_safetensors
from smoothcert.models.user_class import UserModel
from tests.support.model_zoo import inputs, seeded

SHAPE = (3, 32, 32)
X = 2 * inputs(SHAPE) - 0.5
"""It leaves [0, 1], as noisy images do."""


def resnet():
    return build("cifar_resnet8", SHAPE, 10)


MODEL = seeded(resnet)
AVERAGE = copy.deepcopy(MODEL)
AVERAGE.fc.weight.data *= -1
PLAIN, EMA = MODEL.state_dict(), AVERAGE.state_dict()


def under(prefix, weights):
    return {prefix + key: value for key, value in weights.items()}


@pytest.fixture(params=["architecture", "model_class"])
def load(request, tmp_path):
    def load(saved, save=torch.save, **options):
        save(saved, tmp_path / "file")
        if request.param == "model_class":
            return UserModel(tmp_path / "file", resnet).network(LoadOptions(**options), Limits())
        return load_network(tmp_path / "file", LoadOptions(architecture="cifar_resnet8", **options))

    return load


def assert_computes(network, module):
    with torch.no_grad():
        torch.testing.assert_close(network.function(SHAPE)(X), module(X), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    "saved",
    [
        {"state_dict": [PLAIN], "epoch": 1},
        (PLAIN, {"state": {}, "param_groups": [{"lr": 0.1}]}),
        AveragedModel(MODEL).state_dict(),
        under("swa_model.", AveragedModel(MODEL).state_dict()),
        PLAIN | {f"{name}total_{what}": torch.zeros(1) for name in ("", "conv1.") for what in ("ops", "params")},
        PLAIN | {key.replace("bn1.", "bn1.aux_bn.0."): value + 1 for key, value in PLAIN.items() if "bn1." in key},
        {"generator": {"state_dict": PLAIN}, "discriminator": {"state_dict": EMA}},
        {"model": PLAIN, "best": PLAIN},
        {"model": PLAIN, "loss": {"weight": torch.ones(10)}},
    ],
    ids=["list", "tuple", "swa", "swa_inside", "thop", "aux_bn", "gan", "one_object_twice", "loss"],
)
def test_a_wrapper_does_not_change_the_function(load, saved):
    assert_computes(load(saved, normalize="none"), MODEL)


class Madry(nn.Module):
    """The layout and the forward pass of the `robustness` library's AttackerModel."""

    def __init__(self):
        super().__init__()
        self.normalizer, self.model, self.attacker = nn.Module(), MODEL, nn.Module()
        self.normalizer.register_buffer("new_mean", torch.tensor([0.4, 0.5, 0.6])[:, None, None])
        self.normalizer.register_buffer("new_std", torch.tensor([0.2, 0.3, 0.1])[:, None, None])
        self.attacker.normalize, self.attacker.model = copy.deepcopy(self.normalizer), MODEL

    def forward(self, x):
        return self.model((x.clamp(0, 1) - self.normalizer.new_mean) / self.normalizer.new_std)


MADRY = {"model": under("module.", Madry().state_dict()), "epoch": 3}


def test_madrys_model_keeps_its_clamp_unless_another_normaliser_is_stated(load):
    network = load(MADRY)
    assert_computes(network, Madry())
    assert (network.normalization.source, "clamp" in network.normalization.name) == ("file", True)
    unclamped = replace(network, normalization=Normalization(network.normalization.mean, network.normalization.std))
    assert function_hash("file", network) != function_hash("file", unclamped)
    assert_computes(load(MADRY, normalize="none"), MODEL)


def test_the_clamp_survives_saving_and_exporting(tmp_path):
    torch.save(MADRY, tmp_path / "file")
    network = load_network(tmp_path / "file")
    for data in (to_safetensors(network), export_network(network.with_clamp_inside(), SHAPE)):
        (tmp_path / "again").write_bytes(data)
        assert_computes(load_network(tmp_path / "again"), Madry())


def test_an_attacker_with_other_weights_is_not_passed_over(load):
    with pytest.raises(InputError, match=r"attacker\.model\.fc\.weight"):
        load(MADRY["model"] | under("module.attacker.model.", EMA))


def as_safetensors(saved, path):
    safetensors.torch.save_file({key: value.clone() for key, value in saved.items()}, path)


BOTH = under("model.", PLAIN) | under("model_ema.module.", EMA)


@pytest.mark.parametrize(
    ("saved", "save"),
    [
        ({"model": PLAIN, "model_ema": EMA}, torch.save),
        ({"model": PLAIN, "ema": {"decay": 0.9, "state_dict": EMA}}, torch.save),
        ({"last": {"state_dict": PLAIN}, "best": {"state_dict": EMA}}, torch.save),
        ({"state_dict": PLAIN, "best": {"state_dict": EMA}}, torch.save),
        ({"best_acc_model": PLAIN, "best_loss_model": EMA}, torch.save),
        ({"state_dict": [PLAIN, EMA]}, torch.save),
        ({"state_dict": BOTH}, torch.save),
        (BOTH, as_safetensors),
    ],
)
def test_several_sets_are_asked_about_and_each_answer_gives_its_own_function(load, saved, save):
    with pytest.raises(UnstatedError, match="several sets of weights") as asked:
        load(saved, save, normalize="none")
    networks = [load(saved, save, normalize="none", **reading.options) for reading in asked.value.readings]
    for network, module in zip(networks, (MODEL, AVERAGE), strict=True):
        assert_computes(network, module)
    assert len({function_hash("file", network) for network in networks}) == 2


@pytest.mark.parametrize("saved", [{"model": MODEL, "ema": EMA}, {"model": PLAIN, "ema": AVERAGE}])
def test_a_pickled_module_and_a_state_dict_are_two_sets(load, saved):
    with pytest.raises(UnstatedError) as asked:
        load(saved, torch.save, normalize="none")
    assert [reading.options for reading in asked.value.readings] == [{"weights": "model"}, {"weights": "ema"}]


def test_a_second_question_builds_on_the_first_answer(load):
    saved = {"last": BOTH, "best": dict(BOTH)}
    with pytest.raises(UnstatedError) as asked:
        load(saved, weights="best")
    assert_computes(load(saved, normalize="none", **asked.value.readings[1].options), AVERAGE)


def test_what_two_copies_share_is_kept(load):
    constants = {"mean": torch.tensor([0.5]), "std": torch.tensor([0.25])}
    assert_computes(load(BOTH | constants, weights="model_ema"), lambda x: AVERAGE((x - 0.5) / 0.25))
    with pytest.raises(InputError, match=r"stem\.weight"):
        load(BOTH | {"stem.weight": torch.ones(3, 3, 1, 1)}, weights="model_ema")


def test_weights_that_are_not_there_are_refused(load):
    with pytest.raises(InputError, match=r"no weights under 'model_ema'\. It has model"):
        load({"model": PLAIN}, weights="model_ema")
    with pytest.raises(InputError, match="leave `weights` out"):
        load(PLAIN, weights="model_ema")
    with pytest.raises(InputError, match="has one set of weights"):
        from_module(MODEL, LoadOptions(weights="model_ema"))


@pytest.mark.parametrize(
    ("saved", "faults"),
    [
        (under("net.", PLAIN) | {"head.weight": torch.ones(2, 2)}, "has an unknown key, head.weight"),
        ({key: value for key, value in PLAIN.items() if "fc." not in key}, "lacks fc.weight, fc.bias"),
        (
            {key.replace("layer2.0.bn1.running", "layer2.0.bn1.moving"): value for key, value in PLAIN.items()},
            "lacks layer2.0.bn1.running_mean, layer2.0.bn1.running_var, and has unknown keys, layer2.0.bn1.moving_mean",
        ),
    ],
)
def test_other_keys_are_named_against_the_nearest_layout(tmp_path, saved, faults):
    torch.save(saved, tmp_path / "file")
    with pytest.raises(InputError, match=f"As cifar_resnet8, it {faults}"):
        load_network(tmp_path / "file")


def test_a_function_without_the_newer_options_keeps_its_hash():
    network = Network(MODEL, "denoiser", "pt2", SHAPE)
    assert function_hash("file", network) == "b71c26d36aa05327012eb12769031e35a600ea1c8515fe0f34179f26ca341556"
    assert function_hash("file", replace(network, predicts="image")) == function_hash("file", network)
    assert function_hash("file", replace(network, predicts="noise")) != function_hash("file", network)


def test_a_service_asks_for_the_weights_and_records_them(service, tmp_path):
    torch.save({"model": PLAIN, "model_ema": EMA}, tmp_path / "file")
    job = {"sigma": 0.01, "n": 20, "n0": 10, "seed": 0, "architecture": "cifar_resnet8", "normalize": "none"}
    with smoothcert.Client(service.url) as client:
        with pytest.raises(smoothcert.SmoothcertError, match="weights=model"):
            client.certify(tmp_path / "file", inputs(SHAPE), **job)
        done = client.certify(tmp_path / "file", inputs(SHAPE), weights="model_ema", **job)
        assert [row.prediction for row in done.rows] == AVERAGE(inputs(SHAPE)).argmax(1).tolist()
    assert done.result.functions[0].stages[0].weights == "model_ema"
