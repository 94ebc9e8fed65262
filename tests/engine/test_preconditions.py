"""A module that a rewrite would change on a narrow band of inputs, which no check of scores meets, runs as it is."""

from functools import partial, partialmethod
from types import MethodType

import numpy as np
import pytest
import torch
from scipy.stats import norm
from torch import fx, nn
from torch.nn import functional

import smoothcert
from smoothcert.engine.rewrites.patches import patch_under
from smoothcert.engine.rewrites.preconditions import may_be_rewritten
from smoothcert.engine.tuned import TunedModel
from smoothcert.errors import InputError

X = np.full((1, 2, 2, 2), 0.5, np.float32)
BATCH = torch.rand(2, 2, 2, 2, generator=torch.Generator().manual_seed(0))
DRAWS = 20_000


def in_band(hidden):
    return (hidden - 0.76).abs() < 0.006  # A little wider than a step of int8's grid.


def without_band(hidden):
    return hidden.masked_fill(in_band(hidden), 0)


class Around(nn.Module):
    """Class 0, unless `body` takes the first feature to 0."""

    def __init__(self, body):
        super().__init__()
        self.first, self.second = nn.Conv2d(2, 2, 1, bias=False), nn.Conv2d(2, 2, 1, bias=False)
        self.body, self.head = body, nn.Linear(8, 2)
        for conv in (self.first, self.second):
            conv.weight.data = torch.eye(2).reshape(2, 2, 1, 1)
        self.head.weight.data, self.head.bias.data = torch.eye(2, 8) * torch.eye(2, 1), torch.tensor([0, 0.01])
        self.eval()

    def forward(self, x):
        return self.head(self.second(self.body(self.first(x))).flatten(1))


class Branching(Around):
    """Only its first part can be traced."""

    def __init__(self, body):
        super().__init__(lambda hidden: body(hidden) if len(hidden) else hidden)
        self.first = nn.Sequential(self.first)


def misses(module, precision="float32"):
    options = {"sigma": 0.1, "n": DRAWS, "stopping": "fixed", "seed": 0, "device": "cpu"}
    return DRAWS - smoothcert.certify(module, X, precision=precision, **options).rows[0].votes


def assert_the_band_counts(module):
    assert misses(module) == pytest.approx(DRAWS * 0.012 * norm.pdf(0.26, scale=0.1), abs=15)


def written_through(name):
    def body(hidden):
        other = name(hidden)
        other.masked_fill_(in_band(other), 0)
        return hidden

    return body


VIEWS_OR_COPIES = {
    "flatten": lambda hidden: hidden.flatten(1),
    "reshape": lambda hidden: hidden.reshape(-1, 8),
    "contiguous": lambda hidden: hidden.contiguous(),
    "data of a slice of one": lambda hidden: torch.flatten(hidden, 1)[:, :1].data,
}
VIEWS = {"itself": lambda hidden: hidden, "data": lambda hidden: hidden.data, "transpose": lambda hidden: hidden.mT}


@pytest.mark.parametrize("kind", [Around, Branching, lambda body: fx.symbolic_trace(Around(body))])
@pytest.mark.parametrize("name", VIEWS_OR_COPIES)
def test_a_write_through_a_view_or_copy_counts(name, kind):
    assert_the_band_counts(kind(written_through(VIEWS_OR_COPIES[name])))


def written_only_if_needed(hidden):
    flat = hidden.flatten(1)
    if (bad := in_band(flat[:, :1])).any():
        flat[:, :1][bad] = 0
    return hidden


def written_in_numpy(hidden):
    values = hidden.flatten(1).detach().numpy()
    values[abs(values - 0.76) < 0.006] = 0
    return hidden


def in_a_hook(body):
    module = Around(nn.Identity())
    module.body.register_forward_hook(lambda layer, given, out: body(out))
    return module


@pytest.mark.parametrize("kind", [Branching, in_a_hook])
@pytest.mark.parametrize("body", [written_only_if_needed, written_in_numpy])
def test_a_write_that_no_trial_shows_counts(body, kind):
    assert_the_band_counts(kind(body))


def only_for_tensors(hidden):
    return without_band(hidden) if torch.is_tensor(hidden) else hidden


@pytest.mark.parametrize("function", [only_for_tensors, written_only_if_needed])
def test_a_function_that_was_put_into_a_graph_counts(function):
    graph = fx.symbolic_trace(Around(nn.ReLU()))
    (step,) = graph.graph.find_nodes(op="call_module", target="body")
    step.op, step.target = "call_function", function
    graph.recompile()
    assert_the_band_counts(graph)


@pytest.mark.parametrize("way", ["hook", "hook with keywords", "forward"])
def test_what_was_attached_to_a_graph_counts(way):
    graph = fx.symbolic_trace(Around(nn.Identity()))
    if way == "hook":
        graph.register_forward_pre_hook(lambda _, given: without_band(*given))
    elif way == "hook with keywords":
        graph.register_forward_pre_hook(lambda _, given, named: ((without_band(*given),), named), with_kwargs=True)
    else:
        graph.forward = MethodType(lambda self, x: self.head(only_for_tensors(self.first(x)).flatten(1)), graph)
    assert_the_band_counts(graph)


