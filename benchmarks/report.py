"""A report on 10,000 rows, over HTTP: its time and size, and how long other requests wait meanwhile.

    python -m benchmarks.report

The baseline for that wait is the same request to the idle API.
"""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

import smoothcert
from benchmarks.harness import Table, timed
from smoothcert.report.compose import build
from smoothcert.report.exports import export
from tests.support.service import running_service

ROWS, CLASSES = 10_000, 10


def certified(client):
    """A nearest-mean classifier on Gaussian clusters."""
    rng = np.random.default_rng(0)
    y = rng.integers(CLASSES, size=ROWS)
    x = (2 * np.eye(CLASSES)[y] + 0.4 * rng.standard_normal((ROWS, CLASSES))).astype(np.float32)
    model = torch.nn.Linear(CLASSES, CLASSES, bias=False)
    model.weight.data = torch.eye(CLASSES)
    return client.certify(model, x, y, sigma=0.5, n=1000, n0=10, stopping="fixed")


def waits_during(work, ask):
    """The seconds of `work` on a thread, its value, and the milliseconds of each `ask` meanwhile."""
    waits = []
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(timed, work)
        while not running.done():
            waits.append(1000 * timed(ask)[0])
            time.sleep(0.02)
    return *running.result(), waits


def main():
    table = Table(f"A report on {ROWS:,} rows")
    with running_service(threads=1) as service, smoothcert.Client(service.url, progress=False) as client:
        done = certified(client)
        saved = done.saved()
        table.add(
            "Another request, with the API idle (median)",
            1000 * np.median([timed(client.workers)[0] for _ in range(50)]),
            "ms",
        )
        for name in ("The first, with its process's start", "The second"):
            seconds, page, waits = waits_during(lambda: client.jobs.report(done.id), client.workers)
            table.add(name, seconds, "s", at_most=3)
            table.add(f"  another request meanwhile (median of {len(waits)})", np.median(waits), "ms")
            table.add("  the slowest of them", max(waits), "ms", at_most=100)
        table.add("Size", len(page) / 1e6, "MB", at_most=2)
        table.add("Every figure and table, as a zip", timed(lambda: client.jobs.report(done.id, "all.zip"))[0], "s")
    table.add("In this process, with Matplotlib's import", timed(lambda: export(build([saved])))[0], "s", at_most=3)
    table.finish()


if __name__ == "__main__":
    main()
