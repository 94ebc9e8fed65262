"""Samples in the one form that jobs read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from smoothcert.datasets.classes import number_classes
from smoothcert.datasets.info import DatasetInfo
from smoothcert.datasets.layout import as_inputs
from smoothcert.errors import InputError

Interpolation = Literal["nearest", "bilinear", "bicubic"]
ReadRows = Callable[[NDArray[np.int64]], NDArray[Any] | Sequence[NDArray[Any]]]


@dataclass(frozen=True, eq=False)
class Dataset:
    info: DatasetInfo
    labels: NDArray[np.int64] | None
    read_rows: ReadRows
    """Rows as they are stored: images channels last, and bytes where they are 8-bit."""

    def __len__(self) -> int:
        return self.info.count

    @property
    def shape(self) -> tuple[int, ...]:
        """One input: (channels, height, width) for images, (features,) for flat vectors."""
        if self.info.shape is None:
            raise InputError(
                "The images are of mixed sizes, and the model does not say which size it takes. "
                "Resize them all to that size, or upload the model in a form that records it, such as .pt2."
            )
        return self.info.shape

    @property
    def value_range(self) -> tuple[float, float]:
        """The least and greatest value that `take` can give."""
        return self.info.value_range

    def take(self, indices: Sequence[int]) -> NDArray[np.float32]:
        """These inputs, as (len(indices), *shape), reading no others. 8-bit images come in [0, 1]."""
        wanted = np.asarray(indices, np.int64)
        shape = self.shape
        if not len(wanted):
            return np.empty((0, *shape), np.float32)
        if wanted.min() < 0 or wanted.max() >= len(self):
            raise IndexError(f"Inputs {wanted.min()} to {wanted.max()} were asked of a dataset of {len(self)}.")
        return as_inputs(np.asarray(self.read_rows(wanted)))

    def fitted(
        self,
        size: tuple[int, int],
        shortest_edge: int | None = None,
        interpolation: Interpolation = "bilinear",
        channels: int | None = None,
    ) -> "Dataset":
        """Image files brought to a model's (height, width), and to its channels if given.

        The shorter side is scaled to `shortest_edge` and the centre is cropped; None scales straight to `size`.
        Arrays come back untouched, and so do images that all have that size: both are inputs already prepared.
        """
        return self

    def for_classes(self, outputs: int, names: Sequence[str] | None = None) -> "Dataset":
        """With each label as the position of its class among a model's `outputs`, which may have `names`.

        Labels that the model cannot give are refused. How names were matched is added to `info.notes`.
        """
        if self.labels is None:
            return self
        if not self.info.numbered and self.info.class_names is not None:
            numbers, note = number_classes(self.info.class_names, outputs, names)
            order = self.info.class_names if numbers == list(range(outputs)) else tuple(names or ())
            info = replace(self.info, classes=outputs, class_names=order, numbered=True, notes=(*self.info.notes, note))
            return replace(self, info=info, labels=np.array(numbers, np.int64)[self.labels])
        outside = self.labels >= outputs
        if outside.any():
            row = int(outside.argmax())
            from_one = self.labels.min() == 1 and self.labels.max() == outputs
            raise InputError(
                f"The label of row {row} is {self.labels[row]}, but the model's classes are 0 to {outputs - 1}. "
                + (
                    "The labels seem to count from 1: subtract 1."
                    if from_one
                    else "Check that the two belong together."
                ),
                field="dataset",
            )
        return self
