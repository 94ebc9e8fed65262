"""The hash by which a result knows a file or a model's folder."""

import hashlib
import os
from pathlib import Path


def path_hash(path: Path) -> str:
    """A file's SHA-256. A folder's is that of its files' names and hashes, without hidden ones such as `.git`."""
    if not path.is_dir():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    digest = hashlib.sha256()
    for member in sorted(path.iterdir(), key=lambda member: member.name):
        if not member.name.startswith(".") and (member.is_file() or (member.is_dir() and not member.is_symlink())):
            digest.update(os.fsencode(member.name) + b"\0" + path_hash(member).encode())
    return digest.hexdigest()
