"""The built-in architectures, by name."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import nn

from smoothcert.errors import InputError
from smoothcert.limits import Limits
from smoothcert.models.architectures import dcgan, plain
from smoothcert.models.architectures.blocks import BasicBlock, PaddedShortcut, projection
from smoothcert.models.architectures.dncnn import DnCNN
from smoothcert.models.architectures.resnet import FOUR_STAGES, ResNet, Stem
from smoothcert.models.architectures.wide import WideResNet
from smoothcert.models.network import Network
from smoothcert.models.normalization import PRESETS, SIGNED
from smoothcert.vocabulary import Role


@dataclass(frozen=True)
class Blueprint:
    """All that it takes to build a module again. A built-in module carries its own as `blueprint`."""

    name: str
    shape: tuple[int, ...]
    """The data's shape; for a generator, that of its images."""
    classes: int
    """For a generator, its latent dimension. A denoiser ignores it."""

    @property
    def role(self) -> Role:
        return role_of(self.name)

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (self.classes,) if self.role == "generator" else self.shape

    def image(self, smallest: int = 1) -> tuple[int, int, int]:
        if len(self.shape) != 3 or min(self.shape[1:]) < smallest:
            raise _refusal(
                f"{self.name} takes images of at least {smallest}×{smallest} pixels, and the data has shape "
                f"{self.shape}. For feature vectors, use mlp or linear."
            )
        channels, height, width = self.shape
        return channels, height, width


@dataclass(frozen=True)
class _Family:
    pattern: str
    spelling: str
    make: Callable[..., nn.Module]
    """Takes the blueprint, then the numbers in the name."""
    role: Role = "classifier"


def _refusal(message: str) -> InputError:
    return InputError(message, field="architecture")


def _blocks(plan: Blueprint, depth: int, rest: int) -> int:
    if depth < 6 + rest or depth % 6 != rest:
        raise _refusal(f"The depth in {plan.name} must be 6n + {rest}, such as {18 + rest} or {24 + rest}.")
    return depth // 6


def _three_stages(shortcut: Callable[[int, int, int], nn.Module], plan: Blueprint, depth: int) -> nn.Module:
    depths = [_blocks(plan, depth, 2)] * 3
    channels = plan.image()[0]
    return ResNet(channels, plan.classes, stem="cifar", width=16, block=BasicBlock, depths=depths, shortcut=shortcut)


def _four_stages(stem: Stem, plan: Blueprint, depth: int) -> nn.Module:
    block, depths = FOUR_STAGES[depth]
    return ResNet(plan.image()[0], plan.classes, stem=stem, width=64, block=block, depths=depths)


def _wide(plan: Blueprint, depth: int, factor: int) -> nn.Module:
    return WideResNet(plan.image()[0], plan.classes, blocks=_blocks(plan, depth, 4), factor=factor)


def _vgg(plan: Blueprint, depth: int) -> nn.Module:
    return plain.vgg(plan.image()[0], plan.classes, stages=plain.VGG_STAGES[depth])


def _lenet(make: Callable[[int, int, int, int], nn.Module], plan: Blueprint) -> nn.Module:
    return make(*plan.image(16), plan.classes)


def _small(plan: Blueprint, filters: int = 16) -> nn.Module:
    return plain.small_cnn(*plan.image(4), plan.classes, filters=filters)


def _mlp(plan: Blueprint, *hidden: int) -> nn.Module:
    return plain.perceptron([math.prod(plan.shape), *(hidden or (256, 256)), plan.classes])


def _dcgan(plan: Blueprint, filters: int = 64) -> nn.Module:
    channels, height, width = plan.image(8)
    if not dcgan.doublings(height, width):
        raise _refusal(f"{plan.name} makes images with even sides, such as 28, 32 or 64, not {height}×{width}.")
    return dcgan.DcganGenerator(plan.classes, channels, height, width, filters=filters)


def _dncnn(plan: Blueprint, depth: int = 17, filters: int = 64) -> nn.Module:
    if depth < 2:
        raise _refusal(f"{plan.name} needs at least two convolutions.")
    return DnCNN(plan.image()[0], depth=depth, filters=filters)


