"""What an ONNX model must pass before anything is computed with it."""

import math

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, numpy_helper

from smoothcert.errors import InputError
from smoothcert.limits import Limits
from smoothcert.models.onnx.editing import parts_of
from smoothcert.models.refusals import mixes_batch, random_model
from smoothcert.models.weights import enforce_total, non_finite

_DOMAINS = {"": "", "ai.onnx": "", "ai.onnx.ml": "ai.onnx.ml"}
_RANDOM = ("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
_UNBOUNDED = ("Loop", "ImageDecoder", "StringNormalizer", "RegexFullMatch")
_WEIGHTS_IN_ATTRIBUTES = ("LinearClassifier", "SVMClassifier", "Scaler")
_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)


def screen(model: onnx.ModelProto, limits: Limits) -> None:
    """Refuse what would run foreign code or draw random numbers, and turn off dropout."""
    parts = list(parts_of(model))
    nodes = [part for part in parts if isinstance(part, NodeProto)]
    tensors = [part for part in parts if isinstance(part, TensorProto)]
    limits.enforce("graph_nodes", max(len(nodes), len(tensors)), "The number of operators or tensors in the model")
    enforce_total([part.dims for part in parts if isinstance(part, TensorProto | onnx.SparseTensorProto)], limits)
    for node in nodes:
        _screen_node(node)
    if model.functions:
        raise _unknown(model.functions[0].name, model.functions[0].domain)
    for tensor in tensors:
        if tensor.data_type in _FLOATS:
            _require_finite(tensor)


def _screen_node(node: NodeProto) -> None:
    if (
        node.domain not in _DOMAINS
        or node.op_type in _UNBOUNDED
        or not onnx.defs.has(node.op_type, _DOMAINS[node.domain])
    ):
        raise _unknown(node.op_type, node.domain)
    if node.op_type in _RANDOM:
        raise random_model(node.op_type)
    for item in node.attribute if node.op_type in _WEIGHTS_IN_ATTRIBUTES else ():
        if not math.isfinite(sum(item.floats)):
            raise non_finite(f"{node.op_type}.{item.name}")
    if node.op_type == "Dropout":
        del node.input[2:]  # The third input switches training mode on.
    training = len(node.output) > 1 or any(item.name == "training_mode" and item.i for item in node.attribute)
    if node.op_type == "BatchNormalization" and training:
        raise mixes_batch("has a batch norm in training mode")


def _unknown(name: str, domain: str) -> InputError:
    return InputError(
        f"The ONNX model uses the operator {name[:100]!r} of the domain {domain[:100] or 'ai.onnx'!r}, which is "
        "not run. Export it with standard operators only and no loops, before any runtime optimises it. If the "
        "operator is one of the model's own functions:\n"
        '    onnx.save(onnx.inliner.inline_local_functions(onnx.load("model.onnx")), "inlined.onnx")'
    )


def _require_finite(tensor: TensorProto) -> None:
    """Infinities stand in masks and bounds, which hold no other number but 0."""
    values = numpy_helper.to_array(tensor)
    with np.errstate(all="ignore"):
        values = values.astype(np.float32, copy=False)
        if not np.isfinite(values).all() and not (np.isinf(values) | (values == 0)).all():
            raise non_finite(tensor.name)


def enforce_sizes(graph: onnx.GraphProto, limits: Limits) -> None:
    """Refuse a graph in which shape inference found a tensor past the limit."""
    for value in (*graph.input, *graph.value_info, *graph.output):
        size = math.prod(max(axis.dim_value, 1) for axis in value.type.tensor_type.shape.dim[:16])
        limits.enforce("tensor_bytes", min(4 * size, 2**100), f"The size of the model's tensor {value.name[:200]!r}")
