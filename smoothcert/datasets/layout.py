"""Which axis is which, and in what units: users' arrays as rows of one form.

In that form images are (height, width, channels), as bytes where they are 8-bit, and all else is float32.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothcert.datasets.options import DataOptions
from smoothcert.datasets.raw import RawArray, in_memory
from smoothcert.errors import InputError

_USUAL_CHANNELS = (1, 3)
_USUAL_IMAGE_SIZES = {channels * side**2 for channels in _USUAL_CHANNELS for side in (28, 32, 64, 96, 224)}


@dataclass(frozen=True)
class Rows:
    count: int
    shape: tuple[int, ...]
    """Channels first, as jobs see an input."""
    dtype: np.dtype[Any]
    blocks: Iterator[NDArray[Any]]
    notes: tuple[str, ...]


def arrange(raw: RawArray, labels: NDArray[Any] | None, options: DataOptions) -> Rows:
    if raw.dtype.kind not in "biuf":
        raise InputError(f"The inputs are of type {raw.dtype}. They must be real numbers, all of one shape.")
    if 0 in raw.shape:
        raise InputError(f"There are no inputs: the array has shape {raw.shape}.")
    notes: list[str] = []
    if _is_one_input(raw.shape, labels):
        notes.append(f"The array of shape {raw.shape} was read as a single input.")
        raw = in_memory(raw.whole()[None])
    row = _row_shape(raw.shape, options)
    first = len(row) == 3 and _channels_first(row, options, notes)
    if len(row) == 2:
        row = (*row, 1)
    shape = row if first or len(row) == 1 else (row[2], row[0], row[1])
    white = _white_level(raw, notes) if len(row) == 3 else 1
    if len(row) == 1 and row[0] in _USUAL_IMAGE_SIZES and options.shape is None:
        notes.append("Flat rows keep their own units. If these are images, give their shape with the option shape.")

    def blocks() -> Iterator[NDArray[Any]]:
        for block in raw.blocks():
            rows = _in_units(block.reshape(-1, *row), white)
            yield channels_last(rows) if first else np.ascontiguousarray(rows)

    return Rows(raw.shape[0], shape, np.dtype("u1" if white == 255 else "<f4"), blocks(), tuple(notes))


def channels_last(images: NDArray[Any]) -> NDArray[Any]:
    """(N, C, H, W) as a contiguous (N, H, W, C). A plane at a time is several times as fast as a transposed copy."""
    count, channels, height, width = images.shape
    rows = np.empty((count, height, width, channels), images.dtype)
    for channel in range(channels):
        rows[..., channel] = images[:, channel]
    return rows


def as_inputs(rows: NDArray[Any]) -> NDArray[np.float32]:
    """Rows of our form as jobs see them: a new float32 array, channels first, with bytes scaled to [0, 1]."""
    inputs = np.array(rows.transpose(0, 3, 1, 2) if rows.ndim == 4 else rows, np.float32, order="C")
    if rows.dtype == np.uint8:
        inputs /= np.float32(255)
    return inputs


def _is_one_input(shape: tuple[int, ...], labels: NDArray[Any] | None) -> bool:
    """Whether the array lacks the axis that counts inputs."""
    if labels is not None and labels.size == 1:
        return len(shape) <= 3 and shape[0] > 1 and (len(shape) != 2 or shape[0] == shape[1])
    return labels is None and (len(shape) == 1 or (len(shape) == 3 and shape[2] == 3 and min(shape[:2]) > 4))


def _row_shape(shape: tuple[int, ...], options: DataOptions) -> tuple[int, ...]:
    row = shape[1:]
    if options.shape is not None:
        if math.prod(options.shape) != math.prod(row):
            raise InputError(
                f"shape {options.shape} holds {math.prod(options.shape):,} values, but each input has "
                f"{math.prod(row):,}.",
                field="shape",
            )
        if sum(size > 1 for size in row) <= 1 or len(options.shape) == 1:
            return tuple(options.shape)
        if sorted(size for size in row if size > 1) != sorted(size for size in options.shape if size > 1):
            raise InputError(f"shape is for flat rows, but these inputs are already images of {row}.", field="shape")
    while len(row) > 3 and row[0] == 1:
        row = row[1:]
    if len(row) > 3:
        raise InputError(f"The inputs have shape {shape}. Give (N, features), (N, H, W), (N, C, H, W) or (N, H, W, C).")
    return (math.prod(row),) if len(row) < 2 or (len(row) == 2 and 1 in row) else row


def _channels_first(row: tuple[int, ...], options: DataOptions, notes: list[str]) -> bool:
    if options.layout is not None:
        return options.layout == "channels_first"
    first, middle, last = row
    if (first in _USUAL_CHANNELS) != (last in _USUAL_CHANNELS):
        return first in _USUAL_CHANNELS
    channels_first = first <= last if (first == middle) == (middle == last) else middle == last
    if max(row) > 1:
        side = "first" if channels_first else "last"
        notes.append(f"Inputs of shape {row} were read with the channels {side}. The option layout changes that.")
    return channels_first


def _white_level(raw: RawArray, notes: list[str]) -> int:
    """The value that stands for 1 in these images. Floats are never rescaled."""
    if raw.dtype == np.uint8:
        return 255
    if raw.dtype.kind not in "iu":
        return 1
    ranges = [(int(block.min()), int(block.max())) for block in raw.blocks()]
    least, greatest = min(low for low, _ in ranges), max(high for _, high in ranges)
    if least >= 0 and 1 < greatest <= 255:
        notes.append("The images hold integers from 0 to 255, so they were divided by 255.")
        return 255
    if raw.dtype.name == "uint16" and greatest > 255:
        notes.append("The images are 16-bit, so they were divided by 65,535.")
        return 65535
    return 1


def _in_units(block: NDArray[Any], white: int) -> NDArray[Any]:
    if white == 255:
        return block.astype(np.uint8, copy=False)
    with np.errstate(all="ignore"):  # what overflows float32 is refused afterwards, with its row
        values = block.astype("<f4", copy=False)
    return values if white == 1 else values / np.float32(white)
