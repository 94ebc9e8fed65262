"""The operator's settings, read from SMOOTHCERT_* variables."""

import json
from typing import Any, Literal, Self

from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from smoothcert.errors import SmoothcertError
from smoothcert.limits import Limits

PREFIX = "SMOOTHCERT_"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_nested_delimiter="__", env_ignore_empty=True, frozen=True, use_attribute_docstrings=True
    )

    redis_url: str = Field(pattern="^(redis|rediss|unix)://", repr=False)
    storage_url: str = Field(pattern="^(file|s3)://.")
    storage_options: dict[str, Any] = Field({}, repr=False)
    """For fsspec, as JSON: an S3 endpoint and credentials, where the AWS variables do not give them."""
    limits: Limits = Limits()
    reserve_bytes: int = Field(256 * 2**20, ge=0)
    """The space that a storage folder leaves free on its disk, so that Redis can go on writing."""
    lease_seconds: float = Field(10, ge=1)
    """How long a worker may be silent before its task goes to another."""
    storage_patience_seconds: float = Field(600, gt=0)
    """How long a task is tried again while the storage is full or unavailable, before its job fails."""
    keep_jobs_days: float | None = Field(None, gt=0)
    """Delete jobs this long after they end. By default they are kept."""
    keep_inline_days: float = Field(1, gt=0)
    """The same for jobs whose inputs were inline, since each holds its caller's data."""
    keep_uploads_days: float | None = Field(None, gt=0)
    allowed_hosts: list[str] = []
    """Names besides loopback under which an API without keys may be called."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @classmethod
    def load(cls, **given: Any) -> Self:
        """From the environment, under what is `given`. A bad variable gets a message that names it."""
        try:
            return cls(**given)
        except SettingsError as error:
            raise SmoothcertError(f"A {PREFIX} variable is not valid JSON: {error}") from None
        except ValidationError as error:
            faults = [f"{PREFIX}{'__'.join(map(str, e['loc'])).upper()}: {e['msg']}." for e in error.errors()]
            raise SmoothcertError(" ".join(faults)) from None

    def environment(self) -> dict[str, str]:
        """The variables that give another process these settings."""
        values = self.model_dump(mode="json", exclude_none=True)
        flat = {f"limits__{name}": value for name, value in values.pop("limits").items()} | values
        return {f"{PREFIX}{name}".upper(): v if isinstance(v, str) else json.dumps(v) for name, v in flat.items()}
