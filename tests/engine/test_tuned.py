import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn
from torch.nn import functional

from smoothcert.engine.engine import EnginePlan, VotingEngine
from smoothcert.engine.noisy import Span
from smoothcert.engine.rewrites import kernels
from smoothcert.engine.rewrites.folding import fold
from smoothcert.engine.rewrites.packing import Convolution, pack, regroup
from smoothcert.engine.streams import Phase, Streams
from smoothcert.engine.tuned import TunedModel
from smoothcert.errors import InputError
from smoothcert.models.architectures.catalog import build, fresh_network
from smoothcert.models.network import Normalization
from smoothcert.theory.noise import make_noise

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
    ],
)
def test_awkward_graphs_keep_their_function(device, body):
    assert "folded_batch_norm" in assert_same_function(trained(Custom(body)), device)


def test_code_that_no_trace_shows_runs_as_it_is(device):
    assert "channels_last" not in assert_same_function(trained(Custom(branch_on_the_batch)), device)


def test_a_model_that_squeezes_away_a_batch_of_one_still_runs(device):
    class Squeezing(Custom):
        def forward(self, x):
            return self.head(functional.adaptive_avg_pool2d(self.a(x).relu(), 1).squeeze())

    module, x = trained(Squeezing(None)), inputs(2, device)
    with torch.inference_mode():
        logits = TunedModel(module, inputs(8, device), "float32").form().forward(x[:1])
    torch.testing.assert_close(logits.cpu(), module(x.cpu())[:1], rtol=0.01, atol=0.002)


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


def test_a_convolution_is_not_folded_past_a_change_of_its_input():
    module = trained(Custom(lambda m, x: (y := m.a(x), z := m.b(y), y.clamp_(max=0.1), m.norm(z) + y)[3]))
    x = inputs(2, "cpu")
    torch.testing.assert_close(fold(module)(x), module(x))


@torch.inference_mode()
def test_a_convolution_takes_an_empty_batch_as_an_expert_may_get():
    layer = kernels.FusedConv(nn.Conv2d(1, 4, 3), activation="relu", overwrite=False, dtype=torch.float32)
    assert layer(torch.ones(0, 1, 8, 8)).shape == (0, 4, 6, 6)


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
    return VotingEngine(module, torch.ones(6), noise, device), Streams(noise, 3, device)


def test_the_measured_engine_votes_at_the_true_rate(device):
    engine, streams = linear_engine(device)
    plan = engine.measure()
    counts = engine.voter(plan, streams).count([Span(torch.ones(6), Phase.ESTIMATE, 0, 0, 100_001)])
    assert plan.batch >= 256
    assert stats.binomtest(int(counts[0, 1]), 100_001, stats.norm.cdf(1)).pvalue > 1e-3


def test_packed_convolutions_equal_the_plain_ones():
    rng, packed_any = np.random.default_rng(0), 0
    for _ in range(300):
        inputs, outputs, taps, stride, padding = rng.integers([1, 1, 1, 1, 0], [4, 5, 8, 4, 5]).tolist()
        pixels, width = 2 ** rng.integers(1, 4).item(), 4 * rng.integers(2, 13).item()
        weight, bias = torch.randn(outputs, inputs, 3, taps).double(), torch.randn(outputs).double()
        if wide := pack(Convolution(weight, bias, [1, padding], [2, stride], [1, 1], 1), width, pixels):
            x = torch.randn(2, inputs, 5, width).double()
            out = torch.conv2d(regroup(x, wide.weight.shape[1]), wide.weight, wide.bias, wide.stride, wide.padding)
            torch.testing.assert_close(regroup(out, outputs), torch.conv2d(x, weight, bias, [2, stride], [1, padding]))
            packed_any += 1
    assert packed_any > 20


def test_noise_in_an_mlps_subspace_gives_the_votes_of_noise_everywhere(device):
    """The truth is a plain loop on the whole input, with a normaliser whose channels differ in scale."""
    normalization = Normalization((0.1, 0.5, 0.9), (0.1, 1.0, 3.0))
    function = replace(fresh_network("mlp-12-12", (3, 4, 5), 3), normalization=normalization).function((3, 4, 5))
    x, noise = torch.rand(3, 4, 5), make_noise("gaussian", sigma=0.7, dimension=60)
    engine = VotingEngine(function, x, noise, device)
    assert engine.narrows(noise)
    assert not engine.narrows(make_noise("laplace", sigma=0.7, dimension=60))
    voter = engine.voter(EnginePlan(4096, 1, 1), Streams(noise, 0, device))
    ours = voter.count([Span(x, Phase.ESTIMATE, 0, 0, 200_000)])[0]
    truth = function(x + 0.7 * torch.randn(200_000, 3, 4, 5)).argmax(1).bincount(minlength=3).numpy()
    assert np.sort(truth)[-2] > 10_000
    assert stats.chi2_contingency(np.stack([ours, truth])[:, truth > 0]).pvalue > 1e-3


class Flat(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.layer, self.body = nn.Linear(12, 3), body

    def forward(self, x):
        return self.body(self.layer, x)


@pytest.mark.parametrize("body", [lambda f, x: f(x.view(x.size(0), -1)), lambda f, x: f(x.reshape(x.shape[0], 12) / 2)])
def test_the_usual_ways_to_flatten_keep_the_subspace(device, body):
    basis, _ = TunedModel(Flat(body).eval(), torch.randn(8, 12, device=device), "float32").narrowed
    assert basis.shape == (12, 3)


def test_the_subspace_is_kept_where_the_rest_cannot_be_fused():
    module = Flat(lambda layer, x: layer[1](layer[0](x).view(-1, 1, 3, 1)).view(-1, 6).tanh())
    module.layer = nn.Sequential(module.layer, nn.Conv2d(1, 2, 1))
    assert TunedModel(module.eval(), torch.randn(8, 12), "float32").narrowed


@pytest.mark.parametrize(
    "body",
    [
        lambda layer, x: layer(x.clamp(-50, 50)),
        lambda layer, x: layer(x * x),
        lambda layer, x: layer(1 / x),
        lambda layer, x: layer(x) + (x[:, :3] > 50),
    ],
)
def test_no_subspace_is_claimed_where_the_start_is_not_affine(device, body):
    assert TunedModel(Flat(body).eval(), torch.randn(8, 12, device=device), "float32").narrowed is None


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_a_batch_too_large_for_the_gpu_shrinks_and_gives_the_same_votes():
    device, x, noise = torch.device("cuda"), torch.zeros(SHAPE), make_noise("gaussian", sigma=1, dimension=768)
    engine = VotingEngine(trained(build("wrn-10-4", SHAPE, 10)), x, noise, device)
    small, large = (engine.voter(EnginePlan(batch, 1, 1), Streams(noise, 0, device)) for batch in (256, 2**15))
    span = Span(x, Phase.ESTIMATE, 0, 0, 2**15)
    expected = small.count([span])
    torch.cuda.set_per_process_memory_fraction(2**30 / torch.cuda.get_device_properties(device).total_memory)
    try:
        counts = large.count([span])
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert large.batch < 2**15
    assert np.abs(counts - expected).max() <= 20  # Other kernels may flip near ties.
