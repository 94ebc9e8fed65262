"""Matching a dataset's classes to a model's outputs."""

import re
from collections import defaultdict
from collections.abc import Sequence

from smoothcert.errors import InputError

_WAY_OUT = "List the names in the order of the model's outputs with the dataset option classes, or give class numbers as labels."


def number_classes(names: Sequence[str], outputs: int, model_names: Sequence[str] | None) -> tuple[list[int], str]:
    """The model's output for each of the dataset's sorted class names, and a sentence that says how they were matched."""
    matches = _matches(names, model_names or ())
    found = [match[0] for match in matches if len(match) == 1]
    if len(set(found)) == len(names):
        return found, "The class names were matched to the model's own."
    if any(match and index not in match for index, match in enumerate(matches)) or (found and len(names) != outputs):
        strays = [
            name for name, match in zip(names, matches, strict=True) if len(match) != 1 or found.count(match[0]) > 1
        ]
        raise InputError(f"The class {strays[0]!r} does not match exactly one of the model's own. {_WAY_OUT}")
    if len(names) != outputs:
        raise InputError(
            f"The dataset names {len(names):,} classes ({_some(names)}) and the model has {outputs:,} outputs, "
            f"so nothing says which output each name is. {_WAY_OUT}"
        )
    return list(range(outputs)), (
        f"The classes were numbered in sorted order, as torchvision's ImageFolder does: {_some(names)}. "
        "If the model has another order, list it with the dataset option classes."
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
    return re.sub(r"[\s_/-]+", " ", name.casefold()).strip()


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:10]) + (", …" if len(names) > 10 else "")
