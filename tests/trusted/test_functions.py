"""A function from a batch to scores, as the model."""

import threading
import time
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import smoothcert
from smoothcert import Client, InputError
from smoothcert.api.running import run_draft
from smoothcert.inputs import draft
from tests.client.own_networks import MARGINS, X, Y, assert_true_radii
from tests.trusted.planes import BIAS, SETTINGS, WEIGHT, plane


def certify(model, x=X, **options):
    return smoothcert.certify(model, x, Y, **SETTINGS, **options)


def on_arrays(x, bias=BIAS):
    return x.astype(np.float64) @ WEIGHT.T + bias


class Scorer:
    """Keeps its input between two steps, writes over it, and gives the same memory each time."""

    def __call__(self, x):
        self.x = x.astype(np.float64)
        x[:] = 0
        time.sleep(0.001)
        self.out = getattr(self, "out", np.zeros((100_000, 2)))
        self.out[: len(x)] = on_arrays(self.x)
        return self.out[: len(x)]


def around(net):
    return lambda x: net(x)


@pytest.mark.parametrize(
    "function",
    [
        on_arrays,
        around(plane()),
        plane().forward,
        lambda x: torch.as_tensor(x) @ torch.tensor(WEIGHT.T) + torch.tensor(BIAS),
    ],
    ids=["numpy", "closure", "method", "torch"],
)
def test_a_function_of_arrays_or_of_tensors_gives_true_radii(function):
    assert_true_radii(certify(function).rows)


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (lambda x: np.exp(on_arrays(x) - 150), {}),
        (lambda x: on_arrays(x) - 1e9, {}),
        (lambda x: on_arrays(x)[:, 1] * 1e-60, {"threshold": 0}),
        (lambda x: on_arrays(x).tolist(), {}),
    ],
    ids=["likelihoods", "log-likelihoods", "lone score", "lists"],
)
def test_scores_that_float32_cannot_tell_apart_keep_their_class(function, options):
    assert_true_radii(certify(function, **options).rows)


def test_a_callable_that_cannot_be_copied_works_inside_a_lambda():
    scorer = Scorer()
    scorer.lock = threading.Lock()
    with pytest.raises(InputError, match=r"lambda x: model\(x\)"):
        certify(scorer)
    assert_true_radii(certify(lambda x: scorer(x)).rows)


def test_a_generator_works_once_its_latent_size_is_given():
    def bound(**options):
        fields = {"generator": lambda z: z * 2, "latent_radii": [0.2], "samples": 2, "normalize": "none"}
        return run_draft(draft("modulus", fields | options))

    with pytest.raises(InputError, match="as input_shape"):
        bound()
    assert bound(input_shape=[3]).rows


def test_threads_share_none_of_its_state():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        outcome = smoothcert.certify(Scorer(), np.tile(X, (4, 1)), **SETTINGS | {"n": 20_000})
    finally:
        torch.set_num_threads(before)
    assert outcome.result.engine.lanes == 2
    assert_true_radii(outcome.rows, np.tile(MARGINS, 4))


def test_the_modules_that_it_names_are_copied_and_left_as_they_were():
    net = plane()
    smoothed = smoothcert.SmoothedClassifier(around(net), sigma=0.25)
    nn.init.zeros_(net[1].weight)
    assert_true_radii(smoothed.certify(X, n=2000, stopping="fixed", seed=1).rows)
    assert net.training


def test_a_module_in_training_mode_that_cannot_be_copied_must_be_put_in_evaluation_mode():
    net = plane()
    exec("def helper(x): return net(x)\ndef function(x): return helper(x)", script := {"net": net})
    function = script["function"]
    with pytest.raises(InputError, match=r"eval\(\)"):
        certify(function)
    net.eval()
    assert_true_radii(certify(function).rows)


def test_its_hash_follows_its_code_and_all_that_it_holds():
    functions = [on_arrays, on_arrays, partial(on_arrays, bias=2 * BIAS), around(plane()), around(plane(0.2))]
    sources = [certify(each, dry_run=True).result.provenance.files["model"] for each in functions]
    assert sources[0].same_as(sources[1])
    assert len({source.function_sha256 for source in sources}) == 4


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x[:, :2] + np.random.default_rng().normal(size=(len(x), 2)), "two answers"),
        (lambda x: on_arrays(x - x.mean(0)), "others in its batch"),
        (lambda x: on_arrays(x).argmax(1), "not class numbers"),
        (lambda x: x.nothing, "on a tensor: .* on an array: "),
        (3, "not a int"),
    ],
)
def test_what_is_no_function_of_one_input_to_scores_is_refused(function, cause):
    with pytest.raises(InputError, match=cause):
        certify(function)


def test_code_that_means_two_things_is_not_guessed_at():
    def f(x):
        return x[:, :2] - x[:, :2].std(1)[:, None] * x[:, 2:4]

    with pytest.raises(InputError, match=r"f\(x\.numpy\(\)\).*f\(torch\.as_tensor\(x\)\)"):
        certify(f)
    x = np.array([[2.0, 0, 1.2, 0] + [0] * 8] * 4, np.float32)
    x[:, 2] = 1.7
    stated = (lambda x: f(x.numpy()), lambda x: f(torch.as_tensor(x)))
    assert [smoothcert.predict(each, x, sigma=0.01, n=50).rows[0].prediction for each in stated] == [0, 1]


def test_outputs_in_doubt_are_chosen_by_a_function():
    net = plane()
    pair = nn.Module()
    pair.net, pair.forward = net, lambda x: (x[:, :5], net(x))
    with pytest.raises(InputError, match=r"lambda x: model\(x\)\["):
        certify(pair)
    assert_true_radii(certify(lambda x: pair(x)[1]).rows)


def test_gradients_pass_through_a_function_of_tensors():
    request = {"kind": "attack", "model": "m", "dataset": "d", "steps": 20, "seed": 0}
    rows = smoothcert.run(request, {"m": around(plane()), "d": (X, Y)}).rows
    assert [row.witnesses["unconstrained"].distance for row in rows] == pytest.approx(abs(MARGINS), rel=0.05)


def test_the_client_exports_a_function_of_tensors_and_no_other(service):
    with Client(service.url) as client:
        assert_true_radii(client.certify(around(plane()), X, Y, **SETTINGS).rows)
        with pytest.raises(InputError, match="in this process"):
            client.certify(on_arrays, X, Y, **SETTINGS)


def test_the_client_checks_an_exported_function_on_the_users_data(service):
    net = plane()

    def drifting(x):
        return net((x.clamp(max=1000) if torch.compiler.is_exporting() else x) / 1000)

    with Client(service.url) as client, pytest.raises(InputError, match=r"other answers.*your inputs"):
        client.certify(drifting, X + 2000, **SETTINGS)
