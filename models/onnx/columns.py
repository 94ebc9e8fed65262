"""An ONNX graph's inputs as one tensor. A model that was fitted on a data frame has one input for each column."""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from smoothcert.errors import InputError
from smoothcert.models.onnx.editing import names_read
from smoothcert.models.refusals import require_one_float_input

FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)
_TABLE = "smoothcert/table"


def one_input(model: onnx.ModelProto) -> tuple[onnx.ValueInfoProto, tuple[str, ...] | None]:
    """The model's input, and any names of its columns. A model with an input for each is changed to take a table."""
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs: list[onnx.ValueInfoProto] = [value for value in model.graph.input if value.name not in weights]
    if len(inputs) < 2 or not all(_sizes(value) and _sizes(value)[1:] in ([], [1]) for value in inputs):
        require_one_float_input({value.name: TensorProto.DataType.Name(_type(value)) for value in inputs})
        return inputs[0], _recorded_names(model, inputs[0])
    read = names_read(model.graph)
    columns = [value for value in inputs if _type(value) in FLOATS or value.name in read]
    if others := [value for value in columns if _type(value) not in FLOATS]:
        raise _not_floats(others)
    names = tuple(value.name for value in columns)
    return _join(model, columns, [value for value in model.graph.input if value.name in weights]), names


def _recorded_names(model: onnx.ModelProto, source: onnx.ValueInfoProto) -> tuple[str, ...] | None:
    """The metadata `feature_names`, if it is a JSON list. Other tools may use that key for other text."""
    text = next((entry.value for entry in model.metadata_props if entry.key == "feature_names"), "")
    try:
        names = json.loads(text)
    except ValueError:
        return None
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        return None
    if _sizes(source)[1:] != [len(set(names))] or len(set(names)) < len(names):
        raise InputError(
            f"The ONNX model's metadata feature_names lists {len(set(names))} distinct names among {len(names)}, and "
            f"its input has shape {tuple(_sizes(source)[1:])}. It must name each column once."
        )
    return tuple(names)


def _type(value: onnx.ValueInfoProto) -> int:
    return int(value.type.tensor_type.elem_type)


def _sizes(value: onnx.ValueInfoProto) -> list[int]:
    return [axis.dim_value for axis in value.type.tensor_type.shape.dim]


def _not_floats(columns: list[onnx.ValueInfoProto]) -> InputError:
    listed = ", ".join(f"{value.name[:50]!r} ({TensorProto.DataType.Name(_type(value))})" for value in columns[:8])
    if any(_type(value) == TensorProto.STRING for value in columns):
        advice = (
            "Turn the text into numbers before the model, and fit and export it on those:\n"
            '    frame = pandas.get_dummies(frame).astype("float32")'
        )
    else:
        advice = 'Export the model for floats:\n    to_onnx(model, frame[:1].astype("float32"))'
    return InputError(f"Noise can be added only to floats, and the ONNX model takes the columns {listed}. {advice}")


def _join(
    model: onnx.ModelProto, columns: list[onnx.ValueInfoProto], weights: list[onnx.ValueInfoProto]
) -> onnx.ValueInfoProto:
    graph = model.graph
    batch = max(_sizes(value)[0] for value in columns)
    kinds = {_type(value) for value in columns}
    kind = min(kinds) if len(kinds) == 1 else TensorProto.FLOAT
    nodes = []
    for position, value in enumerate(columns):
        index, picked = f"{_TABLE}/index{position}", f"{_TABLE}/column{position}"
        graph.initializer.append(numpy_helper.from_array(np.full(_sizes(value)[1:], position, np.int64), index))
        nodes.append(helper.make_node("Gather", [_TABLE, index], [picked], axis=1))
        nodes.append(helper.make_node("Cast", [picked], [value.name], to=_type(value)))
    for position, node in enumerate(nodes):
        graph.node.insert(position, node)
    table = helper.make_tensor_value_info(_TABLE, kind, [batch if batch > 0 else None, len(columns)])
    graph.ClearField("input")
    graph.input.extend([table, *weights])
    if all(entry.domain not in ("", "ai.onnx") for entry in model.opset_import):
        model.opset_import.add(domain="", version=13)
    model.ir_version = max(model.ir_version, 4)  # Before 4, each initializer had to be an input too.
    return table
