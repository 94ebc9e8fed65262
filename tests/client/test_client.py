import os
import re
import subprocess
import sys
import zipfile
from functools import partial

import httpx2
import numpy as np
import pytest

import smoothcert
from smoothcert.client import Client, ServiceError
from smoothcert.client.packing import pack_dataset
from smoothcert.errors import ConflictError, InputError, LimitError, NotFoundError, UnstatedError
from smoothcert.jobs.certify.schema import CertifyResult
from tests.client import unnamed
from tests.support.halfplane import SETTINGS, WEIGHT, X, Y, assert_certified, model_bytes, write_files


class Line(httpx2.HTTPTransport):
    """The connection to the service. It records requests, and `fault` may spoil what happens after each."""

    def __init__(self):
        super().__init__()
        self.requests, self.fault = [], lambda request: None

    def handle_request(self, request):
        self.requests.append(f"{request.method} {request.url.path}")
        response = super().handle_request(request)
        try:
            self.fault(request)
        except BaseException:
            response.close()
            raise
        return response


@pytest.fixture
def line():
    return Line()


@pytest.fixture
def client(service, line):
    with Client(service.url) as client:
        client._transport.http._transport = line
        yield client


def unique_model(tmp_path):
    """A file that no other test has uploaded to the shared service."""
    path = tmp_path / "unique.safetensors"
    path.write_bytes(model_bytes(WEIGHT * np.random.default_rng().uniform(1, 2)))
    return path


def test_paths_arrays_and_a_module_give_the_rows_of_the_library(client, tmp_path):
    import torch

    model, data = write_files(tmp_path)
    module = torch.nn.Sequential(torch.nn.Linear(3, 2, bias=False), torch.nn.Dropout(0.9))
    module[0].weight.data = torch.tensor(WEIGHT)
    done = client.certify(model, str(data), **SETTINGS)

    assert isinstance(done.result, CertifyResult)
    assert_certified(done.rows)
    assert done.rows == done.saved().rows == smoothcert.certify(model, data, **SETTINGS).rows
    assert client.certify(module, torch.tensor(X), Y.tolist(), **SETTINGS).rows == done.rows
    assert module.training
    assert client.jobs.gate(done.id, radius=0.1, min_accuracy=0.1).verdict == "pass"


def test_a_jobs_log_gives_the_same_table_as_the_job(client, tmp_path):
    done = client.certify(*write_files(tmp_path), **SETTINGS)
    (tmp_path / "log").write_text(client.jobs.tsv(done.id), encoding="utf-8-sig", newline="\r\n")
    of_job = client.jobs.report(done.id, "accuracy.csv", radii=[0.25])
    of_log = client.report(logs=[tmp_path / "log"], file="accuracy.csv", radii=[0.25])
    for table in (of_job, of_log):
        assert "0.5" in table.decode().splitlines()[1].split(",")


def test_a_file_is_sent_once_whatever_its_options(client, line, tmp_path):
    path = unique_model(tmp_path)
    first = client.upload_model(path)
    client.models.wait(first.id)
    done = client.predict(path, inputs=X[:2], sigma=0.1)
    assert (done.result.predictions, done.job.request["model"]) == ([1, 0], first.id)
    assert client.upload_dataset(X, Y).id == client.upload_dataset(X.copy(), Y.copy()).id
    assert line.requests.count("POST /v1/models") == 1
    assert client.upload_model(path, mean=[1, 0, 0]).id != first.id
    assert line.requests.count("POST /v1/models") == 1


def test_a_stored_file_lends_its_bytes_and_none_of_its_options(client, line, tmp_path):
    path = unique_model(tmp_path)
    assert client.predict(path, inputs=[[0.4, 0, 0]], sigma=0.1, mean=[1, 0, 0]).result.predictions == [0]
    assert client.predict(path, inputs=[[0.4, 0, 0]], sigma=0.1).result.predictions == [1]
    assert line.requests.count("POST /v1/models") == 1


def test_options_beside_an_id_confirm_it_and_leave_it_as_it_was(client, tmp_path):
    stored = client.upload_model(unique_model(tmp_path))
    assert client.predict(stored, inputs=[[0.4, 0, 0]], sigma=0.1, mean=[1, 0, 0]).result.predictions == [0]
    assert client.predict(stored, inputs=[[0.4, 0, 0]], sigma=0.1).result.predictions == [1]
    data = client.upload_dataset(X, Y)
    unlabelled = client.datasets.wait(client.datasets.confirm(data.id, labels="none").id)
    assert (unlabelled.sha256, unlabelled.info.classes) == (data.sha256, None)


def test_an_unnamed_state_dict_stops_until_a_reading_is_confirmed(client, line, tmp_path):
    path = unnamed.write_unnamed(tmp_path / "lenet.pth")
    certify = partial(client.certify, x=unnamed.X, y=unnamed.Y, **unnamed.SETTINGS)
    with pytest.raises(UnstatedError) as raised:
        certify(path)
    assert raised.value.field == "model"
    confirmed = client.models.confirm(client.upload_model(path).id, **raised.value.readings[0].options)
    unnamed.assert_certified(certify(confirmed).rows)
    unnamed.assert_certified(certify(path, on_unstated=lambda error: error.readings[0]).rows)
    assert line.requests.count("POST /v1/models") == 1


