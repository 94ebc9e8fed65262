"""Models whose boundary is the plane of `own_networks`, so that their true radii are known."""

import numpy as np
import torch
from torch import nn

from smoothcert.results.saved import SavedJob
from tests.cli.running import cli
from tests.client.own_networks import DIRECTION, SHIFT, X, Y

SETTINGS = {"sigma": 0.25, "n": 2000, "stopping": "fixed", "seed": 1}
WEIGHT, BIAS = np.stack([-DIRECTION, DIRECTION]), np.array([SHIFT, -SHIFT], np.float32)


def plane(level=SHIFT):
    """In training mode, with a dropout that would ruin its votes."""
    layer = nn.Linear(12, 2)
    layer.load_state_dict({"weight": torch.tensor(WEIGHT), "bias": torch.tensor([level, -level])})
    return nn.Sequential(nn.Dropout(0.9), layer, nn.Tanh())


def command(words):
    np.savez("data.npz", x=X, y=Y)
    return f"certify {words} data.npz --sigma 0.25 --n 2000 --stopping fixed --seed 1"


def certified(words):
    return SavedJob.model_validate_json(cli(f"{command(words)} --json --rows").stdout)


def refusal(words):
    return cli(command(words), code=2).stderr
