"""The arrays in a loaded Python object: a dictionary, a tuple, or a list of inputs or of (input, label) pairs."""

from typing import Any

from numpy.typing import NDArray

from smoothcert.datasets.arrays import to_numpy
from smoothcert.datasets.raw import declared_bytes
from smoothcert.errors import InputError
from smoothcert.limits import Limits

_DEEPEST = 3
_MOST_VALUES = 10_000


def arrays_in(root: object, limits: Limits) -> dict[str, NDArray[Any]]:
    """Each array by its path of keys. Items of a tuple are named as np.savez names them: arr_0, arr_1."""
    arrays: dict[str, NDArray[Any]] = {}
    pending: list[tuple[tuple[str, ...], Any]] = [((), root)]
    total = 0
    for path, value in pending:
        if len(pending) > _MOST_VALUES:
            raise InputError(f"The file holds over {_MOST_VALUES:,} separate values. Stack the inputs in one array.")
        children = _children(value)
        if children is not None and len(path) < _DEEPEST:
            pending += [((*path, key), child) for key, child in children.items()]
        elif children is None and (size := _size(value, limits)):
            # One stored value can be listed any number of times, so it is the sum that has to fit.
            total += size
            limits.enforce("tensor_bytes", total, "The size in bytes of the file's arrays")
            arrays["/".join(path)] = to_numpy(value, f"values of {'/'.join(path) or 'the file'}")
    return arrays


def _children(value: Any) -> dict[str, Any] | None:
    if isinstance(value, dict):
        return {_text(key): child for key, child in value.items() if isinstance(key, str | bytes | int)}
    if not isinstance(value, list | tuple) or not value:
        return None
    if all(isinstance(item, list | tuple) and len(item) == 2 and _is_array(item[0]) for item in value):
        return {"x": [item[0] for item in value], "y": [item[1] for item in value]}
    if len(value) == 2 and _is_array(value[0]) and getattr(value[1], "shape", None) != value[0].shape:
        return {"arr_0": value[0], "arr_1": value[1]}
    return None


def _size(value: Any, limits: Limits) -> int:
    """The bytes that a value takes as an array; 0 if it is no array."""
    if _is_array(value):
        return declared_bytes("an array", tuple(value.shape), value.itemsize, limits)
    if not isinstance(value, list | tuple) or not value:
        return 0
    if all(_is_array(item) for item in value):
        return sum(_size(item, limits) for item in value)
    if all(isinstance(item, int | float) for item in value):
        return 8 * len(value)
    if all(isinstance(item, str) for item in value) or all(isinstance(item, bytes) for item in value):
        return 4 * len(value) * max(map(len, value))
    return 0


def _is_array(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "itemsize") and not isinstance(value, type)


def _text(key: str | bytes | int) -> str:
    return key.decode(errors="replace") if isinstance(key, bytes) else str(key)
