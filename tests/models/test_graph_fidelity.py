"""A graph that is read, lifted or rewritten computes what the user's did: no argument, write or rare input is lost."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from smoothcert.errors import InputError
from smoothcert.limits import Limits
from smoothcert.models.batches import Regrouped, Rewritten, at_any_batch
from smoothcert.models.graphs import lifting
from smoothcert.models.graphs.lowering import to_module
from smoothcert.models.graphs.values import Tracer, aten, bind
from smoothcert.models.load import load_network
from smoothcert.models.onnx.runtime import OnnxModule
from smoothcert.models.onnx.translation import TRANSLATIONS
from smoothcert.models.pt2 import rules
from tests.models.test_onnx import floats, model_of, node
from tests.support import model_zoo as zoo
from tests.support.model_zoo import IMAGE, Lambda, inputs, save_onnx, save_pt2, seeded


def with_settings(m, x):
    pooled = F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, divisor_override=2), F.max_pool2d(x, 2, 3, 1, 2, ceil_mode=True)
    rows = x[:, 0, 0]
    sums = torch.add(rows, rows**2, alpha=3), torch.sub(rows, rows**2, alpha=2), torch.rsub(rows, 1, alpha=2)
    others = torch.div(9 * rows, 2, rounding_mode="floor"), (4 * rows).sum(1, True, dtype=torch.int64).float()
    return torch.cat(
        [part.flatten(1) for part in (*pooled, *sums, *others, m.w[0].addmm(rows, m.w, beta=2, alpha=3))], 1
    )


def copy_of_a_written_slice(_, x):
    y = x * 1
    part = y[:, :, :2].add_(1)
    part.contiguous().mul_(2)
    part.reshape(len(x), -1).mul_(3)
    return y.flatten(1)


def view_after_a_transposed_copy(_, x):
    y = torch.zeros_like(x).copy_(x.transpose(2, 3))
    y.view(len(x), -1).mul_(2)
    return y.flatten(1)


def copy_in_another_layout(_, x):
    y = x * 1
    other = y.to(memory_format=torch.channels_last).relu_().mul_(3)
    other.ravel().add_(1)
    return (y + other).flatten(1)


def copy_in_another_type(m, x):
    y = x * 1
    return (y.double().mul_(m.scale).float() + y).flatten(1)


@pytest.mark.parametrize(
    "model",
    [
        Lambda(with_settings, w=nn.Parameter(inputs((8,), 8))),
        *map(Lambda, (copy_of_a_written_slice, view_after_a_transposed_copy, copy_in_another_layout)),
        Lambda(copy_in_another_type, scale=nn.Parameter(torch.tensor(3, dtype=torch.float64))),
    ],
    ids=lambda model: model.function.__name__,
)
def test_settings_and_writes_have_the_effect_that_they_have_in_torch(tmp_path, model):
    x = inputs(IMAGE, 5)
    torch.testing.assert_close(load_network(save_pt2(model, IMAGE, tmp_path / "m")).function(IMAGE)(x), model(x))


@pytest.mark.parametrize(
    "view", [lambda x, y: torch.broadcast_tensors(x, y)[1], lambda _, y: torch.einsum("nchw->ncwh", y)]
)
def test_a_write_through_a_view_that_is_not_followed_is_refused(tmp_path, view):
    def forward(_, x):
        y = x * 2
        return (view(x, y).add_(1) + y).flatten(1)

    with pytest.raises(InputError, match=r"share memory\. Clone"):
        load_network(save_pt2(Lambda(forward), IMAGE, tmp_path / "m"))


def test_an_instance_norm_in_training_mode_is_not_guessed_at(tmp_path):
    model = nn.Sequential(nn.InstanceNorm2d(3, track_running_stats=True), nn.Flatten())
    with pytest.raises(InputError, match=r"instance norm.*model\.eval\(\)"):
        load_network(save_pt2(model.train(), IMAGE, tmp_path / "m"))
    function = load_network(save_pt2(model.eval(), IMAGE, tmp_path / "m")).function(IMAGE)
    torch.testing.assert_close(function(inputs(IMAGE)), model(inputs(IMAGE)))


def test_a_surplus_operand_is_never_bound():
    for operator, operands in ((aten.maximum.default, 3), (aten.add.Tensor, 3), (aten.relu.default, 2)):
        with pytest.raises(ValueError, match="more operands"):
            bind(operator, (torch.ones(1),) * operands, {})


def test_a_rule_that_overlooks_an_argument_refuses(monkeypatch):
    monkeypatch.setitem(
        rules._RULES, aten.add, lambda trace, given: trace(aten.add.Tensor, given["self"], given["other"])
    )
    trace = Tracer((2, 3), Limits())
    rules.run(trace, aten.add.Tensor, bind(aten.add.Tensor, (trace.input, 1), {}))
    with pytest.raises(InputError, match="its argument 'alpha'"):
        rules.run(trace, aten.add.Tensor, bind(aten.add.Tensor, (trace.input, 1), {"alpha": 2}))


def test_a_layer_that_overlooks_an_argument_is_not_used(monkeypatch):
    monkeypatch.setitem(lifting._LIFTS, aten.avg_pool2d, lambda given, _: nn.AvgPool2d(given["kernel_size"]))
    trace, x = Tracer((4, *IMAGE), Limits()), inputs(IMAGE)
    assert lifting.lifted(trace(aten.avg_pool2d.default, trace.input, [2, 2])) is not None
    module = to_module(trace(aten.avg_pool2d.default, trace.input, [2, 2], divisor_override=1))
    torch.testing.assert_close(module(x), 4 * F.avg_pool2d(x, 2))


def test_a_wrong_layer_is_caught_by_the_recording(tmp_path, monkeypatch):
    monkeypatch.setitem(lifting._LIFTS, aten.linear, lambda given, _: lifting._linear(-given["weight"], given["bias"]))
    model = seeded(nn.Linear, 3, 3)
    function = load_network(save_pt2(model, (3,), tmp_path / "m")).function((3,))
    torch.testing.assert_close(function(inputs((3,))), model(inputs((3,))))


@pytest.mark.parametrize("head", [lambda y: y.softmax(1), torch.sigmoid])
def test_a_saturated_head_does_not_hide_a_wrong_rewrite(head):
    offsets = torch.tensor([0.0, -30, -40])
    recorded, wrong = (Lambda(lambda _, x, gain=gain: head(offsets + gain * x.tanh())) for gain in (1, 1.5))
    torch.testing.assert_close(recorded(inputs((3,)))[:, 1:], wrong(inputs((3,)))[:, 1:], atol=1e-9, rtol=0)
    module = at_any_batch(recorded, (2, 3), [lambda: wrong, lambda: copy.deepcopy(recorded)])
    assert isinstance(module, Rewritten)
    assert module.model is not wrong


@pytest.mark.parametrize("bounds", [{"min": -0.5}, {"max": 30}])
def test_a_rewrite_that_is_wrong_only_outside_the_unit_range_is_not_used(bounds):
    module = at_any_batch(Lambda(lambda _, x: 2 * x), (2, 3), [lambda: Lambda(lambda _, x: 2 * x.clamp(**bounds))])
    assert isinstance(module, Regrouped)


def test_a_wrong_translation_gives_way_to_onnxruntime(tmp_path, monkeypatch):
    monkeypatch.setitem(TRANSLATIONS, "Max", lambda trace, a, b, *_: trace(aten.maximum.default, a, b))
    nodes = [node("Max", "xab", "m"), node("Add", "mc", "s"), node("Softmax", "s", "y")]
    constants = {"a": np.float32(-9), "b": np.float32(-0.25), "c": np.float32([0, -30, -40])}
    (tmp_path / "m").write_bytes(model_of(nodes, ("n", 3), **constants).SerializeToString())
    network, x = load_network(tmp_path / "m"), torch.from_numpy(floats(9, 3))
    assert isinstance(network.module, OnnxModule)
    torch.testing.assert_close(
        network.module(x).log(), (x.clamp(min=-0.25) + torch.tensor([0, -30, -40])).log_softmax(1)
    )


@pytest.mark.parametrize("save", [save_pt2, save_onnx])
def test_the_original_is_shared_by_copies_and_owes_nothing_to_the_rewrite(tmp_path, save):
    model = seeded(zoo.mobile_net)
    shape = zoo.ZOO[zoo.mobile_net]
    module = load_network(save(model, shape, tmp_path / "m", batch=2)).module
    twin = copy.deepcopy(module)
    assert twin.original is module.original
    assert [name for name, _ in twin.named_children()] == ["model"]
    twin.model = nn.Identity()
    for rows in (1, 5):
        torch.testing.assert_close(twin.original(inputs(shape, rows)), model(inputs(shape, rows)))
