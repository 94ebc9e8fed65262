"""diffusers' `UNet2DModel` at one timestep, in plain layers that the engine can trace and fuse.

All that depends only on the timestep is folded into biases. The engine checks the result against diffusers' own forward
pass, and runs that instead if they differ, or if the model has a part that is not known here.
"""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_DOWN = {"DownBlock2D", "AttnDownBlock2D", "ResnetDownsampleBlock2D"}
_UP = {"UpBlock2D", "AttnUpBlock2D", "ResnetUpsampleBlock2D"}


def _name(module: object) -> str | None:
    """The class, if it is one of diffusers' own."""
    return type(module).__name__ if type(module).__module__.startswith("diffusers.") else None


def plain_unet(unet: Any, timestep: int) -> nn.Module | None:
    if _name(unet) != "UNet2DModel" or unet.config.time_embedding_type == "fourier" or unet.config.center_input_sample:
        return None
    if not ({*map(_name, unet.down_blocks)} <= _DOWN and {*map(_name, unet.up_blocks)} <= _UP):
        return None
    with torch.no_grad():
        time = unet.time_embedding(unet.time_proj(torch.tensor([timestep], device=unet.device)))
        return PlainUNet(unet, time).eval().requires_grad_(False)


class PlainUNet(nn.Module):
    def __init__(self, unet: Any, time: Tensor) -> None:
        """`time` is the timestep's embedding."""
        super().__init__()
        self.channels = unet.config.in_channels
        self.down = nn.ModuleList([unet.conv_in])
        for block in unet.down_blocks:
            self.down.extend(_stages(block, time))
            self.down.extend(_resampling(each, time) for each in block.downsamplers or ())
        self.middle = nn.Sequential()
        if (block := unet.mid_block) is not None:
            self.middle.extend(_stages(block, time))
        self.up = nn.ModuleList()
        for block in unet.up_blocks:
            stages = _stages(block, time)
            stages[-1].extend(_resampling(each, time) for each in block.upsamplers or ())
            self.up.extend(stages)
        self.last = nn.Sequential(unet.conv_norm_out, nn.SiLU(inplace=True), unet.conv_out)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for stage in self.down:
            skips.append(x := stage(x))
        x = self.middle(x)
        for stage in self.up:
            x = stage(torch.cat([x, skips.pop()], 1))
        answer: Tensor = self.last(x)
        return answer[:, : self.channels]


def _stages(block: Any, time: Tensor) -> list[nn.Sequential]:
    """Each of a block's residual parts, with the attention that follows it."""
    stages = [nn.Sequential(TimedResidual(resnet, time)) for resnet in block.resnets]
    for stage, attention in zip(stages, getattr(block, "attentions", ()), strict=False):
        stage.extend([] if attention is None else [PixelAttention(attention)])
    return stages


def _resampling(layer: Any, time: Tensor) -> nn.Module:
    if _name(layer) == "ResnetBlock2D":
        return TimedResidual(layer, time)
    if _name(layer) == "Upsample2D":
        return nn.Sequential(nn.Upsample(scale_factor=2.0), *([layer.conv] if layer.use_conv else []))
    one_sided = [nn.ZeroPad2d((0, 1, 0, 1))] if layer.use_conv and layer.padding == 0 else []
    return nn.Sequential(*one_sided, layer.conv)


class TimedResidual(nn.Module):
    """diffusers' `ResnetBlock2D`."""

    def __init__(self, block: Any, time: Tensor) -> None:
        super().__init__()
        activation = nn.SiLU(inplace=True) if type(block.nonlinearity) is nn.SiLU else block.nonlinearity
        shift = block.time_emb_proj(time if block.skip_time_act else block.nonlinearity(time))[0]
        conv, norm = block.conv1, block.norm2
        if block.time_embedding_norm == "scale_shift":
            scale, shift = shift.chunk(2)
            norm = _with(norm, weight=norm.weight * (1 + scale), bias=norm.bias * (1 + scale) + shift)
        else:
            conv = _with(conv, bias=conv.bias + shift)
        resample = [_resampling(each, time) for each in (block.upsample, block.downsample) if each is not None]
        self.shortcut = nn.Sequential(*resample, *filter(None, [block.conv_shortcut]))
        self.branch = nn.Sequential(block.norm1, activation, *resample, conv, norm, activation, block.conv2)
        self.divisor = block.output_scale_factor

    def forward(self, x: Tensor) -> Tensor:
        total: Tensor = self.shortcut(x) + self.branch(x)
        return total if self.divisor == 1 else total / self.divisor


class PixelAttention(nn.Module):
    """diffusers' `Attention` among the pixels of a feature map, with its residual sum."""

    def __init__(self, attention: Any) -> None:
        super().__init__()
        self.norm = attention.group_norm or nn.Identity()
        self.attend = (OneHead if attention.heads == 1 else ManyHeads)(attention)
        self.divisor = attention.rescale_output_factor

    def forward(self, x: Tensor) -> Tensor:
        total: Tensor = x + self.attend(self.norm(x).flatten(2).transpose(1, 2)).transpose(1, 2).reshape_as(x)
        return total if self.divisor == 1 else total / self.divisor


class ManyHeads(nn.Module):
    def __init__(self, attention: Any) -> None:
        super().__init__()
        parts = attention.to_q, attention.to_k, attention.to_v
        joined = {name: torch.cat([getattr(part, name) for part in parts]) for name in ("weight", "bias")}
        self.query_key_value, self.out = _with(attention.to_q, **joined), attention.to_out[0]
        self.heads = attention.heads

    def forward(self, pixels: Tensor) -> Tensor:
        parts = self.query_key_value(pixels).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(parts[0], parts[1], parts[2])
        answer: Tensor = self.out(mixed.transpose(1, 2).flatten(2))
        return answer


class OneHead(nn.Module):
    """Two linear layers do for four: the key's goes into the query's, and the last one into the value's.

    The key's bias adds the same to all of a query's scores, which the softmax takes away.
    """

    def __init__(self, attention: Any) -> None:
        super().__init__()
        query, key, value, out = attention.to_q, attention.to_k, attention.to_v, attention.to_out[0]
        self.query = _with(query, weight=key.weight.T @ query.weight, bias=query.bias @ key.weight)
        self.value = _with(value, weight=out.weight @ value.weight, bias=out(value.bias))
        self.scale = len(query.weight) ** -0.5

    def forward(self, pixels: Tensor) -> Tensor:
        query, key, value = (part.unsqueeze(1) for part in (self.query(pixels), pixels, self.value(pixels)))
        return functional.scaled_dot_product_attention(query, key, value, scale=self.scale).squeeze(1)


def _with(layer: nn.Module, **weights: Tensor) -> nn.Module:
    """A layer like this one with other weights, which shares the rest."""
    changed = copy.copy(layer)
    changed._parameters = layer._parameters | {name: nn.Parameter(each, False) for name, each in weights.items()}
    if isinstance(changed, nn.Linear):
        changed.out_features, changed.in_features = changed.weight.shape
    return changed
