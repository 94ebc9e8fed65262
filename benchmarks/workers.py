"""How work spreads over workers: `python -m benchmarks.workers [pair|crowd|recovery]...`."""

import signal
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.harness import Table, real, timed
from smoothcert.jobs.certify.schema import CertifyRequest
from smoothcert.jobs.context import TURN_SECONDS
from smoothcert.schemas.uploads import DatasetOptions, ModelOptions
from tests.support.cluster import OWNER, journal, running_cluster
from tests.support.service import eventually
from tests.support.sleeper import Sleep

WORKER = ("smoothcert.cli.main", "worker", "--device=cpu", "--threads=1")
CROWD = 64


def seconds_to_finish(cluster, request):
    id = cluster.submit(request)
    job = eventually(lambda: (job := cluster.job(id)).ended and job, every=0.25)
    assert job.status == "succeeded", job.error
    return (job.finished_at - job.created_at).total_seconds()


def resnet_job(cluster, **fields):
    files = [real("models/cifar10_resnet20_noise_0.25.pth.tar"), real("images/cifar10_test.npz")]
    model = cluster.store.models.add(OWNER, ModelOptions(normalize="cifar10"), files[0].read_bytes())
    dataset = cluster.store.datasets.add(OWNER, DatasetOptions(), files[1].read_bytes())
    return CertifyRequest(model=model.id, dataset=dataset.id, sigma=0.25, stopping="fixed", seed=1, **fields)


def pair(cluster, table):
    request = resnet_job(cluster, n=400, select={"count": 64})
    warm_up = request.model_copy(update={"select": request.select.model_copy(update={"count": 6})})
    seconds = []
    for _ in range(2):
        cluster.workers(1, *WORKER)
        seconds_to_finish(cluster, warm_up)
        seconds.append(seconds_to_finish(cluster, request))
    table.add("ResNet-20 on one one-thread worker", seconds[0], "s")
    table.add("On two: speed-up", seconds[0] / seconds[1], "x", at_least=1.8)


def crowd(cluster, table):
    cluster.workers(CROWD)
    redis = psutil.Process(cluster.redis_keeper.parts["redis"].process.pid)
    turns = 10
    before = sum(redis.cpu_times()[:2])
    seconds = seconds_to_finish(cluster, Sleep(tasks=CROWD * turns, seconds=TURN_SECONDS))
    share = (sum(redis.cpu_times()[:2]) - before) / seconds
    busy = 100 * turns * TURN_SECONDS / seconds
    table.add(f"{CROWD} workers, tasks that sleep for a turn: time busy", busy, "%", at_least=90)
    table.add("Redis's use of one core, leases and cancel checks included", 100 * share, "%")
    table.add("Workers at which Redis would fill its core, in proportion", CROWD / share)


def recovery(cluster, table):
    path = cluster.folder / "journal"
    workers = cluster.workers(2)
    table.add("Cost of one turn that does nothing", 1e3 * seconds_to_finish(cluster, Sleep(turns=500)) / 500, "ms")
    id = cluster.submit(Sleep(seconds=3600, journal=str(path)))
    [(_, _, pid, _)] = eventually(lambda: journal(path))
    next(worker for worker in workers if worker.pid == psutil.Process(pid).ppid()).signal(signal.SIGKILL)
    table.add(
        "A killed worker's task restarts in", timed(lambda: eventually(lambda: journal(path)[1:]))[0], "s", at_most=15
    )
    cluster.store.jobs.cancel(OWNER, id)
    for worker in workers:
        worker.signal(signal.SIGTERM)
        worker.end(10)

    def cancel(request):
        id = cluster.submit(request)
        eventually(lambda: cluster.job(id).progress.total)
        time.sleep(2)
        cluster.store.jobs.cancel(OWNER, id)
        return timed(lambda: eventually(lambda: not cluster.store.gauges()["workers_busy"]))[0]

    [worker] = cluster.workers(1)
    table.add("Cancel stops a task that is stuck in", cancel(Sleep(fault="hang")), "s", at_most=2)
    worker.signal(signal.SIGTERM)
    cluster.workers(1, *WORKER)
    request = resnet_job(cluster, n=100_000)
    table.add("Cancel stops a ResNet-20 job in (worst of 3)", max(cancel(request) for _ in range(3)), "s", at_most=2)


def main(*names):
    table = Table("Workers")
    for part in (pair, crowd, recovery):
        if part.__name__ in names or not names:
            with tempfile.TemporaryDirectory() as folder, running_cluster(Path(folder)) as cluster:
                part(cluster, table)
    table.finish()


if __name__ == "__main__":
    main(*sys.argv[1:])
