"""NumPy's .npy. An .npz is a zip of these."""

import io

from numpy.lib import format as npy_format

from smoothcert.datasets.entry import Entry, parsing
from smoothcert.datasets.raw import NamedArrays, RawArray, declared_bytes, in_memory, streamed
from smoothcert.errors import InputError
from smoothcert.limits import Limits

_LONGEST_HEADER = 2**14


def read_npy(entry: Entry, limits: Limits) -> NamedArrays:
    return {"": lambda: _array(entry, limits)}


def _array(entry: Entry, limits: Limits) -> RawArray:
    with entry.open() as file:
        head = io.BytesIO(file.read(_LONGEST_HEADER))
    with parsing(entry.title):
        major, _ = npy_format.read_magic(head)
        read_header = npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
        shape, column_order, dtype = read_header(head)
    if dtype.hasobject:
        raise InputError(
            f"Cannot read {entry.title}: it holds pickled Python objects, which could run code. Save plain arrays: "
            "np.savez('data.npz', x=np.stack(x), y=np.array(list(y)))."
        )
    if dtype.kind not in "biufUS" or not dtype.itemsize:
        raise InputError(f"Cannot read {entry.title}: it is of type {dtype}, not plain numbers or names.")
    if not column_order:
        return streamed(entry, head.tell(), shape, dtype, limits)
    declared_bytes(entry.title, shape, dtype.itemsize, limits)
    return in_memory(streamed(entry, head.tell(), shape[::-1], dtype, limits).whole().T)
