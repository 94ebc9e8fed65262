"""Which published architecture a set of keys and shapes points to.

A proposal is only a guess from a few keys. It counts once every key and shape has matched.
"""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from smoothcert.models.architectures.blocks import Bottleneck
from smoothcert.models.architectures.catalog import Blueprint
from smoothcert.models.architectures.plain import VGG_STAGES
from smoothcert.models.architectures.resnet import FOUR_STAGES
from smoothcert.models.network import Normalization, Resize
from smoothcert.models.normalization import PRESETS, SIGNED
from smoothcert.models.shapes import Shape

Shapes = Mapping[str, Shape]

IMAGENET_RESIZE = Resize((224, 224), 256)


@dataclass(frozen=True)
class Proposal:
    blueprint: Blueprint
    normalization: Normalization = PRESETS["none"]
    """What the layout's authors used."""
    renames: Mapping[str, str] = field(default_factory=dict)
    """Patterns in their keys, and what the built-in module has there."""
    unused: tuple[str, ...] = ()
    """Prefixes of weights that their forward pass never touches."""
    any_size: bool = False
    resize: Resize | None = None


def _count(shapes: Shapes, pattern: str) -> int:
    return sum(re.fullmatch(pattern, key) is not None for key in shapes)


def _colour(preset: str, channels: int) -> Normalization:
    return PRESETS[preset if channels == 3 else "none"]


def _resnet(shapes: Shapes) -> Proposal:
    width, channels, kernel, _ = shapes["conv1.weight"]
    head = "linear" if "linear.weight" in shapes else "fc"
    classes = shapes[f"{head}.weight"][0]
    depths = tuple(_count(shapes, rf"layer{stage}\.\d+\.conv1\.weight") for stage in (1, 2, 3, 4))
    renames = {r"^linear\.": "fc.", r"\.shortcut\.": ".downsample."}
    if width == 16 and depths[0]:
        projected = _count(shapes, r"layer2\.0\.(downsample|shortcut)\.0\.weight")
        family, preset = ("cifar", "cifar10") if projected else ("akamaster", "imagenet")
        plan = Blueprint(f"{family}_resnet{6 * depths[0] + 2}", (channels, 32, 32), classes)
        return Proposal(plan, _colour(preset, channels), renames)
    by_form = {(block is Bottleneck, counts): depth for depth, (block, counts) in FOUR_STAGES.items()}
    depth = by_form["layer1.0.conv3.weight" in shapes, depths]
    if kernel == 7:
        plan = Blueprint(f"resnet{depth}", (channels, 224, 224), classes)
        return Proposal(plan, _colour("imagenet", channels), any_size=True, resize=IMAGENET_RESIZE)
    if kernel == 5:
        return Proposal(Blueprint(f"fawzi_resnet{depth}", (channels, 64, 64), classes), renames=renames)
    plan = Blueprint(f"kuangliu_resnet{depth}", (channels, 32, 32), classes)
    return Proposal(plan, _colour("cifar10", channels), renames)


def _wide_resnet(shapes: Shapes) -> Proposal:
    classes, factor = shapes["fc.weight"][0], shapes["block1.layer.0.conv1.weight"][0] // 16
    depth = 6 * _count(shapes, r"block1\.layer\.\d+\.conv1\.weight") + 4
    plan = Blueprint(f"wrn-{depth}-{factor}", (shapes["conv1.weight"][1], 32, 32), classes)
    return Proposal(plan, renames={r"\.convShortcut\.": ".downsample."}, unused=("sub_block1.",))


def _lenet(shapes: Shapes) -> Proposal | None:
    filters, channels, _, _ = shapes["conv1.weight"]
    if filters == 20:
        side = 4 * (math.isqrt(shapes["fc1.weight"][1] // 50) + 3)
        return Proposal(Blueprint("lenet", (channels, side, side), shapes["fc2.weight"][0]))
    return None


def _vgg(shapes: Shapes) -> Proposal:
    channels, classes = shapes["features.0.weight"][1], shapes["classifier.weight"][0]
    by_convolutions = {sum(stages): depth for depth, stages in VGG_STAGES.items()}
    depth = by_convolutions[_count(shapes, r"features\.\d+\.running_mean")]
    return Proposal(Blueprint(f"vgg{depth}", (channels, 32, 32), classes), _colour("cifar10", channels))


def _dcgan(shapes: Shapes) -> Proposal:
    latent, _, height, width = shapes["main.0.weight"]
    steps = _count(shapes, r"main\.\d+\.running_mean")
    filters, channels, _, _ = shapes[f"main.{3 * steps}.weight"]
    name = "dcgan" if filters == 64 else f"dcgan-{filters}"
    return Proposal(Blueprint(name, (channels, height << min(steps, 16), width << min(steps, 16)), latent), SIGNED)


def _dncnn(shapes: Shapes) -> Proposal:
    filters, channels, _, _ = shapes["dncnn.0.weight"]
    depth = _count(shapes, r"dncnn\.\d+\.running_mean") + 2
    name = "dncnn" if (depth, filters) == (17, 64) else f"dncnn-{depth}-{filters}"
    return Proposal(Blueprint(name, (channels, 32, 32), 1), any_size=True)


def _linear(shapes: Shapes) -> Proposal:
    classes, features = shapes["weight"]
    return Proposal(Blueprint("linear", (features,), classes), renames={"^": "fc1."})


_LAYOUTS: tuple[Callable[[Shapes], Proposal | None], ...] = (
    _resnet,
    _wide_resnet,
    _lenet,
    _vgg,
    _dcgan,
    _dncnn,
    _linear,
)


def published(shapes: Shapes) -> Iterator[Proposal]:
    """The published layouts that these keys might be."""
    for layout in _LAYOUTS:
        try:
            proposal = layout(shapes)
        except (LookupError, ValueError):  # A key that the layout has is absent, or has other axes.
            continue
        if proposal is not None:
            yield proposal


def _natural(key: str) -> list[tuple[int, str]]:
    return [(len(part) if part.isdecimal() else 0, part) for part in re.split(r"(\d+)", key)]


def named(name: str, shapes: Shapes) -> Iterator[Proposal]:
    """The ways in which these keys might be the architecture that the user named."""
    weights = sorted((key for key in shapes if key.endswith("weight")), key=_natural)
    matrices = [key for key in weights if len(shapes[key]) == 2]
    kernels = [key for key in weights if len(shapes[key]) == 4]
    if name.startswith("mlp") and len(matrices) > 1:
        found = "mlp" + "".join(f"-{shapes[key][0]}" for key in matrices[:-1])
        plan = Blueprint(found if name == "mlp" else name, shapes[matrices[0]][1:], shapes[matrices[-1]][0])
        renames = {f"^{re.escape(key.removesuffix('weight'))}": f"fc{n}." for n, key in enumerate(matrices, start=1)}
        yield Proposal(plan, renames=renames)
    for proposal in published(shapes):
        if name in (proposal.blueprint.name, proposal.blueprint.name.partition("-")[0]):
            yield proposal
        elif name.rstrip("-0123456789") == proposal.blueprint.name.rstrip("-0123456789"):
            yield replace(proposal, blueprint=replace(proposal.blueprint, name=name))
    if kernels and matrices:
        channels, classes = shapes.get("conv1.weight", shapes[kernels[0]])[1:2], shapes[matrices[-1]][0]
        for side in (64, 32, 28) if name == "fawzi_lenet" else (32, 28, 64):
            yield Proposal(Blueprint(name, (*channels, side, side), classes))
