"""Two classes, of which one is always robust and the other often not, so that an unfair sample shows."""

import numpy as np
from safetensors.torch import save_file
from scipy import stats

from tests.support import toys

SETTINGS = {"sigma": 0.25, "radius": 0.25, "seed": 0}
TRUTH = (1 + stats.norm.sf(0.25)) / 2
"""The share of such inputs that is right and robust at that radius: 0.70."""


def model():
    """Class 1 is where the first feature is positive."""
    return toys.linear([[0, 0], [1, 0]])


def data(y, seed=0):
    rng = np.random.default_rng(seed)
    first = np.where(y == 0, -2, rng.normal(size=len(y)))
    return np.stack([first, rng.normal(size=len(y))], 1).astype(np.float32), y


def by_class(inputs=1000):
    return data(np.repeat([0, 1], inputs // 2))


def shuffled(inputs=1000, seed=0):
    return data(np.random.default_rng(seed + 1).integers(2, size=inputs), seed)


def write_files(folder, count):
    """The model's file, and that of `by_class(count)`."""
    save_file(model().state_dict(), folder / "model.safetensors")
    np.savez(folder / "data.npz", **dict(zip("xy", by_class(count), strict=True)))
    return folder / "model.safetensors", folder / "data.npz"
