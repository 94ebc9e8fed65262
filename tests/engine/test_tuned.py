import copy

import pytest
import torch
from scipy import stats
from torch import nn
from torch.nn import functional

from smoothcert.errors import InputError
from smoothcert.measure.streams import Phase, Streams
from smoothcert.measure.votes import Span
from smoothcert.models.architectures.catalog import build
from smoothcert.models.engine import fold, kernels
from smoothcert.models.engine.tuned import TunedModel
from smoothcert.theory.noise import make_noise
from smoothcert.worker.engine import Engine

SHAPE = (3, 16, 16)


def trained(module):
    """With batch norms that are far from the identity, so that a wrong fold shows."""
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d) and layer.affine:
            layer.running_mean.normal_(0, 0.3)
            layer.running_var.uniform_(0.5, 2)
            nn.init.uniform_(layer.weight, 0.5, 1)
            nn.init.normal_(layer.bias, 0, 0.3)
    return module.eval().requires_grad_(False)


def inputs(rows, device):
    return torch.randn(rows, *SHAPE, device=device).contiguous(memory_format=torch.channels_last)


def assert_same_function(module, device, precision="float32", tolerance=1e-4):
    """Against the untouched module in float64, on fresh inputs, at batch sizes that the check did not see."""
    truth = copy.deepcopy(module).double()
    form = TunedModel(module, inputs(8, device), precision).form()
    for rows in (1, 21, 3):
        x = inputs(rows, device)
        expected = truth(x.cpu().double())
        with torch.inference_mode():
            error = (form.forward(x).cpu().double() - expected).abs().max()
        assert error <= max(tolerance, 5e-3 * (device.type == "cuda")) * expected.abs().max()
    return form.optimisations


@pytest.mark.parametrize(
    "name", ["cifar_resnet8", "akamaster_resnet8", "lenet", "fawzi_lenet", "wrn-10-1", "resnet26", "small_cnn"]
)
def test_built_in_models_are_fused_and_unchanged(device, name):
    optimisations = assert_same_function(trained(build(name, SHAPE, 10)), device)
    assert "fused_convolutions" in optimisations
    assert ("cuda_graphs" in optimisations) == (device.type == "cuda")


