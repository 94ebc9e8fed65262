"""Pickles of plain data and NumPy arrays, such as CIFAR's Python batches.

Nothing that a file names is imported or called: arrays are built here from their bytes.
"""

import io
import re
from typing import Any

import numpy as np

from smoothcert import pickles
from smoothcert.datasets.entry import Entry, parsing
from smoothcert.datasets.formats.cifar import as_images
from smoothcert.datasets.formats.objects import arrays_in
from smoothcert.datasets.raw import NamedArrays, held
from smoothcert.errors import InputError
from smoothcert.limits import Limits
from smoothcert.pickles import Call

_NUMPY_MODULE = re.compile(r"^numpy\.(_?core\.(multiarray|numeric)\.)?")
_PLAIN_TYPE = re.compile(r"[biufUS][1-9][0-9]{0,3}")


def read_pickle(entry: Entry, limits: Limits) -> NamedArrays:
    data = io.BytesIO(entry.read(limits))
    with parsing(entry.title):
        return held(as_images(arrays_in(_Builder(limits).build(pickles.read_pickle(data)), limits)))


class _Builder:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._copied = 0

    def build(self, root: Any) -> Any:
        """Replace each call with its value, in place. Lists and dictionaries may be shared, or hold themselves."""
        top = [root]
        pending: list[Any] = [top]
        seen = {id(top)}
        for container in pending:
            for key, value in container.items() if isinstance(container, dict) else enumerate(container):
                if isinstance(value, Call):
                    container[key] = value = self._value(value)
                if isinstance(value, list | dict) and id(value) not in seen:
                    seen.add(id(value))
                    pending.append(value)
        return top[0]

    def _value(self, call: Call) -> Any:
        match _NUMPY_MODULE.sub("numpy.", call.path), call.arguments, call.state:
            case "numpy._reconstruct", _, [_, list(shape), dtype, column_order, data]:
                return np.frombuffer(self._bytes(data), dtype=_dtype(dtype)).reshape(
                    shape, order="F" if column_order else "C"
                )
            case "numpy._frombuffer", [data, dtype, list(shape), "C" | "F" as order], _:
                return np.frombuffer(self._bytes(data), _dtype(dtype)).reshape(shape, order=order)
            case "numpy.scalar", [dtype, data], _:
                return np.frombuffer(self._bytes(data), _dtype(dtype)).item()
            case "_codecs.encode", _, _:
                return self._bytes(call)
            case "collections.OrderedDict", [], _:
                return call.items
        raise _refusal(repr(call.path[:100]))

    def _bytes(self, data: Any) -> bytes | bytearray:
        """Python 2's byte strings reach us as text, and protocol 2 writes Python 3's as text to encode."""
        match data:
            case bytes() | bytearray():
                return data
            case str(text) | Call("_codecs.encode", [str(text), "latin1"]):
                self._copied += len(text)
                self._limits.enforce("tensor_bytes", self._copied, "The size in bytes of the file's arrays")
                return text.encode("latin-1")
        raise _refusal("an array of Python objects")


def _dtype(call: Any) -> np.dtype[Any]:
    match call:
        case Call("numpy.dtype", [str(code), *_], _, [_, "<" | ">" | "|" | "=" as order, *_]) if _PLAIN_TYPE.fullmatch(
            code
        ):
            return np.dtype(f"{order}{code}")
    raise _refusal("an array that is not of plain numbers or names")


def _refusal(what: str) -> InputError:
    return InputError(
        f"The pickle holds {what}. Only plain arrays are read from pickles, since anything else could run code. "
        "Save the samples with np.savez('data.npz', x=x, y=y)."
    )
