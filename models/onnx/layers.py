"""ONNX's layers in ATen operators. Each takes its node's inputs by position and its attributes by name."""

from functools import partial, reduce
from typing import Any

from onnx import TensorProto
from torch import Tensor

from smoothcert.models.graphs.values import Tracer, Value, aten, example, shape_of

Sizes = list[int]


def require(condition: object, what: str = "a setting of one operator") -> None:
    if not condition:
        raise NotImplementedError(f"{what} has no translation")


def torch_pads(pads: Sizes) -> Sizes:
    """ONNX lists all starts and then all ends; torch lists pairs, from the last axis back."""
    half = len(pads) // 2
    return [amount for axis in reversed(range(half)) for amount in (pads[axis], pads[half + axis])]


def _pads(x: Any, kernel: Sizes, strides: Sizes, dilations: Sizes, pads: Sizes | None, auto_pad: str) -> Sizes:
    if auto_pad in ("NOTSET", "VALID", ""):
        require(auto_pad != "VALID" or not any(pads or []))
        return pads or [0] * 2 * len(kernel)
    require(auto_pad in ("SAME_UPPER", "SAME_LOWER") and not any(pads or []))
    axes = zip(shape_of(x)[2:], kernel, strides, dilations, strict=True)
    totals = [max((side - 1) * gap - (size - 1) % stride, 0) for size, side, stride, gap in axes]
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return less + more if auto_pad == "SAME_UPPER" else more + less


def _padded(trace: Tracer, x: Any, pads: Sizes, value: float) -> tuple[Any, Sizes]:
    """The input and the padding left to the layer, which must be the same on both sides."""
    half = len(pads) // 2
    if pads[:half] == pads[half:]:
        return x, pads[:half]
    return trace(aten.pad.default, x, torch_pads(pads), "constant", value), [0] * half


def conv(
    trace: Tracer,
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    kernel_shape: Sizes | None = None,
    strides: Sizes | None = None,
    dilations: Sizes | None = None,
    pads: Sizes | None = None,
    auto_pad: str = "NOTSET",
    group: int = 1,
) -> Any:
    kernel = list(shape_of(weight)[2:])
    require(kernel_shape in (None, kernel))
    strides, dilations = strides or [1] * len(kernel), dilations or [1] * len(kernel)
    x, padding = _padded(trace, x, _pads(x, kernel, strides, dilations, pads, auto_pad), 0.0)
    none = [0] * len(kernel)
    return trace(aten.convolution.default, x, weight, bias, strides, padding, dilations, False, none, group)


def conv_transpose(
    trace: Tracer,
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    kernel_shape: Sizes | None = None,
    strides: Sizes | None = None,
    dilations: Sizes | None = None,
    pads: Sizes | None = None,
    output_padding: Sizes | None = None,
    auto_pad: str = "NOTSET",
    group: int = 1,
) -> Any:
    rank = len(shape_of(weight)) - 2
    pads = pads or [0] * 2 * rank
    require(auto_pad == "NOTSET" and pads[:rank] == pads[rank:] and kernel_shape in (None, list(shape_of(weight)[2:])))
    settings = strides or [1] * rank, pads[:rank], dilations or [1] * rank, True, output_padding or [0] * rank
    return trace(aten.convolution.default, x, weight, bias, *settings, group)


def max_pool(
    trace: Tracer,
    x: Any,
    *,
    kernel_shape: Sizes,
    strides: Sizes | None = None,
    dilations: Sizes | None = None,
    pads: Sizes | None = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    storage_order: int = 0,
) -> Any:
    strides, dilations = strides or [1, 1], dilations or [1, 1]
    del storage_order  # It orders the indices, which are not made.
    pads = _pads(x, kernel_shape, strides, dilations, pads, auto_pad)
    # Rounding up counts windows otherwise once the padding is part of the input, or is automatic.
    require(len(kernel_shape) == 2 and (not ceil_mode or (auto_pad == "NOTSET" and pads[:2] == pads[2:])))
    x, padding = _padded(trace, x, pads, float("-inf"))
    return trace(aten.max_pool2d.default, x, kernel_shape, strides, padding, dilations, bool(ceil_mode))


