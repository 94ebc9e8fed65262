"""A tiny model and dataset as the bytes of their files, made without torch."""

import io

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
