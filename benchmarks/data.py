"""How soon 50,000 CIFAR images are ready after an upload, beside reading the same file with NumPy."""

import tempfile
from pathlib import Path

import httpx2
import numpy as np

from benchmarks.harness import Table, best_seconds, real, timed
from smoothcert.datasets.convert import convert
from tests.support.service import running_service

REPEATS = 3


def read_with_numpy(path):
    with np.load(path) as arrays:
        return arrays["x"], arrays["y"]


def upload(http, path):
    headers = {"Content-Length": str(path.stat().st_size), "Prefer": "wait=30"}
    with path.open("rb") as file:
        record = http.post("/v1/datasets", content=iter(lambda: file.read(2**20), b""), headers=headers).json()
    assert record["status"] == "ready", record
    return record["id"]


def main():
    x, y = (np.concatenate([array] * 5) for array in read_with_numpy(real("images/cifar10_test.npz")))
    table = Table("50,000 CIFAR-10 images (the test set, five times)")
    with (
        tempfile.TemporaryDirectory() as name,
        running_service() as service,
        httpx2.Client(base_url=service.url, timeout=60) as http,
    ):
        path, stored = Path(name) / "images.npz", Path(name) / "stored"
        for save in (np.savez, np.savez_compressed):
            save(path, x=x, y=y)
            baseline = best_seconds(lambda: read_with_numpy(path), REPEATS)
            uploads = []
            for _ in range(REPEATS):
                seconds, id = timed(lambda: upload(http, path))
                uploads.append(seconds)
                http.delete(f"/v1/datasets/{id}").raise_for_status()  # so that no upload is known from the last
            table.add(f"{save.__name__}: np.load", baseline, "s")
            table.add(f"{save.__name__}: conversion alone", best_seconds(lambda: convert(path, stored), REPEATS), "s")
            table.add(f"{save.__name__}: upload over HTTP until ready", min(uploads), "s")
            table.add(f"{save.__name__}: upload until ready, over np.load", min(uploads) / baseline, "×", at_most=10)
    table.finish()


if __name__ == "__main__":
    main()
