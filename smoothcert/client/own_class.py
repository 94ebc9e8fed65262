"""The options that name a user's own class. They are used on this machine, and no service is told of them."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import ConfigDict, Field

from smoothcert.schemas.uploads import ModelOptions


class LocalModelOptions(ModelOptions):
    """What a model's file does not say, for a file that is on this machine."""

    model_config = ConfigDict(protected_namespaces=())

    model_class: str | Callable[..., Any] | None = None
    """Your own class for the checkpoint, as net.py:Net or package.module:Net. It runs on this machine only."""
    model_args: dict[str, Any] | list[Any] | None = None
    """That class's arguments: an object of keywords, or a list."""
    input_shape: list[Annotated[int, Field(ge=1, le=10**9)]] | None = Field(default=None, min_length=1, max_length=8)
    """One input as that class takes it, such as 3,32,32. Needed only where no dataset gives it."""


CLASS_OPTIONS = LocalModelOptions.model_fields.keys() - ModelOptions.model_fields.keys()


def with_class(source: Any, options: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The model with its class, if the options name one, and the options that remain."""
    own = {name: options[name] for name in CLASS_OPTIONS if options.get(name) is not None}
    if own:
        from smoothcert.models.user_class import user_model

        source = user_model(source, **own)
    return source, {name: value for name, value in options.items() if name not in CLASS_OPTIONS}
