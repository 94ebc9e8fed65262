"""An ONNX model from its file, a folder or a zip, with the tensors that it keeps in data files brought into it.

onnx's and onnxruntime's own loaders open whichever file a tensor names, so they are given no path.
"""

import io
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath
from typing import BinaryIO

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]
from onnx import TensorProto

from smoothcert.errors import InputError
from smoothcert.limits import Limits
from smoothcert.models.archives import open_zip, read_member
from smoothcert.models.onnx.editing import parts_of
from smoothcert.models.refusals import needs_export, reading

Opener = Callable[[str], BinaryIO]
"""From the name of a data file to its content."""


def read_model(path: Path, limits: Limits, *, uploaded: bool) -> onnx.ModelProto:
    """Nothing outside an `uploaded` file is opened."""
    if path.is_dir():
        path = path / _only_model(file.name for file in path.iterdir())
    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
    with reading("ONNX file", DecodeError):
        if is_zip:
            return _from_zip(path, limits)
        limits.enforce("tensor_bytes", size := path.stat().st_size, "The size of the ONNX file")
        model = onnx.load_model_from_string(path.read_bytes())
        _bring_in(model, size, _not_uploaded if uploaded else lambda name: _beside(path, name).open("rb"), limits)
        return model


def data_files(path: Path) -> dict[str, Path]:
    """The files that a model on this machine names, by those names."""
    with reading("ONNX file", DecodeError):
        return {name: _beside(path, name) for name in sorted(_external(onnx.load_model_from_string(path.read_bytes())))}


def _from_zip(path: Path, limits: Limits) -> onnx.ModelProto:
    with open_zip(path, limits) as archive:
        members = {PurePosixPath(name): name for name in archive.namelist()}
        graph = _only_model(members.values())

        def open_member(name: str) -> BinaryIO:
            if (member := members.get(PurePosixPath(graph).parent / name)) is None:
                raise _missing(name, "which is not beside it in the zip")
            return io.BytesIO(read_member(archive, member, limits))

        model = onnx.load_model_from_string(read_member(archive, graph, limits))
        _bring_in(model, archive.getinfo(graph).file_size, open_member, limits)
        return model


def _only_model(names: Iterable[str]) -> str:
    found = sorted(name for name in names if name.endswith(".onnx") and not PurePosixPath(name).name.startswith("."))
    if len(found) != 1:
        listed = ", ".join(name[:100] for name in found[:4]) or "none"
        raise InputError(f"The folder or zip must hold one .onnx file, and holds {listed}. Give the model's own file.")
    return found[0]


def _beside(model: Path, name: str) -> Path:
    if not (model.parent / name).is_file():
        raise _missing(name, "which is not beside it")
    return model.parent / name


def _not_uploaded(name: str) -> BinaryIO:
    raise _missing(name, "which was not uploaded with it")


def _missing(name: str, where: str) -> InputError:
    return InputError(
        f"The ONNX model keeps tensors in the file {name[:200]!r}, {where}. Put both files into one folder, and give "
        "that folder or a zip of it."
    )


def _external(model: onnx.ModelProto) -> dict[str, list[TensorProto]]:
    """The tensors that are kept outside the model, by their file."""
    found = defaultdict(list)
    for tensor in parts_of(model):
        if isinstance(tensor, TensorProto) and (tensor.data_location == TensorProto.EXTERNAL or tensor.external_data):
            name = PurePosixPath(_place(tensor)["location"])
            hidden = any(part.startswith(".") or "\\" in part for part in name.parts)
            if hidden or name.is_absolute() or name.suffix == ".onnx" or len(bytes(str(name), "utf-8")) > 255:
                raise InputError(
                    f"The ONNX model keeps its tensor {tensor.name[:200]!r} in {str(name)[:200]!r}. Only a data file "
                    "in the model's own folder is read, and no hidden one. Save the model again, where it was made:\n"
                    '    onnx.save(model, "model.onnx", save_as_external_data=True, location="model.onnx.data")'
                )
            found[str(name)].append(tensor)
    return found


def _place(tensor: TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def _bring_in(model: onnx.ModelProto, size: int, open_data: Opener, limits: Limits) -> None:
    """`size` is that of the model's own file."""
    for name, tensors in _external(model).items():
        with open_data(name) as file:
            spans = [_span(tensor, file.seek(0, io.SEEK_END)) for tensor in tensors]
            size += sum(length for _, length in spans)
            limits.enforce("tensor_bytes", size, "The size of the ONNX model with its data")
            if size > onnx.checker.MAXIMUM_PROTOBUF:
                raise needs_export("The ONNX model and its data are over 2 GB, which is the most that is read.")
            for tensor, (offset, length) in zip(tensors, spans, strict=True):
                file.seek(offset)
                tensor.raw_data = file.read(length)
                tensor.ClearField("data_location")
                tensor.ClearField("external_data")


def _span(tensor: TensorProto, file_size: int) -> tuple[int, int]:
    place = _place(tensor)
    offset = int(place.get("offset", 0))
    length = int(place.get("length", file_size - offset))
    if min(offset, length) < 0 or offset + length > file_size:
        raise ValueError(f"the tensor {tensor.name[:100]!r} lies outside its data file")
    return offset, length
