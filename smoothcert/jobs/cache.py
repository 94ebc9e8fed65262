"""What is dear to make and depends only on warm objects, such as a model's engine, kept from job to job."""

import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

Kept = TypeVar("Kept")


class Cache:
    """Holds the `most` entries that were used last. An entry goes at once when one of its owners does."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._entries: OrderedDict[Hashable, tuple[Any, list[Any]]] = OrderedDict()

    def get(self, owners: Sequence[object], key: Hashable, make: Callable[[], Kept]) -> Kept:
        """What `make` gives for these very `owners` and this key. It must not hold an owner, or that would never go."""
        key = (*map(id, owners), key)
        if (entry := self._entries.pop(key, None)) is None:
            entry = make(), [weakref.finalize(owner, self._drop, key) for owner in owners]
        self._entries[key] = entry
        while len(self._entries) > self._most:
            self._drop(next(iter(self._entries)))
        kept: Kept = entry[0]
        return kept

    def _drop(self, key: Hashable) -> None:
        for finalizer in self._entries.pop(key, (None, []))[1]:
            finalizer.detach()


ENGINES = Cache(8)
"""Each holds several copies of its model."""
kept_with = Cache(1024).get
"""For all else: what trials found, and the forms that searches use."""
