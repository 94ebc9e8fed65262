"""The engine runs the user's function: on every thread, through every rewrite, and for the whole of a job."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import smoothcert
from smoothcert.engine.audit import AUDIT_EVERY
from smoothcert.engine.engine import EnginePlan, VotingEngine
from smoothcert.engine.noisy import Span
from smoothcert.engine.rewrites import kernels
from smoothcert.engine.rewrites.graphs import private_copy, rewrite
from smoothcert.engine.rewrites.preconditions import may_be_rewritten
from smoothcert.engine.rewrites.tracing import trace
from smoothcert.engine.streams import Phase, Streams
from smoothcert.engine.tuned import Form, TunedModel
from smoothcert.engine.votes import Voter
from smoothcert.errors import InputError
from smoothcert.models.checks import agrees
from smoothcert.models.copying import deep_copy
from smoothcert.models.originals import Original
from smoothcert.theory.noise import make_noise

CPU = torch.device("cpu")
SHARED = {}


@pytest.fixture
def two_threads():
    torch.manual_seed(0)
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


class Keeping(nn.Module):
    """Keeps its features between two layers, in one of the ways that people do."""

    def __init__(self, where):
        super().__init__()
        self.first, self.wide, self.head, self.where = nn.Linear(8, 64), nn.Linear(64, 64), nn.Linear(64, 3), where
        self.kept = {}
        self.register_buffer("scratch", torch.zeros(4096, 64))
        hooks = {
            "closure": lambda _, __, out: setattr(self, "features", out),
            "default": lambda _, __, out, kept=self.kept: kept.update(features=out),
            "global": lambda _, __, out: SHARED.update(features=out),
        }
        if where in hooks:
            self.first.register_forward_hook(hooks[where])

    def forward(self, x):
        features = self.first(x.view(len(x), -1))
        if self.where == "self":
            self.features = features
        self.scratch[: len(x)] = features
        other = self.wide(features)
        read = {"default": lambda: self.kept["features"], "global": lambda: SHARED["features"]}
        read["buffer"] = lambda: self.scratch[: len(x)]
        return self.head(other + read.get(self.where, lambda: self.features)())


def votes_on_the_same_noise(module, x, draws, sigma=1.0, batch=16):
    """The engine's counts, and those of the module itself on one thread."""
    noise = make_noise("laplace", sigma=sigma, dimension=x.shape[1])
    streams, engine = Streams(noise, 0, CPU), VotingEngine(module, x[0], noise, CPU)
    spans = [Span(row, Phase.ESTIMATE, number, 0, draws) for number, row in enumerate(x)]
    with torch.no_grad():
        plain = []
        for span in spans:
            streams.add(span.x, (span.phase, span.input), 0, out=(noisy := torch.empty(draws, x.shape[1])))
            plain.append(module(noisy).argmax(1).bincount(minlength=engine.model.classes))
    return engine.voter(EnginePlan(batch, 1, 2), streams).count(spans), torch.stack(plain).numpy()


@pytest.mark.parametrize("where", ["self", "buffer", "closure", "default", "global"])
def test_threads_do_not_see_each_others_state(two_threads, where):
    ours, plain = votes_on_the_same_noise(Keeping(where).eval(), 2 * torch.randn(100, 8), 48)
    assert np.array_equal(ours, plain)


def test_each_thread_runs_a_module_of_its_own(two_threads):
    seen = set()

    class Watched(nn.Linear):
        def forward(self, x):
            seen.add((threading.current_thread(), self))
            return super().forward(x[: len(x)])

    noise = make_noise("gaussian", sigma=1, dimension=3)
    voter = VotingEngine(Watched(3, 3), torch.zeros(3), noise, CPU).voter(EnginePlan(8, 1, 2), Streams(noise, 0, CPU))
    seen.clear()
    voter.count([Span(torch.zeros(3), Phase.ESTIMATE, 0, 0, 4000)])
    assert len({thread for thread, _ in seen}) == 2
    assert len({module for _, module in seen}) == len(seen)


