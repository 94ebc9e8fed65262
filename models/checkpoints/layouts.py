"""Which published architecture a set of keys and shapes points to.

A proposal is only a guess from a few keys. It counts once every key and shape has matched.
"""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice

from smoothcert.models.architectures.blocks import Bottleneck
from smoothcert.models.architectures.catalog import Blueprint
from smoothcert.models.architectures.descriptions import family_of
from smoothcert.models.architectures.plain import VGG_STAGES
from smoothcert.models.architectures.resnet import FOUR_STAGES
from smoothcert.models.checkpoints.keys import listed
from smoothcert.models.network import Normalization, Resize
from smoothcert.models.normalization import PRESETS, SIGNED
from smoothcert.models.refusals import needs_own_code
from smoothcert.models.shapes import Shape

Shapes = Mapping[str, Shape]

IMAGENET_RESIZE = Resize((224, 224), 256)
_MOST_SORTED = 8
"""The most layers of unknown order for which every order is tried."""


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
    foreign: str | None = None
    """The pattern of keys that another layout has in place of this one's."""


def _count(shapes: Shapes, pattern: str) -> int:
    return sum(re.fullmatch(pattern, key) is not None for key in shapes)


def _colour(preset: str, channels: int) -> Normalization:
    return PRESETS[preset if channels == 3 else "none"]


def _resnet(shapes: Shapes) -> Proposal:
    width, channels, kernel, _ = shapes["conv1.weight"]
    head = "linear" if "linear.weight" in shapes else "fc"
    classes = shapes[f"{head}.weight"][0]
    depths = tuple(_count(shapes, rf"layer{stage}\.\d+\.conv1\.weight") for stage in (1, 2, 3, 4))
    # akamaster and kuangliu write `linear` and `shortcut`, where Cohen and torchvision write `fc` and `downsample`.
    renames, foreign = {r"^linear\.": "fc.", r"\.shortcut\.": ".downsample."}, r"^fc\.|\.downsample\."
    not_torchvision = r"^linear\.|\.shortcut\."
    if width == 16 and depths[0]:
        projected = _count(shapes, r"layer2\.0\.(downsample|shortcut)\.0\.weight")
        family, preset = ("cifar", "cifar10") if projected else ("akamaster", "imagenet")
        plan = Blueprint(f"{family}_resnet{6 * depths[0] + 2}", (channels, 32, 32), classes)
        if projected and head == "fc":
            return Proposal(plan, _colour(preset, channels), foreign=not_torchvision)
        return Proposal(plan, _colour(preset, channels), renames, foreign=foreign)
    by_form = {(block is Bottleneck, counts): depth for depth, (block, counts) in FOUR_STAGES.items()}
    depth = by_form["layer1.0.conv3.weight" in shapes, depths]
    if kernel == 7:
        plan = Blueprint(f"resnet{depth}", (channels, 224, 224), classes)
        units = _colour("imagenet", channels)
        return Proposal(plan, units, any_size=True, resize=IMAGENET_RESIZE, foreign=not_torchvision)
    if kernel == 5:
        return Proposal(
            Blueprint(f"fawzi_resnet{depth}", (channels, 64, 64), classes), renames=renames, foreign=foreign
        )
    plan = Blueprint(f"kuangliu_resnet{depth}", (channels, 32, 32), classes)
    return Proposal(plan, _colour("cifar10", channels), renames, foreign=foreign)


def _wide_resnet(shapes: Shapes) -> Proposal:
    classes, factor = shapes["fc.weight"][0], shapes["block1.layer.0.conv1.weight"][0] // 16
    depth = 6 * _count(shapes, r"block1\.layer\.\d+\.conv1\.weight") + 4
    plan = Blueprint(f"wrn-{depth}-{factor}", (shapes["conv1.weight"][1], 32, 32), classes)
    return Proposal(
        plan, renames={r"\.convShortcut\.": ".downsample."}, unused=("sub_block1.",), foreign=r"\.downsample\."
    )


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


def _linear_layers(matrices: list[str], shapes: Shapes, *, ordered: bool) -> list[str]:
    """The order of a perceptron's layers: the file's, or else the only one that the shapes and the numbers allow."""
    if ordered:
        return matrices
    by_stem: dict[str, list[str]] = {}
    for key in sorted(matrices, key=_natural):
        by_stem.setdefault(re.sub(r"\d+", "#", key), []).append(key)
    if len(by_stem) == 1:
        return next(iter(by_stem.values()))
    chains = list(islice(_chains(list(by_stem.values()), shapes, None), 2)) if len(matrices) <= _MOST_SORTED else []
    if len(chains) != 1:
        raise needs_own_code(
            f"The file does not keep the order of its layers ({listed(matrices)}), and their names and shapes do "
            "not settle it.",
            "A file from torch.save(model.state_dict(), ...) does keep the order.",
        )
    return chains[0]


def _chains(queues: list[list[str]], shapes: Shapes, width: int | None) -> Iterator[list[str]]:
    """Each way to merge the queues of layers in which a layer takes the `width` that the one before it gives."""
    if not any(queues):
        yield []
    for number, queue in enumerate(queues):
        if queue and width in (None, shapes[queue[0]][1]):
            rest = [*queues[:number], queue[1:], *queues[number + 1 :]]
            yield from ([queue[0], *chain] for chain in _chains(rest, shapes, shapes[queue[0]][0]))


def named(name: str, shapes: Shapes, *, ordered: bool) -> Iterator[Proposal]:
    """The ways in which these keys might be the architecture that the user named. `ordered` is the checkpoint's."""
    weights = [key for key in shapes if key.endswith("weight")]
    matrices = [key for key in weights if len(shapes[key]) == 2]
    kernels = sorted((key for key in weights if len(shapes[key]) == 4), key=_natural)
    if name.startswith("mlp") and len(matrices) > 1:
        layers = _linear_layers(matrices, shapes, ordered=ordered)
        found = "mlp" + "".join(f"-{shapes[key][0]}" for key in layers[:-1])
        plan = Blueprint(found if name == "mlp" else name, shapes[layers[0]][1:], shapes[layers[-1]][0])
        renames = {f"^{re.escape(key.removesuffix('weight'))}": f"fc{n}." for n, key in enumerate(layers, start=1)}
        yield Proposal(plan, renames=renames)
    for proposal in published(shapes):
        found = proposal.blueprint.name
        if family_of(name) == family_of(found):
            plan = proposal.blueprint if name == found.partition("-")[0] else replace(proposal.blueprint, name=name)
            yield replace(proposal, blueprint=plan)
            yield replace(proposal, blueprint=plan, renames={}, foreign=None)  # The built-in module's own keys.
    if kernels and matrices:
        head = max(matrices, key=_natural)
        channels, classes = shapes.get("conv1.weight", shapes[kernels[0]])[1:2], shapes[head][0]
        for side in (64, 32, 28) if name == "fawzi_lenet" else (32, 28, 64):
            yield Proposal(Blueprint(name, (*channels, side, side), classes))
