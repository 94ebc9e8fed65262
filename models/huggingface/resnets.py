"""timm's and Transformers' ResNets on the built-in blocks, so that neither library is needed."""

import re
from collections.abc import Mapping

from torch import Tensor

from smoothcert.errors import InputError
from smoothcert.limits import Limits
from smoothcert.models.architectures.blocks import Bottleneck
from smoothcert.models.architectures.catalog import Blueprint
from smoothcert.models.architectures.resnet import FOUR_STAGES
from smoothcert.models.checkpoints.layouts import Proposal
from smoothcert.models.checkpoints.recognise import MismatchError, assemble
from smoothcert.models.huggingface.processors import HubSettings
from smoothcert.models.network import Network
from smoothcert.models.refusals import needs_export

_PARTS = {"convolution": ("conv", 0), "normalization": ("bn", 1)}
_PLAIN = {
    "model_type": "resnet",
    "architectures": ["ResNetForImageClassification"],
    "hidden_act": "relu",
    "downsample_in_first_stage": False,
    "downsample_in_bottleneck": False,
}
"""The settings that change the forward pass and no weight's shape, as they are in the built-in blocks."""


def is_plain_timm_resnet(config: HubSettings) -> bool:
    unaltered = not config.get("model_args") and config.get("global_pool", "avg") == "avg"
    return unaltered and str(config["architecture"]) in {f"resnet{depth}" for depth in FOUR_STAGES}


def timm_resnet(config: HubSettings, weights: Mapping[str, Tensor], size: tuple[int, int], limits: Limits) -> Network:
    name = str(config["architecture"])
    if not is_plain_timm_resnet(config):
        altered = ", altered" * bool(re.fullmatch(r"resnet\d+", name))
        raise InputError(
            f"Of timm's models only plain ResNets are built in, and this is {name[:100]}{altered}. Where timm is "
            "installed, give its hub name or its folder to the command line, the client or smoothcert.certify, which "
            "build it there."
        )
    return _assembled(name, weights, {key: key for key in weights}, size, limits)


def transformers_resnet(
    config: HubSettings, weights: Mapping[str, Tensor], size: tuple[int, int], limits: Limits
) -> Network | None:
    """None unless the configuration is that of a built-in ResNet."""
    if any(config.get(name, value) != value for name, value in _PLAIN.items()):
        return None
    for depth, (block, depths) in FOUR_STAGES.items():
        standard = {
            "embedding_size": 64,
            "depths": list(depths),
            "layer_type": "bottleneck" if block is Bottleneck else "basic",
            "hidden_sizes": [(64 << stage) * block.expansion for stage in range(4)],
        }
        if all(config.get(name) == value for name, value in standard.items()):
            return _assembled(f"resnet{depth}", weights, {key: _torchvision_key(key) for key in weights}, size, limits)
    return None


def _torchvision_key(key: str) -> str:
    if stem := re.fullmatch(r"resnet\.embedder\.embedder\.(convolution|normalization)\.(\w+)", key):
        return f"{_PARTS[stem[1]][0]}1.{stem[2]}"
    pattern = (
        r"resnet\.encoder\.stages\.(\d)\.layers\.(\d+)\.(?:shortcut|layer\.(\d))\.(convolution|normalization)\.(\w+)"
    )
    if inner := re.fullmatch(pattern, key):
        stage, block, position, part, name = inner.groups()
        layer = f"downsample.{_PARTS[part][1]}" if position is None else f"{_PARTS[part][0]}{int(position) + 1}"
        return f"layer{int(stage) + 1}.{block}.{layer}.{name}"
    return re.sub(r"^classifier\.1\.", "fc.", key)


def _assembled(
    name: str, weights: Mapping[str, Tensor], keys: Mapping[str, str], size: tuple[int, int], limits: Limits
) -> Network:
    shapes = {short: weights[key].shape for key, short in keys.items()}
    try:
        if not {"conv1.weight", "fc.weight"} <= shapes.keys():
            raise MismatchError("it lacks the first convolution or the classifier's head")
        plan = Blueprint(name, (shapes["conv1.weight"][1], *size), shapes["fc.weight"][0])
        return assemble(Proposal(plan), weights, keys, limits)
    except MismatchError as miss:
        raise needs_export(f"The weights are not those of the {name} that config.json describes: {miss}.") from miss
