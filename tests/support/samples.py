"""A tiny model and dataset as the bytes of their files, made without torch, and the calls that use them."""

import io

import httpx2
import numpy as np
from safetensors.numpy import save

FEATURES, CLASSES = 12, 3
_WEIGHT = np.random.default_rng(0).normal(size=(CLASSES, FEATURES)).astype("float32")


def linear_model():
    return save({"weight": _WEIGHT, "bias": np.zeros(CLASSES, "float32")})


def flat_dataset(inputs):
    """Labelled as `linear_model` classifies them."""
    x = np.random.default_rng(1).normal(size=(inputs, FEATURES)).astype("float32")
    file = io.BytesIO()
    np.savez(file, x=x, y=(x @ _WEIGHT.T).argmax(1))
    return file.getvalue()


def connect(url):
    return httpx2.Client(base_url=url, timeout=120, trust_env=False)


def upload(http, collection, data, **options):
    return http.post(f"/v1/{collection}", content=data, params=options).raise_for_status().json()["id"]


def linear_job(http, inputs, **changes):
    """Upload both files, and give a request that certifies them."""
    files = {"model": upload(http, "models", linear_model()), "dataset": upload(http, "datasets", flat_dataset(inputs))}
    return {"kind": "certify", "sigma": 0.5, "n": 1000, "stopping": "fixed", "seed": 1, **files, **changes}


def post_job(http, request, **headers):
    return http.post("/v1/jobs", json=request, headers=headers).raise_for_status().json()["id"]


def get_job(http, id, wait=0):
    return http.get(f"/v1/jobs/{id}", headers={"Prefer": f"wait={wait}"} if wait else {}).raise_for_status().json()


def ended_job(http, id):
    while (job := get_job(http, id, wait=30))["status"] in ("queued", "running"):
        pass
    return job


def job_rows(http, id):
    rows, cursor = [], "0"
    while cursor is not None:
        page = http.get(f"/v1/jobs/{id}/rows", params={"limit": 1000, "cursor": cursor}).raise_for_status().json()
        rows, cursor = rows + page["items"], page["next"]
    return rows
