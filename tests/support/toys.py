"""Small generators and classifiers whose true distances are known."""

import numpy as np
import torch
from torch import nn

import smoothcert
from smoothcert.models.load import LoadOptions, from_module


def linear(weight, bias=None):
    weight = torch.as_tensor(np.asarray(weight), dtype=torch.float32)
    layer = nn.Linear(weight.shape[1], len(weight))
    layer.weight.data = weight
    layer.bias.data = torch.zeros(len(weight)) if bias is None else torch.as_tensor(bias, dtype=torch.float32)
    return layer


def as_generator(module, latent=None):
    return from_module(module, LoadOptions(role="generator"), latent and (latent,))


def curved_generator(latent=4, side=4, seed=0):
    """Grey images in [0, 1]."""
    random = np.random.default_rng(seed)
    layers = [linear(random.normal(size=(12, latent)) / 2), nn.Tanh(), linear(random.normal(size=(side**2, 12)) / 2)]
    return as_generator(nn.Sequential(*layers, nn.Sigmoid(), nn.Unflatten(1, (1, side, side))))


def image_classifier(side=4, classes=3, seed=1):
    weight = np.random.default_rng(seed).normal(size=(classes, side**2))
    return from_module(nn.Sequential(nn.Flatten(), linear(weight, -weight.sum(1) / 2)))


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def run(kind, seed=0, **fields):
    """A job in this process, with the objects themselves in the fields that name files."""
    names = [name for name in ("model", "second_model", "generator", "dataset", "denoiser") if name in fields]
    files = {name: fields[name] for name in names}
    return smoothcert.run({"kind": kind, "seed": seed, **fields, **{name: name for name in names}}, files, device="cpu")


def distances(outcome, name="unconstrained"):
    return np.array([witness.distance if (witness := row.witnesses[name]) else np.inf for row in outcome.rows])
