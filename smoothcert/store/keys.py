"""API keys. Only their hashes are stored. A key's name is the owner of what it uploads and runs."""

import hashlib
import json
import re
import secrets
from datetime import UTC, datetime

from smoothcert.errors import ConflictError, InputError, NotFoundError
from smoothcert.schemas.operations import KeyInfo
from smoothcert.store.records import RedisRecords, key

LOCAL_OWNER = "local"
"""The owner of everything in a service without keys."""
SHORTEST_SECRET = 20


def _digest(secret: str) -> str:
    # A secret is random and long, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class Keys:
    def __init__(self, records: RedisRecords) -> None:
        self._redis = records.redis

    def _all(self) -> dict[str, dict[str, str]]:
        return {name.decode(): json.loads(entry) for name, entry in self._redis.hgetall(key("keys")).items()}

    def add(self, name: str, secret: str | None = None) -> str:
        """Make a key, and give its secret, which cannot be read again. Adding the same secret again does nothing."""
        if not re.fullmatch(r"[\w.@-]{1,64}", name, re.ASCII):
            raise InputError("A key's name has 1 to 64 letters, digits or any of . _ @ -", field="name")
        secret = f"sc_{secrets.token_urlsafe(32)}" if secret is None else secret
        if len(secret) < SHORTEST_SECRET:
            raise InputError(f"A key needs at least {SHORTEST_SECRET} characters.", field="secret")
        if self.owner_of(secret) not in (None, name):
            raise ConflictError("Another key has this secret.")
        entry = {"sha256": _digest(secret), "created_at": datetime.now(UTC).isoformat()}
        self._redis.hsetnx(key("keys"), name, json.dumps(entry))
        if self.owner_of(secret) != name:
            raise ConflictError(f"There is a key named {name!r}. Revoke it first; its uploads and jobs stay.")
        return secret

    def revoke(self, name: str) -> None:
        if not self._redis.hdel(key("keys"), name):
            raise NotFoundError(f"There is no key named {name!r}.")

    def owner_of(self, secret: str) -> str | None:
        digest = _digest(secret)
        return next((name for name, e in self._all().items() if secrets.compare_digest(e["sha256"], digest)), None)

    def any(self) -> bool:
        return bool(self._redis.exists(key("keys")))

    def list(self) -> list[KeyInfo]:
        return [KeyInfo.model_validate({"name": name, **entry}) for name, entry in sorted(self._all().items())]
