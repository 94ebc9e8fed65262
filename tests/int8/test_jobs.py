"""The model in int8 is what jobs certify, serve, repeat and hand out."""

import json
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from torch import nn

import smoothcert
from smoothcert import InputError
from smoothcert.api import warm
from smoothcert.api.replaying import replay
from smoothcert.cli.main import main
from smoothcert.engine.engine import VotingEngine
from smoothcert.engine.int8 import grids
from smoothcert.engine.votes import top_class
from smoothcert.jobs import engines, local
from smoothcert.jobs.cache import Cache
from smoothcert.jobs.preflight import precision
from smoothcert.jobs.runner import plan_job
from smoothcert.models.export import export_module
from smoothcert.models.load import LoadOptions, from_module
from smoothcert.results.verify import verify
from smoothcert.results.verify.findings import Checks
from tests.int8.networks import SHAPE, network
from tests.support import toys

X = np.random.default_rng(2).random((12, *SHAPE), np.float32)
SETTINGS = {"sigma": 0.25, "n": 300, "stopping": "fixed", "seed": 5}


def centred(name):
    """With scores that the noise moves from class to class."""
    module = network(name)
    module[-1].bias -= module(torch.from_numpy(X)).mean(0)
    return module


MODEL = centred("pooled")


def in_int8(module=MODEL):
    return from_module(module, LoadOptions(precision="int8", input_layout="channels_first"))


@pytest.fixture(scope="module")
def certified():
    return smoothcert.certify(MODEL, X, precision="int8", **SETTINGS)


def forget(monkeypatch):
    monkeypatch.setattr(local, "_remembered", {})
    monkeypatch.setattr(warm, "_last", WeakKeyDictionary())


@pytest.fixture
def elsewhere(monkeypatch):
    """Another machine, which remembers nothing and would find other ranges."""
    forget(monkeypatch)
    monkeypatch.setattr(grids, "_HEADROOM", 2.5)


def test_the_result_names_another_function_than_float32(certified):
    result, exact = certified.result, smoothcert.certify(MODEL, X, **SETTINGS)
    assert (result.engine.precision, result.function.precision, result.preflight.precision) == ("int8",) * 3
    assert result.function.quantization_sha256 == result.preflight.quantization.sha256
    assert result.function.sha256 != exact.result.function.sha256
    assert result.preflight.float32_agreement > 0.8
    gaps = [abs(one.votes - other.votes) for one, other in zip(certified.rows, exact.rows, strict=True)]
    assert 0 < np.median(gaps) < 15
    assert verify(certified.saved()).verified


def test_the_function_follows_from_the_noise_and_never_from_the_data(certified, monkeypatch):
    def function(x, **settings):
        forget(monkeypatch)
        return smoothcert.certify(MODEL, x, precision="int8", **SETTINGS | settings, dry_run=True).result.function

    assert function(X[:1] / 4 + 0.5, seed=6).sha256 == certified.result.function.sha256
    assert function(X, sigma=0.5).quantization_sha256 != certified.result.function.quantization_sha256


def test_other_ranges_are_another_function(certified, elsewhere):
    again = smoothcert.certify(MODEL, X, precision="int8", **SETTINGS)
    assert again.result.function.sha256 != certified.result.function.sha256


def test_the_recorded_ranges_are_served_and_repeated_anywhere(certified, elsewhere):
    served = smoothcert.SmoothedClassifier(MODEL, job=certified)
    for outcome in (smoothcert.predict(MODEL, X[:2], job=certified), served.predict(X[:1]), served.certify(X, n=20)):
        assert outcome.result.function.sha256 == certified.result.function.sha256
    assert smoothcert.repeat(certified.saved(), {"model": MODEL, "dataset": (X, None)}).rows == certified.rows


def test_a_replay_calibrates_again(certified, request):
    def problems():
        replay(certified.saved(), {"model": MODEL, "dataset": (X, None)}, 3, checks := Checks())
        return checks.problems + checks.not_checked

    assert problems() == []
    request.getfixturevalue("elsewhere")
    assert "other ranges" in problems()[0]


def test_ranges_that_do_not_give_the_recorded_function_are_refused(certified):
    record = certified.result.preflight.quantization
    for ranges in ([(-8.0, 8.0), *record.ranges[1:]], record.ranges[1:]):
        changed = record.model_copy(update={"ranges": ranges})
        preflight = certified.result.preflight.model_copy(update={"quantization": changed})
        job = replace(certified, result=certified.result.model_copy(update={"preflight": preflight}))
        with pytest.raises(InputError, match="do not give the recorded function"):
            smoothcert.predict(MODEL, X, job=job)