def test_lost_answers_double_neither_an_upload_nor_a_job(client, line, tmp_path):
    lost = set()

    def lose_each_first_answer(request):
        if (request.method, request.url.path) not in lost:
            lost.add((request.method, request.url.path))
            raise httpx2.ReadError("lost")

    client.workers()
    line.fault = lose_each_first_answer
    done = client.certify(unique_model(tmp_path), X, Y, **SETTINGS)
    model = done.job.request["model"]
    assert_certified(done.rows)
    assert (line.requests.count("POST /v1/jobs"), line.requests.count("POST /v1/models")) == (2, 1)
    assert [job.id for job in client.jobs.list() if job.request.get("model") == model] == [done.id]
    client.models.delete(model)
    with pytest.raises(NotFoundError):
        client.models.get(model)


def test_polling_takes_over_where_events_do_not_arrive(client, line, tmp_path):
    def no_events(request):
        if request.url.path.endswith("/events"):
            raise httpx2.ReadError("a proxy closed it")

    line.fault = no_events
    job = client.submit("certify", model=unique_model(tmp_path), dataset=(X, Y), **SETTINGS)
    assert list(client.jobs.follow(job.id))[-1].status == "succeeded"


def test_an_interrupt_before_the_id_is_known_still_cancels(client, line, tmp_path):
    def interrupt(request):
        if line.requests.count("POST /v1/jobs") == 1:
            raise KeyboardInterrupt

    line.fault = interrupt
    model = client.upload_model(unique_model(tmp_path))
    with pytest.raises(KeyboardInterrupt):
        client.certify(model, X, Y, **SETTINGS | {"n": 10**8})
    assert [job.status for job in client.jobs.list() if job.request.get("model") == model.id] == ["canceled"]


def test_a_wait_can_time_out_and_leaves_the_job(client, tmp_path):
    job = client.submit("certify", model=unique_model(tmp_path), dataset=(X, Y), **SETTINGS | {"n": 10**8})
    try:
        with pytest.raises(TimeoutError):
            client.jobs.wait(job.id, timeout=0.05)
        with pytest.raises(ConflictError):
            client.jobs.saved(job.id)
    finally:
        assert client.jobs.cancel(job.id).status == "canceled"


def test_a_failed_job_raises_its_cause_and_a_bad_request_sends_nothing(client, line, tmp_path):
    with pytest.raises(InputError, match="Did you mean radii"):
        client.certify(unique_model(tmp_path), X, sigma=0.25, radi=[0.1])
    assert line.requests == []
    with pytest.raises(InputError, match="label") as raised:
        client.certify(unique_model(tmp_path), X, np.arange(6), **SETTINGS)
    assert "job_" in raised.value.__notes__[0]


def test_a_trained_model_can_be_cited_and_downloaded(client, tmp_path):
    x = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32)
    done = client.train(x, x[:, 0] > 0, architecture="linear", epochs=5, learning_rate=0.3, batch_size=16, seed=0)
    path = client.models.download(done.result.model, tmp_path / "trained.safetensors")
    for model in (done.result.model, path):
        assert client.predict(model, inputs=[[2, 0, 0], [-2, 0, 0]], sigma=0.1).result.predictions == [1, 0]
    assert list(tmp_path.iterdir()) == [path]


def test_an_attacks_files_hold_its_witnesses(client, tmp_path):
    done = client.attack(unique_model(tmp_path), X[:1], Y[:1], steps=10, seed=0)
    (tmp_path / "pairs.npz").write_bytes(done.files[done.rows[0].file])
    with np.load(tmp_path / "pairs.npz") as pairs:
        assert pairs["0_unconstrained"][0] <= 0 < pairs["0_input"][0]
    with pytest.raises(NotFoundError):
        client.jobs.file(done.id, "../../../smoothcert.json")


def test_a_file_past_the_limit_is_refused_before_it_is_read(client, line, tmp_path):
    with (tmp_path / "huge").open("wb") as sparse:
        sparse.truncate(client.limits().upload_bytes + 1)
    with pytest.raises(LimitError, match="upload_bytes"):
        client.upload_model(tmp_path / "huge")
    assert set(line.requests) == {"GET /v1/limits"}


def test_a_folder_is_zipped_the_same_each_time_without_hidden_files(tmp_path):
    for name in ("data/cat/1.png", "data/.env", "data/.git/config", "elsewhere/2.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    (tmp_path / "data/dog").symlink_to(tmp_path / "elsewhere")
    packed, name = pack_dataset(tmp_path / "data", tmp_path)
    first = packed.read_bytes()
    os.utime(tmp_path / "data/cat/1.png", (0, 0))
    assert (pack_dataset(tmp_path / "data", tmp_path)[0].read_bytes(), name) == (first, "data")
    with zipfile.ZipFile(packed) as archive:
        assert archive.namelist() == ["cat/1.png", "dog/2.png"]


def test_a_service_that_is_not_there_is_named_at_once(client, line):
    def refuse(request):
        raise httpx2.ConnectError("Connection refused")

    line.fault = refuse
    with pytest.raises(ServiceError, match=re.escape(client.url)):
        client.workers()
    assert len(line.requests) == 1


def test_the_client_imports_neither_torch_nor_numpy(service, tmp_path):
    script = """
import sys, smoothcert
with smoothcert.Client(sys.argv[1]) as client:
    assert len(client.certify(*sys.argv[2:], sigma=0.25, n=100).rows) == 6
assert not {"torch", "numpy", "scipy", "fastapi", "redis"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-W", "error", "-c", script, service.url, *write_files(tmp_path)], check=True)
