"""Data that is given as objects in this process, and not as a file."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from smoothcert.datasets.arrays import from_arrays, to_numpy
from smoothcert.datasets.dataset import Dataset
from smoothcert.datasets.options import DataOptions
from smoothcert.limits import Limits


def open_given(
    x: object, y: object, options: DataOptions | None, limits: Limits, needed: Callable[[int], Sequence[int]] | None
) -> Dataset:
    return from_arrays(x, y, options)


def write_given(x: object, y: object, path: Path) -> None:
    labels = {} if y is None else {"y": to_numpy(y, "labels")}
    np.savez(path, allow_pickle=False, x=to_numpy(x, "inputs"), **labels)
