"""A pickle read as data: nothing that it names is imported or called.

Lists, dictionaries and scalars come back as themselves. Every other object comes back as a `Call`, which only
says what the pickle asked for. So a checkpoint loads whatever settings were saved beside its weights.
"""

import pickletools
import warnings
from dataclasses import dataclass, field
from typing import IO, Any


@dataclass(frozen=True, eq=False, repr=False)
class Name:
    """A class or function that the pickle names."""

    path: str


@dataclass(eq=False, repr=False)
class Call:
    """An object that the pickle would build by calling `path`, then fill with `items` and `state`."""

    path: str
    arguments: Any
    items: dict[Any, Any] = field(default_factory=dict)
    state: Any = None


_LONGEST_NAME = 200
"""One long text that a pickle refers to again and again is not copied each time."""
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"),
    *("STRING", "BINSTRING", "SHORT_BINSTRING", "UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8"),
    *("BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8"),
}


def read_pickle(file: IO[bytes], references: list[Call] | None = None) -> Any:
    """The next pickle in the file. Tuples and sets come back as lists. Persistent ids are added to `references`."""
    machine = _Machine([] if references is None else references)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # About a damaged name's backslash.
        for opcode, argument, _ in pickletools.genops(file):
            machine.step(opcode.name, argument)
    return machine.stack.pop()


class _Machine:
    def __init__(self, references: list[Call]) -> None:
        self.references = references
        self.stack: list[Any] = []
        self.marked: list[list[Any]] = []
        self.memo: dict[int, Any] = {}

    def step(self, opcode: str, argument: Any) -> None:
        match opcode:
            case "BINPUT" | "LONG_BINPUT" | "PUT":
                self.memo[argument] = self.stack[-1]
            case "MEMOIZE":
                self.memo[len(self.memo)] = self.stack[-1]
            case "MARK":
                self.marked.append(self.stack)
                self.stack = []
            case "APPEND" | "APPENDS" | "ADDITEMS":
                values = self._take(1 if opcode == "APPEND" else None)
                if isinstance(self.stack[-1], list):
                    self.stack[-1].extend(values)
            case "SETITEM" | "SETITEMS":
                values = self._take(2 if opcode == "SETITEM" else None)
                target = self.stack[-1]
                (target.items if isinstance(target, Call) else target).update(_pairs(values))
            case "BUILD":
                state = self.stack.pop()
                if isinstance(self.stack[-1], Call):
                    self.stack[-1].state = state
            case "POP" | "POP_MARK":
                self._take(1 if opcode == "POP" and self.stack else None)
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                value = self._value(opcode, argument)
                self.stack.append(value)

    def _value(self, opcode: str, argument: Any) -> Any:
        if opcode in _LITERALS:
            return argument
        if opcode in _CONSTANTS:
            return _CONSTANTS[opcode]
        match opcode:
            case "BINGET" | "LONG_BINGET" | "GET":
                return self.memo[argument]
            case "EMPTY_TUPLE" | "EMPTY_LIST" | "EMPTY_SET":
                return []
            case "TUPLE" | "LIST" | "FROZENSET":
                return self._take(None)
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                return self._take(int(opcode[-1]))
            case "EMPTY_DICT":
                return {}
            case "DICT":
                return _pairs(self._take(None))
            case "GLOBAL":
                return Name(argument.replace(" ", "."))
            case "STACK_GLOBAL":
                return Name(".".join(part[:_LONGEST_NAME] for part in self._take(2)))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                callee, arguments, *_ = self._take(3 if opcode == "NEWOBJ_EX" else 2)
                return Call(callee.path if isinstance(callee, Name | Call) else "", arguments)
            case "BINPERSID":
                self.references.append(Call("", self.stack.pop()))
                return self.references[-1]
        raise ValueError(f"its pickle has the instruction {opcode}, which is not read")

    def _take(self, count: int | None) -> list[Any]:
        """The top `count` values, or all since the last mark."""
        if count is None:
            values, self.stack = self.stack, self.marked.pop()
            return values
        return [self.stack.pop() for _ in range(count)][::-1]


def _pairs(values: list[Any]) -> dict[Any, Any]:
    """Keys that are not text or bytes are dropped, and so never hashed."""
    keys = map(_text, values[::2])
    return {key: value for key, value in zip(keys, values[1::2], strict=True) if key is not None}


def _text(key: Any) -> str | None:
    match key:
        case str(text) | Call("_codecs.encode", [str(text), "latin1"]):  # The second is how protocol 2 writes bytes.
            return text
        case bytes():
            return key[:_LONGEST_NAME].decode("latin-1")
    return None
