"""The DCGAN generator (Radford et al., 2016), with the layers and keys of PyTorch's example."""

from torch import Tensor, nn


def doublings(height: int, width: int) -> int:
    """How often the generator doubles its first map, which is at least 4 pixels a side.

    >>> doublings(64, 64), doublings(32, 32), doublings(28, 28)
    (4, 3, 2)
    """
    count = 0
    while height % 2 == width % 2 == 0 and min(height, width) >= 8:
        height, width, count = height // 2, width // 2, count + 1
    return count


class DcganGenerator(nn.Module):
    """From (N, latent) to images in [-1, 1]. The last hidden layer has `filters` channels."""

    def __init__(self, latent: int, channels: int, height: int, width: int, *, filters: int) -> None:
        super().__init__()
        steps = doublings(height, width)
        widths = [filters << step for step in reversed(range(steps))]
        layers: list[nn.Module] = [nn.ConvTranspose2d(latent, widths[0], (height >> steps, width >> steps), bias=False)]
        for inputs, outputs in zip(widths, [*widths[1:], channels], strict=True):
            layers += [nn.BatchNorm2d(inputs), nn.ReLU(), nn.ConvTranspose2d(inputs, outputs, 4, 2, 1, bias=False)]
        self.latent = latent
        self.main = nn.Sequential(*layers, nn.Tanh())
        for layer in layers:
            if isinstance(layer, nn.ConvTranspose2d) and not layer.weight.is_meta:
                nn.init.normal_(layer.weight, std=0.02)

    def forward(self, z: Tensor) -> Tensor:
        images: Tensor = self.main(z.reshape(-1, self.latent, 1, 1))
        return images
