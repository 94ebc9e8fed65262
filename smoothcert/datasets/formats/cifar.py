"""CIFAR's batches, whose rows are the red, green and blue planes of a 32×32 image."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothcert.datasets.entry import Entry, damaged
from smoothcert.datasets.raw import NamedArrays, held
from smoothcert.limits import Limits

_SHAPE = (3, 32, 32)
_PIXELS = 3072
_CLASSES_BY_LABEL_BYTES = {1: (10,), 2: (20, 100)}


def label_bytes(head: bytes, size: int | None) -> int:
    """How many label bytes start each record, if this is a binary batch, which has no signature; else 0."""
    for count, classes in _CLASSES_BY_LABEL_BYTES.items():
        record = count + _PIXELS
        if (
            size
            and size % record == 0
            and all(max(head[at::record], default=most) < most for at, most in enumerate(classes))
        ):
            return count
    return 0


def read_binary_batch(entry: Entry, limits: Limits) -> NamedArrays:
    data = entry.read(limits)
    if not (count := label_bytes(data, len(data))):
        raise damaged(entry.title, "it starts as a CIFAR batch, but a later label is out of range")
    records = np.frombuffer(data, np.uint8).reshape(-1, count + _PIXELS)
    labels = {"labels": records[:, 0]} if count == 1 else {"coarse_labels": records[:, 0], "fine_labels": records[:, 1]}
    return held(as_images({"data": records[:, count:], **labels}))


def as_images(arrays: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """A file's arrays, with `data` as images if they are those of a CIFAR batch."""
    data = arrays.get("data")
    if (
        data is None
        or data.dtype != np.uint8
        or data.shape[1:] != (_PIXELS,)
        or not {"labels", "fine_labels"} & set(arrays)
    ):
        return arrays
    return {**arrays, "data": data.reshape(-1, *_SHAPE)}