def test_a_copys_hooks_and_lambdas_refer_to_the_copy():
    module = Keeping("closure")
    module.scaled = lambda x: x * module.head.bias[0]
    module(torch.ones(1, 8))  # It now holds stale features, with a history.
    stale, copy = module.features, deep_copy(module)
    x = torch.randn(5, 8)
    found = copy(x)
    assert module.features is stale
    assert torch.equal(found, module(x))
    copy.head.bias.data[0] = 7
    assert copy.scaled(1) == 7 != module.scaled(1)


class Saver:
    def __call__(self, _, __, out):
        self.out = out


SAVER = Saver()


@pytest.mark.parametrize("way", ["global object", "dict", "list", "trainer"])
def test_a_value_left_by_an_earlier_call_is_not_certified(two_threads, way):
    """The hook and `forward` meet outside the module. A copy that parts them goes on with the last call's value."""

    class Hooked(nn.Module):
        def __init__(self):
            super().__init__()
            self.first = nn.Identity()

        @torch.no_grad()
        def forward(self, x):
            return 0.1 * self.first(x) + (SAVER.out if way == "global object" else self.out)

    module, x = Hooked(), torch.eye(2)
    named, listed, trainer = {"model": module}, [module], SimpleNamespace(model=module)
    hooks = {
        "global object": SAVER,
        "dict": lambda _, __, out: setattr(named["model"], "out", out),
        "list": lambda _, __, out: setattr(listed[0], "out", out),
        "trainer": lambda _, __, out: setattr(trainer.model, "out", out),
    }
    module.first.register_forward_hook(hooks[way])
    module(x[:1])
    rows = smoothcert.certify(module, x, sigma=0.5, n=200, seed=0, device="cpu").rows
    assert [row.prediction for row in rows] == [0, 1]
    assert named["model"] is listed[0] is trainer.model is module


class Steep(nn.Module):
    """Class 1 where the first feature is above -1. `body` gives the hidden values, and the head flattens them."""

    def __init__(self, body, head):
        super().__init__()
        self.copy, self.body, self.head = nn.Linear(2, 2), body, head
        self.copy.weight.data, self.copy.bias.data = torch.eye(2), torch.zeros(2)

    def forward(self, x):
        score = 50 * self.body(self.copy(x))[:, :1]
        return self.head(torch.cat([-score, score], 1))


def changed_under_another_name(hidden):
    other_name = hidden
    hidden += 1
    return other_name


def changed_through_data(hidden):
    view = hidden.data
    view += 1
    return hidden


def changed_only_if_a_tensor(hidden):
    return hidden + 1 if isinstance(hidden, torch.Tensor) else hidden


@pytest.mark.parametrize("head", [lambda z: z, lambda z: z.softmax(1), torch.tanh, lambda z: (z > 0).float()])
@pytest.mark.parametrize("body", [changed_under_another_name, changed_through_data, changed_only_if_a_tensor])
def test_no_head_hides_a_wrong_trace(body, head):
    x = torch.tensor([[30, 0], [-0.9, 0], [-1.1, 0]])
    ours, plain = votes_on_the_same_noise(Steep(body, head).eval(), x, 200, sigma=0.25)
    assert np.array_equal(ours, plain)
    assert ours.argmax(1).tolist() == [1, 1, 0]


def test_a_wrong_trace_shows_even_where_every_output_is_the_same():
    x = torch.tensor([[30.0, 0], [40, 0]])
    assert may_be_rewritten(Steep(changed_under_another_name, torch.tanh), x)
    assert not may_be_rewritten(Steep(changed_only_if_a_tensor, torch.tanh), x)


def assigned_only_if_a_tensor(hidden):
    if torch.is_tensor(hidden):
        hidden[2:] = 0
    return hidden


