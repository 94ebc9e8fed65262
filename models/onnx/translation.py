"""An ONNX graph in ATen operators, so that it runs on the tuned engine, on any device, and with gradients."""

from collections.abc import Callable
from typing import Any

import onnx
import torch
from onnx import numpy_helper

from smoothcert.limits import Limits
from smoothcert.models.graphs.values import Operator, Tracer, Value, aten
from smoothcert.models.onnx import layers, tensors
from smoothcert.models.shapes import Shape

_FIRST_OPSET = 7
"""Before it, broadcasting had other rules."""


def _plain(operator: Operator) -> Callable[..., Any]:
    return lambda trace, *operands: trace(operator, *operands)


_UNARY = "Abs Ceil Cos Erf Exp Floor HardSwish Log Mish Neg Reciprocal Relu Sigmoid Sign Sin Softplus Sqrt Tanh"
_TRANSLATIONS: dict[str, Callable[..., Any]] = {
    **{name: _plain(getattr(aten, name.lower()).default) for name in _UNARY.split()},
    "Add": layers.add,
    "AveragePool": layers.average_pool,
    "BatchNormalization": layers.batch_norm,
    "Cast": tensors.cast,
    "Clip": tensors.clip,
    "Concat": lambda trace, *parts, axis: trace(aten.cat.default, list(parts), axis),
    "Constant": lambda trace, *, value: value,
    "ConstantOfShape": tensors.constant_of_shape,
    "Conv": layers.conv,
    "ConvTranspose": layers.conv_transpose,
    "Div": tensors.divide,
    "Dropout": lambda trace, x, ratio=None, *, seed=0: x,
    "Elu": lambda trace, x, *, alpha=1.0: trace(aten.elu.default, x, alpha),
    "Equal": _plain(aten.eq.Tensor),
    "Expand": tensors.expand,
    "Flatten": tensors.flatten,
    "Gather": tensors.gather,
    "Gelu": lambda trace, x, *, approximate="none": trace(aten.gelu.default, x, approximate=approximate),
    "Gemm": layers.gemm,
    "GlobalAveragePool": tensors.pooled(aten.mean.dim),
    "GlobalMaxPool": tensors.pooled(aten.amax.default),
    "Greater": _plain(aten.gt.Tensor),
    "GreaterOrEqual": _plain(aten.ge.Tensor),
    "HardSigmoid": layers.hard_sigmoid,
    "Identity": lambda trace, x: x,
    "InstanceNormalization": layers.instance_norm,
    "LayerNormalization": layers.layer_norm,
    "LeakyRelu": lambda trace, x, *, alpha=0.01: trace(aten.leaky_relu.default, x, alpha),
    "Less": _plain(aten.lt.Tensor),
    "LessOrEqual": _plain(aten.le.Tensor),
    "LogSoftmax": tensors.softmax(aten.log_softmax.int),
    "MatMul": _plain(aten.matmul.default),
    "MaxPool": layers.max_pool,
    "Max": _plain(aten.maximum.default),
    "Min": _plain(aten.minimum.default),
    "Mod": lambda trace, a, b, *, fmod=0: trace((aten.fmod if fmod else aten.remainder).Tensor, a, b),
    "Mul": _plain(aten.mul.Tensor),
    "Not": _plain(aten.logical_not.default),
    "Pad": tensors.pad,
    "Pow": _plain(aten.pow.Tensor_Tensor),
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
    "Sub": _plain(aten.sub.Tensor),
    "Sum": layers.add,
    "Transpose": tensors.transpose,
    "Unsqueeze": tensors.unsqueeze,
    "Where": _plain(aten.where.self),
}


def translate(model: onnx.ModelProto, source: str, shape: Shape, output: str, limits: Limits) -> Value:
    """The graph for an input of exactly this shape. Raises for an operator or a setting that is not handled."""
    versions = [opset.version for opset in model.opset_import if opset.domain in ("", "ai.onnx")]
    layers.require(min(versions) >= _FIRST_OPSET and all(node.op_type in _TRANSLATIONS for node in model.graph.node))
    trace = Tracer(shape, limits)
    names: dict[str, Any] = {tensor.name: _setting(tensor) for tensor in model.graph.initializer}
    names |= {source: trace.input, "": None}
    for node in model.graph.node:
        settings = {item.name: _setting(onnx.helper.get_attribute_value(item)) for item in node.attribute}
        if node.op_type == "Split":
            settings.setdefault("num_outputs", len(node.output))
        if node.op_type == "AveragePool" and set(settings.get("dilations", [])) == {1}:
            del settings["dilations"]
        results = _TRANSLATIONS[node.op_type](trace, *(names[name] for name in node.input), **settings)
        names |= zip(node.output, results if isinstance(results, list) else [results], strict=False)
    result: Value = names[output]
    layers.require(isinstance(result, Value))
    return result


def _setting(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return torch.from_numpy(numpy_helper.to_array(value).copy())
    return value.decode() if isinstance(value, bytes) else value
