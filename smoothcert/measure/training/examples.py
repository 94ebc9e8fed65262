"""Training inputs, and batches of them on the device."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

RESIDENT_BYTES = 2**30
CHUNK_BYTES = 2**24


class Examples:
    """The chosen `rows` of a dataset that `take` reads. They stay on the device, unless they are too large."""

    def __init__(
        self,
        take: Callable[[Sequence[int]], NDArray[np.float32]],
        labels: NDArray[np.int64] | None,
        rows: NDArray[np.int64],
        shape: tuple[int, ...],
        device: torch.device,
    ) -> None:
        self.take, self.rows, self.shape, self.device = take, rows, shape, device
        self._labels = None if labels is None else torch.tensor(labels[rows], device=device)

    def __len__(self) -> int:
        return len(self.rows)

    def inputs(self, positions: Tensor) -> Tensor:
        """The inputs at these positions among the chosen rows."""
        if self._resident is None:
            return self._read(self.rows[positions.cpu().numpy()])
        return self._resident.index_select(0, positions)

    def labels(self, positions: Tensor) -> Tensor:
        if self._labels is None:
            raise ValueError("These examples have no labels.")
        return self._labels.index_select(0, positions)

    @cached_property
    def _resident(self) -> Tensor | None:
        input_bytes = 4 * int(np.prod(self.shape))
        if input_bytes * len(self) > RESIDENT_BYTES:
            return None
        inputs = torch.empty(len(self), *self.shape, device=self.device)
        chunk = max(CHUNK_BYTES // input_bytes, 1)
        for start in range(0, len(self), chunk):
            inputs[start : start + chunk] = self._read(self.rows[start : start + chunk])
        return inputs

    def _read(self, rows: NDArray[np.int64]) -> Tensor:
        return torch.tensor(self.take(rows.tolist()), device=self.device)


def augmented(images: Tensor, rng: np.random.Generator, *, flip: bool) -> Tensor:
    """Each image moved by up to an eighth of its size over a black ground, and with `flip` mirrored half the time."""
    count, _, height, width = images.shape
    down, across = height // 8, width // 8
    choices = rng.integers(0, [[2 * down + 1], [2 * across + 1], [2]], (3, count))
    top, left, mirrored = torch.from_numpy(choices).to(images.device)
    windows = functional.pad(images, (across, across, down, down)).unfold(2, height, 1).unfold(3, width, 1)
    moved = windows[torch.arange(count, device=images.device), :, top, left]
    return torch.where(mirrored.bool().view(-1, 1, 1, 1), moved.flip(3), moved) if flip else moved