def average_pool(
    trace: Tracer,
    x: Any,
    *,
    kernel_shape: Sizes,
    strides: Sizes | None = None,
    dilations: Sizes | None = None,
    pads: Sizes | None = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> Any:
    strides = strides or [1, 1]
    pads = _pads(x, kernel_shape, strides, [1, 1], pads, auto_pad)
    require(len(kernel_shape) == 2 and pads[:2] == pads[2:] and dilations in (None, [1, 1]))
    require(not ceil_mode or auto_pad == "NOTSET")
    return trace(aten.avg_pool2d.default, x, kernel_shape, strides, pads[:2], bool(ceil_mode), bool(count_include_pad))


def batch_norm(
    trace: Tracer,
    x: Any,
    weight: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0,
    spatial: int = 1,
    training_mode: int = 0,
) -> Any:
    require(spatial and not training_mode)
    del momentum  # Only training uses it.
    return trace(aten.batch_norm.default, x, weight, bias, mean, variance, False, 0.0, epsilon, True)


def instance_norm(trace: Tracer, x: Any, weight: Any, bias: Any, *, epsilon: float = 1e-5) -> Any:
    return trace(aten.instance_norm.default, x, weight, bias, None, None, True, 0.0, epsilon, True)


def layer_norm(
    trace: Tracer, x: Any, weight: Any, bias: Any = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Any:
    require(stash_type == TensorProto.FLOAT)
    return trace(aten.layer_norm.default, x, list(shape_of(x)[axis:]), weight, bias, epsilon)


def gemm(
    trace: Tracer, a: Any, b: Any, c: Any = None, *, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Any:
    a, b = (trace(aten.t.default, matrix) if flip else matrix for matrix, flip in ((a, transA), (b, transB)))
    product = trace(aten.matmul.default, a, b if alpha == 1 else trace(aten.mul.Tensor, b, alpha))
    return product if c is None else add(trace, product, trace(aten.mul.Tensor, c, beta))


def add(trace: Tracer, a: Any, b: Any) -> Any:
    """Several exporters write a layer's bias as a sum after it. It goes back into the layer, to be fused there."""
    layer, bias = (a, b) if isinstance(a, Value) else (b, a)
    if isinstance(layer, Value) and isinstance(bias, Tensor) and 0 < bias.dim() <= len(shape := shape_of(layer)):
        spread = (1,) * (len(shape) - bias.dim()) + tuple(bias.shape)
        is_conv = layer.operator is aten.convolution.default and layer.arguments["bias"] is None
        if is_conv and spread == (1, shape[1], *[1] * (len(shape) - 2)):
            return trace.apply(aten.convolution.default, layer.arguments | {"bias": bias.flatten()})
        is_linear = layer.operator is aten.matmul.default and example(layer.arguments["other"]).dim() == 2
        if is_linear and spread == (*[1] * (len(shape) - 1), shape[-1]):
            weight = trace(aten.t.default, layer.arguments["other"])
            return trace(aten.linear.default, layer.arguments["self"], weight, bias.flatten())
    return trace(aten.add.Tensor, a, b)


def total(trace: Tracer, *terms: Any) -> Any:
    return reduce(partial(add, trace), terms)


def dropout(trace: Tracer, x: Any, ratio: Any = None, *, seed: int = 0) -> Any:
    del trace, ratio, seed  # Only training uses them.
    return x


def prelu(trace: Tracer, x: Any, slope: Any) -> Any:
    return trace(aten.where.self, trace(aten.lt.Scalar, x, 0), trace(aten.mul.Tensor, x, slope), x)


def hard_sigmoid(trace: Tracer, x: Any, *, alpha: float = 0.2, beta: float = 0.5) -> Any:
    return trace(aten.clamp.default, trace(aten.add.Tensor, trace(aten.mul.Tensor, x, alpha), beta), 0.0, 1.0)