class Custom(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.a, self.b, self.c = nn.Conv2d(3, 8, 3, padding=1), nn.Conv2d(8, 8, 3, padding=1), nn.Conv2d(8, 8, 1)
        self.norm, self.other_norm, self.head = nn.BatchNorm2d(8), nn.BatchNorm2d(8), nn.Linear(8, 4)
        self.block = nn.Sequential(nn.Conv2d(8, 8, 3, groups=4, dilation=2), nn.BatchNorm2d(8), nn.ReLU(inplace=True))
        self.body = body

    def forward(self, x):
        return self.head(self.body(self, x).mean((2, 3)))


def residual_used_again(m, x):
    y = m.a(x).relu()
    return (m.b(m.c(y)) + y).relu() * y


def residual_seen_through_a_view(m, x):
    y = m.a(x).relu()
    view = y[:, :, ::2, ::2]
    return (m.b(m.c(y)) + y).relu()[:, :, ::2, ::2] * view


def one_convolution_with_two_norms(m, x):
    return m.other_norm(m.b(m.norm(m.b(m.a(x))).relu()))


def output_used_before_its_norm(m, x):
    y = m.a(x)
    return m.norm(y).relu() - y


def input_changed_in_place(m, x):
    y = m.a(x)
    z = m.b(y)
    y.mul_(2)
    return z + y


def relu_for_its_effect(m, x):
    y = m.a(x)
    functional.relu(y, inplace=True)
    return functional.max_pool2d(m.block(y), 3)


def broadcast_sum(m, x):
    y = m.a(x)
    return (m.b(y) + y.mean((2, 3), keepdim=True)).relu()


def branch_on_the_batch(m, x):
    return m.block(m.a(x if len(x) < 1000 and x.ndim == 4 else -x))


@pytest.mark.parametrize(
    "body",
    [
        residual_used_again,
        residual_seen_through_a_view,
        one_convolution_with_two_norms,
        output_used_before_its_norm,
        input_changed_in_place,
        relu_for_its_effect,
        broadcast_sum,
        branch_on_the_batch,
    ],
)
def test_awkward_graphs_keep_their_function(device, body):
    assert "folded_batch_norm" in assert_same_function(trained(Custom(body)), device)


def test_hooks_still_run(device):
    module = trained(Custom(one_convolution_with_two_norms))
    module.b.register_forward_hook(lambda _, __, out: out + 1)
    module.a.register_forward_pre_hook(lambda _, given: given[0] * 3)
    assert_same_function(module, device)


def test_a_wrong_rewrite_is_caught_and_left_out(device, monkeypatch):
    right = kernels.FusedConv.forward
    monkeypatch.setattr(kernels.FusedConv, "forward", lambda *given: right(*given) * 1.2)
    assert "fused_convolutions" not in assert_same_function(trained(build("cifar_resnet8", SHAPE, 10)), device)


def test_a_fused_relu_does_not_hide_nan(device):
    module = trained(Custom(lambda m, x: m.b(m.a((x + 20).sqrt()).relu()).relu()))
    form = TunedModel(module, inputs(8, device), "float32").form()
    with torch.inference_mode():
        assert form.forward(inputs(2, device) - 30).isnan().all()


def test_folding_keeps_gradients(device):
    module = trained(build("cifar_resnet8", SHAPE, 10)).double().to(device)
    x = inputs(2, device).double().requires_grad_()
    folded = fold(module)
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in folded.modules())
    torch.testing.assert_close(*(torch.autograd.grad(each(x).square().sum(), x) for each in (module, folded)))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (lambda m, x: functional.dropout(m.a(x), 0.5, training=True), "two answers"),
        (lambda m, x: functional.batch_norm(m.a(x), None, None, training=True).relu(), "others in its batch"),
        (lambda m, x: m.a(x / x.amax()), "others in its batch"),
        (lambda m, x: m.a(x) * len(x), "others in its batch"),
        (lambda m, x: m.a(x.log()), "NaN or infinite"),
    ],
)
def test_a_model_that_is_no_function_of_its_input_is_refused(device, body, cause):
    module = trained(Custom(body))
    module.head.bias.zero_()
    with pytest.raises(InputError, match=cause):
        TunedModel(module, inputs(8, device), "float32")


@pytest.mark.parametrize(("precision", "tolerance"), [("bfloat16", 0.05), ("float16", 0.01)])
def test_half_precision_is_close_to_float32_and_really_used(device, precision, tolerance):
    module = trained(build("cifar_resnet8", SHAPE, 10))
    assert_same_function(module, device, precision, tolerance)
    with torch.inference_mode():
        logits = TunedModel(module, inputs(8, device), precision).form().forward(inputs(2, device))
    assert logits.dtype == getattr(torch, precision)


def linear_engine(device):
    """Class 1 where the first feature is positive."""
    module = nn.Sequential(nn.Linear(6, 2, bias=False), nn.Tanh()).requires_grad_(False).eval()
    module[0].weight.copy_(torch.eye(2, 6).flip(0) * torch.tensor([[0], [0.1]]))
    noise = make_noise("gaussian", sigma=1, dimension=6)
    return Engine(module, torch.ones(6), noise, device), Streams(noise, 3, device)


def test_the_measured_engine_votes_at_the_true_rate(device):
    engine, streams = linear_engine(device)
    plan = engine.measure()
    counts = engine.voter(plan, streams).count([Span(torch.ones(6), Phase.ESTIMATE, 0, 0, 100_001)])
    assert plan.batch >= 256
    assert stats.binomtest(int(counts[0, 1]), 100_001, stats.norm.cdf(1)).pvalue > 1e-3
