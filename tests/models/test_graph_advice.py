"""A graph is refused, its user does what the message says, and the graph is read."""

import onnx
import onnx.inliner
import pytest
import torch
from onnx import TensorProto, helper
from torch import nn

from smoothcert.errors import InputError
from smoothcert.models.load import load_network
from tests.models.test_onnx import model_of, node
from tests.support.model_zoo import Lambda, inputs

SHAPE = (2, 4)


def pt2(folder, model, example=None):
    torch.export.save(torch.export.export(model, (inputs(SHAPE, 2) if example is None else example,)), folder / "m")
    return folder / "m"


def saved(folder, model):
    onnx.save(model, folder / "m")
    return folder / "m"


def assert_same(path, model, shape=SHAPE):
    torch.testing.assert_close(load_network(path).function(shape)(inputs(shape)), model(inputs(shape)))


def counting(model, x):
    if model.training:
        model.calls.add_(1)
    return x.flatten(1) * model.calls


def with_counter():
    model = Lambda(counting)
    model.register_buffer("calls", torch.ones(1))
    return model


@pytest.mark.parametrize(
    "make",
    [
        with_counter,
        lambda: Lambda(lambda m, x: (x + torch.randn_like(x) if m.training else x).flatten(1)),
        lambda: Lambda(lambda m, x: (x - x.mean(0) if m.training else x).flatten(1)),
        lambda: nn.Sequential(nn.InstanceNorm1d(2, track_running_stats=True), nn.Flatten()),
    ],
)
def test_calling_eval(tmp_path, make):
    model = make().train()
    with pytest.raises(InputError, match=r"model\.eval\(\)"):
        load_network(pt2(tmp_path, model))
    assert_same(pt2(tmp_path, model.eval()), model)


def test_cloning_before_a_write(tmp_path):
    def writing(clone):
        def forward(_, x):
            _, view = torch.broadcast_tensors(x, other := x + 1)
            return ((view.clone() if clone else view).mul_(2) + other).flatten(1)

        return Lambda(forward)

    with pytest.raises(InputError, match="Clone the tensor"):
        load_network(pt2(tmp_path, writing(False)))
    assert_same(pt2(tmp_path, writing(True)), writing(True))


def test_exporting_with_a_batch(tmp_path):
    model = nn.Linear(4, 3)
    for path in (lambda: pt2(tmp_path, model, torch.rand(4)), lambda: saved(tmp_path, negation((4,)))):
        with pytest.raises(InputError, match=r"batch of examples: \(2, "):
            load_network(path())
    assert_same(pt2(tmp_path, model, torch.rand(2, 4)), model, (4,))
    assert_same(saved(tmp_path, negation((2, 4))), torch.neg, (4,))


def negation(shape=(2, 4)):
    return model_of([node("Neg", "x", "y")], shape)


def test_leaving_out_the_last_argmax(tmp_path):
    model = model_of([node("Neg", "x", "s"), node("ArgMax", "s", "y", axis=1)], (2, 4))
    model.graph.output[0].type.tensor_type.elem_type = TensorProto.INT64
    with pytest.raises(InputError, match="without its last ArgMax"):
        load_network(saved(tmp_path, model))
    assert_same(saved(tmp_path, negation()), torch.neg, (4,))


def test_inlining_local_functions(tmp_path):
    model = model_of([node("Opposite", "x", "y", domain="own")], (2, 4))
    model.functions.append(
        helper.make_function("own", "Opposite", "a", "b", [node("Neg", "a", "b")], model.opset_import)
    )
    model.opset_import.add(domain="own", version=1)
    with pytest.raises(InputError, match="inline_local_functions"):
        load_network(path := saved(tmp_path, model))
    assert_same(saved(tmp_path, onnx.inliner.inline_local_functions(onnx.load(path))), torch.neg, (4,))
