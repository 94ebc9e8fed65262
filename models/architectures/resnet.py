"""Residual networks (He et al., 2016), in the forms that published checkpoints have."""

from collections.abc import Callable, Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from smoothcert.models.architectures.blocks import BasicBlock, Bottleneck, convolution, projection

BlockClass = type[BasicBlock] | type[Bottleneck]
Stem = Literal["cifar", "svhn", "imagenet"]

FOUR_STAGES: dict[int, tuple[BlockClass, tuple[int, ...]]] = {
    10: (BasicBlock, (1, 1, 1, 1)),
    18: (BasicBlock, (2, 2, 2, 2)),
    26: (Bottleneck, (2, 2, 2, 2)),
    34: (BasicBlock, (3, 4, 6, 3)),
    50: (Bottleneck, (3, 4, 6, 3)),
    101: (Bottleneck, (3, 4, 23, 3)),
    152: (Bottleneck, (3, 8, 36, 3)),
}
"""The block and the number of blocks in each stage, by depth."""

_KERNEL_AND_STRIDE = {"cifar": (3, 1), "svhn": (5, 2), "imagenet": (7, 2)}


class ResNet(nn.Module):
    """Each stage after the first halves the image and doubles the width. The keys are torchvision's."""

    def __init__(
        self,
        channels: int,
        classes: int,
        *,
        stem: Stem,
        width: int,
        block: BlockClass,
        depths: Sequence[int],
        shortcut: Callable[[int, int, int], nn.Module] = projection,
    ) -> None:
        super().__init__()
        self.conv1 = convolution(channels, width, *_KERNEL_AND_STRIDE[stem])
        self.bn1 = nn.BatchNorm2d(width)
        self.maxpool = nn.MaxPool2d(3, 2, padding=1) if stem == "imagenet" else None
        self.stages = [f"layer{stage + 1}" for stage in range(len(depths))]
        inputs = width
        for stage, depth in enumerate(depths):
            blocks = []
            outputs = (width << stage) * block.expansion
            for position in range(depth):
                stride = 2 if stage > 0 and position == 0 else 1
                downsample = shortcut(inputs, outputs, stride) if stride > 1 or inputs != outputs else None
                blocks.append(block(inputs, width << stage, stride, downsample))
                inputs = outputs
            self.add_module(self.stages[stage], nn.Sequential(*blocks))
        self.fc = nn.Linear(inputs, classes)

    def forward(self, x: Tensor) -> Tensor:
        x = torch.relu(self.bn1(self.conv1(x)))
        if self.maxpool is not None:
            x = self.maxpool(x)
        for stage in self.stages:
            x = getattr(self, stage)(x)
        logits: Tensor = self.fc(x.mean((2, 3)))
        return logits
