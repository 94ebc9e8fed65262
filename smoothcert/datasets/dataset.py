"""Samples in the one form that jobs read."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray


class Dataset(Protocol):
    def __len__(self) -> int: ...

    @property
    def shape(self) -> tuple[int, ...]:
        """One input: (channels, height, width) for images, (features,) for flat vectors."""

    @property
    def labels(self) -> NDArray[np.int64] | None: ...

    @property
    def value_range(self) -> tuple[float, float]:
        """The least and greatest value that `take` can give."""

    def take(self, indices: Sequence[int]) -> NDArray[np.float32]:
        """These inputs, as (len(indices), *shape), reading no others. 8-bit images come in [0, 1]."""
