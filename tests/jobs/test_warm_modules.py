"""A module stays warm from one library call to the next, and never after it has changed."""

import gc
import os
import weakref
from itertools import product

import numpy as np
import pytest
import torch
from scipy.stats import norm
from torch import nn

import smoothcert
from smoothcert.errors import InputError
from smoothcert.jobs import engines

X = np.array([[1.0, 0.0]], np.float32)
SETTINGS = {"sign": 1.0}


class Signed(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.sign = nn.Linear(2, 2, bias=False), 1.0
        self.linear.weight.data = torch.eye(2)

    def forward(self, x):
        return self.linear(x) * self.sign * SETTINGS["sign"]


@pytest.fixture
def built(monkeypatch):
    """A weak reference to each engine that is made."""
    made = []

    class Noted(engines.VotingEngine):
        def __init__(self, *given, **options):
            super().__init__(*given, **options)
            made.append(weakref.ref(self))

    monkeypatch.setattr(engines, "VotingEngine", Noted)
    monkeypatch.setitem(SETTINGS, "sign", 1.0)
    return made


def certified(module, sigma=0.1, **options):
    return smoothcert.certify(module, X, sigma=sigma, n=100, seed=0, device="cpu", **options).rows[0]


def test_calls_on_one_module_share_an_engine_and_give_the_rows_of_a_cold_one(built):
    module = Signed()
    rows = [certified(module, sigma) for sigma in (0.1, 0.5)]
    assert len(built) == 1
    assert rows[1] == certified(Signed(), 0.5)


@pytest.mark.parametrize(
    "change",
    [
        lambda module: module.linear.weight.data.neg_(),
        lambda module: setattr(module, "sign", -1.0),
        lambda module: SETTINGS.update(sign=-1.0),
        lambda module: module.linear.register_forward_hook(lambda _, x, out: -out),
        lambda module: setattr(module, "forward", lambda x: -x),
    ],
    ids=["weight", "attribute", "global", "hook", "method"],
)
def test_a_changed_module_is_certified_as_it_is_now(built, change):
    module = Signed()
    assert certified(module).prediction == 0
    change(module)
    assert certified(module).prediction == 1


def test_other_options_make_another_function(built):
    module = Signed()
    assert certified(module).prediction == 0
    assert certified(module, mean=[2.0, 0.0], std=[1.0, 1.0]).prediction == 1


def test_an_engine_goes_with_its_module_or_when_a_call_takes_another(built):
    first, second = Signed(), Signed()
    certified(first)
    certified(second)
    gc.collect()
    assert [each() is None for each in built] == [True, False]
    del second
    gc.collect()
    assert built[1]() is None


class ByEnvironment(Signed):
    def forward(self, x):
        return super().forward(x) * float(os.environ["TEST_SIGN"])


def test_what_forward_reads_from_the_environment_counts_as_a_change(built, monkeypatch):
    module, predictions = ByEnvironment(), []
    for sign in ("1", "1", "-1"):
        monkeypatch.setenv("TEST_SIGN", sign)
        predictions.append(certified(module).prediction)
    assert (predictions, len(built)) == ([0, 0, 1], 2)


def dither(scores):
    return scores + 1e-3 * torch.randn_like(scores) if os.environ["TEST_DITHER"] == "on" else scores


class Branching(Signed):
    def forward(self, x):
        return dither(super().forward(x if x.dim() == 2 else x[None]))


def hooked():
    module = Signed()
    module.linear.register_forward_hook(lambda _, x, out: dither(out))
    return module


@torch.fx.wrap
def wrapped_dither(scores):
    return dither(scores)


class Wrapping(Signed):
    def forward(self, x):
        return wrapped_dither(super().forward(x))


def replaced():
    module = Signed()
    module.forward = dither
    return module


class Called(Signed):
    def __call__(self, x):
        return dither(super().__call__(x))


class OnlyForTensors(Signed):
    def forward(self, x):
        return dither(super().forward(x)) if torch.is_tensor(x) else super().forward(x)


def patched():
    return nn.Sequential(Signed().linear, nn.Identity())


@pytest.mark.parametrize("make", [Branching, hooked, Wrapping, replaced, Signed, Called, OnlyForTensors, patched])
def test_code_that_no_trace_shows_is_checked_at_each_call(make, monkeypatch, request):
    module = make()
    if make is patched:
        monkeypatch.setattr(nn.Identity, "forward", lambda _, x: dither(x))
    if make is Signed:
        hook = nn.modules.module.register_module_forward_hook(
            lambda layer, x, out: dither(out) if isinstance(layer, nn.Linear) else None
        )
        request.addfinalizer(hook.remove)
    monkeypatch.setenv("TEST_DITHER", "off")
    assert certified(module).prediction == 0
    monkeypatch.setenv("TEST_DITHER", "on")
    with pytest.raises(InputError, match="two answers"):
        certified(module)


def wrong_in_a_band(scores, x):
    return torch.where((x[:, :1] - 1.2).abs() < float(os.environ["TEST_BAND"]), -scores, scores)


class WrongInABand(Signed):
    """Class 0, but for a narrow band of the first feature that no trace shows."""

    def forward(self, x):
        scores = super().forward(x)
        return wrong_in_a_band(scores, x) if torch.is_tensor(x) else scores


class WrongInABuffer(Signed):
    def forward(self, x):
        buffer = torch.zeros((x.shape[0], 2))
        buffer.narrow(1, 0, 2).copy_(x)
        return super().forward(wrong_in_a_band(buffer, buffer) if torch.is_tensor(x) else buffer)


@pytest.mark.parametrize(
    ("way", "precision"),
    [*product(["branch", "buffer"], ["float32", "int8"]), ("patched class", "float32"), ("global hook", "float32")],
)
def test_a_step_that_tracing_skips_still_costs_its_votes(way, precision, monkeypatch, request):
    makers = {"branch": WrongInABand, "buffer": WrongInABuffer}
    module = makers[way]() if way in makers else nn.Sequential(nn.Identity(), Signed().linear)
    if way == "patched class":
        monkeypatch.setattr(nn.Identity, "forward", lambda _, x: wrong_in_a_band(x, x))
    if way == "global hook":
        hook = nn.modules.module.register_module_forward_hook(
            lambda layer, x, out: wrong_in_a_band(out, out) if isinstance(layer, nn.Identity) else None
        )
        request.addfinalizer(hook.remove)
    missed, options = [], {"sigma": 0.1, "n": 20_000, "stopping": "fixed", "seed": 0, "device": "cpu"}
    for half_width in ("0", "0.002"):
        monkeypatch.setenv("TEST_BAND", half_width)
        missed.append(20_000 - smoothcert.certify(module, X, precision=precision, **options).rows[0].votes)
    assert missed == [0, pytest.approx(20_000 * 0.004 * norm.pdf(0.2, scale=0.1), abs=25)]


class KeepsItsFirstSize(nn.Module):
    size = None

    def forward(self, x):
        if self.size is None:
            self.size = x.shape[1]
        return torch.stack([x.sum(1) / self.size, x[:, 0] * 0 + 1.5], 1)


def test_what_a_copy_kept_from_its_first_input_does_not_reach_the_next_call():
    module = KeepsItsFirstSize()
    for size in (2, 8):
        assert smoothcert.predict(module, np.ones((1, size), np.float32), sigma=0.01, n=50).rows[0].prediction == 1


def test_a_call_that_fails_leaves_nothing_warm(built):
    module = Signed()
    certified(module)
    with pytest.raises(ZeroDivisionError):
        certified(module, progress=lambda done, total: 1 / 0)
    certified(module)
    assert len(built) == 2
