"""IDX, the format of MNIST and its relatives: two zero bytes, a type, the number of axes, their sizes, the data."""

import math
import struct
from typing import Any

import numpy as np

from smoothcert.datasets.entry import Entry, damaged
from smoothcert.datasets.raw import NamedArrays, streamed
from smoothcert.limits import Limits

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_MOST_AXES = 4


def declared_size(head: bytes) -> int | None:
    """How long the file says that it is; None if it is not IDX."""
    if (header := _header(head)) is None:
        return None
    shape, dtype = header
    return 4 + 4 * len(shape) + math.prod(shape) * dtype.itemsize


def read_idx(entry: Entry, limits: Limits) -> NamedArrays:
    with entry.open() as file:
        header = _header(file.read(4 + 4 * _MOST_AXES))
    if header is None:
        raise damaged(entry.title, "no IDX header")
    shape, dtype = header
    name = "labels" if len(shape) == 1 else "" if len(shape) == 2 else "images"
    return {name: lambda: streamed(entry, 4 + 4 * len(shape), shape, dtype, limits)}


def _header(head: bytes) -> tuple[tuple[int, ...], np.dtype[Any]] | None:
    if len(head) < 4 or head[:2] != b"\0\0" or head[2] not in _TYPES:
        return None
    if not 1 <= head[3] <= _MOST_AXES or len(head) < 4 + 4 * head[3]:
        return None
    return struct.unpack_from(f">{head[3]}I", head, 4), np.dtype(_TYPES[head[2]])
