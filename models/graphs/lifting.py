"""Operators with constant weights as ordinary torch layers, which the engine can fold and fuse."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch._ops import OpOverload

from smoothcert.errors import InputError
from smoothcert.models.graphs.tracking import Tracked
from smoothcert.models.graphs.values import Value, aten, leaves, shape_of
from smoothcert.models.weights import require_finite


def lifted(step: Value) -> tuple[nn.Module, Value] | None:
    """The layer that computes this step and the value that it takes, if all else about the step is constant.

    A step with an argument that the layer does not take over stays as it is.
    """
    lift = _LIFTS.get(getattr(step.operator, "overloadpacket", None))
    variables = [leaf for leaf in leaves(step.arguments) if isinstance(leaf, Value)]
    if lift is None or len(variables) != 1 or not isinstance(step.operator, OpOverload):
        return None
    arguments = Tracked(step.operator, step.arguments)
    x = arguments[next(name for name in ("input", "mat1", "self") if name in arguments)]
    if x is not variables[0] or x.example.dtype != torch.float32:
        return None
    with torch.device("meta"):
        layer = lift(arguments, len(shape_of(x)))
    return None if layer is None or arguments.unread else (layer, x)


def _filled(layer: nn.Module, **tensors: Tensor | None) -> nn.Module:
    for name, tensor in tensors.items():
        if tensor is not None:
            require_finite(f"{name} of a {type(layer).__name__}", tensor)
            blank = getattr(layer, name)
            tensor = tensor.reshape(blank.shape).contiguous()
            setattr(layer, name, nn.Parameter(tensor, False) if isinstance(blank, nn.Parameter) else tensor)
    return layer


def _pair(sizes: Any) -> Any:
    """ATen lets one number stand for both axes."""
    if isinstance(sizes, str):
        return sizes
    sizes = [sizes] if isinstance(sizes, int) else sizes
    return (sizes[0], sizes[-1])


def _convolution(arguments: Tracked, rank: int, transposed: bool = False) -> nn.Module | None:
    weight, bias, groups = arguments["weight"], arguments["bias"], arguments["groups"]
    if rank != 4 or weight.dim() != 4:
        return None
    first, second, *kernel = weight.shape
    settings = {name: _pair(arguments[name]) for name in ("stride", "padding", "dilation")}
    settings |= {"kernel_size": tuple(kernel), "groups": groups, "bias": bias is not None}
    layer: nn.Module
    if arguments.get("transposed", transposed):
        layer = nn.ConvTranspose2d(
            first, second * groups, output_padding=_pair(arguments["output_padding"]), **settings
        )
    else:
        arguments.without_effect("output_padding")
        if settings["padding"] == "valid":
            settings["padding"] = 0
        elif settings["padding"] == "same" and all(side % 2 for side in kernel):
            settings["padding"] = tuple(side // 2 * gap for side, gap in zip(kernel, settings["dilation"], strict=True))
        layer = nn.Conv2d(second * groups, first, **settings)
    return _filled(layer, weight=weight, bias=bias)


def _batch_norm(arguments: Tracked, rank: int) -> nn.Module | None:
    mean, variance, weight, bias = (arguments[name] for name in ("running_mean", "running_var", "weight", "bias"))
    if variance.min() < 0:
        raise InputError("A batch norm in the model has a negative running variance.")
    if rank != 4 or arguments["training"]:
        return None
    arguments.without_effect("momentum", "cudnn_enabled")
    return _filled(
        nn.BatchNorm2d(len(mean), eps=arguments["eps"]),
        weight=torch.ones_like(mean) if weight is None else weight,
        bias=torch.zeros_like(mean) if bias is None else bias,
        running_mean=mean,
        running_var=variance,
        num_batches_tracked=mean.new_zeros((), dtype=torch.int64),
    )


def _linear(weight: Tensor, bias: Tensor | None) -> nn.Module | None:
    if weight.dim() != 2 or not weight.numel() or (bias is not None and bias.shape != weight.shape[:1]):
        return None
    return _filled(nn.Linear(weight.shape[1], weight.shape[0], bias is not None), weight=weight, bias=bias)


def _product(arguments: Tracked, rank: int) -> nn.Module | None:
    matrix = arguments["mat2" if "mat2" in arguments else "other"]
    if matrix.dim() != 2 or arguments.get("alpha", 1) != 1 or arguments.get("beta", 1) != 1:
        return None
    return _linear(matrix.t(), arguments["self"] if "mat1" in arguments else None)


def _window(arguments: Tracked) -> tuple[Any, Any, Any]:
    kernel = arguments["kernel_size"]
    return _pair(kernel), _pair(arguments["stride"] or kernel), _pair(arguments["padding"])


def _max_pool(arguments: Tracked, rank: int) -> nn.Module:
    return nn.MaxPool2d(*_window(arguments), _pair(arguments["dilation"]), ceil_mode=arguments["ceil_mode"])


def _average_pool(arguments: Tracked, rank: int) -> nn.Module:
    settings = {name: arguments[name] for name in ("ceil_mode", "count_include_pad", "divisor_override")}
    return nn.AvgPool2d(*_window(arguments), **settings)


_LIFTS: dict[Any, Callable[[Tracked, int], nn.Module | None]] = {
    aten.conv2d: _convolution,
    aten.convolution: _convolution,
    aten.conv_transpose2d: lambda arguments, rank: _convolution(arguments, rank, transposed=True),
    aten.batch_norm: _batch_norm,
    aten.linear: lambda arguments, _: _linear(arguments["weight"], arguments["bias"]),
    aten.addmm: _product,
    aten.matmul: _product,
    aten.mm: _product,
    aten.max_pool2d: _max_pool,
    aten.avg_pool2d: _average_pool,
    aten.adaptive_avg_pool2d: lambda arguments, _: nn.AdaptiveAvgPool2d(_pair(arguments["output_size"])),
}
