"""Whatever a user has, as one file to upload. Equal content gives equal bytes, so that nothing is sent twice."""

import os
import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from smoothcert.client.drafts import local_path
from smoothcert.errors import InputError
from smoothcert.schemas.base import Role


def pack_model(source: Any, example: Any, role: Role, scratch: Path) -> tuple[Path, str]:
    """The file, and a name for it. `example` is a batch of inputs, which only a module needs."""
    if isinstance(source, str | os.PathLike):
        path = local_path(source, "model", model=True)
        return _as_file(path, scratch), path.absolute().name if Path(source).expanduser() == path else str(source)
    if not hasattr(source, "state_dict"):
        raise InputError(
            f"A model is a path, a hub name or an nn.Module, not a {type(source).__name__}.", field="model"
        )
    if example is None:
        raise InputError(
            "Exporting a module needs a batch of inputs: upload it with upload_model(module, example=...).",
            field="example",
        )
    from smoothcert.models.export import export_module

    (scratch / "model").write_bytes(export_module(source, example, role))
    return scratch / "model", type(source).__name__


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
