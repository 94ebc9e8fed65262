"""Seeded samples of a generator: their latents, their classes, and their distance from real data."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from smoothcert.engine.streams import Phase, seed_sequence
from smoothcert.errors import InputError
from smoothcert.measure.checkpoint import SearchCheckpoint
from smoothcert.measure.gradients import ORDERS, Batches, Forms, TensorFunction

# The uses of latents. No two share draws.
_USES = 5
SAMPLES, STARTS, CENSUS, PILOT, MATCHING = range(_USES)
_CENSUS_BATCHES = 16


class Census(NamedTuple):
    counts: Tensor
    """Of the first classifier's classes: in a row for each of the generator's own, where those are drawn."""
    disagreements: Tensor
    """The inputs on which the first and the last classifier differ."""


@dataclass(frozen=True)
class Generator:
    forms: Forms
    """From rows of latents to (rows, *shape). With `classes`, each row ends with its class, which has no gradient."""
    latent: int
    shape: tuple[int, ...]
    value_range: tuple[float, float]
    """Of a few samples."""
    device: torch.device
    classes: int | None = None
    """For G(z, y): how many classes y is drawn from."""

    def normal(self, seed: int, use: int, index: int, rows: int) -> Tensor:
        """(rows, latent) draws that are the same on every device."""
        random = np.random.default_rng(seed_sequence(seed, Phase.LATENT, index, use))
        return torch.from_numpy(random.standard_normal((rows, self.latent))).float().to(self.device)

    def drawn(self, seed: int, use: int, index: int, rows: int) -> Tensor:
        """Rows for `forms`: the same latents as `normal` gives, each with its class if that is drawn."""
        latents = self.normal(seed, use, index, rows)
        if self.classes is None:
            return latents
        random = np.random.default_rng(seed_sequence(seed, Phase.LATENT, index, use + _USES))
        return torch.cat([latents, torch.from_numpy(random.integers(self.classes, size=(rows, 1))).to(latents)], 1)

    def latents(self, seed: int, indices: Iterable[int]) -> Tensor:
        """Sample number i is the same in every job with this seed."""
        return torch.cat([self.drawn(seed, SAMPLES, index, 1) for index in indices])

    def images(self, latents: Tensor, batches: Batches) -> Tensor:
        images = batches.forward(self.forms.plain, latents)
        if not images.isfinite().all():
            raise InputError("The generator gave NaN or infinite values for a sampled latent.", field="generator")
        return images

    def census(
        self,
        classify: TensorFunction,
        classes: int,
        *,
        seed: int,
        use: int,
        draws: int,
        batches: Batches,
        checkpoint: SearchCheckpoint,
    ) -> Census:
        """Count the classes of generated inputs. `classify` gives (rows, classifiers, classes) logits."""
        size = _CENSUS_BATCHES * batches.size

        def step(census: Census, number: int) -> Census:
            latents = self.drawn(seed, use, number, min(size, draws - number * size))
            logits = batches.forward(lambda batch: classify(self.forms.tuned(batch)), latents)
            if not logits.isfinite().all():
                raise InputError("The model gave NaN or infinite logits on a generated input.", field="model")
            chosen = logits.argmax(2)
            cells = chosen[:, 0] + (classes * latents[:, -1].long() if self.classes else 0)
            return Census(
                census.counts + cells.bincount(minlength=zeros.numel()).view_as(zeros),
                census.disagreements + (chosen[:, 0] != chosen[:, -1]).sum(),
            )

        zeros = torch.zeros(
            (self.classes, classes) if self.classes else (classes,), dtype=torch.int64, device=self.device
        )
        return checkpoint.loop("census", Census(zeros, zeros.sum()), step, math.ceil(draws / size))


def matching_cost(real: Tensor, generated: Tensor, norm: str) -> float:
    """Estimate of the Wasserstein distance: the mean distance under an optimal matching of two equal samples.

    On average it is too high, which is the safe side.

    >>> matching_cost(torch.tensor([[0.0], [10.0]]), torch.tensor([[11.0], [3.0]]), "l2")
    2.0
    """
    costs = torch.cdist(real.flatten(1).double(), generated.flatten(1).double(), ORDERS[norm]).cpu().numpy()
    return float(costs[linear_sum_assignment(costs)].mean())
