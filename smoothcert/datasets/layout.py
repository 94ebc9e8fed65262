"""Which axis is which, and in what units: users' arrays as rows of one form.

In that form images are (height, width, channels), as bytes where they are 8-bit, and all else is float32.
A volume, which has four axes, keeps their order.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothcert.datasets.options import DataOptions
from smoothcert.datasets.raw import RawArray, in_memory
from smoothcert.errors import InputError

_USUAL_CHANNELS = (1, 3)
_WIDEST_STRIP = 4

BYTES_NOTE = "The images hold integers from 0 to 255, so they were divided by 255."
SIXTEEN_BIT_NOTE = "The images are 16-bit, so they were divided by 65,535."


@dataclass(frozen=True)
class ArrangedRows:
    count: int
    shape: tuple[int, ...]
    """Channels first, as jobs see an input."""
    dtype: np.dtype[Any]
    blocks: Iterator[NDArray[Any]]
    convert: Callable[[NDArray[Any]], NDArray[Any]]
    """From a block of rows as they were given to the same in our form."""
    notes: tuple[str, ...]
    given_shape: tuple[int, ...]
    channels_last: bool
    single: bool
    divided_by: float


def arrange(raw: RawArray, labels: NDArray[Any] | None, options: DataOptions, *, batched: bool = False) -> ArrangedRows:
    """`batched` says that the first axis is known to count the inputs."""
    if raw.dtype.kind not in "biuf":
        raise InputError(f"The inputs are of type {raw.dtype}. They must be real numbers, all of one shape.")
    if 0 in raw.shape:
        raise InputError(f"There are no inputs: the array has shape {raw.shape}.")
    notes: list[str] = []
    shape_of_rows = options.shape is not None and math.prod(options.shape) == math.prod(raw.shape[1:])
    if one := not (batched or shape_of_rows) and _is_one_input(raw.shape, labels):
        notes.append(f"The array of shape {raw.shape} was read as a single input.")
        raw = in_memory(raw.whole()[None])
    given = _given_shape(raw.shape[1:], options)
    row = _row_shape(given, options)
    first = len(row) == 3 and _channels_first(row, options, notes)
    moved = len(row) == 3 and not first
    in_own_units = len(row) in (1, 4) or (len(row) == 2 and is_strip(row))
    divisor = options.divide_by or (1 if in_own_units else _white_level(raw, notes))
    as_bytes = divisor == 255 and (raw.dtype == np.uint8 or options.divide_by is None)
    if len(row) == 2:
        row = (*row, 1)
    shape = (row[2], row[0], row[1]) if len(row) == 3 and not first else row

    def convert(block: NDArray[Any]) -> NDArray[Any]:
        rows = block.reshape(-1, *row)
        rows = rows.astype(np.uint8, copy=False) if as_bytes else _divided(rows, divisor)
        return channels_last(rows) if first else np.ascontiguousarray(rows)

    single = one and labels is None and len(given) == 3 and options.shape is None
    dtype = np.dtype("u1" if as_bytes else "<f4")
    blocks = map(convert, raw.blocks())
    return ArrangedRows(raw.shape[0], shape, dtype, blocks, convert, tuple(notes), given, moved, single, float(divisor))


def is_strip(sides: tuple[int, ...]) -> bool:
    """Whether a height and width are those of a few channels over time, and too narrow for a picture.

    >>> is_strip((3, 100)), is_strip((100, 3)), is_strip((4, 4)), is_strip((12, 100))
    (True, True, False, False)
    """
    return min(sides) <= _WIDEST_STRIP and max(sides) >= 2 * min(sides)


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


def _given_shape(row: tuple[int, ...], options: DataOptions) -> tuple[int, ...]:
    """One input's shape in the array, or as the option `shape` states it."""
    if options.shape is None:
        return row or (1,)
    if math.prod(options.shape) != math.prod(row):
        raise InputError(
            f"shape {options.shape} holds {math.prod(options.shape):,} values, but each input has {math.prod(row):,}.",
            field="shape",
        )
    sides, stated = ([size for size in each if size > 1] for each in (row, options.shape))
    if len(sides) <= 1 or len(options.shape) == 1 or sides == stated:
        return tuple(options.shape)
    if sorted(sides) != sorted(stated):
        raise InputError(f"shape is for flat rows, but these inputs are already images of {row}.", field="shape")
    return row


def _row_shape(given: tuple[int, ...], options: DataOptions) -> tuple[int, ...]:
    """Without the axes that say nothing. (1, 3, H, W) is an image, and (1, D, H, W) a volume."""
    row = given
    while len(row) > 4 and row[0] == 1:
        row = row[1:]
    if len(row) == 4 and row[0] == 1 and (options.layout or row[1] in _USUAL_CHANNELS or row[3] in _USUAL_CHANNELS):
        row = row[1:]
    if len(row) > 4:
        raise InputError(
            f"Each input has shape {given}. Give (N, features), (N, H, W), (N, C, H, W), (N, H, W, C) or "
            "(N, C, D, H, W)."
        )
    return (math.prod(row),) if len(row) == 2 and 1 in row else row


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
    """The value that stands for 1 in these images. Floats are never rescaled unasked."""
    if raw.dtype == np.uint8:
        return 255
    if raw.dtype.kind not in "iu":
        return 1
    ranges = [(int(block.min()), int(block.max())) for block in raw.blocks()]
    least, greatest = min(low for low, _ in ranges), max(high for _, high in ranges)
    if least >= 0 and 1 < greatest <= 255:
        notes.append(BYTES_NOTE)
        return 255
    if raw.dtype.name == "uint16" and greatest > 255:
        notes.append(SIXTEEN_BIT_NOTE)
        return 65535
    return 1


def _divided(block: NDArray[Any], divisor: float) -> NDArray[Any]:
    with np.errstate(all="ignore"):  # what overflows float32 is refused afterwards, with its row
        values = block.astype("<f4", copy=False)
        return values if divisor == 1 else values / np.float32(divisor)
