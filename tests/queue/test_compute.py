"""Real jobs on real workers, undisturbed and not."""

import hashlib
import resource
import signal

import pytest

from smoothcert.errors import InputError
from smoothcert.jobs.certify.schema import CertifyRequest
from smoothcert.jobs.train.schema import TrainRequest
from smoothcert.schemas.uploads import DatasetOptions, ModelOptions
from tests.support.cluster import OWNER, compute_process, running, running_cluster
from tests.support.samples import flat_dataset, linear_model
from tests.support.service import eventually

INPUTS = 600  # More than one task can hold.


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("compute"), lease_seconds=3, log_level="debug") as cluster:
        cluster.faults = cluster.folder / "faults"
        cluster.faults.mkdir()
        cluster.add_worker = lambda: cluster.workers(1, "tests.support.faulty", FAULTS=str(cluster.faults))[0]
        cluster.model = cluster.store.models.add(OWNER, ModelOptions(), linear_model()).id
        cluster.dataset = cluster.store.datasets.add(OWNER, DatasetOptions(), flat_dataset(INPUTS)).id
        cluster.first = cluster.submit(certify(cluster))  # Before there is a worker to inspect its uploads.
        cluster.worker = cluster.add_worker()
        assert cluster.ended(cluster.first).error is None
        yield cluster


def certify(cluster, **changes):
    fields = {"model": cluster.model, "dataset": cluster.dataset, "sigma": 0.5, "n": 500, "seed": 7}
    return CertifyRequest(**fields | changes)


def assert_undisturbed(cluster, id):
    assert cluster.ended(id).error is None
    assert cluster.rows(id) == cluster.rows(cluster.first)


def test_uploads_are_inspected_and_the_job_that_waited_for_them_runs(cluster):
    model, dataset = cluster.store.models.get(OWNER, cluster.model), cluster.store.datasets.get(OWNER, cluster.dataset)
    assert (model.status, model.info.architecture, model.info.parameters) == ("ready", "linear", 39)
    assert (dataset.status, dataset.info.count, dataset.info.shape, dataset.info.classes) == ("ready", INPUTS, [12], 3)
    job = cluster.job(cluster.first)
    assert (job.progress.done, job.progress.total, job.preflight.clean_accuracy) == (INPUTS, INPUTS, 1)
    assert job.result.provenance.files["model"].sha256 == hashlib.sha256(linear_model()).hexdigest()
    assert [row.index for row in cluster.rows(job.id)] == list(range(INPUTS))


def test_one_seed_gives_the_same_rows_on_two_workers_as_on_one_though_one_is_killed(cluster):
    second = cluster.add_worker()
    id = cluster.submit(certify(cluster))
    assert_undisturbed(cluster, id)
    turns = [line for line in cluster.logs() if line.get("job") == id and line.get("task", "").isdigit()]
    assert len({line["worker"] for line in turns}) == 2
    id = cluster.submit(certify(cluster))
    eventually(lambda: cluster.store.gauges()["workers_busy"] == 2 or cluster.job(id).ended, every=0.002)
    second.signal(signal.SIGKILL)
    assert_undisturbed(cluster, id)


def test_a_cuda_error_gets_a_new_compute_process_and_the_same_rows(cluster):
    child = compute_process(cluster.worker.pid)
    for fault in ("a turn that goes well", "cuda"):
        (cluster.faults / fault).touch()
    assert_undisturbed(cluster, cluster.submit(certify(cluster)))
    assert not running(child)


def test_a_task_that_keeps_raising_fails_its_job_with_the_cause(cluster):
    for attempt in range(4):
        (cluster.faults / f"bug {attempt}").touch()
    job = cluster.ended(cluster.submit(certify(cluster, select={"count": 1})))
    assert (job.status, job.error.status, job.error.detail) == ("failed", 500, "KeyError: 'oops'")
    assert cluster.ended(cluster.submit(certify(cluster, select={"count": 1}))).status == "succeeded"


def test_a_users_error_is_final_and_names_its_cause(cluster):
    retries = cluster.store.counters()["retries"]
    cluster.worker.signal(signal.SIGSTOP)
    broken = cluster.store.models.add(OWNER, ModelOptions(name="cut short"), linear_model()[:-9]).id
    id = cluster.submit(certify(cluster, model=broken))
    cluster.worker.signal(signal.SIGCONT)
    error = cluster.ended(id).error
    upload = cluster.store.models.get(OWNER, broken)
    assert (upload.status, upload.error.status, error.status, error.field) == ("invalid", 422, 422, "model")
    assert error.detail == f"The upload 'cut short' is invalid. {upload.error.detail}"
    with pytest.raises(InputError, match="'cut short' is invalid"):
        cluster.submit(certify(cluster, model=broken))
    with pytest.raises(InputError, match="is a classifier, and denoiser needs a denoiser"):
        cluster.submit(certify(cluster, denoiser=cluster.model))
    assert cluster.store.counters()["retries"] == retries


def test_a_job_waits_while_the_storage_is_away(cluster):
    storage = cluster.folder / "storage"
    away = storage.rename(storage.with_name("away"))
    id = cluster.submit(certify(cluster))
    eventually(lambda: "not there" in (cluster.job(id).waiting_for or ""))
    away.rename(storage)
    assert_undisturbed(cluster, id)


def test_a_trained_model_is_an_upload_and_training_waits_out_a_full_disk(cluster):
    request = TrainRequest(architecture="mlp", dataset=cluster.dataset, sigma=0.5, epochs=2, seed=1)
    calm = cluster.store.models.get(OWNER, cluster.ended(cluster.submit(request)).result.model)
    assert (calm.status, calm.info.role) == ("ready", "classifier")
    assert hashlib.sha256(b"".join(cluster.store.models.download(OWNER, calm.id))).hexdigest() == calm.sha256
    assert cluster.ended(cluster.submit(certify(cluster, model=calm.id, select={"count": 2}))).error is None

    child = compute_process(cluster.worker.pid)
    if not hasattr(child, "rlimit"):
        pytest.skip("Only Linux can limit another process's file size")
    limit = child.rlimit(resource.RLIMIT_FSIZE)
    child.rlimit(resource.RLIMIT_FSIZE, (100, limit[1]))
    id = cluster.submit(request)
    eventually(lambda: "is full" in (cluster.job(id).waiting_for or ""))
    upload = cluster.store.datasets.add(OWNER, DatasetOptions(), flat_dataset(50)).id
    assert "is full" in eventually(lambda: cluster.store.datasets.get(OWNER, upload).error).detail
    child.rlimit(resource.RLIMIT_FSIZE, limit)
    assert cluster.store.models.get(OWNER, cluster.ended(id).result.model).sha256 == calm.sha256
    eventually(lambda: cluster.store.gauges()["jobs_unarchived"] == 0)  # Archiving writes files too.
    assert not list((cluster.folder / "storage").glob(f"jobs/{id}/scratch"))
    assert not list((cluster.folder / "storage").rglob("*.partial"))
