"""Which of an upload's arrays are the inputs, and which the labels."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from smoothcert.datasets.entry import some
from smoothcert.datasets.labels import texts_of
from smoothcert.datasets.names import SPLITS, choose_split, is_named, natural_order, split_of, words
from smoothcert.datasets.options import NO_LABELS, DataOptions
from smoothcert.datasets.raw import NamedArrays, RawArray, RawSamples, declared_bytes
from smoothcert.errors import InputError
from smoothcert.limits import Limits

ArrayRole = Literal["inputs", "labels", "names", "other"]

COLUMN_NAMES = "feature_names"
"""The array that names the columns of the inputs, as in scikit-learn's datasets."""
UNFAIR_SUBSET = "smoothcert_unfair_subset"
"""The array in which the client uploads `DatasetFacts.unfair_subset`, which only it can see."""
_LONGEST_SIGN = 300

_INPUTS = {"x", "xs", "data", "image", "images", "img", "imgs", "input", "inputs", "features", "samples", "pixel"}
_LABELS = {"y", "ys", "label", "labels", "target", "targets", "lbl", "lbls", "class"}
_PLAIN = {*_INPUTS, *_LABELS, *SPLITS, "npy", "fine", "names"}
_BATCH = re.compile(r"(?<=data_batch_)[0-9]+")


def choose_samples(format: str, arrays: NamedArrays, options: DataOptions, limits: Limits) -> RawSamples:
    arrays = _with_batches_joined(arrays)
    # The members of an .npz keep their suffix.
    arrays = {COLUMN_NAMES if is_named(name, COLUMN_NAMES) else name: load for name, load in arrays.items()}
    signs = [arrays.pop(name)() for name in list(arrays) if is_named(name, UNFAIR_SUBSET)]
    unfair = "".join(map(str, _whole(UNFAIR_SUBSET, signs[0], limits).flat[:1]))[:_LONGEST_SIGN] if signs else None
    if not arrays:
        raise InputError("The file holds no arrays. Save the samples with np.savez('data.npz', x=x, y=y).")
    notes: list[str] = []
    inputs_name = _inputs_name(arrays, options, notes)
    inputs = arrays[inputs_name]()
    beside = {name: load for name, load in arrays.items() if name != inputs_name}
    columns = _column_names(beside.pop(COLUMN_NAMES, None), inputs, limits)
    labels_name = _labels_name(beside, inputs_name, inputs, options, notes)
    split = split_of(inputs_name)
    samples = RawSamples(format, inputs, None, None, tuple(notes), columns=columns, split=split, unfair_subset=unfair)
    if labels_name is None:
        return samples
    labels = _whole(labels_name, arrays[labels_name](), limits)
    return replace(samples, labels=labels, class_names=_class_names(beside, labels_name, labels, limits))


def _column_names(load: Callable[[], RawArray] | None, inputs: RawArray, limits: Limits) -> tuple[str, ...] | None:
    names = load and _if_readable(load)
    if not names or names.dtype.kind not in "US" or names.shape != inputs.shape[1:] or len(names.shape) != 1:
        return None
    return tuple(texts_of(_whole(COLUMN_NAMES, names, limits)))


def _inputs_name(arrays: NamedArrays, options: DataOptions, notes: list[str]) -> str:
    if options.inputs is not None:
        return _asked_for(arrays, options.inputs, "inputs")
    free = [name for name in arrays if options.labels is None or not is_named(name, options.labels)]
    candidates = [name for name in free if role_of(name) == "inputs"] or [
        name for name in free if role_of(name) == "other"
    ]
    if any(name.endswith(("weight", "running_mean", "kernel", "kernel:0", "vars/0")) for name in candidates):
        raise InputError(f"The file holds a model's weights ({some(arrays)}), not samples. Upload it as a model.")
    if not candidates:
        raise InputError(
            f"There are labels ({some(arrays)}), but no inputs. Upload both in one zip, tar or folder, "
            "or name the inputs with the option inputs."
        )
    split = choose_split(map(split_of, candidates), options.split, notes)
    return _only([name for name in candidates if split_of(name) == split], "inputs", notes)


