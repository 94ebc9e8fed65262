"""An ONNX graph with a fixed batch size, rewritten for any. The caller checks it against the original."""

import copy

import numpy as np
import onnx
from onnx import numpy_helper


def with_free_batch(model: onnx.ModelProto, source: str, batch: int) -> onnx.ModelProto:
    """`model` has its shapes inferred. Each reshape of the data is taken to keep the batch on its first axis."""
    model = copy.deepcopy(model)
    graph = model.graph
    values = {value.name: value.type.tensor_type for value in (*graph.input, *graph.value_info, *graph.output)}
    data = {source}
    for number, node in enumerate(graph.node):
        if node.op_type == "Shape" or data.isdisjoint(node.input):
            continue
        data.update(node.output)
        shape = [axis.dim_value for axis in values[node.output[0]].shape.dim] if node.output[0] in values else []
        if node.op_type in ("Reshape", "Flatten", "Squeeze") and shape and all(shape) and shape[0] % batch == 0:
            name = f"smoothcert/shape{number}"
            graph.initializer.append(numpy_helper.from_array(np.array([-1, *shape[1:]], np.int64), name))
            node.CopyFrom(onnx.helper.make_node("Reshape", [node.input[0], name], list(node.output)))
    values[source].shape.dim[0].dim_param = "batch"
    for output in graph.output:
        output.type.tensor_type.ClearField("shape")
    del graph.value_info[:]
    model.ir_version = max(model.ir_version, 4)  # Before 4, each initializer had to be an input too.
    return model
