"""The numeric arrays of a MATLAB file (versions 5 to 7), such as SVHN's.

SciPy's reader unpacks a variable before its size can be checked, so this one reads the format itself.
"""

import io
import struct
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothcert.datasets.entry import Entry, damaged
from smoothcert.datasets.formats.cifar import as_images
from smoothcert.datasets.raw import NamedArrays, declared_bytes, held
from smoothcert.limits import Limits

_HEADER_BYTES = 128
_MATRIX, _COMPRESSED = 14, 15
_ELEMENT_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
_ARRAY_CLASSES = {6: "f8", 7: "f4", 8: "i1", 9: "u1", 10: "i2", 11: "u2", 12: "i4", 13: "u4", 14: "i8", 15: "u8"}
_COMPLEX, _LOGICAL = 0x800, 0x200


def read_mat(entry: Entry, limits: Limits) -> NamedArrays:
    data = memoryview(entry.read(limits))
    order = "<" if bytes(data[_HEADER_BYTES - 2 : _HEADER_BYTES]) == b"IM" else ">"
    rest, arrays, total = data[_HEADER_BYTES:], {}, 0
    try:
        while rest:
            kind, body, rest = _element(rest, order)
            if kind == _COMPRESSED:
                kind, size = struct.unpack(
                    order + "II", zlib.decompressobj().decompress(body[: io.DEFAULT_BUFFER_SIZE], 8)
                )
                total += size
                limits.enforce("tensor_bytes", total, f"The unpacked size in bytes of {entry.title}")
                body = _inflated(body, 8 + size)[8:]
            if kind == _MATRIX and body:
                arrays.update(_matrix(body, order, entry.title, limits))
    except (struct.error, zlib.error) as error:
        raise damaged(entry.title, error) from error
    return from_matlab(arrays)


def from_matlab(variables: dict[str, NDArray[Any]]) -> NamedArrays:
    """With the images of CIFAR's and SVHN's files brought to rows."""
    return held(_from_svhn(as_images(variables)))


def _element(data: memoryview, order: str) -> tuple[int, memoryview, memoryview]:
    """The type and the bytes of the first element, and what follows it."""
    kind, size = struct.unpack_from(order + "II", data)
    if kind >> 16:  # up to four bytes fit in the tag itself
        return kind & 0xFFFF, data[4:8][: kind >> 16], data[8:]
    if len(data) < 8 + size:
        raise struct.error("a variable passes the end")
    return kind, data[8 : 8 + size], data[8 + size + (0 if kind == _COMPRESSED else -size % 8) :]


def _inflated(packed: memoryview, size: int) -> memoryview:
    inflater = zlib.decompressobj()
    data = inflater.decompress(packed, size + 8)
    if len(data) < size or not inflater.eof:
        raise zlib.error("a variable is not as long as it says")
    return memoryview(data)[:size]


def _matrix(body: memoryview, order: str, title: str, limits: Limits) -> dict[str, NDArray[Any]]:
    _, flag_bytes, body = _element(body, order)
    (flags,) = struct.unpack_from(order + "I", flag_bytes)
    if flags & 0xFF not in _ARRAY_CLASSES or flags & _COMPLEX:
        return {}
    _, sizes, body = _element(body, order)
    _, name, body = _element(body, order)
    kind, values, _ = _element(body, order)
    shape = struct.unpack(f"{order}{len(sizes) // 4}i", sizes)
    dtype = np.dtype("?" if flags & _LOGICAL else _ARRAY_CLASSES[flags & 0xFF])
    count = declared_bytes(title, shape, dtype.itemsize, limits) // dtype.itemsize
    if kind not in _ELEMENT_TYPES or len(values) != count * int(_ELEMENT_TYPES[kind][1]):
        raise struct.error("a variable's length does not fit its shape")
    # MATLAB stores whole numbers in the narrowest type that holds them, whatever the array's class.
    with np.errstate(all="ignore"):
        array = np.frombuffer(values, order + _ELEMENT_TYPES[kind]).astype(dtype, copy=False).reshape(shape, order="F")
    return {bytes(name).decode(errors="replace"): array}


def _from_svhn(arrays: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """SVHN counts images along the last axis, and labels the digit 0 as 10."""
    images, labels = arrays.get("X"), arrays.get("y")
    if images is None or images.shape[:3] != (32, 32, 3):
        return arrays
    arrays = {**arrays, "X": np.moveaxis(images.reshape(32, 32, 3, -1, order="F"), 3, 0)}
    if labels is not None and ((labels >= 1) & (labels <= 10)).all():
        arrays["y"] = np.where(labels == 10, 0, labels)
    return arrays
