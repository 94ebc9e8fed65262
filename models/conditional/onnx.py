"""An ONNX graph with two inputs, rewritten to take them joined."""

from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from smoothcert.limits import Limits
from smoothcert.models.conditional.graphs import GraphInput, join
from smoothcert.models.conditional.stated import Conditioning

_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)
_JOINED = "smoothcert/joined"


def join_inputs(model: onnx.ModelProto, stated: Conditioning, limits: Limits) -> int | None:
    """Rewrite a graph that has two inputs, in place, and give its number of classes. Any other is left alone."""
    graph = model.graph
    weights = {tensor.name for tensor in graph.initializer}
    given = {value.name: value for value in graph.input if value.name not in weights}
    if len(given) != 2:
        return None
    joined = join([_described(value) for value in given.values()], stated, limits)
    nodes: list[onnx.NodeProto] = []

    def constant(values: Any, dtype: type) -> str:
        graph.initializer.append(
            numpy_helper.from_array(np.asarray(values, dtype), f"{_JOINED}/{len(graph.initializer)}")
        )
        return str(graph.initializer[-1].name)

    def step(operator: str, *inputs: str, output: str | None = None, **attributes: Any) -> str:
        nodes.append(helper.make_node(operator, inputs, [output or f"{_JOINED}/step{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    size = joined.latent.size
    latent = step("Gather", _JOINED, constant(np.arange(size), np.int64), axis=1)
    label = step("Add", step("Gather", _JOINED, constant([size], np.int64), axis=1), constant(0.5, np.float32))
    label = step("Min", step("Max", label, constant(0, np.float32)), constant(joined.classes - 1, np.float32))
    label = step("Cast", label, to=TensorProto.INT64)
    numbers = constant(np.arange(joined.classes), np.int64)
    one_hot = step("Equal", label, numbers)
    for value, taken in ((latent, joined.latent), (one_hot if joined.label.size > 1 else label, joined.label)):
        typed = step("Cast", value, to=given[taken.name].type.tensor_type.elem_type)
        step("Reshape", typed, constant([-1, *taken.shape[1:]], np.int64), output=taken.name)

    # A look-up at positions that depend on the input is left to onnxruntime, which has no gradients. A product is not.
    tables = {each.name: each for each in graph.initializer if len(each.dims) == 2 and each.data_type in _FLOATS}
    for node in graph.node if joined.label.size == 1 else ():
        on_rows = node.op_type == "Gather" and all(attribute.i == 0 for attribute in node.attribute)
        if on_rows and node.input[0] in tables and node.input[1] == joined.label.name:
            table = tables[node.input[0]]
            rows = step("MatMul", step("Cast", one_hot, to=table.data_type), step("Gather", table.name, numbers))
            shape = constant([-1, *joined.label.shape[1:], table.dims[1]], np.int64)
            node.CopyFrom(helper.make_node("Reshape", [rows, shape], list(node.output)))

    for position, node in enumerate(nodes):
        graph.node.insert(position, node)
    for value in given.values():
        graph.input.remove(value)
    graph.input.append(
        helper.make_tensor_value_info(_JOINED, TensorProto.FLOAT, [joined.shape[0] or "batch", size + 1])
    )
    model.ir_version = max(model.ir_version, 4)  # Before 4, each initializer had to be an input too.
    return joined.classes


def _described(value: onnx.ValueInfoProto) -> GraphInput:
    """A size of 0 is a free one. Of the type, only whether it is a float matters."""
    tensor = value.type.tensor_type
    dtype = torch.float32 if tensor.elem_type in _FLOATS else torch.int64
    return GraphInput(value.name, dtype, tuple(max(axis.dim_value, 0) for axis in tensor.shape.dim))
