"""Data that is given as objects in this process, and not as a file."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from smoothcert.datasets.arrays import column_names, from_arrays, to_numpy
from smoothcert.datasets.choose import COLUMN_NAMES, UNFAIR_SUBSET
from smoothcert.datasets.dataset import Dataset
from smoothcert.datasets.examples import ExampleReader, Needed, from_examples
from smoothcert.datasets.loaders import holds_examples, stated_split
from smoothcert.datasets.options import NO_LABELS, DataOptions
from smoothcert.errors import InputError
from smoothcert.limits import Limits


def open_given(x: Any, y: Any, options: DataOptions | None, limits: Limits, needed: Needed | None = None) -> Dataset:
    """Arrays are copied. Of a source of examples, only the rows that are `needed` and a few more are read."""
    options = options or DataOptions()
    if _are_examples(x, y):
        return from_examples(x, options, limits, needed)
    if column_names(x) and (options.ignore or options.labels not in (None, NO_LABELS)):
        raise InputError(
            "labels and ignore are for files. Of a DataFrame, pass the features as x and the labels as y.",
            field="ignore" if options.ignore else "labels",
        )
    return from_arrays(x, y, options)


def write_given(x: Any, y: Any, path: Path) -> None:
    """As an .npz file that is read as the same dataset. Examples go in one at a time."""
    if not _are_examples(x, y):
        arrays = {"x": to_numpy(x, "inputs")} | ({} if y is None else {"y": to_numpy(y, "labels")})
        if names := column_names(x):
            arrays[COLUMN_NAMES] = np.array(names)
        np.savez(path, allow_pickle=False, **arrays)
        return
    examples = ExampleReader(x)
    inputs = examples.array(np.arange(examples.count))
    header = {"descr": npy_format.dtype_to_descr(inputs.dtype), "fortran_order": False, "shape": inputs.shape}
    part = "_train" if stated_split(examples.source) == "train" else ""
    with zipfile.ZipFile(path, "w") as archive:
        with archive.open(f"x{part}.npy", "w", force_zip64=True) as file:
            npy_format.write_array_header_1_0(file, header)
            for block in inputs.blocks():
                file.write(block.tobytes())
        beside = {UNFAIR_SUBSET: np.array([sign])} if (sign := examples.unfair_subset()) else {}
        if examples.labels[0] is not None:
            beside[f"y{part}"] = to_numpy([examples.labels[index] for index in range(examples.count)], "labels")
        for name, array in beside.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, array, allow_pickle=False)


def _are_examples(x: Any, y: Any) -> bool:
    if (examples := holds_examples(x)) and y is not None:
        raise InputError("Give y only with an array x; a Dataset or a list of pairs brings its own labels.", field="y")
    return examples