@pytest.mark.parametrize(
    "body",
    [
        lambda hidden: hidden.clamp(max=100) if torch.is_tensor(hidden) else hidden,
        lambda hidden: hidden if type(hidden) is torch.Tensor else hidden.clamp(max=100),
        lambda hidden: hidden.clamp(max=100 if torch.is_tensor(hidden) else 200),
        lambda hidden: hidden.minimum(torch.tensor(100.0 if torch.is_tensor(hidden) else 200.0)),
        lambda hidden: (hidden, hidden.clamp(max=100))[torch.is_tensor(hidden)],
        lambda hidden: hidden.clamp_(max=100) if torch.is_tensor(hidden) else hidden,
        assigned_only_if_a_tensor,
    ],
    ids=["step left out", "step added", "other number", "other constant", "other operand", "in place", "assigned"],
)
def test_a_wrong_trace_shows_even_where_every_value_is_the_same(body):
    assert not may_be_rewritten(Steep(body, torch.tanh), torch.randn(2, 2))


def set_as_data(hidden):
    hidden.data = hidden.data.clamp(max=100)
    return hidden


def scaled_as_data(hidden):
    hidden.data *= hidden < 100
    return hidden


def scaled_through_its_transpose(hidden):
    view = hidden.T
    view *= view < 100
    return hidden


def clipped_in_numpy(hidden):
    if torch.is_tensor(hidden):
        np.minimum(values := hidden.numpy(), 100, out=values)
    return hidden


@pytest.mark.parametrize("body", [set_as_data, scaled_as_data, scaled_through_its_transpose, clipped_in_numpy])
@torch.no_grad()
def test_a_trace_is_taken_only_if_it_has_the_writes_that_the_probe_does_not_feel(body):
    module, far = Steep(body, lambda z: z).eval(), torch.tensor([[200.0, 0], [300, 0]])
    taken = rewrite(private_copy(module), lambda *_: None) if may_be_rewritten(module, torch.randn(2, 2)) else module
    assert taken(far)[:, 1].tolist() == [0 if "scaled" in body.__name__ else 5000] * 2


@pytest.mark.parametrize(
    "body",
    [
        lambda hidden: hidden / np.sqrt(2),
        lambda hidden: torch.einsum("nc,nc->nc", [hidden, hidden]),
        lambda hidden: torch.empty_like(hidden).copy_(hidden),
        lambda hidden: hidden + (torch.ones(2) == hidden),
        scaled_through_its_transpose,
    ],
    ids=["NumPy number", "operands in a list", "memory that was not set", "constant first", "view"],
)
def test_usual_spellings_keep_their_trace(body):
    module = Steep(body, torch.tanh)
    assert trace(private_copy(module)) is not None
    assert may_be_rewritten(module, torch.randn(2, 2))


def test_the_usual_residual_block_is_still_fused(device):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem, self.conv, self.norm = nn.Conv2d(3, 8, 1), nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8)
            self.relu = nn.ReLU(inplace=True)

        def forward(self, x):
            identity = self.relu(self.stem(x))
            out = self.norm(self.conv(identity))
            out += identity
            return self.relu(out).mean((2, 3))

    calls = []
    forward = TunedModel(Block().eval(), torch.randn(8, 3, 4, 4, device=device), "float32")._eager.forward
    hook = nn.modules.module.register_module_forward_hook(lambda layer, given, _: calls.append((layer, len(given))))
    with hook, torch.inference_mode():
        forward(torch.randn(2, 3, 4, 4, device=device))
    assert [(layer.activation, given) for layer, given in calls if isinstance(layer, kernels.FusedConv)] == [
        ("relu", 1),
        ("relu", 2),
    ]


