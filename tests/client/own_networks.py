"""A user's repository: a network that no built-in architecture has, its checkpoint, and the plain module's truth."""

from pathlib import Path

import numpy as np
import torch
from scipy.stats import norm

LAYERS = """
import torch

def squash(x):
    return torch.tanh(x)
"""
NET = """
from __future__ import annotations

import dataclasses

from torch import nn

from models.layers import squash

print("net.py was imported")


@dataclasses.dataclass
class Sizes:
    features: int = 12


class Net(nn.Module):
    def __init__(self, width, shift=0.0):
        super().__init__()
        self.shift, self.drop = shift, nn.Dropout(0.9)
        self.first, self.last = nn.Linear(Sizes().features, width), nn.Linear(width, 2)

    def forward(self, x):
        return self.last(squash(self.first(self.drop(x.flatten(1))) - self.shift))


def narrow():
    return Net(1, shift=0.25)


if __name__ == "__main__":
    raise SystemExit("Training would start here.")
"""
DIRECTION = np.random.default_rng(0).normal(0.5, size=12).astype(np.float32)
DIRECTION /= np.linalg.norm(DIRECTION)
SIGMA, SHIFT = 0.25, 0.25
MARGINS = np.array([0.4, -0.3, 0.2, -0.45], np.float32)
"""Net(1, shift=SHIFT) gives class 1 where DIRECTION · x > SHIFT. These are X's signed distances from that plane."""
X = (MARGINS + SHIFT)[:, None] * DIRECTION
Y = (MARGINS > 0).astype(int)


def weights():
    return {
        "first.weight": torch.tensor(DIRECTION[None]),
        "first.bias": torch.zeros(1),
        "last.weight": torch.tensor([[-1.0], [1.0]]),
        "last.bias": torch.zeros(2),
    }


def write_repository(folder):
    """net.py beside a `models` package, with a checkpoint as DataParallel training leaves one, and data."""
    (folder / "models").mkdir(parents=True)
    for name, text in (("net.py", NET), ("models/__init__.py", ""), ("models/layers.py", LAYERS)):
        Path(folder, name).write_text(text)
    torch.save(
        {"epoch": 3, "state_dict": {f"module.{key}": value for key, value in weights().items()}}, folder / "best.pth"
    )
    np.savez(folder / "data.npz", x=X, y=Y)


def assert_true_radii(rows, margins=MARGINS, sigma=SIGMA):
    """Each row has the plane's class, a vote share near the true one, and a radius a little below its distance."""
    assert [row.prediction for row in rows] == (margins > 0).astype(int).tolist()
    for row, distance in zip(rows, abs(margins), strict=True):
        assert abs(row.votes / row.draws - norm.cdf(distance / sigma)) < 0.06
        assert distance - 0.6 * sigma <= row.radius <= distance
