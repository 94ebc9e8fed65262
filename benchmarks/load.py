"""The service under many clients, inputs and jobs: `python -m benchmarks.load [polling|inputs|history]...`."""

import os
import random
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from http.client import HTTPConnection
from unittest.mock import patch

import psutil

from benchmarks.harness import Table, best_seconds, real, timed
from smoothcert.schemas.operations import WorkerInfo
from smoothcert.store import upkeep
from smoothcert.store.facade import Store
from smoothcert.store.turns import Lease, TurnResult
from tests.support.cluster import OWNER
from tests.support.samples import connect, ended_job, get_job, job_rows, linear_job, post_job, upload
from tests.support.service import eventually, running_service
from tests.support.sleeper import RESULT, Sleep, plan, row

CLIENTS, POLL_SECONDS = 200, 60
FLAT = 1.25
"""Ten times the items may cost this much more for each."""


def api_megabytes(service):
    return psutil.Process(service.restarter.parts["API"].process.pid).memory_info().rss / 1e6


def poll(url, id, until):
    """Once a second. Gives each answer's seconds, or None for an error."""
    times = []
    with closing(HTTPConnection(url.host, url.port, timeout=30)) as connection:
        due = time.monotonic() + random.random()
        while due < until:
            time.sleep(max(0, due - time.monotonic()))
            start, due = time.monotonic(), due + 1
            try:
                connection.request("GET", f"/v1/jobs/{id}")
                answer = connection.getresponse()
                good = b'"status":"running"' in answer.read() and answer.status == 200
            except OSError:
                good = False
            times.append(time.monotonic() - start if good else None)
    return times


def polling(table):
    with running_service() as service, connect(service.url) as http, ThreadPoolExecutor(CLIENTS) as pool:
        small = linear_job(http, 5)
        model = upload(http, "models", real("models/cifar10_resnet20_noise_0.25.pth.tar").read_bytes())
        dataset = upload(http, "datasets", real("images/cifar10_test.npz").read_bytes())
        id = post_job(http, {"kind": "certify", "model": model, "dataset": dataset, "sigma": 0.25, "stopping": "fixed"})
        eventually(lambda: get_job(http, id)["progress"]["done"], every=0.2)
        until = time.monotonic() + POLL_SECONDS
        clients, waits = [pool.submit(poll, http.base_url, id, until) for _ in range(CLIENTS)], []
        while time.monotonic() < until - 8:
            time.sleep(random.uniform(2, 5))
            job = ended_job(http, post_job(http, small))
            posted, started = (datetime.fromisoformat(job[name]) for name in ("created_at", "started_at"))
            waits.append((started - posted).total_seconds())
        times = [seconds for client in clients for seconds in client.result()]
        hours = get_job(http, id)["progress"]["eta_seconds"] / 3600
    good = [seconds for seconds in times if seconds is not None]
    table.add(
        f"Errors in {len(times):,} polls by {CLIENTS} clients, while a job runs", len(times) - len(good), at_most=0
    )
    table.add("Median answer", 1e3 * statistics.median(good), "ms")
    table.add("99th percentile", 1e3 * statistics.quantiles(good, n=100)[-1], "ms")
    table.add(
        f"A small job behind a {hours:.0f}-hour one starts in (worst of {len(waits)})", max(waits), "s", at_most=5
    )


def compare(table, sizes, measured):
    for name, unit in measured[0]:
        few, many = (figures[name, unit] for figures in measured)
        table.add(f"{name}, at {sizes[0]:,}", few, unit)
        table.add(f"{name}, at {sizes[1]:,}", many, unit, at_most=float(f"{FLAT * few:.3g}"))


def inputs(table, sizes=(5_000, 50_000)):
    with running_service() as service, connect(service.url) as http:

        def measure(size):
            request = linear_job(http, size, n=100, n0=10)
            seconds, job = timed(lambda: ended_job(http, post_job(http, request)))
            reading, rows = timed(lambda: job_rows(http, job["id"]))
            assert len(rows) == size, job["error"]
            log = best_seconds(lambda: http.get(f"/v1/jobs/{job['id']}/rows.tsv").raise_for_status(), 2)
            return {
                ("Certifying an input", "µs"): 1e6 * seconds / size,
                ("Paging a row", "µs"): 1e6 * reading / size,
                ("A row of rows.tsv", "µs"): 1e6 * log / size,
                ("The API's memory", "MB"): api_megabytes(service),
            }

        measure(1000)
        compare(table, sizes, [measure(size) for size in sizes])


def history(table, sizes=(1_000, 10_000)):
    """This process plays a worker whose tasks take no time, so that the store's own cost shows."""
    with running_service(workers=0) as service, connect(service.url) as http, Store(service.settings) as store:
        about = {"host": "", "pid": 0, "device": None, "threads": 1, "state": "idle", "version": ""}
        worker, ids = Lease(store.records, WorkerInfo(name="w", started_at=datetime.now(UTC), **about), 600), []

        def add_jobs(count):
            for _ in range(count):
                ids.append(store.jobs.submit(OWNER, Sleep()).id)
                turn = worker.claim(ids[-1])
                for gain in (plan(1), TurnResult(rows={0: row(0)}, done=1), TurnResult(result=RESULT)):
                    _, turn = worker.commit(turn, gain, 0, follow=True)
                upkeep.archive_jobs(store)

        def fill(count):
            """Untimed, so without waiting for the disk."""
            store.records.redis.config_set("appendfsync", "no")
            with patch("os.fsync", lambda _: None):
                add_jobs(count)
            store.records.redis.config_set("appendfsync", "always")
            os.sync()

        def list_all():
            page = {"next": None}
            for _ in range(10):
                cursor = {"cursor": page["next"]} if page["next"] else {}
                page = http.get("/v1/jobs", params={"limit": 100, **cursor}).raise_for_status().json()

        def measure(size):
            fill(size - len(ids) - 300)
            return {
                ("Queueing, finishing and storing a job", "ms"): 1e3 * best_seconds(lambda: add_jobs(100)) / 100,
                ("Getting a job", "ms"): 10 * best_seconds(lambda: [get_job(http, i) for i in random.sample(ids, 100)]),
                ("A page of 100 jobs", "ms"): 100 * best_seconds(list_all),
                ("The API's memory", "MB"): api_megabytes(service),
            }, store.records.redis.info("memory")["used_memory"]

        measured, memory = zip(*map(measure, sizes), strict=True)
    compare(table, sizes, measured)
    table.add("Redis's memory for each stored job", (memory[1] - memory[0]) / (sizes[1] - sizes[0]), "bytes")


def main(*names):
    table = Table("Load")
    for part in (polling, inputs, history):
        if part.__name__ in names or not names:
            part(table)
    table.finish()


if __name__ == "__main__":
    main(*sys.argv[1:])
