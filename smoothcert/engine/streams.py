"""Seeded noise: draw number i of an input is the same however the job is split or batched."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from smoothcert.engine.sources import CudaSource, NumpySource
from smoothcert.theory.noise import Noise, VariateSource
from smoothcert.theory.noise.grid import grid_step


class Phase(IntEnum):
    """What a stream is for. No two uses share draws."""

    SELECT = 0
    ESTIMATE = 1
    PREDICT = 2
    PREFLIGHT = 3
    TAIL = 4
    ATTACK = 5
    WITNESS = 6
    LATENT = 7
    TRAIN = 8
    GATE = 9
    GUIDE = 10
    PROPOSE = 11


def seed_sequence(seed: int, *key: int) -> np.random.SeedSequence:
    """An independent stream for each key: a phase first, then an input's index and whatever else tells uses apart."""
    if not all(0 <= part < 2**32 for part in key):
        raise ValueError(f"A wider part would run into its neighbour in the key {key}.")
    return np.random.SeedSequence(seed, spawn_key=key)


def source_for(device: torch.device, seed: int, *key: int) -> VariateSource:
    sequence = seed_sequence(seed, *key)
    return CudaSource(sequence, device) if device.type == "cuda" else NumpySource(sequence)


class Along(NamedTuple):
    """Noise that is set beforehand in one direction. Both are in float64."""

    direction: torch.Tensor
    """Flat, and of length 1."""
    lengths: torch.Tensor
    """For each draw."""


@dataclass(frozen=True)
class Streams:
    """One job's noise. Each key's stream is cut into blocks, and each block has a generator of its own."""

    noise: Noise
    seed: int
    device: torch.device
    step: float = 0
    """Of the grid that noisy inputs are rounded to. By default that of `noise`, and it stays if `noise` is replaced."""
    scales: torch.Tensor | None = None
    """For each value of a flat input, in float64: what its noise is multiplied by. `noise` is for those above 0."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "step", self.step or grid_step(self.noise))

    @property
    def block(self) -> int:
        """The draws in a block: a power of two, small enough for the CPU's cache or large enough to fill a GPU."""
        elements = 2**22 if self.device.type == "cuda" else 2**16
        return 1 << (min(max(elements // self.noise.dimension, 1), 4096).bit_length() - 1)

    def add(
        self, x: torch.Tensor, key: tuple[int, ...], start: int, *, out: torch.Tensor, along: Along | None = None
    ) -> None:
        """Write flat `x` plus the draws from number `start` on into the rows of `out`, rounded to the grid.

        Nothing is clipped. What is written depends on x + noise through its cell alone, and so says no more about x.
        `along` replaces each draw's part in one direction, and is for Gaussian noise without scales.
        """
        if self.scales is not None:
            self._add_scaled(x, key, start, out)
            return
        nearest, offset = _on_grid(x, self.step)
        for rows, noise in self._draws(key, start, len(out)):
            if along is not None:
                noise.addr_(along.lengths[rows] - noise @ along.direction, along.direction)
            torch.add(offset, noise, alpha=1 / self.step, out=noise).round_()
            out[rows] = torch.add(nearest, noise, alpha=self.step, out=noise)

    def _add_scaled(self, x: torch.Tensor, key: tuple[int, ...], start: int, out: torch.Tensor) -> None:
        free, steps, cells = self._scaled_grid
        nearest, offset = _on_grid(x[free], steps)
        out[:] = x
        for rows, noise in self._draws(key, start, len(out)):
            out[rows, free] = noise.mul_(cells).add_(offset).round_().mul_(steps).add_(nearest).to(out.dtype)

    @cached_property
    def _scaled_grid(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The values that get noise, their steps, and the cells that a unit of noise moves each by.

        A step is a power of two, 2 to 4 times what its scale makes of `step`. That pays for the rounding of one more
        product, so the allowance stays as it is.
        """
        assert self.scales is not None
        free = self.scales.nonzero()[:, 0]
        steps = torch.tensor(
            [math.ldexp(2 * self.step, math.frexp(scale)[1]) for scale in self.scales[free].tolist()],
            dtype=torch.float64,
            device=self.device,
        )
        return free, steps, self.scales[free] / steps

    def _draws(self, key: tuple[int, ...], start: int, count: int) -> Iterator[tuple[slice, torch.Tensor]]:
        """Block by block, each with its place among the `count` draws."""
        block, stop = self.block, start + count
        for number in range(start // block, (stop - 1) // block + 1):
            first, last = max(start, number * block), min(stop, (number + 1) * block)
            draws = self.noise.sample(source_for(self.device, self.seed, *key, number), block)
            yield (
                slice(first - start, last - start),
                torch.as_tensor(draws[first - number * block : last - number * block]),
            )


def _on_grid(x: torch.Tensor, step: float | torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The nearest points of the grid, and the offsets from them in cells.

    The noise meets only the offset, which is exact, so a large x costs the sum no digits.
    """
    cells = x.double() / step
    offset = cells - cells.round()
    return cells.round_().mul_(step).add_(0.0), offset  # Adding 0 turns -0 into 0, whose sign a model could read.
