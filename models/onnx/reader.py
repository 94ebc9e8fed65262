"""An ONNX file as a network."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]
from onnx import TensorProto
from torch import nn

from smoothcert.errors import InputError, LimitError
from smoothcert.limits import Limits
from smoothcert.models.batches import Regrouped, at_any_batch
from smoothcert.models.graphs.batching import free_batch
from smoothcert.models.graphs.lowering import to_module
from smoothcert.models.graphs.values import Value
from smoothcert.models.network import Network, network_taking
from smoothcert.models.onnx.batching import with_free_batch
from smoothcert.models.onnx.runtime import ERRORS, OnnxModule
from smoothcert.models.onnx.screening import enforce_sizes, screen
from smoothcert.models.onnx.translation import translate
from smoothcert.models.probing import answer_position
from smoothcert.models.refusals import first_line, reading, require_one_float_input
from smoothcert.models.shapes import Shape
from smoothcert.vocabulary import Role

_SCORES = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)


def read_onnx(path: Path, role: Role, limits: Limits) -> Network:
    limits.enforce("tensor_bytes", path.stat().st_size, "The size of the ONNX file")
    with reading("ONNX file", DecodeError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        model = onnx.load_model_from_string(path.read_bytes())  # Unlike onnx.load, it opens no other file.
        if not model.graph.node or not model.opset_import:
            raise ValueError("it has no graph, or no opset")
        screen(model, limits)
        try:
            return _network(model, role, limits)
        except ERRORS as error:
            raise InputError(f"onnxruntime cannot run the model: {first_line(error)}") from error


def _network(model: onnx.ModelProto, role: Role, limits: Limits) -> Network:
    source, output = _input(model.graph), _output(model.graph)
    sizes = [max(axis.dim_value, 0) for axis in source.type.tensor_type.shape.dim]  # 0 stands for any size.
    if len(sizes) < 2:
        raise InputError("The ONNX model's input has no batch axis. Export it with a batch of examples: (2, ...).")
    fixed, shape = sizes[0], (sizes[0] or 2, *sizes[1:])
    inferred = onnx.shape_inference.infer_shapes(model, data_prop=True)
    enforce_sizes(inferred.graph, limits)
    if not all(shape):
        free = OnnxModule(model, source, output, "Its input has free sizes.")
        module = Regrouped(free, fixed) if fixed else free
        return network_taking(shape[1:], module, role, "onnx", partial(_admits, shape[1:]))
    is_float32 = source.type.tensor_type.elem_type == TensorProto.FLOAT
    translated, why = (
        _translated(model, source.name, shape, output, limits) if is_float32 else (None, "It is not float32.")
    )
    recorded = OnnxModule(model, source, output, why)
    faster: list[Callable[[], nn.Module]] = [
        lambda: OnnxModule(with_free_batch(inferred, source.name, fixed), source, output, why) if fixed else recorded
    ]
    if translated is not None and (freed := free_batch(translated, limits)) is not None:
        faster.insert(0, lambda: to_module(freed))
    return network_taking(shape[1:], at_any_batch(recorded, shape, faster), role, "onnx")


def _translated(
    model: onnx.ModelProto, source: str, shape: Shape, output: str, limits: Limits
) -> tuple[Value | None, str]:
    """The translation if there is one, and what to say if the graph runs on onnxruntime all the same."""
    try:
        return translate(model, source, shape, output, limits), "Its translation did not hold at every batch size."
    except LimitError:
        raise
    except Exception as error:  # Whatever is not handled is left to onnxruntime, which runs it or says what is wrong.
        return None, f"It was not translated: {first_line(error)}"


def _input(graph: onnx.GraphProto) -> onnx.ValueInfoProto:
    weights = {tensor.name for tensor in graph.initializer}
    inputs: list[onnx.ValueInfoProto] = [value for value in graph.input if value.name not in weights]
    require_one_float_input(
        {value.name: TensorProto.DataType.Name(value.type.tensor_type.elem_type) for value in inputs}
    )
    return inputs[0]


def _output(graph: onnx.GraphProto) -> str:
    """scikit-learn's and Keras's converters give the class beside its scores."""
    names = [value.name for value in graph.output if value.type.tensor_type.elem_type in _SCORES]
    if not names:
        raise InputError(
            "The ONNX model gives no tensor of scores. Export it without its last ArgMax, or from scikit-learn with "
            "to_onnx(model, x, options={'zipmap': False})."
        )
    name: str = names[answer_position(names)]
    return name


def _admits(sizes: Sequence[int], shape: Shape) -> bool:
    return len(shape) == len(sizes) and all(size in (0, found) for size, found in zip(sizes, shape, strict=True))
