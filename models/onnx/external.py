"""An ONNX model that keeps its weights in other files, as one file. Importing this needs neither onnx nor torch."""

import mmap
import shutil
import zipfile
from pathlib import Path

from smoothcert.errors import needing_extra

_MODEL_START = b"\x08"
_LOCATION_KEY = b"\n\x08location"
"""How protobuf spells the key under which a tensor names its file."""


def packed_with_data(path: Path, scratch: Path) -> Path:
    """A zip, in the folder `scratch`, of an ONNX model and the data files that it names. Any other `path` as it is.

    Equal files give equal bytes, so the zip's hash stands for the whole model.
    """
    if not _may_name_files(path):
        return path
    with needing_extra("An ONNX model with a data file", "onnx"):
        from smoothcert.models.onnx.files import data_files
    if not (files := data_files(path)):
        return path
    scratch.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(scratch / "onnx.zip", "w") as archive:
        for name, file in {"model.onnx": path, **files}.items():
            member = zipfile.ZipInfo(name)
            member.file_size = file.stat().st_size
            with file.open("rb") as original, archive.open(member, "w") as stored:
                shutil.copyfileobj(original, stored)
    return scratch / "onnx.zip"


def _may_name_files(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        if file.read(1) != _MODEL_START:
            return False
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content.find(_LOCATION_KEY) >= 0
