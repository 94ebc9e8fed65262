"""Find a write in place that a model sees under another name, where a rewrite could part the two names.

`flatten` and its like give a view or a copy, as the order in memory allows, and rewrites change that order.
"""

from collections.abc import MutableMapping
from dataclasses import dataclass, field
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
    watcher = _WriteWatcher()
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


@dataclass(eq=False)
class _Side:
    """Tensors that surely share their memory."""

    linked: list["_Side"] = field(default_factory=list)
    """All the sides that may share it too, this one included."""
    stale: bool = False
    """Whether one of the others was written to since this one was made."""

    def __post_init__(self) -> None:
        self.linked.append(self)


class _WriteWatcher(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.found = False
        self._sides: MutableMapping[Tensor, _Side] = WeakIdKeyDictionary()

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
            for side in map(self._side, _tensors(kwargs.get("out")) or [first]):
                for other in side.linked:
                    other.stale |= other is not side
        elif name in _VIEW_OR_COPY:
            out = out.view_as(out) if out is first else out
            self._sides[out] = _Side(self._side(first).linked)
        for made in _tensors(out):
            if made not in self._sides and _share_memory(made, first):
                self._sides[made] = self._side(first)
        return out

    def read(self, tensors: list[Tensor]) -> None:
        self.found |= any(self._sides[each].stale for each in tensors if each in self._sides)

    def _side(self, tensor: Tensor) -> _Side:
        return self._sides.setdefault(tensor, _Side())


def _share_memory(a: Tensor, b: Tensor) -> bool:
    return bool(torch._C._is_alias_of(a, b))  # type: ignore[attr-defined]


def _tensors(value: Any) -> list[Tensor]:
    return [each for each in leaves(value) if isinstance(each, Tensor)]


def _versions(tensors: list[Tensor]) -> list[int]:
    return [each._version for each in tensors if not each.is_inference()]
