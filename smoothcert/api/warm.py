"""Keep the last call's modules warm, so that a loop over inputs or over σ checks and prepares its model once."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from inspect import isbuiltin
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from torch import fx, nn

from smoothcert.engine.rewrites.graphs import light_copy, rewrite, runs_foreign_code
from smoothcert.engine.rewrites.tracing import is_hooked
from smoothcert.jobs.local import LocalResources
from smoothcert.models.identity import module_hash
from smoothcert.models.network import Network
from smoothcert.schemas.base import Source


class _Ran(NamedTuple):
    network: Network
    hashes: tuple[str | None, str | None]
    """Of its function and of its trace, before it ran."""


_last: WeakKeyDictionary[nn.Module, _Ran] = WeakKeyDictionary()
"""By each module of the user's that the last call took."""
_lock = threading.Lock()


@contextmanager
def warm_modules(resources: LocalResources, files: Mapping[str, Any]) -> Iterator[LocalResources]:
    """The same resources, with the last call's copy of each module in `files` that still computes the same.

    Engines belong to a copy, so they go with it: when the module does, when a call takes another, or when one fails.
    """
    with _lock:
        before = dict(_last)
        _last.clear()
    chosen = {
        id: _warm_or_fresh(fresh, resources.source(id), before.get(files[id]))
        for id, fresh in resources.things.items()
        if isinstance(files.get(id), nn.Module) and isinstance(fresh, Network)
    }
    del before
    yield replace(resources, things={**resources.things, **{id: ran.network for id, ran in chosen.items()}})
    with _lock:
        _last.update({files[id]: ran for id, ran in chosen.items()})


def _warm_or_fresh(fresh: Network, source: Source, warm: _Ran | None) -> _Ran:
    # A trace holds what `forward` read from anywhere, such as the environment, which the function's hash cannot see.
    traced = rewrite(light_copy(fresh.module), lambda *_: None) if runs_foreign_code(fresh.module) else None
    hashes = source.function_sha256, None if traced is None else module_hash(traced)
    if _has_global_hooks() or (traced is not None and not _shows_all_code(traced, fresh.module)):
        return _Ran(fresh, hashes)  # Nothing shows what the code outside the trace does now, so it is checked anew.
    if warm is None or warm.hashes != hashes or replace(fresh, module=warm.network.module) != warm.network:
        return _Ran(fresh, hashes)
    # The copy itself may have changed since, as one does that keeps something from its first input.
    return warm if module_hash(warm.network.module) == source.sha256 else _Ran(fresh, hashes)


def _has_global_hooks() -> bool:
    return bool(nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks)


def _shows_all_code(traced: nn.Module, module: nn.Module) -> bool:
    """A trace starts from the class's `forward`, and only names hooked layers and functions that `fx.wrap` marks."""
    if not isinstance(traced, fx.GraphModule) or is_hooked(module) or "forward" in vars(module):
        return False
    wrapped = (node.target for node in traced.graph.nodes if node.meta.get("is_wrapped"))
    return all(map(isbuiltin, wrapped)) and not any(map(runs_foreign_code, traced.children()))
