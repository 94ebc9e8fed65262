"""The DnCNN denoiser (Zhang et al., 2017), as in the checkpoints of Salman et al. (2020)."""

from torch import Tensor, nn

from smoothcert.models.architectures.blocks import activated, convolution


class DnCNN(nn.Module):
    """`depth` convolutions estimate the noise, which is then taken from the input."""

    def __init__(self, channels: int, *, depth: int, filters: int) -> None:
        super().__init__()
        hidden = [layer for _ in range(depth - 2) for layer in activated(filters, filters, eps=1e-4)]
        first = nn.Conv2d(channels, filters, 3, padding=1)
        self.dncnn = nn.Sequential(first, nn.ReLU(), *hidden, convolution(filters, channels, 3))

    def forward(self, x: Tensor) -> Tensor:
        noise: Tensor = self.dncnn(x)
        return x - noise
