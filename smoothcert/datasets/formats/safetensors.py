"""safetensors, as NumPy arrays."""

from functools import partial
from typing import Any

import numpy as np
from safetensors import deserialize

from smoothcert.datasets.entry import Entry, parsing
from smoothcert.datasets.raw import NamedArrays, RawArray, declared_bytes, in_memory
from smoothcert.errors import InputError
from smoothcert.limits import Limits

_TYPES = {
    "BOOL": "?",
    "BF16": "<u2",
    **{f"{kind.upper()}{8 * size}": f"<{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
}


def read_safetensors(entry: Entry, limits: Limits) -> NamedArrays:
    data = entry.read(limits)
    with parsing(entry.title):
        tensors = dict(deserialize(data))  # type: ignore[no-untyped-call]
    return {name: partial(_array, repr(name), tensors[name], limits) for name in sorted(tensors)}


def _array(title: str, tensor: dict[str, Any], limits: Limits) -> RawArray:
    if tensor["dtype"] not in _TYPES:
        raise InputError(f"The tensor {title} is of type {tensor['dtype']}. Save it as uint8 or float32.")
    values = np.frombuffer(tensor["data"], _TYPES[tensor["dtype"]])
    if tensor["dtype"] == "BF16":  # the upper half of a float32
        values = (values.astype(np.uint32) << 16).view(np.float32)
    declared_bytes(title, tuple(tensor["shape"]), values.itemsize, limits)
    return in_memory(values.reshape(tensor["shape"]))
