"""The base of every answer."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """What the service answers. An unbounded or undefined figure is null, never infinity."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)
