"""Zip files and JSON from users, read within the limits."""

import json
import zipfile
from pathlib import Path
from typing import Any

from smoothcert.limits import Limits


def open_zip(path: Path, limits: Limits) -> zipfile.ZipFile:
    """The archive, if all that it says it holds is within the limits. Nothing is unpacked yet."""
    archive = zipfile.ZipFile(path)
    try:
        members = archive.infolist()
        limits.enforce("archive_members", len(members), "The number of files in the archive")
        limits.enforce("unpacked_bytes", sum(member.file_size for member in members), "The archive's unpacked size")
        size = path.stat().st_size
        if any(not 0 <= member.header_offset <= size - member.compress_size for member in members):
            raise zipfile.BadZipFile("a member lies outside the archive")
        if min((member.header_offset for member in members), default=0):
            raise zipfile.BadZipFile("its index is that of an archive inside it")
        if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
            raise zipfile.BadZipFile("a member is neither stored nor deflated")
    except BaseException:
        archive.close()
        raise
    return archive


def read_member(archive: zipfile.ZipFile, name: str, limits: Limits, limit: str = "tensor_bytes") -> bytes:
    size = archive.getinfo(name).file_size
    limits.enforce(limit, size, f"The unpacked size of {name[:200]!r}")
    with archive.open(name) as member:
        return member.read(size)


def json_object(text: str | bytes, what: str, limits: Limits) -> dict[str, Any]:
    limits.enforce("json_bytes", len(text), f"The size of {what}")
    value = json.loads(text)
    if not isinstance(value, dict):
        raise ValueError(f"{what} is not a JSON object")
    return value
