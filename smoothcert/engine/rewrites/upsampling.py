"""Transposed convolutions in the forms that a CPU runs fastest, with their gradients."""

import math

import torch
from torch import fx, nn
from torch.nn import functional

from smoothcert.engine.rewrites.graphs import layer_of, replace

# oneDNN's transposed convolution works on blocks of output channels, and wastes most of one on fewer than this.
_FEW_CHANNELS = 8


class Upsample(nn.Module):
    """A transposed convolution as a matrix product on a 1×1 map, or as a plain one for each phase of the stride."""

    def __init__(self, layer: nn.ConvTranspose2d) -> None:
        super().__init__()
        self.layer = layer
        weight, stride = layer.weight.detach(), layer.stride[0]
        inputs, outputs, size, _ = weight.shape
        bias = weight.new_zeros(outputs) if layer.bias is None else layer.bias.detach()
        self.size, self.stride, self.padding, self.outputs = size, stride, int(layer.padding[0]), outputs
        self.taps = math.ceil(size / stride)
        self.bias: torch.Tensor
        self.phases: torch.Tensor | None
        self.register_buffer("bias", bias.clone())
        phases = None
        if outputs < _FEW_CHANNELS and stride > 1:
            spare = self.taps * stride - size
            split = functional.pad(weight, (0, spare, 0, spare)).reshape(inputs, outputs, *[self.taps, stride] * 2)
            phases = split.permute(1, 3, 5, 0, 2, 4).flip(-1, -2).reshape(-1, inputs, self.taps, self.taps)
        self.register_buffer("phases", phases)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if x.shape[2:] == (1, 1) and not self.padding:
            pixels = x.flatten(1) @ self.layer.weight.permute(0, 2, 3, 1).flatten(1)
            return (pixels.view(-1, self.size, self.size, self.outputs) + self.bias).permute(0, 3, 1, 2)
        if self.phases is None:
            whole: torch.Tensor = self.layer(x)
            return whole
        bottom, right = ((side - 1) * self.stride + self.size - self.padding for side in x.shape[2:])
        phases = functional.conv2d(x, self.phases, self.bias.repeat_interleave(self.stride**2), padding=self.taps - 1)
        return functional.pixel_shuffle(phases, self.stride)[..., self.padding : bottom, self.padding : right]


def speed_up_graph(traced: fx.GraphModule) -> None:
    for node in list(traced.graph.nodes):
        layer = layer_of(node, nn.ConvTranspose2d)
        if layer is not None and len(node.args) == 1 and _is_plain(layer):
            replace(traced, [node], Upsample(layer), *node.args)


def _is_plain(layer: nn.ConvTranspose2d) -> bool:
    square = all(len(set(pair)) == 1 for pair in (layer.kernel_size, layer.stride, layer.padding))
    simple = layer.groups == 1 and layer.dilation == (1, 1) and layer.output_padding == (0, 0)
    return square and simple
