"""Who may call. This runs before routing and before any of the body is read, so a new route is closed by default."""

import ipaddress
from collections.abc import Callable, Collection
from contextlib import suppress

from anyio import to_thread
from redis import RedisError
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from smoothcert.app.problems import RefusalError
from smoothcert.errors import SmoothcertError
from smoothcert.store.facade import Store
from smoothcert.store.failures import EXPECTED
from smoothcert.store.keys import LOCAL_OWNER

PUBLIC_PATHS = frozenset({"/", "/healthz", "/readyz", "/docs", "/openapi.json"})
PUBLIC_FOLDERS = ("/static/", "/docs/static/")


def is_public(path: str) -> bool:
    return path in PUBLIC_PATHS or path.startswith(PUBLIC_FOLDERS)


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback
    return host == "localhost"


def _foreign(scope: Scope, headers: Headers, allowed_hosts: Collection[str]) -> str | None:
    """What shows that a request may not come from this machine's own user, if anything does.

    A page in that user's browser can reach loopback: from its own origin, or under its own name by DNS rebinding.
    """
    authority = headers.get("host", "").lower()
    host = authority[1:].partition("]")[0] if authority.startswith("[") else authority.partition(":")[0]
    if not is_loopback(scope["server"][0]):
        return "calls from another machine"
    if not is_loopback(host) and host not in allowed_hosts:
        return "this Host header"
    if "origin" in headers and headers["origin"].lower() not in (f"http://{authority}", f"https://{authority}"):
        return "this Origin header"
    return None


class Access:
    """Sets `request.state.owner`, or refuses."""

    def __init__(self, app: ASGIApp, store: Store, prepare: Callable[[], None]) -> None:
        self._app, self._keys, self._prepare = app, store.keys, prepare
        self._allowed_hosts = {host.lower() for host in store.settings.allowed_hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            foreign = _foreign(scope, headers, self._allowed_hosts)
            if not is_public(scope["path"]):
                scope["state"]["owner"] = await to_thread.run_sync(self._admit, headers, foreign)
            elif foreign:
                with suppress(RedisError):  # The health checks must answer without Redis.
                    if not await to_thread.run_sync(self._keys.any):
                        raise _refuse(foreign)
        await self._app(scope, receive, send)

    def _admit(self, headers: Headers, foreign: str | None) -> str:
        owner = self._owner(headers, foreign)
        try:
            self._prepare()
        except EXPECTED:
            raise
        except SmoothcertError as error:  # The store is of another format, or its two halves do not belong together.
            raise RefusalError(503, "unavailable", str(error)) from None
        return owner

    def _owner(self, headers: Headers, foreign: str | None) -> str:
        scheme, _, secret = headers.get("authorization", "").partition(" ")
        secret = secret.strip() if scheme.lower() == "bearer" else ""
        if secret and (owner := self._keys.owner_of(secret)):
            return owner
        if self._keys.any():
            cause = "This key is unknown or revoked." if secret else "This service needs an API key."
            way_out = "Send one as `Authorization: Bearer KEY`. An operator makes one with `smoothcert keys add NAME`."
            raise RefusalError(401, "unauthorized", f"{cause} {way_out}")
        if foreign:
            raise _refuse(foreign)
        return LOCAL_OWNER


def _refuse(foreign: str) -> RefusalError:
    return RefusalError(
        403,
        "forbidden",
        f"A service without API keys refuses {foreign}. Call it at 127.0.0.1 or localhost, "
        "or make a key with `smoothcert keys add NAME`.",
    )
