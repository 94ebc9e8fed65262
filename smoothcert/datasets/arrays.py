"""Datasets from arrays in memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothcert.datasets.dataset import Dataset
from smoothcert.datasets.options import DataOptions
from smoothcert.datasets.raw import RawSamples, in_memory
from smoothcert.datasets.survey import settle
from smoothcert.errors import InputError


def from_arrays(x: object, y: object = None, options: DataOptions | None = None) -> Dataset:
    """A copy of inputs `x` and labels `y`: NumPy arrays, tensors, DataFrames or nested lists, in any layout."""
    labels_given = None if y is None else to_numpy(y, "labels")
    samples = RawSamples("arrays", in_memory(to_numpy(x, "inputs")), labels_given, columns=column_names(x))
    blocks: list[NDArray[Any]] = []
    info, labels = settle(samples, options or DataOptions(), blocks.append)
    rows = np.concatenate(blocks)
    return Dataset(info, None if labels is None else labels.values, lambda indices: rows[indices])


def column_names(x: object) -> tuple[str, ...] | None:
    """Those of a DataFrame, if they are text."""
    names = tuple(getattr(x, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def to_numpy(value: Any, what: str) -> NDArray[Any]:
    """An array from anything array-like. Tensors are known by their methods, so that torch need not be imported."""
    try:
        if hasattr(value, "detach"):
            narrow = value.is_floating_point() and value.element_size() < 4
            return np.asarray((value.float() if narrow else value).numpy(force=True))
        if isinstance(value, list | tuple) and value and hasattr(value[0], "detach"):
            value = [to_numpy(item, what) for item in value]
        array = np.asarray(value)
        return np.array(array.tolist()) if array.dtype == object else array
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"The {what} do not form one dense array, with every row of the same shape.") from error
