"""Keep the last call's modules warm, so that a loop over inputs or over σ checks and prepares its model once."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import nn

from smoothcert.datasets.dataset import Dataset
from smoothcert.engine.rewrites.graphs import light_copy, runs_foreign_code
from smoothcert.engine.rewrites.patches import patch_under
from smoothcert.engine.rewrites.same_steps import same_steps
from smoothcert.engine.rewrites.tracing import trace
from smoothcert.jobs.local import LocalResources
from smoothcert.models.identity import module_hash
from smoothcert.models.network import Network
from smoothcert.models.shapes import Shape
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
    shape = next((thing.info.shape for thing in resources.things.values() if isinstance(thing, Dataset)), None)
    chosen = {
        id: _warm_or_fresh(fresh, resources.source(id), shape, before.get(files[id]))
        for id, fresh in resources.things.items()
        if isinstance(files.get(id), nn.Module) and isinstance(fresh, Network)
    }
    del before
    yield replace(resources, things={**resources.things, **{id: ran.network for id, ran in chosen.items()}})
    with _lock:
        _last.update({files[id]: ran for id, ran in chosen.items()})


def _warm_or_fresh(fresh: Network, source: Source, shape: Shape | None, warm: _Ran | None) -> _Ran:
    # A trace holds what `forward` read from anywhere, such as the environment, which the function's hash cannot see.
    foreign = runs_foreign_code(fresh.module)
    trace_hash = _hash_of_whole_trace(fresh, fresh.input_shape or shape) if foreign else None
    hashes = source.function_sha256, trace_hash
    if patch_under(fresh.module) or (foreign and trace_hash is None):
        return _Ran(fresh, hashes)  # Nothing shows what the code outside the trace does now, so it is checked anew.
    if warm is None or warm.hashes != hashes or replace(fresh, module=warm.network.module) != warm.network:
        return _Ran(fresh, hashes)
    # The copy itself may have changed since, as one does that keeps something from its first input.
    return warm if module_hash(warm.network.module) == source.sha256 else _Ran(fresh, hashes)


def _hash_of_whole_trace(network: Network, shape: Shape | None) -> str | None:
    """None unless a trace shows all the module's code, and takes the module's steps on inputs of this shape."""
    if shape is None:
        return None
    with suppress(Exception):  # It runs the user's own `forward`. The job reports whatever that raises.
        # Inside this wrapper the module is traced from its `__call__`, and not from its class's `forward`.
        function, _ = replace(network, module=light_copy(network.module)).uncut(shape)
        traced, x = trace(light_copy(function)), torch.rand(2, *shape, generator=torch.Generator().manual_seed(0))
        if traced is not None and not runs_foreign_code(traced):
            before_it_runs = module_hash(traced)
            return before_it_runs if same_steps(traced, function, x) else None
    return None
