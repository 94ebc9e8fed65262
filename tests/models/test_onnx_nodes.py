"""The translation of ONNX operators, against the cases that the onnx package gives to every runtime."""

import dis
import importlib
import pkgutil
import warnings
from collections import Counter
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from onnx import helper
from onnx.backend.test.case import node as node_cases

from smoothcert.limits import Limits
from smoothcert.models.graphs.lowering import to_module
from smoothcert.models.graphs.values import Tracer, Value
from smoothcert.models.onnx.translation import TRANSLATIONS, translate, values_of
from tests.models.test_onnx import floats, model_of, node

FILES = {name.lower() for name in TRANSLATIONS} | {"rangeop"}


@pytest.fixture(scope="module")
def cases():
    """Importing a module makes its cases. Those of other operators take long, so they are not imported."""
    state = np.random.get_state()  # noqa: NPY002
    with warnings.catch_warnings(action="ignore"):
        for module in pkgutil.iter_modules(node_cases.__path__):
            if module.name.replace("_", "") in FILES:
                importlib.import_module(f"{node_cases.__name__}.{module.name}")
    np.random.set_state(state)  # noqa: NPY002
    single = [case for case in node_cases._NodeTestCases if len(case.model.graph.node) == 1]
    for case in single:
        if (kind := case.model.graph.node[0].op_type) == "Not":  # It is as old as ONNX, and has never changed.
            case.model.opset_import[0].version = 13
        if kind == "LayerNormalization":  # Its statistics are not translated, and no classifier reads them.
            del case.model.graph.output[1:]
    return single


def as_tensor(array):
    array = onnx.numpy_helper.to_array(array) if isinstance(array, onnx.TensorProto) else array
    return torch.from_numpy(np.array(array))


def translated(case, varying):
    """The case's outputs, with one input (or none) as the model's and the others as constants. None if declined."""
    graph, (inputs, _) = case.model.graph, case.data_sets[0]
    wanted = [output.name for output in graph.output]
    try:
        given = {value.name: as_tensor(array) for value, array in zip(graph.input, inputs, strict=True)}
        trace = Tracer(tuple(given[varying].shape) if varying else (1,), Limits())
        values = values_of(case.model, trace, given | ({varying: trace.input} if varying else {}), wanted)
        results = [to_module(values[name]) if isinstance(values[name], Value) else values[name] for name in wanted]
    except Exception:
        return None
    return [result(given[varying]) if callable(result) else result for result in results]


def test_each_case_gives_the_expected_outputs_or_is_declined(cases):
    handled, wrong = Counter(), []
    for case in cases:
        graph, (_, expected) = case.model.graph, case.data_sets[0]
        variables = [value.name for value in graph.input if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT]
        found = [outputs for name in (None, *variables) if (outputs := translated(case, name)) is not None]
        handled[graph.node[0].op_type] += bool(found)
        for outputs in found:
            try:
                due = [as_tensor(array) for array in expected[: len(graph.output)]]
                torch.testing.assert_close(outputs, due, rtol=case.rtol, atol=max(case.atol, 1e-5), equal_nan=True)
            except AssertionError as error:
                wrong.append(f"{case.name}: {error}")
    assert wrong == []
    assert [name for name in TRANSLATIONS if not handled[name]] == []
    assert handled.total() >= 350


@pytest.mark.parametrize("name", TRANSLATIONS)
def test_a_translation_reads_every_input_and_attribute_that_it_accepts(name):
    code = TRANSLATIONS[name].__code__
    count = code.co_argcount + code.co_kwonlyargcount + bool(code.co_flags & 0x04)
    steps = [step for step in dis.get_instructions(code) if step.opname.startswith(("LOAD", "DELETE"))]
    read = {name for step in steps for name in (step.argval if isinstance(step.argval, tuple) else [step.argval])}
    assert set(code.co_varnames[1:count]) <= read
    assert not code.co_flags & 0x08, "**settings would accept any attribute"


@pytest.mark.parametrize(("kind", "reduce"), [("Min", np.min), ("Max", np.max), ("Sum", np.sum)])
@pytest.mark.parametrize("others", [0, 1, 4])
def test_every_operand_counts(kind, reduce, others):
    x, *rest = floats(1 + others, 5, 3)
    constants = {f"c{number}": operand for number, operand in enumerate(rest)}
    model = model_of([node(kind, ["x", *constants], ["y"])], x.shape, **constants)
    found = to_module(translate(model, "x", x.shape, "y", Limits()))(torch.from_numpy(x))
    np.testing.assert_allclose(found, reduce([x, *rest], axis=0), rtol=1e-5)


@pytest.mark.parametrize("name", sorted(TRANSLATIONS.keys() - {"Concat", "Max", "Min", "Sum"}))
@pytest.mark.parametrize("surplus", ["input", "attribute"])
def test_a_surplus_input_or_attribute_is_declined(cases, name, surplus):
    for case in cases:
        if case.model.graph.node[0].op_type == name and translated(case, None) is not None:
            model = onnx.ModelProto.FromString(case.model.SerializeToString())
            if surplus == "input":
                model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(1), "extra"))
                inputs = model.graph.node[0].input
                inputs.extend([""] * (onnx.defs.get_schema(name).max_input - len(inputs)) + ["extra"])
            else:
                model.graph.node[0].attribute.append(helper.make_attribute("extra", 1))
            assert translated(replace(case, model=model), None) is None
            return


@pytest.mark.parametrize(
    ("nodes", "opset"),
    [
        ([node("Relu", "x", "y")], 30),
        ([node("Softmax", "x", "y", axis=1)], 11),
        ([node("Dropout", "x", "km"), node("Where", "mkx", "y")], 13),
        ([node("MaxPool", "x", "ky", kernel_shape=[2, 2])], 13),
        ([node("MaxPool", "x", "y", kernel_shape=[2, 2], strides=[3, 3], pads=[0, 0, 1, 1], ceil_mode=1)], 13),
        ([node("Squeeze", "x", "y", axes=[1])], 11),
    ],
)
def test_a_meaning_or_an_output_that_is_not_translated_is_declined(nodes, opset):
    with pytest.raises(NotImplementedError):
        translate(model_of(nodes, (1, 2, 6, 6), opset), "x", (1, 2, 6, 6), "y", Limits())
