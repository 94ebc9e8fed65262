"""Arrays as a file holds them, before their layout and units are settled."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothcert.datasets.entry import Entry, damaged
from smoothcert.datasets.labels import Labels
from smoothcert.limits import Limits

BLOCK_BYTES = 2**18
MOST_AXES = 8


@dataclass(frozen=True)
class RawArray:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    blocks: Callable[[], Iterator[NDArray[Any]]]
    """Runs of whole rows, in order. Each call starts again from the first."""

    def whole(self) -> NDArray[Any]:
        blocks = list(self.blocks())
        return np.concatenate(blocks).reshape(self.shape) if blocks else np.empty(self.shape, self.dtype)


NamedArrays = dict[str, Callable[[], RawArray]]
"""A file's arrays, each read only if it is chosen. A file's only array has no name."""


@dataclass(frozen=True)
class RawSamples:
    format: str
    inputs: RawArray
    labels: NDArray[Any] | Labels | None
    """As the file has them, unless its reader has read them already."""
    class_names: tuple[str, ...] | None = None
    """The names of numeric labels, where the file lists them."""
    notes: tuple[str, ...] = ()
    where: Callable[[int], str] = "row {}".format
    """A row's place in the user's file, for a message."""
    columns: tuple[str, ...] | None = None
    """The name of each feature, where a table gives them."""
    split: str | None = None
    """The part of a dataset that they are named as."""
    batched: bool = False
    """Whether the first axis of `inputs` is known to count them."""
    unfair_subset: str | None = None
    """See `DatasetFacts`."""


def rows_per_block(shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    return max(1, BLOCK_BYTES // max(1, math.prod(shape[1:]) * dtype.itemsize))


def in_memory(array: NDArray[Any]) -> RawArray:
    rows = np.atleast_1d(array)
    step = rows_per_block(rows.shape, rows.dtype)
    return RawArray(rows.shape, rows.dtype, lambda: (rows[at : at + step] for at in range(0, len(rows), step)))


def declared_bytes(
    title: str, shape: tuple[int, ...], itemsize: int, limits: Limits, limit: str = "tensor_bytes"
) -> int:
    """The size of an array that a header declares, once it has passed the limit."""
    if len(shape) > MOST_AXES or not all(type(size) is int and 0 <= size < 2**48 for size in shape):
        raise damaged(title, "an impossible shape")
    limits.enforce(limit, math.prod(max(size, 1) for size in shape) * itemsize, f"The size in bytes of {title}")
    return math.prod(shape) * itemsize


def streamed(entry: Entry, start: int, shape: tuple[int, ...], dtype: np.dtype[Any], limits: Limits) -> RawArray:
    """The array that fills a file from `start` to its end, in row order."""
    size = declared_bytes(entry.title, shape, dtype.itemsize, limits, "unpacked_bytes")
    shape = shape or (1,)
    row_bytes = declared_bytes(entry.title, shape[1:], dtype.itemsize, limits)
    mismatch = damaged(entry.title, f"its length does not fit the shape {shape} in its header")
    if entry.size not in (None, start + size):
        raise mismatch

    def blocks() -> Iterator[NDArray[Any]]:
        step = rows_per_block(shape, dtype)
        with entry.open() as file:
            file.read(start)
            for at in range(0, shape[0] if size else 0, step):
                wanted = min(step, shape[0] - at) * row_bytes
                if len(data := file.read(wanted)) < wanted:
                    raise mismatch
                yield np.frombuffer(data, dtype).reshape(-1, *shape[1:])
            if file.read(1):  # reaching the end also checks an archive's checksum
                raise mismatch

    return RawArray(shape, dtype, blocks)


def held(arrays: Mapping[str, NDArray[Any]]) -> NamedArrays:
    return {name: partial(in_memory, array) for name, array in arrays.items()}
