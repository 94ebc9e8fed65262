"""ONNX's operators on shapes and elements, in ATen operators. Sizes and axes must be constants."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from onnx import TensorProto
from torch import Tensor

from smoothcert.models.graphs.values import INPUT_DEVICE, Operator, Tracer, aten, example, shape_of
from smoothcert.models.onnx.layers import Sizes, require, torch_pads

_TYPES: dict[int, torch.dtype] = {
    TensorProto.FLOAT: torch.float32,
    TensorProto.INT32: torch.int32,
    TensorProto.INT64: torch.int64,
    TensorProto.BOOL: torch.bool,
}


def numbers(operand: Any) -> Any:
    """What newer opsets give as a constant input, and older ones as an attribute."""
    if isinstance(operand, Tensor):
        require(operand.numel() <= 10_000)
        return operand.tolist()
    require(isinstance(operand, list | int | float | None))
    return operand


def reshape(trace: Tracer, x: Any, shape: Any, *, allowzero: int = 0) -> Any:
    sizes = [size if size or allowzero else shape_of(x)[axis] for axis, size in enumerate(numbers(shape))]
    return trace(aten.reshape.default, x, sizes)


def flatten(trace: Tracer, x: Any, *, axis: int = 1) -> Any:
    return trace(aten.reshape.default, x, [math.prod(shape_of(x)[:axis]), -1])


def transpose(trace: Tracer, x: Any, *, perm: Sizes | None = None) -> Any:
    return trace(aten.permute.default, x, perm or list(reversed(range(len(shape_of(x))))))


def squeeze(trace: Tracer, x: Any, axes: Any = None) -> Any:
    require(axes is None or {shape_of(x)[axis] for axis in numbers(axes)} == {1})
    return trace(aten.squeeze.dims, x, numbers(axes) or list(range(len(shape_of(x)))))


def unsqueeze(trace: Tracer, x: Any, axes: Any) -> Any:
    rank = len(shape_of(x)) + len(numbers(axes))
    for axis in sorted(axis % rank for axis in numbers(axes)):
        x = trace(aten.unsqueeze.default, x, axis)
    return x


def shape(trace: Tracer, x: Any, *, start: int = 0, end: int | None = None) -> Any:
    return torch.tensor(shape_of(x)[start:end], dtype=torch.int64)


def gather(trace: Tracer, x: Any, indices: Any, *, axis: int = 0) -> Any:
    # One of those may be out of range in the middle of a job. onnxruntime then says that the graph is at fault.
    require(isinstance(indices, Tensor), "a Gather at positions that depend on the input")
    if indices.dim() == 0:
        return trace(aten.select.int, x, axis, int(indices))
    return trace(aten.index.Tensor, x, [*[None] * (axis % len(shape_of(x))), indices])


def slice_(trace: Tracer, x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    count = len(numbers(starts))
    columns = numbers(axes) or range(count), numbers(starts), numbers(ends), numbers(steps) or [1] * count
    for axis, start, end, step in zip(*columns, strict=True):
        if step < 0:  # torch slices only forwards. Position i of the flipped tensor is position -1 - i.
            start = max(start, -shape_of(x)[axis])
            x, start, end, step = trace(aten.flip.default, x, [axis]), -1 - start, -1 - end, -step
        x = trace(aten.slice.Tensor, x, axis, start, end, step)
    return x


def split(trace: Tracer, x: Any, split: Any = None, *, axis: int = 0, num_outputs: int) -> Any:
    if split is None:
        parts = trace(aten.chunk.default, x, num_outputs, axis)
    else:
        require(len(numbers(split)) == num_outputs)
        parts = trace(aten.split_with_sizes.default, x, numbers(split), axis)
    return parts if isinstance(parts, list) else [trace(operator.getitem, parts, n) for n in range(len(parts.example))]


def expand(trace: Tracer, x: Any, shape: Any) -> Any:
    return trace(aten.expand.default, x, list(np.broadcast_shapes(shape_of(x), numbers(shape))))


def constant_of_shape(trace: Tracer, shape: Any, *, value: Tensor | None = None) -> Any:
    value = torch.zeros(1) if value is None else value
    return trace(aten.full.default, numbers(shape), value.item(), dtype=value.dtype, device=INPUT_DEVICE)


def range_(trace: Tracer, start: Any, limit: Any, delta: Any) -> Any:
    bounds = map(numbers, (start, limit, delta))
    return trace(aten.arange.start_step, *bounds, dtype=start.dtype, device=INPUT_DEVICE)


def cast(trace: Tracer, x: Any, *, to: int, saturate: int = 1, round_mode: str = "up") -> Any:
    del saturate, round_mode  # They are for 8-bit floats.
    return x if example(x).dtype == _TYPES[to] else trace(aten.to.dtype, x, _TYPES[to])


def cast_like(trace: Tracer, x: Any, like: Any) -> Any:
    require(example(like).dtype in _TYPES.values())
    return x if example(x).dtype == example(like).dtype else trace(aten.to.dtype, x, example(like).dtype)


def pad(trace: Tracer, x: Any, pads: Any, value: Any = None, *, mode: str = "constant") -> Any:
    amounts = torch_pads(numbers(pads))
    while len(amounts) > 4 and amounts[-2:] == [0, 0]:
        del amounts[-2:]
    if not any(amounts):
        return x
    fill = float(value) if mode == "constant" and value is not None else None
    return trace(aten.pad.default, x, amounts, {"edge": "replicate", "wrap": "circular"}.get(mode, mode), fill)


def resize(
    trace: Tracer,
    x: Any,
    roi: Any,
    scales: Any,
    sizes: Any = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
) -> Any:
    """Images enlarged by whole factors, in the ways that torch's own exporter writes."""
    del roi, cubic_coeff_a  # They are for modes that are not translated.
    require(sizes is None or not numbers(scales))
    shape = shape_of(x)
    factors = (
        [new / old for new, old in zip(numbers(sizes), shape, strict=True)] if sizes is not None else numbers(scales)
    )
    require(factors[:2] == [1, 1] and len(factors) == 4 and all(factor.is_integer() for factor in factors))
    size = [int(side * factor) for side, factor in zip(shape[2:], factors[2:], strict=True)]
    if mode == "nearest":
        require((coordinate_transformation_mode, nearest_mode) == ("asymmetric", "floor"))
        return trace(aten.upsample_nearest2d.default, x, size)
    require(mode == "linear" and coordinate_transformation_mode in ("half_pixel", "align_corners"))
    return trace(aten.upsample_bilinear2d.default, x, size, coordinate_transformation_mode == "align_corners")


