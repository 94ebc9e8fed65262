"""Published checkpoints, against models written here from each project's own description, in torch's functions."""

import argparse
import collections
import enum
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.nn import functional as F

from smoothcert.errors import InputError, LimitError
from smoothcert.limits import Limits
from smoothcert.models.architectures.catalog import build
from smoothcert.models.load import LoadOptions, load_network
from tests.support.model_zoo import inputs, seeded


def weights_of(name, shape=(3, 32, 32), classes=10, renames=()):
    weights = seeded(build, name, shape, classes).state_dict()
    for old, new in renames:
        weights = {key.replace(old, new): value for key, value in weights.items()}
    return weights


def prefixed(prefix, weights):
    return collections.OrderedDict((prefix + key, value) for key, value in weights.items())


@pytest.fixture
def load(tmp_path):
    def load(saved, *, legacy=False, protocol=2, limits=None, **options):
        torch.save(saved, tmp_path / "file", pickle_protocol=protocol, _use_new_zipfile_serialization=not legacy)
        return load_network(tmp_path / "file", LoadOptions(**options), limits)

    return load


def norm(w, name, x, eps=1e-5):
    return F.batch_norm(
        x, *(w[f"{name}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")), eps=eps
    )


def conv(w, name, x, stride=1):
    return F.conv2d(x, w[f"{name}.weight"], w.get(f"{name}.bias"), stride, w[f"{name}.weight"].shape[-1] // 2)


def linear(w, name, x):
    return F.linear(x.flatten(1), w[f"{name}.weight"], w[f"{name}.bias"])


def resnet(w, x, shortcut="downsample", head="fc"):
    kernel = w["conv1.weight"].shape[-1]
    x = norm(w, "bn1", conv(w, "conv1", x, 1 if kernel == 3 else 2)).relu()
    x = F.max_pool2d(x, 3, 2, 1) if kernel == 7 else x
    for block in [key.removesuffix(".conv1.weight") for key in w if key.endswith(".conv1.weight")]:
        stride = 2 if block.endswith(".0") and block != "layer1.0" else 1
        deep = f"{block}.conv3.weight" in w
        y = norm(w, f"{block}.bn1", conv(w, f"{block}.conv1", x, 1 if deep else stride)).relu()
        y = norm(w, f"{block}.bn2", conv(w, f"{block}.conv2", y, stride if deep else 1))
        y = norm(w, f"{block}.bn3", conv(w, f"{block}.conv3", y.relu())) if deep else y
        if f"{block}.{shortcut}.0.weight" in w:
            x = norm(w, f"{block}.{shortcut}.1", conv(w, f"{block}.{shortcut}.0", x, stride))
        elif stride == 2:
            x = F.pad(x[..., ::2, ::2], (0, 0, 0, 0, y.shape[1] // 4, y.shape[1] // 4))
        x = (x + y).relu()
    return linear(w, head, F.avg_pool2d(x, x.shape[-1]))


def their_resnet(w, x):
    return resnet(w, x, "shortcut", "linear")


def wide_resnet(w, x):
    x = conv(w, "conv1", x)
    for block in [key.removesuffix(".conv1.weight") for key in w if key.endswith(".conv1.weight")]:
        stride = 2 if block in ("block2.layer.0", "block3.layer.0") else 1
        y = norm(w, f"{block}.bn1", x).relu()
        x = conv(w, f"{block}.convShortcut", y, stride) if f"{block}.convShortcut.weight" in w else x
        x = x + conv(w, f"{block}.conv2", norm(w, f"{block}.bn2", conv(w, f"{block}.conv1", y, stride)).relu())
    return linear(w, "fc", F.avg_pool2d(norm(w, "bn1", x).relu(), 8))


def vgg11(w, x):
    for index in (0, 4, 8, 11, 15, 18, 22, 25):
        x = norm(w, f"features.{index + 1}", conv(w, f"features.{index}", x)).relu()
        x = x if index in (8, 15, 22) else F.max_pool2d(x, 2)
    return linear(w, "classifier", x)


def dcgan(w, z):
    x = F.conv_transpose2d(z[:, :, None, None], w["main.0.weight"])
    for index in (1, 4, 7, 10):
        x = F.conv_transpose2d(norm(w, f"main.{index}", x).relu(), w[f"main.{index + 2}.weight"], None, 2, 1)
    return x.tanh()


def dncnn(w, x):
    y = conv(w, "dncnn.0", x).relu()
    for index in range(2, 47, 3):
        y = norm(w, f"dncnn.{index + 1}", conv(w, f"dncnn.{index}", y), eps=1e-4).relu()
    return x - conv(w, "dncnn.47", y)


THEIRS = (("downsample", "shortcut"), ("fc.", "linear."))
LAYOUTS = [
    ("cifar_resnet14", 32, (), "1.module.", resnet, "cifar10"),
    ("akamaster_resnet14", 32, THEIRS, "module.", their_resnet, "imagenet"),
    ("kuangliu_resnet10", 32, THEIRS, "module.", their_resnet, "cifar10"),
    ("fawzi_resnet10", 64, THEIRS, "", their_resnet, "none"),
    ("resnet26", 64, (), "model._orig_mod.", resnet, "imagenet"),
    ("wrn-16-2", 32, [("downsample", "convShortcut")], "net.", wide_resnet, "none"),
    ("vgg11", 32, (), "module.", vgg11, "cifar10"),
    ("dncnn", 8, (), "module.", dncnn, "none"),
]


@pytest.mark.parametrize(("name", "side", "renames", "prefix", "reference", "preset"), LAYOUTS)
def test_a_published_layout_gives_its_authors_function(load, name, side, renames, prefix, reference, preset):
    weights = weights_of(name, (3, side, side), renames=renames)
    network = load({"epoch": 3, "state_dict": prefixed(prefix, weights)})
    assert (network.architecture, network.normalization.name, network.normalization.source) == (name, preset, "assumed")
    x = inputs((3, side, side), 2)
    mean, std = (torch.tensor(v).reshape(-1, 1, 1) for v in (network.normalization.mean, network.normalization.std))
    torch.testing.assert_close(network.function((3, side, side))(x), reference(weights, (x - mean) / std))


def test_the_dcgan_of_pytorchs_example_gives_images_in_the_unit_range(load):
    weights = weights_of("dcgan-8", (3, 64, 64), 100)
    network = load({"netG": weights, "netD": {"main.0.weight": torch.ones(1)}})
    assert (network.role, network.input_shape, network.normalization.name) == ("generator", (100,), "[-1, 1]")
    z = inputs((100,)) * 50
    torch.testing.assert_close(network.function((100,))(z), (dcgan(weights, z) + 1) / 2)
    with pytest.raises(InputError, match="is a generator"):
        load(weights, role="classifier")


@pytest.mark.parametrize("bias", [True, False])
def test_a_bare_linear_layer_takes_the_flattened_input(load, bias):
    layer, x = nn.Linear(12, 3, bias), inputs((3, 2, 2))
    torch.testing.assert_close(load(layer.state_dict()).function((3, 2, 2))(x), layer(x.flatten(1)))


def test_an_mlp_loads_only_when_named_and_in_the_order_of_its_numbers(load, tmp_path):
    model = nn.Sequential(*(layer for _ in range(6) for layer in (nn.Linear(4, 4), nn.ReLU())), nn.Linear(4, 2))
    safetensors.torch.save_file(model.state_dict(), tmp_path / "mlp")
    with pytest.raises(InputError, match=r"torch\.export\.save"):
        load_network(tmp_path / "mlp")
    network = load_network(tmp_path / "mlp", LoadOptions(architecture="mlp"))
    torch.testing.assert_close(network.function((4,))(inputs((4,))), model(inputs((4,))))


def perceptron(**widths):
    layers = collections.OrderedDict()
    for name, sizes in widths.items():
        layers |= {f"before_{name}": nn.ReLU()} if layers else {}
        layers[name] = seeded(nn.Linear, *sizes)
        layers[name].bias.data += len(layers) / 10
    return nn.Sequential(layers)


def test_an_mlp_keeps_the_files_order_of_layers(load):
    model = perceptron(input=(4, 4), hidden=(4, 4), fc2=(4, 4), fc1=(4, 4))
    network = load(model.state_dict(), architecture="mlp")
    torch.testing.assert_close(network.function((4,))(inputs((4,))), model(inputs((4,))))


@pytest.mark.parametrize("container", ["safetensors", "sorted"])
def test_an_mlp_whose_order_was_lost_is_read_only_if_one_order_fits(load, tmp_path, container):
    def read(model):
        if container == "sorted":
            return load(dict(sorted(model.state_dict().items())), architecture="mlp")
        safetensors.torch.save_file(model.state_dict(), tmp_path / "mlp")
        return load_network(tmp_path / "mlp", LoadOptions(architecture="mlp"))

    model = perceptron(input=(4, 6), fc1=(6, 6), fc2=(6, 6), classes=(6, 3))
    torch.testing.assert_close(read(model).function((4,))(inputs((4,))), model(inputs((4,))))
    for two_orders in (perceptron(up=(4, 6), down=(6, 4)), perceptron(input=(4, 4), hidden=(4, 4), out=(4, 2))):
        with pytest.raises(InputError, match="does not keep the order"):
            read(two_orders)


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(
    ("name", "renames"),
    [
        ("cifar_resnet8", [("layer3.0.downsample", "layer3.0.shortcut")]),
        ("cifar_resnet8", [("downsample", "shortcut")]),
        ("cifar_resnet8", [("fc.", "linear.")]),
        ("kuangliu_resnet10", [("downsample", "shortcut")]),
        ("kuangliu_resnet10", [("fc.", "linear.")]),
        ("wrn-10-2", [("block2.layer.0.downsample", "block2.layer.0.convShortcut")]),
    ],
)
def test_keys_that_mix_two_layouts_are_refused(load, name, renames, named):
    with pytest.raises(InputError, match=r"(?s)mix two layouts.*--model-class net\.py:Net.*torch\.export\.save"):
        load(weights_of(name, renames=renames), architecture=name if named else None)


@pytest.mark.parametrize("name", ["akamaster_resnet8", "kuangliu_resnet10", "wrn-10-2"])
def test_the_built_in_modules_own_keys_are_no_published_layout_and_load_when_named(load, name):
    with pytest.raises(InputError, match="mix two layouts"):
        load(weights_of(name))
    assert load(weights_of(name), architecture=name).architecture == name


def test_counters_that_training_tools_add_are_passed_over(load):
    saved = prefixed("module.", changed() | {"fc.total_ops": torch.zeros(1)}) | {"n_averaged": torch.tensor(5)}
    assert load(saved).architecture == "cifar_resnet8"


@pytest.mark.parametrize(("name", "shape"), [("fawzi_lenet", (3, 64, 64)), ("small_cnn", (1, 28, 28))])
def test_a_named_architecture_loads(load, name, shape):
    assert load(weights_of(name, shape), architecture=name).input_shape == shape
    with pytest.raises(InputError, match="not those of cifar_resnet20"):
        load(weights_of(name, shape), architecture="cifar_resnet20")


class AttributeDict(dict):
    pass


class Stage(enum.Enum):
    FIT = "fit"


class Touches:
    """Unpickling this would make a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize("protocol", [2, 5])
def test_settings_of_any_type_load_and_nothing_in_them_runs(load, tmp_path, legacy, protocol):
    layer = nn.Linear(4, 3)
    optimiser = torch.optim.Adam(layer.parameters())
    layer(torch.ones(4)).sum().backward()
    optimiser.step()
    settings = AttributeDict(stage=Stage.FIT, seen={1, 2}, counts=collections.defaultdict(list), backbone=nn.ReLU())
    saved = {
        "args": argparse.Namespace(lr=0.1, device=torch.device("cuda")),
        "best": np.float64(0.9),
        "history": np.arange(3),
        "hyper_parameters": settings,
        "callback": Touches(tmp_path / "ran"),
        "optimizer": optimiser.state_dict(),
        "state_dict": prefixed("model.", layer.state_dict()) | {"criterion.weight": torch.ones(3)},
    }
    network = load(saved, legacy=legacy, protocol=protocol)
    assert torch.equal(network.function((4,))(inputs((4,))), layer(inputs((4,))))
    assert not (tmp_path / "ran").exists()


def test_a_plain_pickle_is_refused_and_not_run(tmp_path):
    (tmp_path / "model.pkl").write_bytes(pickle.dumps(Touches(tmp_path / "ran")))
    with pytest.raises(InputError, match="plain pickle"):
        load_network(tmp_path / "model.pkl")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_views_parameters_and_other_precisions_keep_their_values(load, legacy, dtype):
    flat = torch.randn(40).to(dtype)
    weights = {"weight": nn.Parameter(flat[5:17].view(4, 3).t()), "bias": flat[30::4]}
    loaded = load(weights, legacy=legacy).module.fc1
    assert torch.equal(loaded.weight, weights["weight"].float())
    assert torch.equal(loaded.bias, weights["bias"].float())


def test_a_normaliser_kept_in_the_checkpoint_is_used_unless_the_user_chooses(load):
    saved = prefixed("1.", weights_of("lenet", (1, 28, 28))) | {"0.mean": torch.tensor([0.25]), "0.std": torch.ones(1)}
    assert (load(saved).normalization.mean, load(saved).normalization.source) == ((0.25,), "file")
    assert load(saved, normalize="mnist").normalization.source == "user"


def changed(**changes):
    weights = weights_of("cifar_resnet8") | {key.replace("__", "."): value for key, value in changes.items()}
    return {key: value for key, value in weights.items() if value is not None}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: changed(fc__bias=None), "lacks fc.bias"),
        (lambda: changed(layer1__0__se__weight=torch.ones(1)), "unknown key, layer1.0.se.weight"),
        (lambda: changed(bn1__bias=torch.ones(3)), r"bn1.bias has shape \(3,\) where \(16,\)"),
        (lambda: changed(bn1__bias=torch.ones(16, dtype=torch.int8)), "bn1.bias has type torch.int8"),
        (lambda: changed(bn1__bias=torch.full((16,), torch.nan)), "'bn1.bias' holds NaN or infinite"),
        (lambda: changed(bn1__bias=torch.full((16,), 1e300, dtype=torch.float64)), "'bn1.bias' holds NaN or infinite"),
        (lambda: changed(bn1__running_var=-torch.ones(16)), "'bn1.running_var' is a variance"),
        (lambda: {"arch": "cifar_resnet8_gelu", "state_dict": changed()}, "calls itself 'cifar_resnet8_gelu'"),
        (lambda: {"model": changed(), "model_ema": changed()}, r"several sets of weights \(model, model_ema\)"),
        (lambda: nn.Sequential(nn.Linear(2, 2)), r"(?s)pickled module.*Sequential.*torch\.export\.save"),
        (lambda: {"net": nn.Linear(2, 2), "epoch": 1}, "pickled module"),
        (lambda: (torch.ones(3, 2), torch.ones(3)), "holds no state dict"),
    ],
)
def test_what_is_not_exactly_a_known_model_is_refused_with_the_cause(load, make, message):
    with pytest.raises(InputError, match=message):
        load(make())


def test_a_small_file_with_huge_shapes_is_refused_before_memory_is_taken(load):
    with pytest.raises(LimitError, match="tensor_bytes"):
        load({"weight": torch.ones(1).expand(10**6, 10**6), "bias": torch.ones(1).expand(10**6)})
    with pytest.raises(LimitError, match="unpacked_bytes"):
        load(changed(), limits=Limits(unpacked_bytes=1000))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"normalize": "cifar"}, "They are: none, cifar10"),
        ({"normalize": "mnist", "mean": [0.5]}, "not both"),
        ({"std": [0.0]}, "above 0"),
        ({"mean": [float("nan")]}, "finite"),
        ({"mean": [0.1, 0.2], "std": [1, 1]}, "constants for 2 channels"),
        ({"architecture": "resnet19"}, "No built-in architecture is called 'resnet19'"),
    ],
)
def test_bad_options_are_refused(load, options, message):
    with pytest.raises(InputError, match=message):
        load(changed(), **options)
