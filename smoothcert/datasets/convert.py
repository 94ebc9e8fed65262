"""From whatever a user brought to the stored form."""

from pathlib import Path

import numpy as np

from smoothcert.datasets import stored
from smoothcert.datasets.dataset import Dataset
from smoothcert.datasets.info import DatasetInfo
from smoothcert.datasets.options import DataOptions
from smoothcert.datasets.raw import RawSamples, in_memory
from smoothcert.datasets.survey import settle
from smoothcert.errors import InputError
from smoothcert.limits import Limits


def convert(
    source: Path, folder: Path, options: DataOptions | None = None, limits: Limits | None = None
) -> DatasetInfo:
    """Read the file or folder `source`, whose content decides the format, and write the stored form into `folder`."""
    try:
        with np.load(source) as arrays:
            samples = RawSamples("npz", in_memory(arrays["x"]), arrays.get("y"))
    except Exception as error:
        raise InputError("The file is not an .npz with the array x.") from error
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / stored.ROWS).open("wb") as rows:
        info, labels = settle(samples, options or DataOptions(), lambda block: rows.write(block.data))
    stored.finish(folder, info, labels)
    return info


def load_dataset(
    source: Path, folder: Path, options: DataOptions | None = None, limits: Limits | None = None
) -> Dataset:
    """Convert `source` and open it. `folder` must last as long as the dataset is used."""
    convert(source, folder, options, limits)
    return stored.open_dataset(stored.folder_reader(folder))
