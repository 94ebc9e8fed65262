"""Whatever a user has, as one file to upload. Equal content gives equal bytes, so that nothing is sent twice."""

import os
import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from smoothcert.errors import InputError
from smoothcert.inputs import local_path
from smoothcert.limits import Limits
from smoothcert.schemas.uploads import ModelOptions

if TYPE_CHECKING:
    from smoothcert.models.network import Network


class Given(NamedTuple):
    """What a module will be given, as far as its export must know."""

    shape: tuple[int, ...]
    """Of one input, in the order of axes that the user's own array has."""
    recorded: bool = True
    """False if that order is no longer known."""
    single: bool = False
    """Whether a whole array was taken for one image."""
    ordered: bool = True
    """False if the order of axes is ours, as for image files."""


def given_like(example: Any) -> Given:
    from smoothcert.models.export import input_shape_of

    return Given(input_shape_of(example))


def pack_model(source: str | os.PathLike[str], scratch: Path) -> tuple[Path, str]:
    """The file, and a name for it."""
    path = local_path(source, "model", model=True)
    return _as_file(path, scratch), path.absolute().name if Path(source).expanduser() == path else str(source)


def network_of(source: Any, options: ModelOptions, limits: Limits, given: Given | None = None) -> "Network":
    """A model that is on this machine, loaded as a job in this process would load it."""
    from torch import nn

    from smoothcert.models.load import LoadOptions, from_module, load_network
    from smoothcert.models.user_class import UserModel

    loading = LoadOptions(**options.model_dump(exclude={"name"}))
    if isinstance(source, UserModel):
        return source.network(loading, limits)
    if isinstance(source, nn.Module):
        return from_module(source, loading, given.shape if given and options.role == "generator" else None)
    if isinstance(source, str | os.PathLike):
        return load_network(local_path(source, "model", model=True), loading, limits)
    raise InputError(f"A model is a path, a hub name or an nn.Module, not a {type(source).__name__}.", field="model")


def pack_network(
    network: "Network", given: Given | None, options: ModelOptions, limits: Limits, scratch: Path
) -> tuple[Path, ModelOptions]:
    """The network as a .pt2 file, and the options under which that file is the same function."""
    from smoothcert.models.export import export_network

    if network.input_shape is not None:
        given = Given(network.graph_shape or network.input_shape)
    if given is None:
        raise InputError(
            "Exporting the model needs the shape of one input, and no dataset of one size gives it. Give input_shape "
            "beside model_class (--input-shape 3,32,32), or upload a module with upload_model(module, example=batch).",
            field="input_shape",
        )
    (scratch / "model").write_bytes(export_network(network, **given._asdict(), limits=limits))
    stated: dict[str, Any] = {"role": network.role}
    if network.normalization.source == "file":  # The checkpoint held it, and the graph does not.
        stated |= {"mean": list(network.normalization.mean), "std": list(network.normalization.std)}
    return scratch / "model", options.model_copy(update=stated)


def pack_dataset(source: Any, scratch: Path) -> tuple[Path, str]:
    """The file, and a name for it. `source` is a path, inputs, or a pair of inputs and labels."""
    if isinstance(source, str | os.PathLike):
        path = local_path(source, "dataset", model=False)
        return _as_file(path, scratch), path.absolute().name
    import numpy as np

    from smoothcert.datasets.arrays import to_numpy

    x, y = source if isinstance(source, tuple) else (source, None)
    labels = {} if y is None else {"y": to_numpy(y, "labels")}
    np.savez(scratch / "arrays.npz", allow_pickle=False, x=to_numpy(x, "inputs"), **labels)
    return scratch / "arrays.npz", "arrays"


def _as_file(path: Path, scratch: Path) -> Path:
    """A folder is zipped, and a pipe is copied, since an upload is read twice."""
    if path.is_file():
        return path
    packed = scratch / "packed"
    if not path.is_dir():
        with path.open("rb") as pipe, packed.open("wb") as copy:
            shutil.copyfileobj(pipe, copy)
        return packed
    with zipfile.ZipFile(packed, "w") as archive:
        for file in _files(path, ()):
            member = zipfile.ZipInfo(os.fsencode(file.relative_to(path).as_posix()).decode(errors="replace"))
            member.file_size = file.stat().st_size
            with file.open("rb") as original, archive.open(member, "w") as stored:
                shutil.copyfileobj(original, stored)
    return packed


def _files(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """In order and through links. Hidden files, such as .git and .env, stay on this machine."""
    if (real := folder.resolve()) in above:
        raise InputError(f"The link {folder} leads back to a folder above it. Remove it.")
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_dir():
            yield from _files(path, (*above, real))
        elif path.is_file() or path.is_symlink():
            yield path
