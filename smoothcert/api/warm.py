"""Keep the last call's modules warm, so that a loop over inputs or over σ checks and prepares its model once."""

import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from torch import nn

from smoothcert.jobs.local import LocalResources
from smoothcert.models.network import Network

_last: WeakKeyDictionary[nn.Module, tuple[str | None, Network]] = WeakKeyDictionary()
"""By each module of the user's that the last call took: the hash of its function, and the copy that ran."""
_lock = threading.Lock()


def with_warm_modules(resources: LocalResources, files: Mapping[str, Any]) -> LocalResources:
    """The same resources, with the last call's copy of each module whose weights, code and options are unchanged.

    Engines belong to a copy, so they go with it: when the module does, or when a call takes another.
    """
    things = dict(resources.things)
    with _lock:
        before = dict(_last)
        _last.clear()
        for id, fresh in resources.things.items():
            if isinstance(given := files.get(id), nn.Module) and isinstance(fresh, Network):
                digest = resources.source(id).function_sha256
                known, warm = before.get(given, (None, fresh))
                same = known == digest and replace(fresh, module=warm.module) == warm
                things[id] = network = warm if same else fresh
                _last[given] = digest, network
    return replace(resources, things=things)
