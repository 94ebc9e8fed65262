"""Predictions are those of the function that was certified."""

import json
import time

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from safetensors.torch import save_file
from torch import nn

import smoothcert
from smoothcert.cli.main import main
from smoothcert.errors import InputError, NotFoundError, UnstatedError
from smoothcert.jobs import opening
from smoothcert.results.saved import SavedJob
from smoothcert.results.verify import verify
from smoothcert.store import upkeep
from smoothcert.store.facade import Store
from smoothcert.store.records import key
from tests.support import halves, toys
from tests.support.service import eventually, running_service

X = [[1.0, 0.0], [-1.0, 0.0]]
SETTINGS = {"sigma": 0.3, "noise": "laplace", "norm": "l1", "n": 200}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The denoiser moves both inputs into class 0, so that leaving it out shows."""
    folder = tmp_path_factory.mktemp("serving")
    save_file(halves.model().state_dict(), folder / "model.safetensors")
    torch.export.save(
        torch.export.export(toys.linear(np.eye(2), [-2.0, 0]), (torch.zeros(2, 2),)), folder / "shift.pt2"
    )
    np.savez(folder / "data.npz", x=np.array(X, np.float32), y=[0, 0])
    return folder / "model.safetensors", folder / "data.npz", folder / "shift.pt2"


@pytest.fixture(scope="module")
def certified(files):
    return smoothcert.certify(*files[:2], denoiser=files[2], precision="bfloat16", **SETTINGS)


def assert_served(outcome, certified):
    assert [row.prediction for row in outcome.rows] == [0, 0]
    request = outcome.result.provenance.request
    assert (request["sigma"], request["noise"], outcome.result.engine.precision) == (0.3, "laplace", "bfloat16")
    assert outcome.result.function.sha256 == certified.result.function.sha256
    assert verify(outcome.saved()).verified


def test_the_library_takes_the_settings_from_the_job(files, certified):
    assert_served(smoothcert.predict(files[0], X, job=certified, denoiser=files[2]), certified)
    assert_served(smoothcert.SmoothedClassifier(files[0], job=certified, denoiser=files[2]).predict(X), certified)


def test_so_does_the_command(files, certified, tmp_path):
    certified.saved().write(tmp_path / "job.json")
    words = ["predict", *files[:2], "--job", tmp_path / "job.json", "--denoiser", files[2], "--json"]
    result = json.loads(CliRunner().invoke(main, list(map(str, words))).stdout)
    assert (result["accuracy"], result["functions"][0]["sha256"]) == (1, certified.result.function.sha256)


def test_a_service_takes_the_files_too(service, files):
    with smoothcert.Client(service.url) as client:
        certified = client.certify(*files[:2], denoiser=files[2], precision="bfloat16", **SETTINGS)
        assert_served(client.predict(job=certified.id, inputs=X), certified)
        words = ["predict", str(files[1]), "--job", certified.id, "--url", service.url, "--json"]
        assert json.loads(CliRunner().invoke(main, words).stdout)["accuracy"] == 1
        with pytest.raises(InputError, match="another function"):
            client.predict(files[0], job=certified.id, inputs=X)
        with pytest.raises(InputError, match=r"sigma = 0\.3"):
            client.predict(job=certified.id, inputs=X, sigma=0.5)
        with pytest.raises(InputError, match="this one is a predict"):
            client.predict(job=client.predict(files[0], inputs=X, sigma=1).id, inputs=X)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"denoiser": None}, "Give it as denoiser"),
        ({"denoiser": nn.Identity()}, "another function"),
        ({"model": toys.linear([[0, 0], [2, 0]])}, "another function"),
        ({"mean": [1.0], "std": [1.0]}, "another function"),
        ({"precision": "float16"}, "another function"),
        ({"sigma": 0.25}, "sigma = 0.3"),
        ({"noise": "gaussian"}, "noise = laplace"),
        ({"job": None}, "Give sigma"),
        ({"job": 3}, "job must be"),
    ],
)
def test_anything_else_is_refused(files, certified, change, words):
    fields = {"model": files[0], "denoiser": files[2], "job": certified} | change
    with pytest.raises(InputError, match=words):
        smoothcert.predict(x=X, **fields)
    with pytest.raises(InputError, match=words):
        smoothcert.SmoothedClassifier(**fields)


def test_a_stated_divisor_is_asked_for_again(service, tmp_path):
    model, x = toys.linear([[0, 0], [1, 0]], [0, -0.5]), np.array([[20.0, 0], [80, 0]], np.float32)
    certified = smoothcert.certify(model, x, [0, 1], sigma=0.1, n=100, divide_by=100)
    unstated = smoothcert.SmoothedClassifier(model, job=certified)
    for attempt in (
        lambda: smoothcert.predict(model, x, job=certified),
        lambda: unstated(x),
        lambda: unstated.certify(x, n=100),
    ):
        with pytest.raises(UnstatedError) as question:
            attempt()
        assert [reading.options for reading in question.value.readings] == [{"divide_by": 100}, {"divide_by": 1}]
    assert smoothcert.SmoothedClassifier(model, job=certified, divide_by=100)(x).tolist() == [0, 1]
    with smoothcert.Client(service.url) as client:
        id = client.certify(model, x, [0, 1], sigma=0.1, n=100, divide_by=100).id
        with pytest.raises(InputError, match="Send floats in those units"):
            client.predict(job=id, inputs=x)
        assert client.predict(job=id, inputs=x / 100).result.predictions == [0, 1]


def test_a_tables_columns_come_in_the_certified_order(tmp_path):
    (tmp_path / "then.csv").write_text("a,b,label\n1.5,-1.5,1\n-1.5,1.5,0\n")
    (tmp_path / "now.csv").write_text("b,a,label\n-1.5,1.5,1\n1.5,-1.5,0\n")
    certified = smoothcert.certify(halves.model(), tmp_path / "then.csv", sigma=0.25, n=100)
    assert smoothcert.predict(halves.model(), tmp_path / "now.csv", job=certified).result.accuracy == 1


def test_an_edited_job_or_one_that_records_no_function_is_not_served(files):
    document = smoothcert.certify(*files[:2], **SETTINGS).saved().model_dump()
    for change, words in (({"functions": []}, "too old"), ({"average_radius": 9}, "changed or damaged")):
        job = SavedJob.model_validate(document | {"result": document["result"] | change})
        with pytest.raises(InputError, match=words):
            smoothcert.predict(files[0], X, job=job)


def test_the_module_certifies_only_inputs_of_the_certified_shape():
    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    certified = smoothcert.certify(model, torch.rand(1, 3, 8, 8), sigma=0.1, n=100)
    with pytest.raises(InputError, match="shape"):
        smoothcert.SmoothedClassifier(model, job=certified).certify(torch.rand(1, 3, 16, 16), n=100)


def test_a_gate_can_be_cited():
    passed = smoothcert.gate(halves.model(), *halves.shuffled(), min_accuracy=0.3, **halves.SETTINGS)
    assert smoothcert.SmoothedClassifier(halves.model(), job=passed)(torch.tensor(X)).tolist() == [1, 0]


def test_a_cut_that_the_labels_settled_is_kept():
    x = np.random.default_rng(0).normal(size=(400, 2)).astype(np.float32)
    model, between = toys.linear([[1, 0]]), [[0.25, 0.0]]
    certified = smoothcert.certify(model, x, x[:, 0] > 0, sigma=0.05, n=100, select={"count": 1})
    with pytest.raises(UnstatedError):
        smoothcert.predict(model, between, sigma=0.05)
    smoothed = smoothcert.SmoothedClassifier(model, job=certified)
    outcomes = (
        smoothcert.predict(model, between, job=certified),
        smoothed.predict(between),
        smoothed.certify(between, n=100),
    )
    assert [outcome.rows[0].prediction for outcome in outcomes] == [1, 1, 1]


def test_the_module_stays_warm_keeps_its_copy_and_draws_fresh_noise(monkeypatch):
    model = halves.model()
    smoothed = smoothcert.SmoothedClassifier(model, sigma=0.25)
    assert smoothed(torch.tensor([*X, [0.0, 0.0]]))[:2].tolist() == [1, 0]
    model.weight.data *= -1
    monkeypatch.setattr(opening, "module_hash", None)
    monkeypatch.setattr("smoothcert.jobs.smoothed.VotingEngine", None)
    assert len({smoothed.predict([[0.05, 0.0]]).rows[0].votes for _ in range(8)}) > 1
    (row,) = smoothed.certify([[0.5, 0.0]], [1], n=5000, seed=0).rows
    assert (row.prediction, 0.4 < row.radius < 0.5) == (1, True)
    assert smoothed(torch.zeros(20, 2)).tolist().count(-1) >= 18


def test_inline_inputs_are_certified_like_a_dataset_and_are_kept_for_a_day(files, monkeypatch):
    with (
        running_service(threads=1) as service,
        smoothcert.Client(service.url) as client,
        Store(service.settings) as store,
    ):
        stored = client.certify(*files[:2], sigma=0.5, n=500, seed=0, labels="none", inputs="x")
        inline = client.certify(files[0], inputs=X, sigma=0.5, n=500, seed=0)
        assert inline.rows == stored.rows
        assert verify(inline.saved()).verified
        predicted = client.predict(files[0], inputs=X, sigma=0.5)
        eventually(lambda: not store.records.redis.exists(key("unarchived")))
        for hours, left in ((23, 3), (25, 1)):
            monkeypatch.setattr(store.records, "now", lambda hours=hours: time.time() + 3600 * hours)
            upkeep.expire(store)
            assert len(list(client.jobs.list())) == left
        with pytest.raises(NotFoundError):
            client.jobs.get(predicted.id)
        assert [path.name for path in service.data_dir.glob("storage/jobs/*")] == [stored.id]
