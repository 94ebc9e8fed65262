"""Which data trained a model, kept in its recipe, so that a certificate on that data can say so."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import NonNegativeInt, PositiveInt, TypeAdapter, ValidationError

from smoothcert.datasets.dataset import Dataset
from smoothcert.models.network import Network
from smoothcert.schemas.base import Record, Source

MARKED_INPUTS = 4
"""A dataset that starts with the same few inputs is taken to be the same data, or the start of it."""


class TrainingData(Record):
    name: str
    sha256: str
    fingerprint: str
    """Of the inputs, whatever the file's format."""
    opening: str
    """A hash of its first inputs."""
    rows: tuple[NonNegativeInt, NonNegativeInt, PositiveInt]
    """The start, stop and step of the selection, or of what a random one chose from."""


def lineage(start: Network | None, dataset: Dataset, source: Source, rows: range) -> list[dict[str, Any]]:
    """The recipe's "data": what trained the starting model, if that is known, and then this dataset."""
    latest = TrainingData(
        name=source.name,
        sha256=source.sha256,
        fingerprint=dataset.info.fingerprint,
        opening=_opening(dataset),
        rows=(rows.start, rows.stop, rows.step),
    )
    return [data.model_dump(mode="json") for data in [*(_recorded(start) if start else []), latest]]


def overlap_doubt(network: Network, dataset: Dataset, indices: Sequence[int]) -> str | None:
    """A sentence or two, if any of these inputs are among those that smoothcert trained the model on."""
    recorded = _recorded(network)
    if not recorded:
        return None
    opening = _opening(dataset)
    same = [data for data in recorded if data.fingerprint == dataset.info.fingerprint or data.opening == opening]
    selections = [range(*data.rows) for data in same]
    seen = sum(any(index in selection for selection in selections) for index in indices) if same else 0
    if not seen:
        return None
    return (
        f"{seen:,} of these {len(indices):,} inputs come from the data that trained the model ({same[-1].name}). "
        "Each radius holds, but the accuracy says nothing of unseen data: use a test set for that."
    )


def _recorded(network: Network) -> list[TrainingData]:
    try:
        return TypeAdapter(list[TrainingData]).validate_python(network.recipe.get("data", []))
    except ValidationError:  # The recipe came in an uploaded file, so anyone may have written it.
        return []


def _opening(dataset: Dataset) -> str:
    inputs = dataset.take(range(min(MARKED_INPUTS, len(dataset))))
    # The leading bits alone, since bytes and floats in [0, 1] may differ in the last.
    rounded = (inputs.view(np.uint32) + np.uint32(2**15)) >> 16
    return hashlib.sha256(rounded.tobytes()).hexdigest()
