"""Kill workers, compute processes, the API and Redis at random while jobs run, and compare every row.

Not a timing, and too long for CI: `python -m benchmarks.chaos [JOBS [KILLS [SEED]]]`.
"""

import random
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx2
import psutil

from benchmarks.harness import Table
from smoothcert.store.facade import Store
from tests.support.cluster import compute_process
from tests.support.samples import connect, ended_job, job_rows, linear_job, post_job
from tests.support.service import running_service

IN_FLIGHT = 8
VICTIMS = ("worker", "compute process", "API", "Redis")


def persistently(call, *arguments, **options):
    """As a client would: again after a lost connection or a 503, and after nothing else."""
    while True:
        try:
            return call(*arguments, **options)
        except httpx2.TransportError:
            pass
        except httpx2.HTTPStatusError as error:
            if error.response.status_code != 503:
                raise
        time.sleep(0.2)


def run(http, request, key):
    id = persistently(post_job, http, request, **{"Idempotency-Key": key})
    return persistently(ended_job, http, id), persistently(job_rows, http, id)


def kill(service, victim, rng):
    """Whether there was one to kill."""
    parts = service.restarter.parts
    worker = parts[rng.choice([name for name in parts if name != "API"])]
    part = {"API": parts["API"], "Redis": service.redis_keeper.parts["redis"]}.get(victim, worker)
    with suppress(psutil.NoSuchProcess):
        process = compute_process(part.process.pid) if victim == "compute process" else psutil.Process(part.process.pid)
        if process and part.process.exit_code() is None:
            process.kill()
            return True
    return False


def main(jobs=200, kills=100, seed=0):
    rng, table = random.Random(seed), Table(f"{kills} kills during {jobs} jobs, on two workers")
    with running_service(workers=2, threads=1) as service, connect(service.url) as http:
        base = linear_job(http, 40)
        # Most jobs are one short task. One in ten has several tasks of several turns.
        shapes = [{"n": 20_000}, {"n": 50_000, "stopping": "adaptive"}, {"kind": "predict", "n": 10_000}]
        requests = []
        for number in range(jobs):
            shape = {"n": 8_000_000, "select": {"count": 3}} if number % 10 == 0 else rng.choice(shapes)
            request = base | shape | {"seed": number}
            requests.append({k: v for k, v in request.items() if (request["kind"], k) != ("predict", "stopping")})
        with ThreadPoolExecutor(IN_FLIGHT) as pool:
            calm = list(pool.map(lambda request: run(http, request, f"calm {request['seed']}"), requests))
            troubled, killed = [], Counter()
            for done in range(kills):  # Jobs are let in as the kills go on, so that every kill meets some.
                while len(troubled) < (done + 1) * jobs // kills or (
                    len(troubled) < jobs and all(future.done() for future in troubled)
                ):
                    troubled.append(pool.submit(run, http, requests[len(troubled)], f"troubled {len(troubled)}"))
                time.sleep(rng.uniform(0, 0.5))
                while not kill(service, victim := rng.choice(VICTIMS), rng):
                    time.sleep(0.1)
                killed[victim] += 1
                killed["with jobs unfinished"] += not all(future.done() for future in troubled)
                while sum(not future.done() for future in troubled) > IN_FLIGHT // 2:
                    time.sleep(0.05)
            outcomes = [future.result() for future in troubled]
        with Store(service.settings, retry_forever=True) as store:
            counters = store.counters()
    for name, count in sorted(killed.items()):
        table.add(f"Kills: {name}", count)
    table.add("Turns lost and done again", counters["retries"])
    table.add("Jobs that succeeded", sum(job["status"] == "succeeded" for job, _ in outcomes), at_least=jobs)
    table.add("Jobs doubled by a repeated POST", counters["jobs_submitted"] - 2 * jobs, at_most=0)
    same = [bool(rows) and rows == wanted for (_, rows), (_, wanted) in zip(outcomes, calm, strict=True)]
    table.add("Jobs whose rows equal the undisturbed run's", sum(same), at_least=jobs)
    table.finish()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
