"""The class that a graph from scikit-learn's or a like converter gives.

Such a graph has a label output beside its probabilities, and the two need not agree: an SVC fits its probabilities
apart from its votes. The label is what `predict` gives, so that is what is certified.
"""

from dataclasses import dataclass

import onnx
from onnx import NodeProto, TensorProto, numpy_helper

from smoothcert.errors import InputError
from smoothcert.models.onnx.columns import FLOATS
from smoothcert.models.onnx.editing import attribute, end_at

Classes = tuple[int | str, ...]

_CLASSIFIERS = ("LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier")
_PASSING_ON = ("Cast", "Flatten", "Identity", "Reshape", "Squeeze")
_LABEL_NAMES = ("label", "output_label")


@dataclass(frozen=True)
class LabelOutput:
    output: str
    classes: Classes
    scores: str | None = None
    """A tensor whose first largest entry is at the label's place among the `classes`, if the graph has one."""


def class_names(classes: Classes) -> tuple[str, ...] | None:
    """None where each class is its own position."""
    return None if classes == tuple(range(len(classes))) else tuple(map(str, classes))


def score_outputs(graph: onnx.GraphProto) -> list[str]:
    return [value.name for value in graph.output if value.type.tensor_type.elem_type in FLOATS]


def label_of(model: onnx.ModelProto) -> LabelOutput | None:
    """None for a graph that gives only scores, or the position of the largest beside them."""
    graph = model.graph
    if model.producer_name != "skl2onnx" and all(node.domain != "ai.onnx.ml" for node in graph.node):
        return None
    others = [value.name for value in graph.output if value.type.tensor_type.elem_type not in (0, *FLOATS)]
    if not others:
        return None
    outputs = [name for name in others if name in _LABEL_NAMES] or others
    maker = _maker(graph, outputs[0]) if len(outputs) == 1 else None
    if maker is not None and maker.op_type == "ArgMax" and score_outputs(graph):
        return None
    if maker is not None and maker.op_type in _CLASSIFIERS:
        classes = _listed(maker)
        is_linear = maker.op_type == "LinearClassifier" and len(attribute(maker, "intercepts", ())) == len(classes)
        return LabelOutput(outputs[0], classes, maker.output[1] if is_linear else None)
    if maker is not None and maker.op_type == "ArrayFeatureExtractor":
        for tensor in graph.initializer:
            if tensor.name == maker.input[0]:
                classes = _distinct(numpy_helper.to_array(tensor).ravel().tolist())
                return LabelOutput(outputs[0], classes, _compared(graph, maker.input[1], len(classes)))
    raise InputError(
        f"The ONNX model gives {', '.join(map(repr, outputs))[:200]}, which is not one class from a list of classes. "
        "Clusterings, outlier detectors and models with several labels for each input cannot be certified, and the "
        "export of a OneVsOneClassifier does not say which class it means."
    )


def unzipped(graph: onnx.GraphProto) -> Classes | None:
    """Make a graph whose only output is a ZipMap give the scores that it takes, and return their classes."""
    maker = _maker(graph, graph.output[0].name) if len(graph.output) == 1 else None
    if maker is None or maker.op_type != "ZipMap":
        return None
    classes = _listed(maker)
    end_at(graph, maker.input[0])
    graph.output[0].type.tensor_type.elem_type = TensorProto.FLOAT
    return classes


def scoring(model: onnx.ModelProto, scores: str) -> onnx.ModelProto:
    """A copy that ends at the scores from which the label is chosen."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    end_at(copy.graph, scores)
    if (last := copy.graph.node[-1]).op_type == "LinearClassifier":  # It chooses before its transform.
        for item in last.attribute:
            if item.name == "post_transform":
                item.s = b"NONE"
    return copy


def _maker(graph: onnx.GraphProto, name: str) -> NodeProto | None:
    """The node that computes a tensor's values, behind those that only pass them on."""
    nodes: list[NodeProto] = list(graph.node)
    for node in reversed(nodes):
        if name in node.output:
            if node.op_type not in _PASSING_ON:
                return node
            name = node.input[0]
    return None


def _listed(node: NodeProto) -> Classes:
    lists = [attribute(node, f"classlabels_{kind}") for kind in ("strings", "ints", "int64s")]
    return _distinct(next(filter(None, lists), []))


def _distinct(values: list[int | str | bytes]) -> Classes:
    classes = tuple(value.decode() if isinstance(value, bytes) else value for value in values)
    if len(set(classes)) < max(len(classes), 2):
        raise InputError(f"The ONNX model must list two or more distinct classes, and lists {str(classes)[:200]}.")
    return classes


def _compared(graph: onnx.GraphProto, position: str, classes: int) -> str | None:
    """The scores of which the tensor `position` is the ArgMax, if another rounding of them would choose alike."""
    choice = _maker(graph, position)
    if choice is None or choice.op_type != "ArgMax":
        return None
    if attribute(choice, "axis", 0) not in (1, -1) or attribute(choice, "select_last_index", 0):
        return None
    # One sigmoid for each class: far from the data several round to 0 or to 1, and the last digit picks the label.
    squashed = {node.output[0] for node in graph.node if node.op_type in ("Sigmoid", "Exp")}
    if classes > 2 and any(node.op_type != "MatMul" and not squashed.isdisjoint(node.input) for node in graph.node):
        return None
    return str(choice.input[0])
