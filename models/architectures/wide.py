"""Wide residual networks (Zagoruyko and Komodakis, 2016)."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from smoothcert.models.architectures.blocks import convolution


class WideBlock(nn.Module):
    """A pre-activation block: the batch norm and the ReLU come before each convolution."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.bn1 = nn.BatchNorm2d(inputs)
        self.conv1 = convolution(inputs, outputs, 3, stride)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.conv2 = convolution(outputs, outputs, 3)
        self.downsample = convolution(inputs, outputs, 1, stride) if inputs != outputs else None

    def forward(self, x: Tensor) -> Tensor:
        activated = torch.relu(self.bn1(x))
        shortcut = x if self.downsample is None else self.downsample(activated)
        summed: Tensor = self.conv2(torch.relu(self.bn2(self.conv1(activated)))) + shortcut
        return summed


def _stage(inputs: int, outputs: int, stride: int, blocks: int) -> nn.Module:
    rest = [WideBlock(outputs, outputs, 1) for _ in range(blocks - 1)]
    return nn.Sequential(OrderedDict(layer=nn.Sequential(WideBlock(inputs, outputs, stride), *rest)))


class WideResNet(nn.Module):
    """`blocks` in each of three stages, `factor` times as wide as the CIFAR ResNet's."""

    def __init__(self, channels: int, classes: int, *, blocks: int, factor: int) -> None:
        super().__init__()
        self.conv1 = convolution(channels, 16, 3)
        self.block1 = _stage(16, 16 * factor, 1, blocks)
        self.block2 = _stage(16 * factor, 32 * factor, 2, blocks)
        self.block3 = _stage(32 * factor, 64 * factor, 2, blocks)
        self.bn1 = nn.BatchNorm2d(64 * factor)
        self.fc = nn.Linear(64 * factor, classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.block3(self.block2(self.block1(self.conv1(x))))
        logits: Tensor = self.fc(torch.relu(self.bn1(x)).mean((2, 3)))
        return logits
