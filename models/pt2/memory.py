"""Writes in place, replaced by new values.

A recorded graph may write to a tensor through a view of it (`x[:, 0] = y`), and read the tensor later. Here each
name is a view of some memory. A write gives the memory a new value, and a stale view is taken again when read.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from smoothcert.errors import InputError
from smoothcert.models.graphs.values import Tracer, aten, example


@dataclass(eq=False, repr=False)
class Memory:
    value: Any
    weight: str | None = None
    """The name of the weight that lives here, if one does."""
    shared_by: str | None = None
    """An operator that gave views of this memory which are not followed, so that it must not be written."""


@dataclass(eq=False, repr=False)
class TensorView:
    memory: Memory
    steps: tuple[Callable[[Any], Any], ...]
    """From the memory's whole tensor to this view."""
    value: Any
    seen: Any
    """The memory's value when `value` was taken."""

    @classmethod
    def whole(cls, value: Any, weight: str | None = None) -> "TensorView":
        return cls(Memory(value, weight), (), value, value)

    def derived(self, step: Callable[[Any], Any], value: Any) -> "TensorView":
        return TensorView(self.memory, (*self.steps, step), value, self.memory.value)

    def read(self) -> Any:
        if self.seen is not self.memory.value:
            self.value, self.seen = self._taken(self.memory.value), self.memory.value
        return self.value

    def write(self, trace: Tracer, value: Any) -> None:
        if self.memory.shared_by:
            raise InputError(
                f"The model writes in place to an operand or a result of {self.memory.shared_by}, which share memory. "
                "Clone the tensor before the write, and export the model again."
            )
        view, whole = example(self.read()), example(self.memory.value)
        if self.steps and (view.is_conj() != whole.is_conj() or view.is_complex() != whole.is_complex()):
            raise InputError(
                "The model writes in place to a part or to the conjugate of a complex tensor. Clone that before the "
                "write, and export the model again."
            )
        self.memory.value = self._scattered(trace, value) if self.steps else value
        self.value, self.seen = value, self.memory.value

    def _taken(self, whole: Any) -> Any:
        for step in self.steps:
            whole = step(whole)
        return whole

    def _scattered(self, trace: Tracer, value: Any) -> Any:
        """The same view of the elements' own numbers says where each new element goes, whatever the view is."""

        def flat(tensor: Any) -> Any:
            return trace(aten.flatten.using_ints, tensor)

        whole = self.memory.value
        ones = flat(trace(aten.ones_like.default, whole, dtype=torch.int64))
        numbers = trace(aten.sub.Tensor, trace(aten.cumsum.default, ones, 0), 1)
        places = self._taken(trace(aten.reshape_as.default, numbers, whole))
        return trace(aten.reshape_as.default, trace(aten.scatter.src, flat(whole), 0, flat(places), flat(value)), whole)
