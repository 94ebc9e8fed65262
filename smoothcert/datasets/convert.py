"""From whatever a user brought to the stored form."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from smoothcert.datasets import stored
from smoothcert.datasets.archives import SniffedFile, Unpacker
from smoothcert.datasets.choose import choose_samples
from smoothcert.datasets.dataset import Dataset
from smoothcert.datasets.entry import Entry, some
from smoothcert.datasets.formats.cifar import read_binary_batch
from smoothcert.datasets.formats.idx import read_idx
from smoothcert.datasets.formats.mat import read_mat
from smoothcert.datasets.formats.npy import read_npy
from smoothcert.datasets.formats.pickles import read_pickle
from smoothcert.datasets.formats.pt import read_pt
from smoothcert.datasets.formats.safetensors import read_safetensors
from smoothcert.datasets.formats.table import read_table
from smoothcert.datasets.image_labels import label_images
from smoothcert.datasets.images import write_images
from smoothcert.datasets.info import DatasetFacts
from smoothcert.datasets.names import choose_split, guessed_split, is_named, split_of
from smoothcert.datasets.options import DataOptions
from smoothcert.datasets.raw import NamedArrays, RawSamples
from smoothcert.datasets.sniff import FileKind, unreadable
from smoothcert.datasets.survey import settle
from smoothcert.errors import InputError
from smoothcert.limits import Limits

_ARRAY_READERS: dict[FileKind, Callable[[Entry, Limits], NamedArrays]] = {
    "npy": read_npy,
    "safetensors": read_safetensors,
    "pt": read_pt,
    "pickle": read_pickle,
    "mat": read_mat,
    "idx": read_idx,
    "cifar": read_binary_batch,
}
_ARRAY_NAME = re.compile(r"(\.(npy|npz|pt|mat|safetensors)|-ubyte|(data|test)_batch(_\d+)?(\.bin)?)$")
_PROSE_NAME = re.compile(r"readme|licen[cs]e|\.(md|html?|names|py)$", re.IGNORECASE)


def convert(
    source: Path, folder: Path, options: DataOptions | None = None, limits: Limits | None = None
) -> DatasetFacts:
    """Read the file or folder `source`, whose content decides the format, and write the stored form into `folder`."""
    options, limits = options or DataOptions(), limits or Limits()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / stored.INFO).unlink(missing_ok=True)
    with Unpacker(limits, folder) as unpacker:
        files = unpacker.files(source)
        if _holds_images(files, options):
            if options.divide_by is not None:
                raise InputError(
                    "divide_by is for arrays and tables; image files are always read in [0, 1]. For a model that "
                    "takes 0–255, give the model mean=0 and std=0.00392157, which is 1/255.",
                    field="divide_by",
                )
            notes: list[str] = []
            images = [entry for entry, kind in files if kind == "image"]
            others = [entry for entry, kind in files if kind != "image"]
            images, labels = label_images(images, others, options, notes)
            info = write_images(images, labels, notes, folder, limits)
        else:
            samples = _read_arrays(files, options, limits) or _read_table(files, options, limits)
            with stored.row_writer(folder) as append:
                info, labels = settle(samples, options, lambda block: append(block.data))
    info = replace(info, guessed_split=guessed_split(info.notes))
    stored.finish(folder, info, labels)
    return info


def load_dataset(
    source: Path, folder: Path, options: DataOptions | None = None, limits: Limits | None = None
) -> Dataset:
    """Convert `source` and open it. `folder` must last as long as the dataset is used."""
    convert(source, folder, options, limits)
    return stored.open_dataset(stored.folder_reader(folder))


def _holds_images(files: list[SniffedFile], options: DataOptions) -> bool:
    images = [entry.name for entry, kind in files if kind == "image"]
    arrays = [entry.name for entry, kind in files if kind in _ARRAY_READERS]
    if options.inputs is not None:
        return any(f"/{options.inputs.strip('/')}/" in f"/{name}/" for name in images)
    if images and arrays:
        raise InputError(
            f"There are both images ({some(images[:2])}) and arrays ({some(arrays[:2])}). "
            "Name the folder or the array to read with the option inputs.",
            field="inputs",
        )
    return bool(images)


def _read_arrays(files: list[SniffedFile], options: DataOptions, limits: Limits) -> RawSamples | None:
    arrays: NamedArrays = {}
    kinds = []
    for entry, kind in files:
        if kind in _ARRAY_READERS:
            kinds.append("npz" if kind == "npy" and entry.name else kind)
            for name, load in _ARRAY_READERS[kind](entry, limits).items():
                arrays["/".join(part for part in (entry.name, name) if part)] = load
        elif _ARRAY_NAME.search(entry.name):  # passing over it would lose the labels, or a batch
            raise unreadable(entry)
    if not kinds or any(kind == "text" and is_named(entry.name, options.inputs or "/") for entry, kind in files):
        return None
    samples = choose_samples(kinds[0], arrays, options, limits)
    unread = [entry.name for entry, kind in files if kind not in _ARRAY_READERS and "label" in entry.name.lower()]
    if unread and samples.labels is None and options.labels is None:
        raise InputError(f"Cannot take labels from {some(unread)}. Save them as an array too, such as y.npy.")
    return samples


def _read_table(files: list[SniffedFile], options: DataOptions, limits: Limits) -> RawSamples:
    files = [(entry, kind) for entry, kind in files if not _PROSE_NAME.search(entry.name.rpartition("/")[2])]
    tables = [entry for entry, kind in files if kind == "text"]
    if not tables:
        raise unreadable(files[0][0]) if files else InputError("The folder or archive holds no samples.")
    notes: list[str] = []
    if options.inputs is not None:
        chosen = [entry for entry in tables if is_named(entry.name, options.inputs)]
    else:
        split = choose_split((split_of(entry.name) for entry in tables), options.split, notes)
        chosen = [entry for entry in tables if split_of(entry.name) == split]
    if len(chosen) != 1:
        raise InputError(
            f"The table could be any of {some(entry.name for entry in chosen or tables)}. Name one with the option "
            "inputs. Features and labels belong in the same table.",
            field="inputs",
        )
    samples = read_table(chosen[0], options, limits)
    return replace(samples, notes=(*notes, *samples.notes))