@pytest.mark.parametrize("writes", [False, True])
def test_a_grey_network_may_view_its_features(device, writes, capfd):
    class Viewing(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.head = nn.Conv2d(1, 4, 3), nn.Linear(16, 3)

        def forward(self, x):
            features = self.conv(x).relu()
            flat = features.view(-1, 16)
            if writes:
                flat.sub_(0.2)
            return nn.functional.log_softmax(self.head(flat) * features.mean((1, 2, 3))[:, None], 1)

    module, x = Viewing().eval(), torch.randn(8, 4, 4, 1, device=device).permute(0, 3, 1, 2)
    form = TunedModel(module, x, "float32").form()
    with torch.inference_mode():
        torch.testing.assert_close(form.forward(x).cpu(), module(x.cpu().reshape(-1).view(x.shape)), atol=1e-3, rtol=0)
    assert ("fused_convolutions" in form.optimisations) != writes
    assert not capfd.readouterr().err


def test_confident_probabilities_are_told_apart_and_rounding_is_not():
    logits = torch.tensor([[0.0, 30], [25, 0], [0, 40]])
    assert not agrees((1.2 * logits).softmax(1), logits.softmax(1))
    assert not agrees((1.2 * (logits - 50)).sigmoid(), (logits - 50).sigmoid())
    assert agrees((logits * (1 + 1e-6)).softmax(1), logits.softmax(1))
    p = torch.tensor([[1 - 2**-24], [0.3]])
    assert agrees(torch.cat([1 - p, p], 1), torch.tensor([[0, 1.0], [0.7, 0.3]]))


def test_one_large_row_or_a_shared_offset_hides_nothing():
    logits = torch.tensor([[0.0, 1e6], [0, 1], [1, 0]])
    assert not agrees(logits[[0, 2, 1]], logits)
    assert not agrees(logits[1:].flip(0) + 1e4, logits[1:] + 1e4)


@pytest.mark.parametrize("sigma", [1e-9, 1])
def test_a_form_that_repeats_its_first_answer_fails_at_any_sigma(device, sigma):
    """So does a CUDA graph that was captured on another GPU: replaying it runs nothing."""
    module, answers = nn.Linear(4, 3).to(device), []
    model = TunedModel(module, 1 + sigma * torch.randn(8, 4, device=device), "float32")

    def stale(x):
        answers.append(module(x))
        return answers[0][: len(x)]

    forms = [Form(stale, ("stale",)), Form(lambda x: module(x[:1]).expand(len(x), -1), ("first",)), Form(module, ())]
    assert list(model._checked(*(lambda form=form: form for form in forms))) == forms[2:]


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="there is no second GPU")
def test_the_second_gpu_captures_its_own_graphs():
    for name in ("cuda:0", "cuda:1"):
        model = TunedModel(nn.Linear(4, 3), torch.randn(8, 4, device=name), "float32")
        assert "cuda_graphs" in model.form().optimisations


def test_a_fault_that_only_a_late_input_shows_fails_the_job(monkeypatch):
    right = kernels.FusedConv.forward
    monkeypatch.setattr(kernels.FusedConv, "forward", lambda self, x: right(self, x.clamp_max(50)))
    torch.manual_seed(0)
    model = nn.Sequential(nn.Unflatten(1, (1, 3, 3)), nn.Conv2d(1, 4, 3), nn.Flatten(), nn.Softmax(1))
    x = torch.zeros(2000, 9)
    x[1777] = 60
    options = {"sigma": 0.1, "n": 20, "n0": 4, "seed": 0, "device": "cpu"}
    assert "fused_convolutions" in smoothcert.certify(model, x[:40], **options).result.engine.optimisations
    with pytest.raises(InputError, match=r"input 1777.*differ from those of the model as it was given"):
        smoothcert.certify(model, x, **options)


def test_a_model_that_changes_as_it_runs_fails_the_job():
    class Drifting(nn.Module):
        seen = 0

        def forward(self, x):
            self.seen += len(x)
            return x + torch.tensor([self.seen > 200_000, 0])

    with pytest.raises(InputError, match="depend on earlier calls"):
        smoothcert.certify(Drifting(), torch.zeros(1, 2), sigma=1, n=10**6, stopping="fixed", seed=0, device="cpu")


