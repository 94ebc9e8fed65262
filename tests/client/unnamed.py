"""A state dict that only looks like a LeNet, and images whose true radii are known if it is one, with no normaliser.

It then gives class 1 where the first pixel is above a half. The other pixels are too dark to win a pooling.
"""

from functools import partial

import numpy as np
import torch

from tests.client.own_networks import MARGINS, assert_true_radii

SETTINGS = {"sigma": 0.025, "n": 500, "stopping": "fixed", "seed": 1}
X = np.zeros((4, 1, 28, 28), np.float32)
X[:, 0, 0, 0] = 0.5 + MARGINS / 10
Y = (MARGINS > 0).astype(int)

assert_certified = partial(assert_true_radii, margins=MARGINS / 10, sigma=SETTINGS["sigma"])


def write_unnamed(path, *, lone_score=False):
    """It holds its own path, so that no other test has uploaded the same bytes."""
    shapes = {"conv1": (20, 1, 5, 5), "conv2": (50, 20, 5, 5), "fc1": (500, 800), "fc2": (1 if lone_score else 2, 500)}
    state = {}
    for layer, shape in shapes.items():
        state[f"{layer}.weight"], state[f"{layer}.bias"] = torch.zeros(shape), torch.zeros(shape[0])
        state[f"{layer}.weight"].flatten(1)[-1 if layer == "fc2" else 0, 0] = 1
    state["fc2.bias"][-1] = -0.5
    torch.save({"state_dict": state, "written_to": str(path.absolute())}, path)
    return path