_N = "[1-9][0-9]{0,3}"
_DEPTHS = "|".join(map(str, FOUR_STAGES))
_FAMILIES = (
    _Family(f"cifar_resnet{_N}", "cifar_resnet{20,32,56,110,...}", partial(_three_stages, projection)),
    _Family(f"akamaster_resnet{_N}", "akamaster_resnet{20,32,...}", partial(_three_stages, PaddedShortcut)),
    _Family(f"kuangliu_resnet({_DEPTHS})", "kuangliu_resnet{18,34,50,101,152}", partial(_four_stages, "cifar")),
    _Family(f"fawzi_resnet({_DEPTHS})", "fawzi_resnet{18,101}", partial(_four_stages, "svhn")),
    _Family(f"resnet({_DEPTHS})", "resnet{18,34,50,101,152}", partial(_four_stages, "imagenet")),
    _Family(f"wrn-{_N}-{_N}", "wrn-DEPTH-FACTOR", _wide),
    _Family("vgg(11|13|16|19)", "vgg{11,13,16,19}", _vgg),
    _Family("fawzi_vgg", "fawzi_vgg", lambda plan: plain.fawzi_vgg(plan.image()[0], plan.classes)),
    _Family("lenet", "lenet", partial(_lenet, plain.lenet)),
    _Family("fawzi_lenet", "fawzi_lenet", partial(_lenet, plain.fawzi_lenet)),
    _Family(f"small_cnn(-{_N})?", "small_cnn[-FILTERS]", _small),
    _Family("mlp(-[1-9][0-9]{0,5}){0,64}", "mlp[-WIDTH...]", _mlp),
    _Family("linear", "linear", lambda plan: plain.perceptron([math.prod(plan.shape), plan.classes])),
    _Family(f"dcgan(-{_N})?", "dcgan[-FILTERS]", _dcgan, "generator"),
    _Family(f"dncnn(-{_N}){{0,2}}", "dncnn[-DEPTH[-FILTERS]]", _dncnn, "denoiser"),
)
NAMES = tuple(family.spelling for family in _FAMILIES)


def _family(name: str) -> _Family:
    for family in _FAMILIES:
        if re.fullmatch(family.pattern, name):
            return family
    raise _refusal(f"No built-in architecture is called {name[:100]!r}. They are: {', '.join(NAMES)}.")


def role_of(name: str) -> Role:
    """What the architecture of this name is for. Refuses an unknown name."""
    return _family(name).role


def _make(plan: Blueprint) -> nn.Module:
    module = _family(plan.name).make(plan, *map(int, re.findall("[0-9]+", plan.name)))
    vars(module)["blueprint"] = plan
    return module


def outline(plan: Blueprint, limits: Limits) -> nn.Module:
    """The module on the meta device: it has every shape, and takes no memory."""
    if min((*plan.shape, plan.classes)) < 1 or not plan.shape:
        raise _refusal(f"{plan.name} cannot be built for shape {plan.shape} and {plan.classes} classes.")
    limits.enforce("tensor_bytes", 4 * max(math.prod(plan.shape), plan.classes), "The size of one input or output")
    with torch.device("meta"):
        module = _make(plan)
    limits.enforce("tensor_bytes", sum(weight.nbytes for weight in module.parameters()), f"The size of {plan.name}")
    return module


def build(name: str, shape: tuple[int, ...], classes: int, limits: Limits | None = None) -> nn.Module:
    """A new module for data of this shape, in training mode, with weights from torch's global generator.

    For a generator `shape` is that of its images, and `classes` is its latent dimension.
    """
    plan = Blueprint(name, tuple(shape), classes)
    outline(plan, limits or Limits())
    return _make(plan)


def fresh_network(name: str, shape: tuple[int, ...], classes: int, limits: Limits | None = None) -> Network:
    """What `build` gives, as a network in evaluation mode whose input is not normalised."""
    plan = Blueprint(name, tuple(shape), classes)
    units = SIGNED if plan.role == "generator" else PRESETS["none"]
    return Network(build(name, shape, classes, limits).eval(), plan.role, name, plan.input_shape, units)
