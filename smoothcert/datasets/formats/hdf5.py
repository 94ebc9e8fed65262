"""The arrays of an HDF5 file, which MATLAB 7.3 writes too, through h5py. Nothing outside the file is ever opened."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothcert.datasets.entry import Entry, parsing
from smoothcert.datasets.formats.mat import from_matlab
from smoothcert.datasets.raw import NamedArrays, RawArray, declared_bytes, in_memory, rows_per_block
from smoothcert.errors import InputError, needing_extra
from smoothcert.limits import Limits

_MOST_OBJECTS = 10_000
_BLOCKS_AT_ONCE = 64
_TEXTS_AT_ONCE = 256


def read_hdf5(entry: Entry, limits: Limits) -> NamedArrays:
    with needing_extra("Reading HDF5 or MATLAB 7.3", "hdf5"):
        import h5py

    open_file = partial(h5py.File, entry.for_library(limits), "r", locking=False)
    with entry.open() as file:
        matlab = file.read(6) == b"MATLAB"
    with parsing(entry.title), open_file() as file:
        arrays = _arrays(h5py, file, entry.title)
        if matlab:
            return from_matlab(_variables(arrays, entry.title, limits))
    return {name: partial(_array, open_file, name, entry.title, limits) for name in arrays}


def _arrays(h5py: Any, file: Any, title: str) -> dict[str, Any]:
    """By their paths. A soft link is only another name for one of them."""
    links: dict[str, Any] = {}

    def note(name: str, link: Any) -> bool | None:
        links[name] = link
        return len(links) > _MOST_OBJECTS or None

    if file.visititems_links(note):
        raise InputError(f"There are over {_MOST_OBJECTS:,} separate values in {title}. Stack the inputs in one array.")
    objects = {name: file[name] for name, link in links.items() if isinstance(link, h5py.HardLink)}
    arrays = {name: each for name, each in objects.items() if isinstance(each, h5py.Dataset)}
    outside = [name for name, link in links.items() if isinstance(link, h5py.ExternalLink)]
    if outside := outside or [name for name, array in arrays.items() if array.external or array.is_virtual]:
        raise InputError(
            f"In {title}, {outside[0]!r} points to another file, which is never opened. Copy its values into one file: "
            "new['x'] = old['x'][:], with h5py."
        )
    if any("pandas_type" in each.attrs for each in objects.values()):
        raise InputError(f"Cannot read {title}: it is pandas' own layout. Save the DataFrame with to_parquet.")
    return {name: array for name, array in arrays.items() if array.shape}


def _array(open_file: Callable[[], Any], name: str, title: str, limits: Limits) -> RawArray:
    with parsing(title), open_file() as file:
        array = file[name]
        shape, dtype, chunk = array.shape, array.dtype, array.chunks or (1,)
        declared_bytes(repr(name), shape, dtype.itemsize, limits, "unpacked_bytes")
        declared_bytes(f"a chunk of {name!r}", chunk, dtype.itemsize, limits)
        if dtype.kind == "O":
            return in_memory(_texts(array, name, limits))
    # Whole chunks, so that none is unpacked twice.
    step = math.ceil(_BLOCKS_AT_ONCE * rows_per_block(shape, dtype) / chunk[0]) * chunk[0]
    declared_bytes(f"a block of {name!r}", (min(step, shape[0]), *shape[1:]), dtype.itemsize, limits)

    def blocks() -> Iterator[NDArray[Any]]:
        with parsing(title):
            file = open_file()
        with file:
            for at in range(0, shape[0], step):
                with parsing(title):
                    block = file[name][at : at + step]
                yield from in_memory(block).blocks()

    return RawArray(shape, dtype, blocks)


def _texts(array: Any, name: str, limits: Limits) -> NDArray[Any]:
    """Strings of any length, whose size no header gives."""
    if array.ndim > 1 or (array.dtype.metadata or {}).get("vlen") not in (str, bytes):
        raise InputError(f"{name!r} holds rows of different lengths, or references. Give one array of numbers.")
    texts: list[str] = []
    longest = 1
    for at in range(0, len(array), _TEXTS_AT_ONCE):
        declared_bytes(repr(name), array.shape, 8 * longest, limits)
        texts += array.asstr("utf-8", "replace")[at : at + _TEXTS_AT_ONCE].tolist()
        longest = max(longest, *map(len, texts[at:]))
    declared_bytes(repr(name), array.shape, 4 * longest, limits)
    return np.array(texts, f"U{longest}")


def _variables(arrays: dict[str, Any], title: str, limits: Limits) -> dict[str, NDArray[Any]]:
    """MATLAB's numeric variables, whose axes it stores in reverse. Text and empty arrays are stored as numbers too."""
    numeric = {
        name: array
        for name, array in arrays.items()
        if not name.startswith("#")
        and array.dtype.kind in "biuf"
        and array.attrs.get("MATLAB_class") not in (b"char", "char")
        and not {"MATLAB_empty", "MATLAB_object_decode", "MATLAB_sparse"} & {*array.attrs, *array.parent.attrs}
    }
    size = sum(declared_bytes(title, array.shape, array.dtype.itemsize, limits) for array in numeric.values())
    limits.enforce("tensor_bytes", size, f"The unpacked size in bytes of {title}")
    logical = {name for name, array in numeric.items() if array.attrs.get("MATLAB_class") in (b"logical", "logical")}
    return {name: array[...].T.astype(bool) if name in logical else array[...].T for name, array in numeric.items()}
