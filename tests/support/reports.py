"""A small saved job of every kind, and a large one."""

import functools

import numpy as np
import torch
from torch import nn

import smoothcert
from smoothcert.report.sources import JobSource
from tests.support import certified

_SMOOTHED = {"model": "m", "dataset": "d", "sigma": 0.25, "n": 200, "select": {"count": 6}}
_GENERATED = {"generator": "g", "steps": 10}
REQUESTS = {
    "certify": {"kind": "certify", **_SMOOTHED},
    "radii": {"kind": "certify", **_SMOOTHED, "radii": [0.1, 0.2]},
    "unlabelled": {"kind": "certify", **_SMOOTHED, "dataset": "x", "noise": "laplace", "norm": "l1"},
    "hopeless": {"kind": "smoothing_bound", **_SMOOTHED, "sigma": 0.9, "n": 10, "alpha": 0.001, "r_x": False},
    "dry_run": {"kind": "certify", **_SMOOTHED, "dry_run": True},
    "gate": {
        "kind": "gate",
        "model": "m",
        "dataset": "d",
        "sigma": 0.25,
        "radius": 0.1,
        "min_accuracy": 0.1,
        "select": {"independent_repeats": True},
    },
    "predict": {"kind": "predict", **_SMOOTHED},
    "unlabelled predict": {"kind": "predict", **_SMOOTHED, "dataset": "x"},
    "smoothing_bound": {"kind": "smoothing_bound", **_SMOOTHED, "r_x_draws": 64},
    "sweep": {"kind": "sweep", "model": "m", "dataset": "d", "sigmas": [0.5, 0.1], "n": 200, "radii": [0.1, 0.5]},
    "modulus": {"kind": "modulus", **_GENERATED, "samples": 4, "latent_radii": [0.5]},
    "generator_bound": {"kind": "generator_bound", **_GENERATED, "model": "m", "samples": 40, "class_samples": 200},
    "attack": {"kind": "attack", **_GENERATED, "model": "m", "samples": 4},
    "transfer": {"kind": "attack", **_GENERATED, "model": "m", "second_model": "m2", "samples": 4},
    "smoothed attack": {"kind": "attack", **_SMOOTHED, "steps": 10},
    "train": {"kind": "train", "architecture": "linear", "dataset": "d", "sigma": 0.25, "epochs": 2},
}


def _bright_or_dark(threshold):
    layer = nn.Linear(16, 2)
    layer.weight.data = torch.stack([-torch.ones(16), torch.ones(16)])
    layer.bias.data = torch.tensor([16 * threshold, -16 * threshold])
    return nn.Sequential(nn.Flatten(), layer)


def _generator():
    layer = nn.Linear(2, 16, bias=False)
    layer.weight.data = torch.stack([torch.ones(16), torch.linspace(-1, 1, 16)], 1)
    return nn.Sequential(layer, nn.Sigmoid(), nn.Unflatten(1, (1, 4, 4)))


@functools.cache
def source(name):
    """Grey 4×4 images, and a classifier that tells bright from dark."""
    greys = np.tile(np.float32([0.1, 0.9, 0.3, 0.7, 0.45, 0.6]), 4)
    x, y = np.ones((len(greys), 1, 4, 4), np.float32) * greys[:, None, None, None], (greys > 0.5).astype(int)
    files = {"m": _bright_or_dark(0.5), "m2": _bright_or_dark(0.52), "g": _generator(), "d": (x, y), "x": (x, None)}
    outcome = smoothcert.run({"seed": 0, **REQUESTS[name]}, files)
    return JobSource(outcome.saved(), read=outcome.files.get)


def many_rows(count, classes):
    """The linear classifier's saved job, with this many rows of distinct radii and these class names."""
    job, rng = certified.saved(), np.random.default_rng(0)
    rows = [
        job.rows[-1].model_copy(update={"index": at, "label": label, "prediction": label, "candidate": label} | figures)
        for at, label in enumerate(rng.integers(len(classes), size=count).tolist())
        for figures in [{"radius": rng.uniform(0, 1.3), "p_lower": rng.uniform(0.5, 0.99)}]
    ]
    preflight = job.result.preflight.model_copy(update={"class_names": list(classes)})
    result = job.result.model_copy(update={"inputs": count, "preflight": preflight})
    return job.model_copy(update={"result": result, "rows": rows})
