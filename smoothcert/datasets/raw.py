"""Arrays as a file holds them, before their layout and units are settled."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

BLOCK_BYTES = 2**20


@dataclass(frozen=True)
class RawArray:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    blocks: Callable[[], Iterator[NDArray[Any]]]
    """Runs of whole rows, in order. Each call starts again from the first."""

    def whole(self) -> NDArray[Any]:
        blocks = list(self.blocks())
        return np.concatenate(blocks).reshape(self.shape) if blocks else np.empty(self.shape, self.dtype)


@dataclass(frozen=True)
class RawSamples:
    format: str
    inputs: RawArray
    labels: NDArray[Any] | None
    class_names: tuple[str, ...] | None = None
    """The names of numeric labels, where the file lists them."""
    notes: tuple[str, ...] = ()


def rows_per_block(shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    return max(1, BLOCK_BYTES // max(1, math.prod(shape[1:]) * dtype.itemsize))


def in_memory(array: NDArray[Any]) -> RawArray:
    rows = np.atleast_1d(array)
    step = rows_per_block(rows.shape, rows.dtype)
    return RawArray(rows.shape, rows.dtype, lambda: (rows[at : at + step] for at in range(0, len(rows), step)))
