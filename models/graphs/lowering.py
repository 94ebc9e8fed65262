"""A graph as a `torch.fx.GraphModule`.

fx writes Python source for a graph and runs it. So every name here is made here, and every literal is checked:
no text from a user's file reaches that source.
"""

import cmath
import operator
import re
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from smoothcert.errors import InputError
from smoothcert.models.graphs.lifting import lifted
from smoothcert.models.graphs.values import INPUT_DEVICE, Arguments, Operator, Value, ancestry, aten, mapped, unbind

_WORDS = (
    *("none", "tanh", "floor", "trunc", "same", "valid", "constant", "reflect", "replicate", "circular"),
    *("forward", "backward", "ortho", "ij", "xy", "fro", "sum", "mean", "prod", "amax", "amin", "left", "right"),
)
_EINSUM_LETTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
_NUMBERS = (bool, int, float, type(None), torch.dtype, torch.memory_format)

_ARITHMETIC = {
    aten.add.Tensor: operator.add,
    aten.sub.Tensor: operator.sub,
    aten.mul.Tensor: operator.mul,
    aten.div.Tensor: operator.truediv,
}
_FUNCTIONS: dict[Operator, Operator] = {
    aten.relu.default: torch.relu,
    aten.cat.default: torch.cat,
    aten.pad.default: functional.pad,
}
_METHODS = {
    aten.reshape.default: "reshape",
    aten.flatten.using_ints: "flatten",
    aten.permute.default: "permute",
    aten.sym_size.int: "size",
}


def to_module(result: Value, *, literal: bool = False) -> fx.GraphModule:
    """Common operators take their everyday form (layers, `+`, `torch.relu`), which the engine looks for.

    A `literal` module calls each operator as it stands, and is what the other is checked against.
    """
    source, *steps = ancestry(result)
    lowering = _Lowering(source, literal)
    for step in steps:
        lowering.nodes[step] = lowering.node(step)
    lowering.graph.output(lowering.nodes[result])
    return fx.GraphModule(lowering.root, lowering.graph).eval()


class _Lowering:
    def __init__(self, source: Value, literal: bool) -> None:
        self.literal = literal
        self.root = nn.Module()
        self.graph = fx.Graph()
        self.input = self.graph.placeholder("x")
        self.nodes = {source: self.input}

    def node(self, step: Value) -> fx.Node:
        assert step.operator is not None
        if not self.literal and (layer := lifted(step)):
            name = f"layer{len(self.graph.nodes)}"
            self.root.add_module(name, layer[0])
            return self.graph.call_module(name, (self.nodes[layer[1]],))
        arguments = {
            name: _equation(item) if name == "equation" else mapped(item, self._operand)
            for name, item in step.arguments.items()
        }
        return self._call(step.operator, arguments)

    def _call(self, target: Operator, arguments: Arguments) -> fx.Node:
        positional, named = unbind(target, arguments)
        if self.literal:
            return self.graph.call_function(target, positional, named)
        if target in _ARITHMETIC and named in ({}, {"alpha": 1}):
            return self.graph.call_function(_ARITHMETIC[target], positional)
        if target in _METHODS:
            return self.graph.call_method(_METHODS[target], positional, named)
        if target is aten.slice.Tensor and isinstance(axis := arguments["dim"], int):
            x, _, *bounds = positional
            whole: list[Any] = [slice(None)] * (axis if axis >= 0 else -1 - axis)
            index: Any = (*whole, slice(*bounds)) if axis >= 0 else (..., slice(*bounds), *whole)
            return self.graph.call_function(operator.getitem, (x, index))
        return self.graph.call_function(_FUNCTIONS.get(target, target), positional, named)

    def _operand(self, leaf: Any) -> Any:
        if isinstance(leaf, Value):
            return self.nodes[leaf]
        if isinstance(leaf, Tensor):
            return self._constant(leaf)
        if leaf is INPUT_DEVICE:
            return self.graph.call_function(getattr, (self.input, "device"))
        if type(leaf) in _NUMBERS or (type(leaf) is complex and cmath.isfinite(leaf)):
            return leaf
        if type(leaf) is str and leaf in _WORDS:
            return _WORDS[_WORDS.index(leaf)]
        raise ValueError(f"an operator has the unknown setting {str(leaf)[:50]!r}")

    def _constant(self, tensor: Tensor) -> fx.Node:
        if tensor.isnan().any():
            raise InputError("A constant that the model computes from its weights holds NaN values.")
        if tensor.is_complex():  # As pairs of floats, since a module's `to(float32)` would drop the imaginary parts.
            pairs = self._constant(torch.view_as_real(tensor.resolve_conj()))
            return self.graph.call_function(aten.view_as_complex.default, (pairs,))
        name = f"constant{len(self.graph.nodes)}"
        # A parameter, since tracing this module again would treat a buffer as a literal.
        self.root.register_parameter(name, nn.Parameter(tensor.contiguous(), requires_grad=False))
        return self.graph.get_attr(name)


def _equation(text: str) -> str:
    """An einsum equation, spelt again in letters of our own."""
    if not re.fullmatch(r"[a-zA-Z,. ]*(->[a-zA-Z. ]*)?", text):
        raise ValueError("an einsum equation is malformed")
    letters = sorted(set(filter(str.isalpha, text)))  # Without an arrow, the result's axes are in this order.
    return text.translate(dict(zip(map(ord, letters), sorted(_EINSUM_LETTERS), strict=False)))
