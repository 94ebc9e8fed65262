"""Which of an operator's arguments a rule has read, so that none can be ignored by oversight."""

from collections.abc import Iterator, Mapping
from typing import Any

from torch._ops import OpOverload

from smoothcert.models.graphs.values import Arguments


class Tracked(Mapping[str, Any]):
    def __init__(self, operator: OpOverload, arguments: Arguments) -> None:
        self._arguments = arguments
        schema = operator._schema.arguments
        self.unread = {item.name for item in schema if not _is_default(arguments[item.name], item.default_value)}
        """The arguments that differ from the operator's defaults, and that nothing has looked at."""

    def __getitem__(self, name: str) -> Any:
        self.unread.discard(name)
        return self._arguments[name]

    def __contains__(self, name: object) -> bool:
        return name in self._arguments

    def __iter__(self) -> Iterator[str]:
        return iter(self._arguments)

    def __len__(self) -> int:
        return len(self._arguments)

    def without_effect(self, *names: str) -> None:
        """Declare that these cannot change the result's values."""
        self.unread -= set(names)


def _is_default(given: Any, default: Any) -> bool:
    return type(given) is type(default) and bool(given == default)
