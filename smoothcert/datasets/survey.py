"""One pass over the inputs: refuse what is not finite, and find the range and the fingerprint."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothcert.datasets.info import DatasetFacts, Storage
from smoothcert.datasets.labels import Labels, read_labels
from smoothcert.datasets.layout import ArrangedRows, arrange
from smoothcert.datasets.options import NO_LABELS, DataOptions
from smoothcert.datasets.raw import RawSamples
from smoothcert.errors import InputError


class Survey:
    """Takes blocks of rows in our form. What it finds does not depend on where the blocks are cut."""

    def __init__(self) -> None:
        self.count = 0
        self._least, self._greatest = math.inf, -math.inf
        self._hash = hashlib.sha256()
        self._row_shape: tuple[int, ...] | None = None
        self._only_bytes = True

    def describe(
        self,
        format: str,
        shape: tuple[int, ...] | None,
        storage: Storage,
        labels: Labels | None,
        notes: tuple[str, ...],
    ) -> DatasetFacts:
        return DatasetFacts(
            format=format,
            count=self.count,
            shape=shape,
            storage=storage,
            value_range=(self._least, self._greatest),
            classes=None if labels is None else int(labels.values.max()) + 1,
            class_names=None if labels is None else labels.names,
            numbered=labels is None or labels.numbered,
            fingerprint=self._hash.hexdigest(),
            notes=notes,
        )

    def add(self, rows: NDArray[Any]) -> None:
        least, greatest = np.float32(rows.min()), np.float32(rows.max())
        if not (np.isfinite(least) and np.isfinite(greatest)):
            row, *place = np.argwhere(~np.isfinite(rows))[0].tolist()
            value = "NaN" if np.isnan(rows[(row, *place)]) else "infinite, or too large for float32,"
            wording = {1: "feature {}", 3: "row {}, column {}, channel {}", 4: "position ({}, {}, {}, {})"}
            spot = wording[len(place)].format(*place)
            raise InputError(f"Input {self.count + row} is {value} at {spot}. Mend it or leave it out.")
        white = np.float32(255 if rows.dtype == np.uint8 else 1)
        self._least = min(self._least, float(least / white))
        self._greatest = max(self._greatest, float(greatest / white))
        if rows.shape[1:] != self._row_shape:
            self._row_shape = rows.shape[1:]
            self._hash.update(f"shape {self._row_shape} from {self.count}".encode())
        self._digest(rows.reshape(len(rows), -1))
        self.count += len(rows)

    def _digest(self, rows: NDArray[Any]) -> None:
        """Hash floats as bytes for as long as they are exactly bytes / 255, so that both forms of an image agree."""
        if rows.dtype == np.uint8:
            self._hash.update(rows.data)
            return
        if self._only_bytes:
            levels = np.rint(np.clip(rows, 0, 1) * np.float32(255))
            exact = (levels / np.float32(255) == rows).all(axis=1)
            self._only_bytes = bool(exact.all())
            run = len(rows) if self._only_bytes else int(exact.argmin())
            self._hash.update(levels[:run].astype(np.uint8).tobytes())
            if self._only_bytes:
                return
            self._hash.update(f"floats from {self.count + run}".encode())
            rows = rows[run:]
        self._hash.update((rows + np.float32(0)).data)  # adding 0 turns -0 into 0


def settle(
    samples: RawSamples, options: DataOptions, keep: Callable[[NDArray[Any]], object]
) -> tuple[DatasetFacts, Labels | None]:
    """Bring arrays to our form, handing each block of rows to `keep`."""
    given = None if options.labels == NO_LABELS else samples.labels
    raw_labels = given.values if isinstance(given, Labels) else given
    rows = arrange(samples.inputs, raw_labels, options, batched=samples.batched)
    labels = labels_of(samples, rows.count, options)
    survey = Survey()
    for block in rows.blocks:
        survey.add(block)
        keep(block)
    return facts_of(samples, rows, survey, labels, options), labels


def labels_of(samples: RawSamples, count: int, options: DataOptions) -> Labels | None:
    if samples.labels is None or options.labels == NO_LABELS:
        return None
    if isinstance(samples.labels, Labels):
        return samples.labels
    names = options.classes or samples.class_names
    return read_labels(samples.labels, count, names, samples.where, options.first_label or 0)


def facts_of(
    samples: RawSamples, rows: ArrangedRows, survey: Survey, labels: Labels | None, options: DataOptions
) -> DatasetFacts:
    """Once `survey` has seen all of `rows`."""
    storage: Storage = "uint8" if rows.dtype == np.uint8 else "float32"
    return replace(
        survey.describe(samples.format, rows.shape, storage, labels, samples.notes + rows.notes),
        given_shape=rows.given_shape,
        given_type=samples.inputs.dtype.name,
        channels_last=rows.channels_last,
        single=rows.single,
        divided_by=rows.divided_by,
        units_stated=options.divide_by is not None,
        columns=samples.columns if len(rows.given_shape) == 1 else None,
        split=samples.split,
        unfair_subset=samples.unfair_subset,
        first_label=options.first_label or 0,
    )
