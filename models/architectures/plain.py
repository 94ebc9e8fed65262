"""Classifiers without shortcuts: the LeNets, the VGGs, a small CNN and perceptrons."""

from collections import OrderedDict
from collections.abc import Sequence
from itertools import pairwise

from torch import nn

from smoothcert.models.architectures.blocks import activated

VGG_STAGES = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}
"""The number of convolutions before each pooling, by depth."""


def _named(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


def lenet(channels: int, height: int, width: int, classes: int) -> nn.Module:
    """The MNIST model of Jeong and Shin (2020)."""
    return _named(
        conv1=nn.Conv2d(channels, 20, 5),
        relu1=nn.ReLU(),
        pool1=nn.MaxPool2d(2),
        conv2=nn.Conv2d(20, 50, 5),
        relu2=nn.ReLU(),
        pool2=nn.MaxPool2d(2),
        flatten=nn.Flatten(),
        fc1=nn.Linear(50 * (height // 4 - 3) * (width // 4 - 3), 500),
        relu3=nn.ReLU(),
        fc2=nn.Linear(500, classes),
    )


def fawzi_lenet(channels: int, height: int, width: int, classes: int) -> nn.Module:
    """The SVHN model of Fawzi et al. (2018), supplement C.1."""
    return _named(
        conv1=nn.Conv2d(channels, 16, 5, padding=2),
        relu1=nn.ReLU(),
        pool1=nn.MaxPool2d(4),
        conv2=nn.Conv2d(16, 32, 5, padding=2),
        relu2=nn.ReLU(),
        pool2=nn.MaxPool2d(4),
        flatten=nn.Flatten(),
        fc=nn.Linear(32 * (height // 16) * (width // 16), classes),
    )


def small_cnn(channels: int, height: int, width: int, classes: int, *, filters: int) -> nn.Module:
    """Two strided convolutions and two linear layers: 0.65 million multiplications at 28×28 and 16 filters."""
    return _named(
        conv1=nn.Conv2d(channels, filters, 4, 2, padding=1),
        relu1=nn.ReLU(),
        conv2=nn.Conv2d(filters, 2 * filters, 4, 2, padding=1),
        relu2=nn.ReLU(),
        flatten=nn.Flatten(),
        fc1=nn.Linear(2 * filters * (height // 4) * (width // 4), 8 * filters),
        relu3=nn.ReLU(),
        fc2=nn.Linear(8 * filters, classes),
    )


def _pooled(features: Sequence[nn.Module], classes: int) -> nn.Module:
    return _named(
        features=nn.Sequential(*features),
        pool=nn.AdaptiveAvgPool2d(1),
        flatten=nn.Flatten(),
        classifier=nn.Linear(512, classes),
    )


def fawzi_vgg(channels: int, classes: int) -> nn.Module:
    """The CIFAR-10 model of Fawzi et al. (2018), supplement C.1. The head, which it leaves unsaid, is ours."""
    widths = (channels, 64, 64, 128, 128, 128, 256, 256, 256, 512, 512, 512)
    strides = (1, 1, 2, 1, 1, 2, 1, 1, 2, 1, 1)
    steps = zip(pairwise(widths), strides, strict=True)
    return _pooled(
        [layer for (inputs, outputs), stride in steps for layer in activated(inputs, outputs, stride)], classes
    )


def vgg(channels: int, classes: int, *, stages: Sequence[int]) -> nn.Module:
    """Simonyan and Zisserman's convolutions with batch norm and one linear layer, as in kuangliu's CIFAR models."""
    features: list[nn.Module] = []
    for width, convolutions in zip((64, 128, 256, 512, 512), stages, strict=True):
        for _ in range(convolutions):
            features += [nn.Conv2d(channels, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU()]
            channels = width
        features.append(nn.MaxPool2d(2, ceil_mode=True))
    return _pooled(features, classes)


def perceptron(widths: Sequence[int]) -> nn.Module:
    """Linear layers `fc1`, `fc2`, ... on the flattened input, with a ReLU between each two."""
    layers: dict[str, nn.Module] = {"flatten": nn.Flatten()}
    for number, (inputs, outputs) in enumerate(pairwise(widths), start=1):
        if number > 1:
            layers[f"relu{number - 1}"] = nn.ReLU()
        layers[f"fc{number}"] = nn.Linear(inputs, outputs)
    return _named(**layers)
