"""A model in int8 is close to its float32 model, and is one function: in any batch, on any CPU, and as ONNX."""

import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import nn

from smoothcert.engine.int8.grids import ByteGrid
from smoothcert.engine.int8.layers import IntegerConv, IntegerLinear
from smoothcert.engine.int8.onnx_file import to_onnx
from smoothcert.engine.int8.steps import ToBytes, steps_of
from smoothcert.engine.int8.weights import LARGEST_WEIGHT, integer_weights
from smoothcert.engine.thread_copies import copies_interfere
from smoothcert.errors import InputError
from smoothcert.models.checks import errors
from tests.int8.networks import NETWORKS, ON_BYTES, in_int8, network, noisy
from tests.support.toys import Apply

X = noisy(40)
HAS_KERNELS = hasattr(torch.ops.onednn, "qconv_prepack") and torch.cpu._is_avx2_supported()


@cache
def quantized(name):
    return in_int8(network(name))


def on_onnxruntime(model, x):
    return torch.from_numpy(onnxruntime.InferenceSession(to_onnx(model)).run(None, {"inputs": x.numpy()})[0])


@pytest.mark.parametrize("name", NETWORKS)
def test_it_is_close_to_float32_and_really_rounded(name):
    gaps = errors(quantized(name)(X), network(name)(X.clone()))
    assert 1e-4 < gaps.mean() < 0.04
    assert gaps.max() < 0.1


@pytest.mark.parametrize(("name", "layers", "casts"), [("residual", 9, 2), ("preactivated", 10, 2), ("pooled", 4, 1)])
def test_bytes_go_from_layer_to_layer(name, layers, casts):
    model = quantized(name)
    assert len(model.layers) == layers
    assert sum(isinstance(step, ToBytes) for step in steps_of(model.converted.module)) == casts
    assert all(layer.native for layer in model.layers) or not HAS_KERNELS


@pytest.mark.parametrize("name", NETWORKS)
def test_scores_do_not_depend_on_the_batch_the_threads_or_the_order_in_memory(name):
    model, before = quantized(name), torch.get_num_threads()
    due = model(X)
    assert torch.equal(torch.cat([model(part) for part in X.flip(0).split([1, 2, 30, 7])]).flip(0), due)
    assert torch.equal(model(X.contiguous(memory_format=torch.channels_last)), due)
    try:
        torch.set_num_threads(3)
        assert torch.equal(model(X), due)
        assert in_int8(network(name)).sha256 == model.sha256
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("threads", [1, 3])
def test_threads_that_run_it_in_step_do_not_block_each_other(threads):
    model, before = nn.Sequential(quantized("pooled")), torch.get_num_threads()
    try:
        torch.set_num_threads(threads)
        assert not copies_interfere(model, X[:4])
    finally:
        torch.set_num_threads(before)


def test_a_step_that_rounds_by_the_size_of_the_batch_gets_batches_of_one_size():
    """The step is off by a last bit, which seldom moves a byte: only a check before the cast can see it."""
    uneven = Apply(lambda x: x * (1 + 2**-23 * (len(x) % 2)))
    sizes = []
    watching = Apply(lambda x: sizes.append(len(x)) or x)
    model = in_int8(nn.Sequential(nn.Flatten(), watching, uneven, nn.Linear(192, 3)))
    sizes.clear()
    for part in X.split([1, 4, 35]):
        model(part)
    assert len(set(sizes)) == 1


@pytest.mark.parametrize("scores", [1, 2])
def test_a_sigmoid_of_few_scores_gives_the_same_bits_in_every_batch(scores):
    """Torch's vector loop and its scalar loop differ in a last bit on about one value in twenty."""
    torch.manual_seed(0)
    layers = nn.Flatten(), nn.Linear(192, scores), nn.Sigmoid(), Apply(lambda x: torch.cat([1 - x, x], 1))
    model, x = in_int8(nn.Sequential(*layers), count=60), noisy(256)
    assert torch.equal(torch.cat([model(part) for part in x.split(5)]), model(x))


def test_a_value_in_half_precision_becomes_the_byte_of_its_float32():
    cast, x = ToBytes(grid(-1, 2)), X.bfloat16()
    assert torch.equal(cast(x), cast(x.float()))


def test_a_row_of_zero_weights_gives_zero_however_large_the_inputs():
    numbers = integer_weights(torch.tensor([[0.0, 0.0], [1.0, -1.0]]), torch.zeros(2), gain=1e12, limit=None)
    assert numbers.weight.tolist() == [[0, 0], [64, -64]]


