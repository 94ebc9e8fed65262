"""Pickles of plain data and NumPy arrays, such as CIFAR's Python batches.

The pickle module is not used. Its opcodes are followed here as a description of data: nothing that a file names
is imported or called, and arrays are built from their bytes.
"""

import pickletools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothcert.datasets.entry import Entry, parsing
from smoothcert.datasets.formats.cifar import as_images
from smoothcert.datasets.formats.objects import arrays_in
from smoothcert.datasets.raw import NamedArrays, held
from smoothcert.errors import InputError
from smoothcert.limits import Limits

_LITERALS = {
    *("BININT", "BININT1", "BININT2", "LONG1", "INT", "BINFLOAT", "BYTEARRAY8"),
    *("BINSTRING", "SHORT_BINSTRING", "BINBYTES", "SHORT_BINBYTES", "BINBYTES8"),
    *("BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8"),
}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_NUMPY = re.compile(r"numpy(\._?core\.(multiarray|numeric))? (ndarray|dtype|_reconstruct|_frombuffer|scalar)")


@dataclass(frozen=True)
class _Name:
    name: str


@dataclass
class _Dtype:
    code: str
    byte_order: str = "="


@dataclass
class _Array:
    """Pickle makes an array empty, may refer to it, and fills it afterwards."""

    values: NDArray[Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def itemsize(self) -> int:
        return self.values.itemsize

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return self.values


def read_pickle(entry: Entry, limits: Limits) -> NamedArrays:
    data = entry.read(limits)
    with parsing(entry.title):
        loaded = _Machine(limits).follow(pickletools.genops(data))
        return held(as_images(arrays_in(loaded, limits)))


class _Machine:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._copied = 0
        self._stack: list[Any] = []
        self._below_marks: list[list[Any]] = []
        self._memo: dict[int, Any] = {}

    def follow(self, opcodes: Iterator[tuple[pickletools.OpcodeInfo, Any, int | None]]) -> Any:
        for opcode, argument, _ in opcodes:
            self._step(opcode.name, argument)
        return self._stack.pop()

    def _step(self, opcode: str, argument: Any) -> None:
        stack = self._stack
        match opcode:
            case _ if opcode in _LITERALS:
                stack.append(argument)
            case _ if opcode in _CONSTANTS:
                stack.append(_CONSTANTS[opcode])
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                self._memo[len(self._memo) if argument is None else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(self._memo[argument])
            case "EMPTY_LIST" | "EMPTY_DICT":
                stack.append([] if opcode == "EMPTY_LIST" else {})
            case "MARK":
                self._below_marks.append(stack)
                self._stack = []
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                items = self._take(None if opcode == "TUPLE" else int(opcode[-1]))
                self._stack.append(tuple(items))
            case "APPEND" | "APPENDS":
                items = self._take(1 if opcode == "APPEND" else None)
                list.extend(self._stack[-1], items)
            case "SETITEM" | "SETITEMS":
                items = self._take(2 if opcode == "SETITEM" else None)
                pairs = zip(items[::2], items[1::2], strict=True)
                dict.update(self._stack[-1], (pair for pair in pairs if isinstance(pair[0], str | bytes | int)))
            case "GLOBAL" | "STACK_GLOBAL":
                stack.append(_known(argument or " ".join(self._take(2))))
            case "REDUCE":
                stack.append(self._make(*self._take(2)))
            case "BUILD":
                state = stack.pop()
                self._fill(stack[-1], state)
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                raise _refusal(f"the opcode {opcode}")

    def _take(self, count: int | None) -> list[Any]:
        """The top of the stack: `count` items, or all since the last mark."""
        if count is None:
            items, self._stack = self._stack, self._below_marks.pop()
            return items
        return [self._stack.pop() for _ in range(count)][::-1]

    def _make(self, maker: Any, arguments: Any) -> Any:
        match maker, arguments:
            case _Name("_reconstruct"), _:
                return _Array(np.empty(0))
            case _Name("dtype"), (str(code), *_) if re.fullmatch(r"[biufUS][1-9][0-9]{0,3}", code):
                return _Dtype(code)
            case _Name("_frombuffer"), (data, _Dtype() as dtype, tuple(shape), "C" | "F" as order):
                return _Array(self._values(data, dtype).reshape(shape, order=order))
            case _Name("scalar"), (_Dtype() as dtype, data):
                return self._values(data, dtype).item()
            case _Name("encode"), (str(text), "latin1"):
                return self._bytes(text)
        raise _refusal("an array of Python objects, or another value that is not plain data")

    def _fill(self, target: Any, state: Any) -> None:
        match target, state:
            case _Dtype(), (_, "<" | ">" | "|" | "=" as byte_order, *_):
                target.byte_order = byte_order
            case _Array(), (_, tuple(shape), _Dtype() as dtype, int(column_order), data):
                target.values = self._values(data, dtype).reshape(shape, order="F" if column_order else "C")
            case _:
                raise _refusal("an object that is not plain data")

    def _values(self, data: Any, dtype: _Dtype) -> NDArray[Any]:
        return np.frombuffer(self._bytes(data) if isinstance(data, str) else data, dtype.byte_order + dtype.code)

    def _bytes(self, text: str) -> bytes:
        """Python 2's byte strings reach us as text."""
        self._copied += len(text)
        self._limits.enforce("tensor_bytes", self._copied, "The size in bytes of the file's arrays")
        return text.encode("latin-1")


def _known(name: str) -> _Name:
    if name != "_codecs encode" and not _NUMPY.fullmatch(name):
        raise _refusal(repr(name[:100].replace(" ", ".")))
    return _Name(name.partition(" ")[2])


def _refusal(what: str) -> InputError:
    return InputError(
        f"The pickle holds {what}. Only plain arrays are read from pickles, since anything else could run code. "
        "Save the samples with np.savez('data.npz', x=x, y=y)."
    )
