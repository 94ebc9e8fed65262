"""Find a write in place that a model sees under another name, where a rewrite could part the two names.

`flatten` and its like give a view or a copy, as the order in memory allows, and rewrites change that order.
"""

from collections.abc import MutableMapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from smoothcert.engine.rewrites.same_steps import leaves
from smoothcert.engine.rewrites.tracing import call_quietly, reads_size

_VIEW_OR_COPY = {"contiguous", "flatten", "ravel", "reshape", "reshape_as", "to"}


def reads_a_shared_write(module: nn.Module, x: Tensor) -> bool:
    """Whether, on the batch `x`, it reads a tensor after writing to another that may be a view of it, or a copy."""
    watcher = _Watcher()
    with torch.inference_mode(False), torch.no_grad():  # Only there does a tensor count its changes.
        given = x.clone(memory_format=torch.contiguous_format)
        with watcher:
            output = call_quietly(module, given)
    watcher.read(_tensors(output))
    return watcher.found


def part_readers(traced: fx.GraphModule) -> None:
    """Make any write count as shared if its tensor has a second reader. In int8 that reader may get a cast copy."""
    *steps, output = traced.graph.nodes
    for node in steps:
        if sum(not reads_size(user) for user in node.users) > 1:
            with traced.graph.inserting_after(node):
                second = traced.graph.call_function(_second_name, (node,))
            with traced.graph.inserting_before(output):
                traced.graph.call_function(_second_name, (second,))


def _second_name(value: Any) -> Any:
    return value.reshape(value.shape) if isinstance(value, Tensor) else value


@dataclass
class _Memory:
    """What some tensors share, or might."""

    writes: int = 0
    in_doubt: bool = False
    """Whether one of them came from a step that gives a view or a copy."""


class _Watcher(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.found = False
        self._known: MutableMapping[Tensor, tuple[_Memory, int]] = WeakIdKeyDictionary()
        """Each tensor's memory, and the count of its writes when the tensor was made or was itself written."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        operands, name = _tensors((args, kwargs)), getattr(func, "__name__", "").split(".")[0]
        before = _versions(operands)
        out = func(*args, **kwargs)
        if not operands or (name in ("size", "dim", "__get__") and not _tensors(out)):
            return out
        self.read(operands)
        first = operands[0]
        if _versions(operands) != before:
            for written in _tensors(kwargs.get("out")) or [first]:
                memory = self._memory(written)
                memory.writes += 1
                self._known[written] = memory, memory.writes
        elif name in _VIEW_OR_COPY:
            self._memory(first).in_doubt = True
            out = out.view_as(out) if out is first else out
        for made in _tensors(out):
            if made not in self._known and (name in _VIEW_OR_COPY or _share_memory(made, first)):
                self._known[made] = (memory := self._memory(first)), memory.writes
        return out

    def read(self, tensors: list[Tensor]) -> None:
        for memory, writes in (self._known[each] for each in tensors if each in self._known):
            self.found |= memory.in_doubt and writes != memory.writes

    def _memory(self, tensor: Tensor) -> _Memory:
        return self._known.setdefault(tensor, (_Memory(), 0))[0]


def _share_memory(a: Tensor, b: Tensor) -> bool:
    return bool(torch._C._is_alias_of(a, b))  # type: ignore[attr-defined]


def _tensors(value: Any) -> list[Tensor]:
    return [each for each in leaves(value) if isinstance(each, Tensor)]


def _versions(tensors: list[Tensor]) -> list[int]:
    return [each._version for each in tensors if not each.is_inference()]