def clip(trace: Tracer, x: Any, min: Any = None, max: Any = None) -> Any:
    return trace(aten.clamp.default, x, numbers(min), numbers(max))


def divide(trace: Tracer, a: Any, b: Any) -> Any:
    if example(a).is_floating_point():
        return trace(aten.div.Tensor, a, b)
    return trace(aten.div.Tensor_mode, a, b, rounding_mode="trunc")


def power(trace: Tracer, base: Any, exponent: Any) -> Any:
    """The result has the base's type, where torch's would have the wider of the two."""
    result = trace(aten.pow.Tensor_Tensor, base, exponent)
    require(example(result).dtype == example(base).dtype)
    return result


def reduction(reduce: Operator, *settings: Any) -> Callable[..., Any]:
    def translate(trace: Tracer, x: Any, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Any:
        require(numbers(axes) and example(x).is_floating_point())
        del noop_with_empty_axes  # There are axes.
        return trace(reduce, x, *settings, numbers(axes), bool(keepdims))

    return translate


def pooled(reduce: Operator) -> Callable[..., Any]:
    return lambda trace, x: trace(reduce, x, list(range(2, len(shape_of(x)))), True)


def softmax(function: Operator) -> Callable[..., Any]:
    """Before opset 13 it ran over all axes from `axis` on. The two meanings meet at the last axis."""

    def translate(trace: Tracer, x: Any, *, axis: int | None = None) -> Any:
        rank = len(shape_of(x))
        require(rank == 2 if axis is None else axis % rank == rank - 1)
        return trace(function, x, -1)

    return translate