def _labels_name(
    arrays: NamedArrays, inputs_name: str, inputs: RawArray, options: DataOptions, notes: list[str]
) -> str | None:
    if options.labels == NO_LABELS:
        return None
    same_split = {name: load for name, load in arrays.items() if split_of(name) == split_of(inputs_name)}
    folder = inputs_name.rpartition("/")[0]
    near = {name: load for name, load in same_split.items() if name.rpartition("/")[0] == folder}
    if options.labels is not None:
        pool = next(
            (pool for pool in (near, same_split) if any(is_named(name, options.labels) for name in pool)), arrays
        )
        return _asked_for(pool, options.labels, "labels")
    for pool in (near, same_split):
        if candidates := [name for name in pool if role_of(name) == "labels"]:
            return _only(candidates, "labels", notes)
    doubtful = [
        name
        for name, load in arrays.items()
        if (name in same_split or None in (split_of(name), split_of(inputs_name)))
        and role_of(name) != "inputs"
        and (array := _if_readable(load))
        and array.shape[0] == inputs.shape[0]
    ]
    if doubtful:
        raise InputError(
            f"It is not clear whether {some(doubtful)} holds the labels. Name the labels with the option labels, "
            f"or set it to {NO_LABELS}.",
            field="labels",
        )
    return None


def _class_names(arrays: NamedArrays, labels_name: str, labels: NDArray[Any], limits: Limits) -> tuple[str, ...] | None:
    coarse = "coarse" in words(labels_name)
    for name, load in arrays.items():
        if labels.dtype.kind in "US" or role_of(name) != "names" or ("coarse" in words(name)) != coarse:
            continue
        if (names := _if_readable(load)) and names.dtype.kind in "US":
            texts = texts_of(_whole(name, names, limits).ravel())
            return tuple(texts) if len(set(texts)) == len(texts) else None
    return None


def role_of(name: str) -> ArrayRole:
    found = words(name.rpartition("/")[2])
    if found[:2] in (["arr", "0"], ["arr", "1"]):
        return "inputs" if found[1] == "0" else "labels"
    if "classes" in found or ("names" in found and _LABELS.intersection(found)):
        return "names"
    if {"names", "batch"}.intersection(found) and "data" not in found:
        return "other"
    return "labels" if _LABELS.intersection(found) else "inputs" if _INPUTS.intersection(found) else "other"


def _only(candidates: list[str], role: str, notes: list[str]) -> str:
    """The one candidate, or the one with a plain name: x, not x_adv."""
    if len(candidates) == 1:
        return candidates[0]
    plain = [name for name in candidates if _PLAIN.issuperset(words(name.rpartition("/")[2]))]
    if len(plain) != 1:
        raise InputError(f"The {role} could be any of {some(candidates)}. Name one with the option {role}.", field=role)
    notes.append(f"The {role} were read from {plain[0]!r}. The option {role} chooses another of {some(candidates)}.")
    return plain[0]


def _asked_for(arrays: NamedArrays, wanted: str, role: str) -> str:
    matches = [wanted] if wanted in arrays else [name for name in arrays if is_named(name, wanted)]
    if not matches:  # the name of a file with several arrays
        matches = [name for name in arrays if is_named(name.rpartition("/")[0], wanted) and role_of(name) == role]
    if len(matches) != 1:
        raise InputError(f"{wanted!r} does not name exactly one of the arrays: {some(matches or arrays)}.", field=role)
    return matches[0]


def _if_readable(load: Callable[[], RawArray]) -> RawArray | None:
    """An array that the samples do not need, whose faults must not stop them from being read."""
    try:
        return load()
    except InputError:
        return None


def _whole(name: str, array: RawArray, limits: Limits) -> NDArray[Any]:
    declared_bytes(repr(name), array.shape, max(8, array.dtype.itemsize), limits)
    return array.whole()


def _with_batches_joined(arrays: NamedArrays) -> NamedArrays:
    """CIFAR's data_batch_1 to data_batch_5 are one set."""
    groups: dict[str, list[Callable[[], RawArray]]] = {}
    for name in sorted(arrays, key=natural_order):
        groups.setdefault(_BATCH.sub("*", name), []).append(arrays[name])
    return {name: parts[0] if len(parts) == 1 else _joined(name, parts) for name, parts in groups.items()}


def _joined(name: str, loads: list[Callable[[], RawArray]]) -> Callable[[], RawArray]:
    def load() -> RawArray:
        parts = [part() for part in loads]
        if len({(part.shape[1:], part.dtype) for part in parts}) > 1:
            raise InputError(f"The batches {name!r} differ in shape or type. Upload batches of one dataset.")

        def blocks() -> Iterator[NDArray[np.generic]]:
            return chain.from_iterable(part.blocks() for part in parts)

        return RawArray((sum(part.shape[0] for part in parts), *parts[0].shape[1:]), parts[0].dtype, blocks)

    return load
