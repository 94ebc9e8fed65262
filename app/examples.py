"""The requests that /docs offers to start from."""

from typing import Any

from fastapi.openapi.models import Example

_MODEL, _GENERATOR, _DATASET = "MODEL_ID", "GENERATOR_ID", "DATASET_ID"
_SMOOTHED = {"model": _MODEL, "dataset": _DATASET, "sigma": 0.25}
_REQUESTS: dict[str, dict[str, Any]] = {
    "Certify every 20th input": {"kind": "certify", **_SMOOTHED, "select": {"step": 20}},
    "Decide three radii, with far fewer draws": {"kind": "certify", **_SMOOTHED, "radii": [0.25, 0.5, 0.75]},
    "Check the set-up and estimate the time": {"kind": "certify", **_SMOOTHED, "dry_run": True},
    "Predict an input given inline": {"kind": "predict", "model": _MODEL, "inputs": [[0.2, -1.3]], "sigma": 0.25},
    "Set each certificate beside its ceilings": {"kind": "smoothing_bound", **_SMOOTHED, "select": {"count": 20}},
    "Find the best σ for each radius": {"kind": "sweep", "model": _MODEL, "dataset": _DATASET, "sigmas": [0.25, 0.5]},
    "Measure a generator's modulus": {"kind": "modulus", "generator": _GENERATOR, "latent_radii": [0.2, 0.5]},
    "Bound any classifier of ten classes": {"kind": "generator_bound", "generator": _GENERATOR, "classes": 10},
    "Attack 100 inputs": {"kind": "attack", "model": _MODEL, "dataset": _DATASET, "select": {"count": 100}},
    "Train with noise": {"kind": "train", "architecture": "lenet", "dataset": _DATASET, "sigma": 0.5, "epochs": 2},
}
JOB_EXAMPLES = {summary: Example(summary=summary, value=request) for summary, request in _REQUESTS.items()}
