"""Answers that are files."""

from typing import Any
from urllib.parse import quote

BINARY = {"type": "string", "format": "binary"}


def attachment(name: str) -> dict[str, str]:
    """The header that has a browser save the answer as `name`, which may be a user's text."""
    return {"Content-Disposition": f"attachment; filename*=utf-8''{quote(name, safe='')}"}


def binary_answer(*media_types: str) -> dict[int | str, dict[str, Any]]:
    """A route's `responses`, for OpenAPI."""
    return {200: {"content": {media_type: {"schema": BINARY} for media_type in media_types}}}