FLOAT32 = {"precision": "float32", "quantization_sha256": None}


@pytest.mark.parametrize(
    "changes",
    [
        {"function": {"precision": "float32"}},
        {"function": {"quantization_sha256": "0" * 64}},
        {"engine": FLOAT32},
        {"preflight": {"precision": "float32"}},
        {"preflight": {"quantization": None}}
        | {part: {"quantization_sha256": None} for part in ("function", "engine")},
        {"function": FLOAT32, "engine": FLOAT32, "preflight": {"precision": "float32", "quantization": None}},
    ],
)
def test_a_record_that_names_another_function_is_not_verified(certified, changes):
    parts = {name: getattr(certified.result, name).model_copy(update=new) for name, new in changes.items()}
    parts["functions"] = [parts.pop("function", certified.result.function)]
    forged = replace(certified, result=certified.result.model_copy(update=parts))
    problems = verify(forged.saved()).problems
    assert problems
    assert all("int8" in problem for problem in problems)


@pytest.mark.parametrize(
    "fields",
    [{"kind": "certify"}, {"kind": "gate", "radius": 0.1, "min_accuracy": 0.5}, {"kind": "attack", "steps": 10}],
    ids=lambda fields: fields["kind"],
)
def test_a_job_stops_if_its_function_changes_between_turns(monkeypatch, request, fields):
    def plan_and_move(*given):
        plan = plan_job(*given)
        request.getfixturevalue("elsewhere")
        monkeypatch.setattr(engines, "ENGINES", Cache(8))
        return plan

    monkeypatch.setattr(local, "plan_job", plan_and_move)
    with pytest.raises(InputError, match="now another function"):
        toys.run(**fields, model=in_int8(), dataset=(X, np.zeros(len(X), int)), sigma=0.25)


def test_reused_counts_are_searched_with_their_own_function_or_not_at_all(certified, elsewhere):
    request = {"kind": "smoothing_bound", "job": "job", "model": "model", "dataset": "dataset"}
    files, options = {"job": certified, "model": MODEL, "dataset": (X, None)}, {"model": LoadOptions(precision="int8")}
    with pytest.raises(InputError, match="now another function"):
        smoothcert.run(request, files, options=options)


def test_the_exported_file_gets_the_very_same_votes(certified, tmp_path):
    exported = smoothcert.predict(MODEL, X[:1], job=certified, export=True)
    assert any("the very same scores" in note for note in exported.result.notes)
    (tmp_path / "int8.onnx").write_bytes(exported.files["int8.onnx"])
    assert smoothcert.certify(tmp_path / "int8.onnx", X, **SETTINGS).rows == certified.rows
    with pytest.raises(InputError, match="this one is in float32"):
        smoothcert.predict(MODEL, X, sigma=0.25, export=True)


def test_a_service_and_the_command_line(service, certified, tmp_path):
    (path := tmp_path / "model.pt2").write_bytes(export_module(MODEL, X))
    np.save(tmp_path / "x.npy", X)
    with smoothcert.Client(service.url) as client:
        done = client.certify(path, X, precision="int8", **SETTINGS)
        assert done.rows == certified.rows
        served = client.predict(job=done.id, inputs=X[:1].tolist(), export=True)
        assert served.result.function.sha256 == done.result.function.sha256
        assert list(served.files) == ["int8.onnx"]
        done.saved().write(tmp_path / "job.json")
    words = ["predict", path, tmp_path / "x.npy", "--job", tmp_path / "job.json", "--export", "--files", tmp_path]
    result = json.loads(CliRunner().invoke(main, [*map(str, words), "--json"]).stdout)
    assert result["functions"][0]["sha256"] == done.result.function.sha256
    assert (tmp_path / "int8.onnx").stat().st_size > 1000


def test_a_denoiser_and_an_ensemble_are_quantised_whole():
    denoiser = nn.Conv2d(3, 3, 1)
    denoiser.weight.data, denoiser.bias.data = 0.9 * torch.eye(3)[:, :, None, None], torch.full((3,), 0.05)
    both = smoothcert.ensemble([in_int8(), in_int8(centred("residual"))], average="probabilities")
    outcome = smoothcert.certify(both, X, denoiser=denoiser, **SETTINGS | {"n": 20})
    assert outcome.result.preflight.quantization.layers == 1 + 4 + 9


