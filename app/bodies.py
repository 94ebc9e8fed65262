"""The limits on a request's body, checked before a route parses it."""

import codecs
import json
from typing import Any

from pydantic_core import from_json
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from smoothcert.app.problems import RefusalError
from smoothcert.errors import InputError, LimitError
from smoothcert.limits import Limits

UPLOAD_PATHS = frozenset({"/v1/models", "/v1/datasets"})


class Bodies:
    """An upload streams through, counted. Any other body is JSON, whatever its Content-Type: curl's is a form's."""

    def __init__(self, app: ASGIApp, limits: Limits) -> None:
        self._app, self._limits = app, limits

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["method"] == "POST":
            headers = MutableHeaders(scope=scope)
            if headers.get("content-type", "").lower().startswith("multipart/"):
                raise RefusalError(415, "http", "Send the file itself as the body, not a form: --data-binary @FILE.")
            if headers.get("content-encoding", "identity").lower() != "identity":
                raise RefusalError(415, "http", "Send the body as it is, without a Content-Encoding.")
            limit = "upload_bytes" if scope["path"] in UPLOAD_PATHS else "json_bytes"
            self._enforce(limit, int(headers.get("content-length", 0)), "The size of this request's body")
            receive = self._counted(receive, limit)
            if limit == "json_bytes":
                body = (await Request(scope, receive).body()).removeprefix(codecs.BOM_UTF8)
                self._check_json(body)
                headers["content-type"] = "application/json"
                receive = _replay(body, receive)
        await self._app(scope, receive, send)

    def _enforce(self, limit: str, size: int, what: str) -> None:
        try:
            self._limits.enforce(limit, size, what)
        except LimitError as error:
            raise RefusalError(413, "limit", str(error)) from None

    def _counted(self, receive: Receive, limit: str) -> Receive:
        size = 0

        async def counting() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            self._enforce(limit, size, "The size of this request's body so far")
            return message

        return counting

    def _check_json(self, body: bytes) -> None:
        try:
            level = [from_json(body or b"null")]
        except ValueError as error:
            if "recursion limit" in str(error):
                raise LimitError(
                    f"This JSON is nested far past the limit json_depth = {self._limits.json_depth}."
                ) from None
            raise InputError(f"The request's body is not valid JSON: {error}.") from None
        depth = 0
        while level := [node for node in level if isinstance(node, list | dict)]:
            depth += 1
            level = [child for node in level for child in (node.values() if isinstance(node, dict) else node)]
        self._limits.enforce("json_depth", depth, "The depth of this JSON")
        json.loads(body or b"null", object_pairs_hook=_refuse_repeats)


def _refuse_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The route would keep the last of two values for one key, and so drop a requirement in silence."""
    found: dict[str, Any] = {}
    for name, value in pairs:
        if found.setdefault(name, value) is not value and found[name] != value:
            raise InputError("This field is given more than once. Keep the one you mean.", field=name[:200])
    return found


def _replay(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replaying() -> Message:
        return unread.pop() if unread else await receive()

    return replaying