def grid(low, high):
    made = ByteGrid()
    made.extent = low, high
    return made


def extreme_layers_differ_by():
    """From sums in int64, with the largest weights on the largest bytes, where 16 bits would saturate."""
    random, gaps = np.random.default_rng(0), []
    weight = torch.from_numpy(np.sign(random.normal(np.linspace(-3, 3, 8)[:, None, None, None], 1, (8, 32, 3, 3))))
    x = np.where(random.random((3, 32, 6, 6)) < 0.9, 255, random.integers(0, 256, (3, 32, 6, 6))).astype(np.uint8)
    for source in (grid(0, 1), grid(-1, 1)):
        largest = 0.999 * weight.float() / source.step
        conv = IntegerConv(largest, None, ([1, 1], [1, 1], [1, 1], 1))
        linear = IntegerLinear(largest.flatten(1), None)
        padded = np.pad(x.astype(np.int64) - source.zero, [(0, 0), (0, 0), (1, 1), (1, 1)])
        windows = sliding_window_view(padded, (3, 3), (2, 3)).transpose(0, 2, 3, 1, 4, 5).reshape(3, 6, 6, -1)
        for layer, given in ((conv, x), (linear, (windows + source.zero).astype(np.uint8))):
            layer.connect(source, None, None)
            numbers = layer.arithmetic.weights
            assert numbers.weight.abs().max() == LARGEST_WEIGHT
            due = windows @ numbers.weight.flatten(1).numpy().astype(np.int64).T * numbers.scale.double().numpy()
            found = layer(torch.from_numpy(given))
            gaps.append(np.abs((found.permute(0, 2, 3, 1) if layer is conv else found).numpy() - due).max())
    return float(max(gaps))


def findings():
    models = {name: quantized(name) for name in ON_BYTES}
    return {
        "gap": extreme_layers_differ_by(),
        **{
            name: [each.sha256, [layer.native for layer in each.layers], each(X).tolist()]
            for name, each in models.items()
        },
    }


@pytest.mark.parametrize("instructions", ["AVX2"] * HAS_KERNELS)
def test_another_cpu_neither_saturates_nor_changes_a_bit(instructions):
    older = dict.fromkeys(("ONEDNN_MAX_CPU_ISA", "MKL_ENABLE_INSTRUCTIONS"), instructions)
    environment = os.environ | older | {"ATEN_CPU_CAPABILITY": instructions.lower()}
    script = "import json, tests.int8.test_model as t; print(json.dumps(t.findings()))"
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, cwd=Path(__file__).parents[2])
    assert json.loads(printed) == findings()
    assert json.loads(printed)["gap"] == 0


def test_a_kernel_that_computes_something_else_is_given_up(monkeypatch):
    due, kernel = quantized("residual")(X), IntegerConv._kernel
    monkeypatch.setattr(IntegerConv, "_kernel", lambda *given: kernel(*given).clamp_max(100))
    assert torch.equal(in_int8(network("residual"))(X), due)


@pytest.mark.parametrize("name", NETWORKS)
def test_onnxruntime_computes_the_same_from_the_file(name):
    found, due = on_onnxruntime(quantized(name), X), quantized(name)(X)
    assert torch.equal(found, due) if name in ON_BYTES else errors(found, due).median() < 1e-5
    assert errors(found, due).max() < 0.02


@pytest.mark.parametrize("broken", [torch.nan, torch.inf, -torch.inf])
def test_a_cast_to_bytes_hides_no_broken_value(broken):
    trap = Apply(lambda x: torch.where(x > 20, broken, x))
    model, x = in_int8(nn.Sequential(trap, network("pooled"))), X[:7].clone()
    x[4, 1, 2, 3] = 21
    assert model(x).isnan().any(1).tolist() == [row == 4 for row in range(7)]
    assert torch.equal(model(x)[:4], model(X[:4]))
    assert on_onnxruntime(model, x)[4].isnan().all()


def test_a_branch_that_calibration_never_took_is_refused():
    with pytest.raises(InputError, match="took a branch"):
        quantized("branching")(X + 200)


@pytest.mark.parametrize(
    ("before", "words"),
    [
        (lambda x: x + torch.rand_like(x), "two answers"),
        (lambda x: x - x.mean(0), "others in its batch"),
        (lambda x: x.log(), "NaN"),
    ],
)
def test_what_is_no_function_in_float32_is_not_made_one(before, words):
    with pytest.raises(InputError, match=words):
        in_int8(nn.Sequential(Apply(before), network("pooled")))
