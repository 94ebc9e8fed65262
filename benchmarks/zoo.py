"""Models to time. Their weights are random, which makes no difference to the work of a forward pass."""

import torch
from torch import nn
from torch.nn import functional

from smoothcert.models.architectures.catalog import fresh_network


def calibrated(name, shape, classes=10):
    """A built-in network whose batch norms have seen data, so that its activations have a trained model's size."""
    torch.manual_seed(0)
    network = fresh_network(name, shape, classes)
    for label, layer in network.module.named_modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = None
            if label.endswith("bn3" if name == "resnet50" else "bn2"):
                nn.init.constant_(layer.weight, 0.2)
    with torch.no_grad():
        network.module.train()(torch.rand(8, *shape) + 0.25 * torch.randn(8, *shape))
    network.module.eval().requires_grad_(False)
    return network


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.attend = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.project = nn.Linear(width, width)
        self.mix = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        query, key, value = self.attend(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind()
        x = x + self.project(functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2))
        return x + self.mix(x)


class VisionTransformer(nn.Module):
    """For 32×32 images in 4×4 patches, at ViT-Tiny's width."""

    def __init__(self, width=192, depth=6, heads=3, classes=10):
        super().__init__()
        self.patches = nn.Conv2d(3, width, 4, 4)
        self.positions = nn.Parameter(0.02 * torch.randn(64, width))
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(depth)), nn.LayerNorm(width))
        self.head = nn.Linear(width, classes)

    def forward(self, x):
        return self.head(self.blocks(self.patches(x).flatten(2).transpose(1, 2) + self.positions).mean(1))