def test_a_write_to_a_copy_that_would_become_a_view_is_found():
    body = written_through(lambda hidden: hidden.permute(0, 2, 3, 1).reshape(-1, 8))
    assert not may_be_rewritten(Around(body), BATCH)


@pytest.mark.parametrize("name", VIEWS)
def test_in_int8_a_write_counts_as_the_same_step_out_of_place_does(name):
    module = Around(written_through(VIEWS[name]))
    assert may_be_rewritten(module, BATCH)
    assert misses(module, "int8") == misses(Around(without_band), "int8") > 0


@pytest.mark.parametrize(
    "body",
    [
        nn.ReLU(inplace=True),
        lambda hidden: hidden.flatten(1).relu_().reshape(hidden.shape),
        lambda hidden: (hidden * 2).add_(hidden).relu_(),
        lambda hidden: nn.functional.relu(hidden.contiguous(), inplace=True),
    ],
    ids=["layer", "after flatten", "residual", "after contiguous"],
)
def test_usual_modules_are_rewritten(body):
    assert may_be_rewritten(Around(body), BATCH, with_casts=True)


@pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning")
def test_a_module_with_a_scripted_part_runs_in_int8():
    assert misses(Around(torch.jit.script(nn.ReLU())), "int8") == 0


def test_a_write_that_is_read_on_its_own_side_of_a_reshape_is_no_obstacle():
    def scaled_query(hidden):
        query, key = hidden.reshape(-1, 2, 4).chunk(2, 1)
        query *= 2
        return torch.cat([query, key], 1).reshape(-1, 2, 2, 2)

    assert may_be_rewritten(Around(scaled_query), BATCH)


def test_none_of_torchs_layers_looks_patched():
    holder = nn.Module()
    for name in (name for name in nn.modules.__all__ if issubclass(getattr(nn, name), nn.Module)):
        layer = object.__new__(getattr(nn, name))  # Each class takes other arguments, and only the class matters.
        vars(layer).update(vars(nn.Module()))
        holder.add_module(name, layer)
    assert patch_under(holder) is None


@pytest.mark.parametrize("wrap", [lambda function: function, torch.no_grad()], ids=["bare", "no_grad"])
@pytest.mark.parametrize(
    ("owner", "name"),
    [(functional, "relu"), (functional, "conv2d"), (torch, "relu"), (nn.ReLU, "forward"), (nn.Conv2d, "_conv_forward")],
)
def test_a_patch_of_torch_counts_even_after_a_warm_call(owner, name, wrap, monkeypatch):
    module, own = Around(nn.ReLU()), getattr(owner, name)
    assert misses(module) == 0
    monkeypatch.setattr(owner, name, wrap(lambda *given, **named: without_band(own(*given, **named))))
    assert_the_band_counts(module)
    with pytest.raises(InputError, match=f"{name} was replaced"):
        misses(module, "int8")


class Banded(torch.autograd.Function):
    forward = staticmethod(lambda context, x: without_band(x))


@pytest.mark.parametrize(
    ("owner", "name", "patch"),
    [
        (nn, "ReLU", nn.ReLU6),
        (functional, "relu", functional.relu6),
        (torch, "relu", functional.relu6),
        (torch, "relu", Banded.apply),
        (torch, "relu", partial(torch.clamp, min=0, max=6)),
        (nn.ReLU, "forward", staticmethod(functional.relu6)),
        (nn.ReLU, "forward", partialmethod(nn.ReLU.forward)),
    ],
)
def test_a_patch_that_is_made_of_torchs_own_parts_is_found(owner, name, patch, monkeypatch):
    module = Around(nn.ReLU())
    monkeypatch.setattr(owner, name, patch)
    assert patch_under(module).endswith(f"{name} was replaced.")


def test_a_method_of_one_layer_counts():
    module = Around(nn.Identity())
    module.first._conv_forward = lambda *given: without_band(functional.conv2d(*given))
    assert_the_band_counts(module)


class BandedWeight(nn.Parameter):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunctionSubclass():
            out = func(*args, **kwargs or {})
        return without_band(out) if func is functional.conv2d else out


def test_a_weights_own_code_counts():
    module = Around(nn.Identity())
    module.first.weight = BandedWeight(module.first.weight.data)
    assert_the_band_counts(module)


def test_a_wrong_trace_is_not_compiled(monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    module = Around(only_for_tensors)
    model = TunedModel(module, torch.rand(8, 2, 2, 2, generator=torch.Generator().manual_seed(0)) / 100, "float32")
    with torch.inference_mode():
        assert model.form(compiled_batch=4).forward(torch.full((4, 2, 2, 2), 0.76)).argmax(1).tolist() == [1] * 4
    assert not model.worth_compiling
