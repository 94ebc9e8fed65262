"""Samples in the one form that jobs read."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothcert.datasets.classes import match_classes
from smoothcert.datasets.formats.image import Interpolation, fit
from smoothcert.datasets.info import DatasetInfo
from smoothcert.datasets.layout import as_inputs
from smoothcert.errors import InputError

ReadRows = Callable[[NDArray[np.int64]], Iterable[NDArray[Any]]]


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
        rows = self.read_rows(wanted)
        return (
            as_inputs(rows) if isinstance(rows, np.ndarray) else np.concatenate([as_inputs(row[None]) for row in rows])
        )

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
        info = self.info
        if info.format != "images":
            return self
        present = info.shape[0] if info.shape else 3 if info.storage == "colour_files" else 1
        wanted = channels if channels is not None and channels in (1, 3) else present
        if info.shape == (wanted, *size):
            return self
        notes = [f"The images were made {'grey' if wanted == 1 else 'three-channel'} for the model."] * (
            wanted != present
        )
        edge = None if info.shape == (present, *size) else shortest_edge
        if info.shape != (present, *size):
            how = "scaled" if edge is None else f"scaled to a shorter side of {edge} and cropped at the centre"
            notes.append(
                f"The images were {how} to {size[0]}×{size[1]} ({interpolation}). Radii are distances at that size."
            )

        def read(indices: NDArray[np.int64]) -> Iterator[NDArray[Any]]:
            return (fit(pixels, size, edge, interpolation, wanted) for pixels in self.read_rows(indices))

        span = min(0.0, info.value_range[0]), max(1.0, info.value_range[1])
        info = replace(info, shape=(wanted, *size), value_range=span, notes=(*info.notes, *notes))
        return Dataset(info, self.labels, read)

    def for_classes(self, outputs: int, names: Sequence[str] | None = None) -> "Dataset":
        """With each label as the position of its class among a model's `outputs`, which may have `names`.

        Labels that the model cannot give are refused. How names were matched is added to `info.notes`.
        """
        if self.labels is None:
            return self
        if (matched := match_classes(self.info, self.labels, outputs, names)) is not None:
            labels, order, note = matched
            info = replace(self.info, classes=outputs, class_names=order, numbered=True, notes=(*self.info.notes, note))
            return replace(self, info=info, labels=labels)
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
