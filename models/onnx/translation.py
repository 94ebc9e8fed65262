"""An ONNX graph in ATen operators, so that it runs on the tuned engine, on any device, and with gradients.

Each translation is called with all of its node's inputs and attributes, so Python itself raises for one that it
has no parameter for. It must then read every parameter, or delete it and say why it has no effect: a test holds
it to that. Whatever raises is left to onnxruntime.
"""

from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any

import onnx
import torch
from onnx import numpy_helper

from smoothcert.limits import Limits
from smoothcert.models.graphs.values import Operator, Tracer, Value, aten
from smoothcert.models.onnx import layers, tensors
from smoothcert.models.onnx.ml import ML_TRANSLATIONS
from smoothcert.models.shapes import Shape

_OPSETS = range(7, 30)
"""Before these, broadcasting had other rules. After them, any operator may have a meaning that is unknown here."""
_DOMAINS = ("", "ai.onnx")


def _unary(operator: Operator) -> Callable[..., Any]:
    return lambda trace, x: trace(operator, x)


def _binary(operator: Operator) -> Callable[..., Any]:
    return lambda trace, a, b: trace(operator, a, b)


def _folded(operator: Operator) -> Callable[..., Any]:
    return lambda trace, *operands: reduce(partial(trace, operator), operands)


_UNARY = "Abs Ceil Cos Erf Exp Floor HardSwish Log Mish Neg Reciprocal Relu Sigmoid Sign Sin Softplus Sqrt Tanh"
TRANSLATIONS: dict[str, Callable[..., Any]] = {
    **{name: _unary(getattr(aten, name.lower()).default) for name in _UNARY.split()},
    "Add": layers.add,
    "AveragePool": layers.average_pool,
    "BatchNormalization": layers.batch_norm,
    "Cast": tensors.cast,
    "CastLike": tensors.cast_like,
    "Clip": tensors.clip,
    "Concat": lambda trace, *parts, axis: trace(aten.cat.default, list(parts), axis),
    "Constant": lambda trace, *, value: value,
    "ConstantOfShape": tensors.constant_of_shape,
    "Conv": layers.conv,
    "ConvTranspose": layers.conv_transpose,
    "Div": tensors.divide,
    "Dropout": layers.dropout,
    "Elu": lambda trace, x, *, alpha=1.0: trace(aten.elu.default, x, alpha),
    "Equal": _binary(aten.eq.Tensor),
    "Expand": tensors.expand,
    "Flatten": tensors.flatten,
    "Gather": tensors.gather,
    "Gelu": lambda trace, x, *, approximate="none": trace(aten.gelu.default, x, approximate=approximate),
    "Gemm": layers.gemm,
    "GlobalAveragePool": tensors.pooled(aten.mean.dim),
    "GlobalMaxPool": tensors.pooled(aten.amax.default),
    "Greater": _binary(aten.gt.Tensor),
    "GreaterOrEqual": _binary(aten.ge.Tensor),
    "HardSigmoid": layers.hard_sigmoid,
    "Identity": lambda trace, x: x,
    "InstanceNormalization": layers.instance_norm,
    "LayerNormalization": layers.layer_norm,
    "LeakyRelu": lambda trace, x, *, alpha=0.01: trace(aten.leaky_relu.default, x, alpha),
    "Less": _binary(aten.lt.Tensor),
    "LessOrEqual": _binary(aten.le.Tensor),
    "LogSoftmax": tensors.softmax(aten.log_softmax.int),
    "MatMul": _binary(aten.matmul.default),
    "MaxPool": layers.max_pool,
    "Max": _folded(aten.maximum.default),
    "Min": _folded(aten.minimum.default),
    "Mod": lambda trace, a, b, *, fmod=0: trace((aten.fmod if fmod else aten.remainder).Tensor, a, b),
    "Mul": _binary(aten.mul.Tensor),
    "Not": _unary(aten.logical_not.default),
    "Pad": tensors.pad,
    "Pow": tensors.power,
    "PRelu": layers.prelu,
    "Range": tensors.range_,
    "ReduceL2": tensors.reduction(aten.linalg_vector_norm.default, 2),
    "ReduceMax": tensors.reduction(aten.amax.default),
    "ReduceMean": tensors.reduction(aten.mean.dim),
    "ReduceSum": tensors.reduction(aten.sum.dim_IntList),
    "Reshape": tensors.reshape,
    "Resize": tensors.resize,
    "Shape": tensors.shape,
    "Slice": tensors.slice_,
    "Softmax": tensors.softmax(aten.softmax.int),
    "Split": tensors.split,
    "Squeeze": tensors.squeeze,
    "Sub": _binary(aten.sub.Tensor),
    "Sum": layers.total,
    "Transpose": tensors.transpose,
    "Unsqueeze": tensors.unsqueeze,
    "Where": lambda trace, condition, a, b: trace(aten.where.self, condition, a, b),
}
_BY_DOMAIN = {**dict.fromkeys(_DOMAINS, TRANSLATIONS), "ai.onnx.ml": ML_TRANSLATIONS}


def translate(model: onnx.ModelProto, source: str, shape: Shape, output: str, limits: Limits) -> Value:
    """The graph for an input of exactly this shape. Raises for an operator or a setting that is not handled."""
    trace = Tracer(shape, limits)
    result: Value = values_of(model, trace, {source: trace.input}, [output])[output]
    layers.require(isinstance(result, Value))
    return result


def values_of(model: onnx.ModelProto, trace: Tracer, inputs: Mapping[str, Any], outputs: list[str]) -> dict[str, Any]:
    """The graph's tensors by name: constants, or values that depend on the `inputs`."""
    (opset,) = {entry.version for entry in model.opset_import if entry.domain in _DOMAINS} or {_OPSETS[0]}
    layers.require(opset in _OPSETS, f"opset {opset}")
    for node in model.graph.node:
        layers.require(node.op_type in _BY_DOMAIN.get(node.domain, ()), f"the operator {node.op_type}")
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, dict.fromkeys(_DOMAINS, opset) | {"ai.onnx.ml": 1}
    needed = {*outputs, *(name for node in model.graph.node for name in node.input)} - {""}
    names: dict[str, Any] = {tensor.name: _setting(tensor) for tensor in model.graph.initializer}
    names |= {**inputs, "": None}
    for node in model.graph.node:
        onnx.checker.check_node(node, context)  # Its inputs and attributes are those that this opset defines.
        settings = {item.name: _setting(onnx.helper.get_attribute_value(item)) for item in node.attribute}
        if node.op_type == "Split":
            settings.setdefault("num_outputs", len(node.output))
        operands = [names[name] for name in node.input]
        halves = any(getattr(operand, "dtype", None) == torch.float16 for operand in operands)
        layers.require(node.op_type == "Cast" or not halves)  # torch rounds them at other steps than ONNX does.
        results = _BY_DOMAIN[node.domain][node.op_type](trace, *operands, **settings)
        results = results if isinstance(results, list) else [results]
        made = {name: result for name, result in zip(node.output, results, strict=False) if name and result is not None}
        layers.require(needed.isdisjoint({*node.output} - made.keys()))  # Such as a dropout's mask.
        names |= made
    return names


def _setting(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return torch.from_numpy(numpy_helper.to_array(value).copy())
    return value.decode() if isinstance(value, bytes) else value
