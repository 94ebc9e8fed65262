"""A recorded graph with two inputs, read as one that takes them joined."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from smoothcert.errors import InputError, Reading, UnstatedError
from smoothcert.limits import Limits
from smoothcert.models.conditional.stated import Conditioning, class_position
from smoothcert.models.graphs.values import Tracer, aten
from smoothcert.models.shapes import Shape


@dataclass(frozen=True)
class GraphInput:
    name: str
    dtype: torch.dtype
    shape: Shape
    """With the batch."""

    @property
    def size(self) -> int:
        return math.prod(self.shape[1:])


@dataclass(frozen=True)
class Joined:
    latent: GraphInput
    label: GraphInput
    """One value is the class's number, and more are one-hot."""
    classes: int

    @property
    def shape(self) -> Shape:
        """Of the one input, with the batch."""
        return self.latent.shape[0], self.latent.size + 1

    def split(self, trace: Tracer) -> dict[str, Any]:
        """The graph's own inputs by name, from the tracer's. Every value of that stands for one of the classes."""
        size = self.latent.size
        latent, label = (trace(aten.slice.Tensor, trace.input, 1, *ends) for ends in ((0, size), (size, size + 1)))
        label = trace(aten.clamp.default, trace(aten.round.default, label), 0, self.classes - 1)
        if self.label.size > 1:
            label = trace(aten.eq.Tensor, label, torch.arange(self.classes))

        def as_taken(value: Any, taken: GraphInput) -> Any:
            value = trace(aten._to_copy.default, value, dtype=taken.dtype, memory_format=torch.contiguous_format)
            return trace(aten.reshape.default, value, [-1, *taken.shape[1:]])

        return {self.latent.name: as_taken(latent, self.latent), self.label.name: as_taken(label, self.label)}


def join(inputs: Sequence[GraphInput], stated: Conditioning, limits: Limits) -> Joined:
    """Tell the latent from the class, among a generator's two inputs."""
    listed = " and ".join(f"{each.name[:50]!r} ({each.dtype}, {each.shape})" for each in inputs)
    batches = {each.shape[:1] for each in inputs}
    possible = [
        (latent, label)
        for latent, label in (inputs, inputs[::-1])
        if latent.dtype.is_floating_point and len(latent.shape) > 1 and label.size == max(label.shape[1:], default=1)
    ]
    if not possible or len(batches) > 1 or min(each.size for each in inputs) < 1:
        raise InputError(
            f"The generator takes {listed}. It must take a batch of latents, as floats of a fixed size, and for "
            "each a class, as a number or one-hot."
        )
    limits.enforce("tensor_bytes", 8 * sum(math.prod(each.shape) for each in inputs), "The size of the model's input")
    if len(possible) > 1 and (position := class_position([each.name for each in inputs])) is not None:
        possible = [pair for pair in possible if pair[1] is inputs[position]]
    elif len(possible) > 1:
        fitting = [pair for pair in possible if pair[1].size in (1, stated.conditions)]
        possible = [pair for pair in fitting if pair[1].size > 1] or fitting or possible
    if len(possible) > 1:
        sizes = [] if inputs[0].size == inputs[1].size else [label.size for _, label in possible]
        way = (
            "Give it `conditions`, the size of the one-hot class." if sizes else "Call them z and y, and export again."
        )
        raise UnstatedError(
            f"The generator takes {listed}, and nothing shows which is the class. {way}",
            field="generator",
            readings=[Reading(f"the input of {size} values is the class", {"conditions": size}) for size in sizes],
        )
    ((latent, label),) = possible
    return Joined(latent, label, stated.classes(label.size if label.size > 1 else None))
