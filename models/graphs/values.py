"""A graph without side effects, built one operator at a time.

An operand is a `Value` if it depends on the input. Anything else is a constant, and an operator on
constants is worked out at once. Every operator first runs on the meta device, which checks its shapes and
tells its size before any memory is taken.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from smoothcert.limits import Limits
from smoothcert.models.shapes import Shape

Operator = Callable[..., Any]
Arguments = dict[str, Any]

aten: Any = torch.ops.aten

INPUT_DEVICE = torch.device("meta")
"""As an argument: the device that the input is on, whichever that is."""

_serials = itertools.count()


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    operator: Operator | None
    """None for the input."""
    arguments: Arguments
    example: Any
    """The result for the example input: a meta tensor, a number, or several of them."""
    serial: int = field(default_factory=lambda: next(_serials))


def leaves(operand: Any) -> Iterator[Any]:
    if isinstance(operand, list | tuple | dict):
        for item in operand.values() if isinstance(operand, dict) else operand:
            yield from leaves(item)
    else:
        yield operand


def mapped(operand: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(operand, dict):
        return {name: mapped(item, change) for name, item in operand.items()}
    return [mapped(item, change) for item in operand] if isinstance(operand, list | tuple) else change(operand)


def example(operand: Any) -> Any:
    return operand.example if isinstance(operand, Value) else operand


def shape_of(operand: Any) -> Shape:
    return tuple(example(operand).shape)


def shares_memory(first: Any, second: Any) -> bool:
    first, second = example(first), example(second)
    tensors = isinstance(first, Tensor) and isinstance(second, Tensor)
    return tensors and first.untyped_storage() is second.untyped_storage()


def ancestry(result: Value) -> list[Value]:
    """All that `result` needs, in the order made: the input comes first."""
    found, waiting = {result}, [result]
    while waiting:
        fresh = {leaf for leaf in leaves(waiting.pop().arguments) if isinstance(leaf, Value)} - found
        found |= fresh
        waiting += fresh
    return sorted(found, key=lambda value: value.serial)


def bind(operator: Operator, positional: tuple[Any, ...], named: Arguments) -> Arguments:
    """Every argument, under the name that torch's own schema gives it, in the schema's order. None is dropped."""
    if not isinstance(operator, OpOverload):
        if named:
            raise ValueError(f"{operator} has no argument {min(named)[:50]!r}")
        return {str(position): item for position, item in enumerate(positional)}
    schema = operator._schema.arguments
    places = [parameter.name for parameter in schema if not parameter.kwarg_only][: len(positional)]
    if len(places) < len(positional) or not named.keys().isdisjoint(places):
        raise ValueError(f"{operator} is given more operands than it takes")
    given = dict(zip(places, positional, strict=True)) | named
    if unknown := given.keys() - {parameter.name for parameter in schema}:
        raise ValueError(f"{operator} has no argument {min(unknown)[:50]!r}")
    return {parameter.name: given.get(parameter.name, parameter.default_value) for parameter in schema}


def unbind(operator: Operator, arguments: Arguments) -> tuple[tuple[Any, ...], Arguments]:
    schema = operator._schema.arguments if isinstance(operator, OpOverload) else []
    named = {parameter.name: arguments[parameter.name] for parameter in schema if parameter.kwarg_only}
    return tuple(item for name, item in arguments.items() if name not in named), named


def _evaluate(operator: Operator, arguments: Arguments, change: Callable[[Any], Any]) -> Any:
    positional, named = unbind(operator, mapped(arguments, change))
    return operator(*positional, **named)


def _on_meta(leaf: Any) -> Any:
    if isinstance(leaf, Tensor):
        return torch.empty_strided(leaf.shape, leaf.stride(), dtype=leaf.dtype, device="meta")
    return example(leaf)


def _steps(operator: Operator, arguments: Arguments) -> int:
    """How many operators this one counts as: some make a tensor, or take a step, for each place along an axis."""
    if "hx" in arguments and "batch_first" in arguments:
        return int(shape_of(arguments["input"])[bool(arguments["batch_first"])])
    if operator is aten.unbind.int or "split_size" in arguments:
        size = example(arguments.get("split_size", 1))
        return shape_of(arguments["self"])[arguments["dim"]] // max(size, 1) if isinstance(size, int) else 1
    return max(int(example(arguments.get("chunks", arguments.get("sections", 1)))), 1)


class Tracer:
    def __init__(self, shape: Shape, limits: Limits) -> None:
        """`shape` is the example input's, with its batch."""
        self.limits = limits
        self.operators = 0
        self.folded_bytes = 0
        self.input = Value(None, {}, self._sized(torch.empty(shape, device="meta"), "the model's input"))

    def __call__(self, operator: Operator, /, *positional: Any, **named: Any) -> Any:
        return self.apply(operator, bind(operator, positional, named))

    def apply(self, operator: Operator, arguments: Arguments) -> Any:
        self.operators += _steps(operator, arguments)
        self.limits.enforce("graph_nodes", self.operators, "The number of operators in the model")
        if any(isinstance(leaf, Value) for leaf in leaves(arguments)):
            return Value(operator, arguments, self._sized(_evaluate(operator, arguments, _on_meta), operator))
        if operator is not aten.item.default:
            self._sized(_evaluate(operator, arguments, _on_meta), operator)
        constant = _evaluate(operator, arguments, lambda leaf: torch.device("cpu") if leaf is INPUT_DEVICE else leaf)
        first = next(leaves(arguments), None)
        made = (leaf for leaf in leaves(constant) if isinstance(leaf, Tensor) and not shares_memory(leaf, first))
        self.folded_bytes += sum(tensor.nbytes for tensor in made)
        self.limits.enforce("tensor_bytes", self.folded_bytes, "The size of the constants that the model computes")
        return constant

    def _sized(self, result: Any, maker: object) -> Any:
        size = sum(leaf.numel() * leaf.element_size() for leaf in leaves(result) if isinstance(leaf, Tensor))
        self.limits.enforce("tensor_bytes", size, f"The size of the tensor from {maker}")
        if any(isinstance(leaf, int) and abs(leaf) >= 2**64 for leaf in leaves(result)):
            raise OverflowError("a size overflows")
        return result
