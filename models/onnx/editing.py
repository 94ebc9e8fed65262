"""Walks over an ONNX model, and small changes to it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper


def parts_of(message: Any) -> Iterator[Any]:
    """Every part, wherever it is: tensors and graphs also sit in attributes and functions."""
    yield message
    for field in message.DESCRIPTOR.fields:  # ListFields would copy each tensor's bytes.
        if field.message_type is not None:
            content = getattr(message, field.name)
            single = hasattr(content, "DESCRIPTOR")
            for part in [content] * message.HasField(field.name) if single else content:
                yield from parts_of(part)


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    return next((helper.get_attribute_value(item) for item in node.attribute if item.name == name), default)


def names_read(message: Any) -> set[str]:
    """The tensors that a node or a graph reads, also from within its subgraphs."""
    return {name for part in parts_of(message) if isinstance(part, NodeProto) for name in part.input}


def end_at(graph: onnx.GraphProto, output: str) -> None:
    """Make this tensor the graph's only output, and drop what it does not need."""
    needed = {output}
    for position in reversed(range(len(graph.node))):
        if needed.isdisjoint(graph.node[position].output):
            del graph.node[position]
        else:
            needed |= names_read(graph.node[position])
    needed |= {value.name for value in graph.input}
    for position in reversed(range(len(graph.initializer))):
        if graph.initializer[position].name not in needed:
            del graph.initializer[position]
    del graph.output[:], graph.value_info[:]
    graph.output.add(name=output)  # onnxruntime infers its type.


def in_float32(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy whose float64 constants and casts are float32."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for part in parts_of(copy):
        if isinstance(part, TensorProto) and part.data_type == TensorProto.DOUBLE:
            part.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(part).astype(np.float32), part.name))
        elif isinstance(part, onnx.AttributeProto) and (part.name, part.i) == ("to", TensorProto.DOUBLE):
            part.i = TensorProto.FLOAT
    return copy