@pytest.mark.parametrize(
    "fields",
    [
        {"kind": "gate", "sigma": 0.25, "radius": 0.1, "min_accuracy": 0.9},
        {"kind": "attack", "sigma": 0.25, "n": 200, "steps": 10, "select": {"count": 1}},
        {"kind": "smoothing_bound", "sigma": 0.25, "n": 200, "select": {"count": 1}},
        {"kind": "sweep", "sigmas": [0.25], "n": 50},
    ],
    ids=lambda fields: fields["kind"],
)
def test_other_kinds_count_the_votes_of_that_function(certified, fields):
    labels = top_class(MODEL(torch.from_numpy(X))).numpy()
    outcome = toys.run(**fields, model=in_int8(), dataset=(X, labels))
    assert outcome.result.function.quantization_sha256 == certified.result.function.quantization_sha256


def test_nan_on_a_rare_draw_fails_the_job():
    trap = toys.Apply(lambda x: torch.where(x > 2.05, torch.nan, x))
    with pytest.raises(InputError, match="NaN or infinite logits on a noisy copy"):
        smoothcert.certify(nn.Sequential(trap, MODEL), X[:1] / 10 + 0.9, precision="int8", **SETTINGS | {"n": 20_000})


def test_inputs_in_their_own_units_need_their_range():
    model, x = toys.linear([[0.0, 0.0], [1.0, 0.0]]), [[30.0, 1.0], [-30.0, 2.0]]
    with pytest.raises(InputError, match="Give value_range"):
        smoothcert.certify(model, x, sigma=20, precision="int8")
    rows = smoothcert.certify(model, x, sigma=20, n=10_000, value_range=[-50, 50], precision="int8", seed=0).rows
    assert [row.prediction for row in rows] == [1, 0]
    assert all(24 < row.radius < 31 for row in rows)  # The boundary is 30 away, give or take a step of the grid.


def test_what_has_no_int8_form_is_refused():
    with pytest.raises(InputError, match="no 2-D convolution or linear layer"):
        smoothcert.certify(nn.Identity(), [[0.5, 0.1]], sigma=0.25, precision="int8")
    images, generator = np.full((1, 1, 4, 4), 0.5, np.float32), toys.curved_generator()
    model = replace(toys.image_classifier(), precision="int8")
    with pytest.raises(InputError, match="cannot follow the projection"):
        toys.run("predict", model=model, generator=generator, dataset=(images, None), sigma=0.1)


def test_a_diffusion_denoiser_is_refused_with_advice_that_works():
    denoiser = smoothcert.DiffusionDenoiser(lambda x, t: 0 * x, betas=[0.1] * 20, prediction="epsilon")
    settings = SETTINGS | {"denoiser": denoiser, "n": 20}
    with pytest.raises(InputError, match=r"cannot follow a diffusion denoiser.* Give the classifier in float32"):
        smoothcert.certify(MODEL, X, precision="int8", **settings)
    outcome = smoothcert.certify(MODEL, X, precision="float32", **settings)
    assert outcome.result.function.stages[0].timestep is not None
    assert len(outcome.rows) == len(X)


@pytest.mark.parametrize(
    ("speed", "n", "gain", "offered"),
    [(1000, 10**5, 3, True), (1000, 10**5, 1.1, False), (1000, 2000, 3, False), (10, 100, 3, False)],
    ids=["it pays", "it gains little", "a short job", "a long job of few draws"],
)
def test_a_long_job_is_offered_int8_where_it_pays(monkeypatch, speed, n, gain, offered):
    measure = VotingEngine.measure

    def timed(engine, *given):
        rate = speed * (gain if "Int8Model" in repr(engine._function) else 1)
        return replace(measure(engine, *given), draws_per_second=rate)

    monkeypatch.setattr(local, "_remembered", {})
    monkeypatch.setattr(VotingEngine, "measure", timed)
    monkeypatch.setattr(precision, "native_half", lambda device: None)
    settings = SETTINGS | {"n": n, "dry_run": True, "device": "cpu"}
    notes = [note for note in smoothcert.certify(MODEL, X, **settings).result.notes if "precision=int8" in note]
    assert len(notes) == (offered and torch.cpu._is_avx2_supported())
    assert all("3.0 times as fast" in note and "of 256 noisy inputs" in note for note in notes)
