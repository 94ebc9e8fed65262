"""Matching a dataset's classes to a model's outputs."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from smoothcert.datasets.entry import some
from smoothcert.datasets.info import DatasetFacts
from smoothcert.errors import InputError

_INTEGER = re.compile(r"-?[0-9]{1,18}")
_MATCHED = "The class names were matched to the model's own."
_WAY_OUT = "List the names in the order of the model's outputs with the dataset option classes, or use class numbers."


def match_classes(
    info: DatasetFacts, labels: NDArray[np.int64], outputs: int, model_names: Sequence[str] | None
) -> tuple[NDArray[np.int64], tuple[str, ...], str] | None:
    """The labels as outputs, the outputs' names, and how they were matched. None if the numbers stand."""
    model_names = tuple(model_names or ())[:outputs]
    names = info.class_names
    if names is None:
        return _by_number(info, labels, model_names)
    matches = _matches(names, model_names)
    found = [match[0] for match in matches if len(match) == 1]
    if len(set(found)) == len(names) and not (info.numbered and found == list(range(len(names)))):
        return np.array(found, np.int64)[labels], model_names, _MATCHED
    if info.numbered:
        return None
    if any(match and index not in match for index, match in enumerate(matches)) or (found and len(names) != outputs):
        strays = [
            name for name, match in zip(names, matches, strict=True) if len(match) != 1 or found.count(match[0]) > 1
        ]
        raise InputError(f"These classes do not match exactly one of the model's own: {some(strays)}. {_WAY_OUT}")
    if len(names) != outputs:
        raise InputError(
            f"The dataset names {len(names):,} classes ({some(names)}) and the model has {outputs:,} outputs, "
            f"so nothing says which output each name is. {_WAY_OUT}"
        )
    note = (
        f"The classes were numbered in sorted order, as torchvision's ImageFolder does: {some(names)}. "
        "If the model has another order, list it with the dataset option classes."
    )
    return labels, names, note


def _by_number(
    info: DatasetFacts, labels: NDArray[np.int64], model_names: tuple[str, ...]
) -> tuple[NDArray[np.int64], tuple[str, ...], str] | None:
    """For a model whose classes are numbers: 1, 2, 3, or 0, 1, 10, 2 if it was trained on sorted folders."""
    if not model_names or not all(map(_INTEGER.fullmatch, model_names)):
        return None
    outputs = {int(name): output for output, name in enumerate(model_names)}
    positions = set(outputs) == set(range(len(model_names)))
    # An array of images is saved with the outputs that a loader gave, where folders and tables have the names.
    if len(outputs) < len(model_names) or (
        positions and info.format not in ("images", "audio") and len(info.shape or ()) != 1
    ):
        return None
    distinct, places = np.unique(labels, return_inverse=True)
    numbers = (distinct + info.first_label).tolist()
    if positions and info.first_label:
        numbers = distinct.tolist()
    if outputs.keys() >= set(numbers):
        matched = np.array([outputs[number] for number in numbers], np.int64)
        return None if (matched == distinct).all() else (matched[places], model_names, _MATCHED)
    if positions or distinct[0] == 0 or info.first_label:
        return None
    raise InputError(
        f"The labels are {some(map(str, numbers))}, and the model's classes are {some(model_names)}. "
        "Check that the two belong together.",
        field="dataset",
    )


def _matches(names: Sequence[str], model_names: Sequence[str]) -> list[list[int]]:
    """For each name, the outputs that bear it: as their whole name, or else as a synonym ("tench, Tinca tinca")."""
    whole, synonyms = defaultdict(list), defaultdict(list)
    for output, name in enumerate(model_names):
        whole[_plain(name)].append(output)
        for synonym in {_plain(part) for part in name.split(",")}:
            synonyms[synonym].append(output)
    return [whole[_plain(name)] or synonyms[_plain(name)] for name in names]


def _plain(name: str) -> str:
    return name if _INTEGER.fullmatch(name) else re.sub(r"[\s_/-]+", " ", name.casefold()).strip()