def test_the_audit_runs_the_graph_that_the_user_gave():
    translated = nn.Linear(2, 2)
    translated.original = Original(lambda x: -nn.functional.linear(x, translated.weight, translated.bias))
    with pytest.raises(InputError, match="as it was given"):
        votes_on_the_same_noise(nn.Sequential(translated), torch.ones(1, 2), 10)


def test_a_step_that_rounding_tips_over_does_not_fail_the_audit():
    class Binary(nn.Module):
        def forward(self, x):
            return (x > 1).float()

    audit = TunedModel(Binary(), torch.randn(8, 2) + 1, "float32").audit
    x, scores = torch.tensor([[1.0, 5], [0.9, 5]]), torch.ones(2, 2)
    assert audit(x, scores) == 1
    assert audit(x[:1], scores[:1]) is None


def test_a_step_behind_another_step_does_not_fail_the_audit():
    """No nudge of the input reaches the second step, where another order of summing gives 0.3 or just under it."""

    class Quantised(nn.Module):
        def forward(self, x):
            return (nn.functional.linear(x.round(), 0.1 * torch.eye(2)) >= 0.3).float()

    audit = TunedModel(Quantised(), torch.randn(8, 2) + 3, "float32").audit
    x, scores = torch.tensor([[3.0, 5], [4, 5]]), torch.tensor([[0.0, 1], [0, 1]])
    assert Quantised()(x).tolist() == [[1, 1], [1, 1]]
    assert audit(x, scores) == 1


def test_a_trace_that_cannot_run_prints_nothing(capfd):
    class Binarising(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(2, 2)

        def forward(self, x):
            if not hasattr(self.layer.weight, "real_valued"):
                self.layer.weight.real_valued = self.layer.weight.data.clone()
            return nn.functional.linear(x, self.layer.weight.real_valued.sign())

    assert not may_be_rewritten(Binarising(), torch.randn(2, 2))
    assert not capfd.readouterr().err


def test_the_audit_gets_the_very_draws_that_were_counted(device):
    audited = []

    def doubling_its_input(x):
        return x.mul_(2)

    def audit(x, scores):
        assert torch.equal(2 * x, scores)
        audited.append(x)

    streams, x = Streams(make_noise("gaussian", sigma=1, dimension=2), 0, device), torch.zeros(2)
    Voter(doubling_its_input, (2,), 2, streams, 100, audit=audit).count([Span(x, Phase.ESTIMATE, 3, 10, 2000)])
    streams.add(x.to(device), (Phase.ESTIMATE, 3), 0, out=(every := torch.empty(2000, 2, device=device)))
    assert sorted(torch.cat(audited).tolist()) == sorted(every[AUDIT_EVERY::AUDIT_EVERY].tolist())


@pytest.mark.parametrize("write", [setattr, lambda module, _, out: module.kept.copy_(out[:1])])
def test_a_hook_that_reaches_the_callers_module_by_any_way_is_refused(write):
    class Adding(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.kept = nn.Identity(), torch.tensor([[1.0, 0]])

        def forward(self, x):
            return 0.1 * self.first(x) + self.kept

    runs = {"today": {"model": Adding()}}
    runs["today"]["model"].first.register_forward_hook(
        lambda _, __, out: (write(runs["today"]["model"], "kept", out), None)[1]
    )
    with pytest.raises(InputError, match="changes the module itself"):
        smoothcert.certify(runs["today"]["model"], torch.eye(2), sigma=0.5, n=100)


def test_an_audit_that_runs_out_of_memory_drops_no_draw():
    audited = []

    def audit(x, scores):
        if len(x) > 4:
            raise torch.OutOfMemoryError
        audited.extend(x.tolist())

    streams, draws = Streams(make_noise("gaussian", sigma=1, dimension=2), 0, CPU), 40 * AUDIT_EVERY
    Voter(torch.clone, (2,), 2, streams, 64, audit=audit).count([Span(torch.zeros(2), Phase.ESTIMATE, 0, 0, draws)])
    assert len(set(map(tuple, audited))) == 40
