"""Layers that do several steps in one pass over a channels-last tensor. Forward only."""

from functools import reduce

import torch
from torch import nn


class FusedConv(nn.Module):
    """relu(conv(x) + residual), each of the last two if asked, in one oneDNN or cuDNN call."""

    def __init__(self, conv: nn.Conv2d, *, relu: bool, overwrite: bool, dtype: torch.dtype) -> None:
        """With `overwrite`, the residual's memory is free to take the result."""
        super().__init__()
        self.relu, self.overwrite = relu, overwrite
        self.padding, self.stride, self.dilation = list(conv.padding), list(conv.stride), list(conv.dilation)
        self.groups = conv.groups
        weight = conv.weight.detach().to(dtype, memory_format=torch.channels_last)
        self.bias = weight.new_zeros(len(weight)) if conv.bias is None else conv.bias.detach().to(dtype)
        self.weight = weight
        self.packed: torch.Tensor | None = None

    def forward(self, x: torch.Tensor, residual: torch.Tensor | None = None) -> torch.Tensor:
        x = x.contiguous(memory_format=torch.channels_last)
        return self._cudnn(x, residual) if x.is_cuda else self._onednn(x, residual)

    def _onednn(self, x: torch.Tensor, residual: torch.Tensor | None) -> torch.Tensor:
        geometry = (self.padding, self.stride, self.dilation, self.groups)
        if self.packed is None:
            self.packed = torch.ops.mkldnn._reorder_convolution_weight(self.weight, *geometry, list(x.shape))
        conv = (self.packed, self.bias, *geometry)
        out: torch.Tensor
        if residual is None:
            out = torch.ops.mkldnn._convolution_pointwise.default(x, *conv, "relu" if self.relu else "none", [], "")
            return out
        residual = residual.contiguous(memory_format=torch.channels_last)
        steps = ("add", 1.0, "relu" if self.relu else None, (), "")
        if self.overwrite:
            out = torch.ops.mkldnn._convolution_pointwise_.binary(residual, x, *conv, *steps)
        else:
            out = torch.ops.mkldnn._convolution_pointwise.binary(x, residual, *conv, *steps)
        return out

    def _cudnn(self, x: torch.Tensor, residual: torch.Tensor | None) -> torch.Tensor:
        conv = (self.bias, self.stride, self.padding, self.dilation, self.groups)
        if not self.relu:
            out = torch.conv2d(x, self.weight, *conv)  # type: ignore[arg-type]
            return out if residual is None else out.add_(residual)
        if residual is None:
            return torch.cudnn_convolution_relu(x, self.weight, *conv)  # type: ignore[arg-type]
        residual = residual.contiguous(memory_format=torch.channels_last)
        return torch.cudnn_convolution_add_relu(x, self.weight, residual, 1.0, *conv)  # type: ignore[arg-type]


class TileMax(nn.Module):
    """Max-pooling over tiles that do not overlap. torch's own also finds indices, at up to 15 times the cost."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        size = self.size
        height, width = x.shape[-2] // size * size, x.shape[-1] // size * size
        rows = reduce(torch.maximum, (x[..., first:height:size, :] for first in range(size)))
        return reduce(torch.maximum, (rows[..., first:width:size] for first in range(size)))
