"""A classifier whose true robustness is known, as the files that a user would upload.

It gives class 1 where the first feature is positive, so that an input's true radius is that feature's size.
"""

import io

import numpy as np
from safetensors.numpy import save

WEIGHT = np.array([[-1, 0, 0], [1, 0, 0]], np.float32)
X = np.array([[first, 0.3, -2] for first in (0.4, -0.3, 0.2, 0.0, -0.45, 0.35)], np.float32)
Y = np.array([1, 0, 1, 1, 0, 0])
"""The fourth input lies on the boundary, and the last has the wrong label."""
SETTINGS = {"sigma": 0.25, "n": 2000, "stopping": "fixed", "seed": 1}


def model_bytes(weight=WEIGHT):
    return save({"weight": np.asarray(weight, np.float32), "bias": np.zeros(len(weight), np.float32)})


def data_bytes(x=X, y=Y):
    file = io.BytesIO()
    np.savez(file, x=x, y=y)
    return file.getvalue()


def write_files(folder):
    """The paths of the model and the data."""
    (folder / "halfplane.safetensors").write_bytes(model_bytes())
    (folder / "points.npz").write_bytes(data_bytes())
    return folder / "halfplane.safetensors", folder / "points.npz"


def post_files(http, model=None, data=None):
    """A certify request that cites new uploads of them."""
    model_id = http.post("/v1/models", content=model or model_bytes()).raise_for_status().json()["id"]
    dataset_id = http.post("/v1/datasets", content=data or data_bytes()).raise_for_status().json()["id"]
    return {"kind": "certify", "model": model_id, "dataset": dataset_id, **SETTINGS}


def assert_certified(rows):
    """Rows of X under SETTINGS are near the truth, and never past it."""
    assert [row.prediction for row in rows] == [1, 0, 1, None, 0, 1]
    for row, truth in zip(rows, abs(X[:, 0]), strict=True):
        assert truth - 0.1 <= row.radius <= truth
