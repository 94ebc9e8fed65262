"""Real certifications of a linear classifier, small enough to make in any test."""

import functools

import numpy as np
import torch

import smoothcert

DISTANCES = np.linspace(-0.5, 2.0, 100, dtype=np.float32)
"""How far each input lies on the side of its label, which is class 0."""


def linear(offset=0.0):
    """Moves every input `offset` further from the boundary."""
    model = torch.nn.Linear(2, 2)
    model.weight.data = torch.tensor([[1.0, 0.0], [-1.0, 0.0]])
    model.bias.data = torch.tensor([offset, -offset])
    return model


def inputs():
    return np.stack([DISTANCES, np.zeros_like(DISTANCES)], axis=1), np.zeros(len(DISTANCES), int)


@functools.cache
def saved(kind="certify", *, offset=0.0, labels=True, count=None, **fields):
    """The saved job. Treat it as read-only; give lists as tuples."""
    x, y = inputs()
    defaults = {"model": "m", "dataset": "d", "n": 2000, "seed": 0} | ({} if kind == "sweep" else {"sigma": 0.5})
    request = {"kind": kind, **defaults, "select": {"count": count}, **fields}
    return smoothcert.run(request, {"m": linear(offset), "d": (x, y if labels else None)}).saved()
