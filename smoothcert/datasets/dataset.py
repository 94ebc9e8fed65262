"""Samples in the one form that jobs read."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothcert.datasets.classes import match_classes
from smoothcert.datasets.entry import some
from smoothcert.datasets.info import DatasetFacts
from smoothcert.datasets.labels import beyond_classes
from smoothcert.datasets.layout import as_inputs
from smoothcert.datasets.resizing import resized
from smoothcert.errors import InputError
from smoothcert.resize import Interpolation, Resize

ReadRows = Callable[[NDArray[np.int64]], Iterable[NDArray[Any]]]


@dataclass(frozen=True, eq=False)
class Dataset:
    info: DatasetFacts
    labels: NDArray[np.int64] | None
    read_rows: ReadRows
    """Rows as they are stored: images channels last, and bytes where they are 8-bit."""
    sample: NDArray[np.int64] | None = None
    """Of a source that was read only in part: rows taken at random, which were read beside those that the job needs."""
    all_labels_known: bool = True
    """False if `labels` is true only of the rows that were read."""

    def __len__(self) -> int:
        return self.info.count

    @property
    def shape(self) -> tuple[int, ...]:
        """One input: (channels, height, width) for images, (features,) for flat vectors, four axes for volumes."""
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

    @property
    def checkable(self) -> NDArray[np.int64]:
        """The rows from which a check of the set-up may choose. They are a fair sample, and their labels are known."""
        return np.arange(len(self)) if self.sample is None else self.sample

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
        """`resized`, by torchvision's steps: see `Resize` for the arguments."""
        return self.resized(Resize(size, shortest_edge, interpolation), channels)

    def resized(self, resize: Resize, channels: int | None = None) -> "Dataset":
        """Image files brought to a model's size, and to its channels if given. Arrays come back untouched."""
        info = self.info
        if info.format != "images":
            return self
        present = info.shape[0] if info.shape else 3 if info.storage == "colour_files" else 1
        wanted = channels if channels is not None and channels in (1, 3) else present
        notes = [f"The images were made {'grey' if wanted == 1 else 'three-channel'} for the model."] * (
            wanted != present
        )
        steps = info.resize
        if resize.spares(info.shape and info.shape[1:]):
            if wanted == present:
                return self
            resize = Resize(resize.size)
        elif resize.unavailable:
            raise InputError(
                f"The model takes images of {resize.size[0]}×{resize.size[1]}, and these cannot be brought to that "
                f"size: {resize.unavailable}. Scale and crop them yourself, and give them at that size.",
                field="dataset",
            )
        else:
            steps = str(resize)
            notes.append(f"The images were {steps}. Radii are distances at that size.")

        def read(indices: NDArray[np.int64]) -> Iterator[NDArray[Any]]:
            return (resized(pixels, resize, wanted) for pixels in self.read_rows(indices))

        span = min(0.0, info.value_range[0]), max(1.0, info.value_range[1])
        info = replace(info, shape=(wanted, *resize.size), value_range=span, notes=(*info.notes, *notes), resize=steps)
        return replace(self, info=info, read_rows=read)

    def with_columns(self, names: Sequence[str]) -> "Dataset":
        """With just these features of a table, in this order. The fingerprint stays that of the file."""
        present, names = self.info.columns or (), tuple(names)
        if names == present:
            return self
        places = column_places(present)
        if missing := [name for name in names if name not in places]:
            taken = {places[name] for name in names if name in places}
            unused = [name for place, name in enumerate(present) if place not in taken]
            raise InputError(
                f"The model takes the features {some(missing)}, and the table has no such columns of features. "
                + (f"It has {some(unused)}, which the model does not take. " if unused else "")
                + "Head each column with the model's name for it.",
                field="dataset",
            )
        order = [places[name] for name in names]
        left_out = sorted(set(range(len(present))) - set(order))
        note = "The columns were matched to the model's features by name." + (
            f" It does not take {some(present[place] for place in left_out)}." if left_out else ""
        )
        shape, notes = (len(names),), (*self.info.notes, note)
        info = replace(self.info, columns=names, shape=shape, given_shape=shape, notes=notes)
        return replace(self, info=info, read_rows=lambda rows: np.asarray(self.read_rows(rows)).take(order, axis=1))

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
            label = self.labels[row] + self.info.first_label
            fault = f"The label of row {row} is {label}, but the model's classes are 0 to {outputs - 1}."
            advice = "Check that the two belong together."
            raise beyond_classes(fault, advice, self.labels, outputs, self.info.first_label)
        return self


def column_places(columns: Sequence[str]) -> dict[str, int]:
    """Each column by its name, and by the identifier that an ONNX export makes of it, if no other has that too.

    >>> column_places(["petal width (cm)", "2nd"])
    {'petal_width__cm_': 0, '_2nd': 1, 'petal width (cm)': 0, '2nd': 1}
    """
    spelt = [re.sub(r"^(?=\d)|[^\w+]", "_", name) for name in columns]
    places: dict[str, int] = {}
    for names in (spelt, columns):
        counts = Counter(names)
        places |= {name: place for place, name in enumerate(names) if counts[name] == 1}
    return places
