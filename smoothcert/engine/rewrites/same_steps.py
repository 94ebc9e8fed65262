"""Check that a trace computes what its module does, by watching both run.

A tracer hands `forward` a stand-in, so code such as `if torch.is_tensor(x)` takes another path there. Scores cannot
show that: a clamp that the trace lacks may change nothing on the inputs that are tried.
"""

from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from numbers import Real
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from smoothcert.engine.rewrites.tracing import call_quietly


def same_steps(traced: nn.Module, module: nn.Module, x: Tensor) -> bool:
    """Whether both take the same steps from `x`, on the same operands, and get the same values to the last bit."""
    return _steps(traced, x) == _steps(module, x)


def _steps(module: nn.Module, x: Tensor) -> tuple[Counter[int], list[Hashable]]:
    given = x.clone(memory_format=torch.contiguous_format)
    watcher = _Watcher(given)
    with torch.no_grad(), watcher:
        output = call_quietly(module, given)
    return watcher.steps, [watcher.described(each) for each in leaves(output)]


class _Watcher(TorchFunctionMode):
    """Gives each step that follows from the input a hash of its operation, its operands and its values.

    Other steps make constants, which a trace may have stored. They count by their values, where they are used.
    """

    def __init__(self, x: Tensor) -> None:
        super().__init__()
        self.steps: Counter[int] = Counter()
        self._origins = WeakIdKeyDictionary({x: "input"})
        """What last wrote each tensor that follows from the input."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        out = func(*args, **kwargs or {})
        name = getattr(func, "__name__", "").replace("__", "")
        written = args[0] if name in ("setitem", "set") else out
        tensors = [each for each in leaves(written) if isinstance(each, Tensor)]
        operands = [*leaves(args), *leaves(sorted((kwargs or {}).items()))]
        follows = any(isinstance(each, Tensor) and each in self._origins for each in operands)
        if follows and (tensors or name != "get"):  # A trace leaves out a `shape` that nothing reads.
            values = () if "empty" in name else map(_checksum, tensors)
            # A trace has `add` for an `add_` that nothing else sees.
            step = hash(("add" if name == "add_" else name, *map(self.described, operands), *values))
            self.steps[step] += 1
            self._origins.update({tensor: (step, place) for place, tensor in enumerate(tensors)})
            if name.endswith("_") or name == "setitem":  # A write to a view reaches the tensor behind it.
                self._origins.update({each._base: (step, None) for each in tensors if each._base is not None})
        return out

    def described(self, value: Any) -> Hashable:
        if not isinstance(value, Tensor):
            return repr(float(value) if isinstance(value, Real) else value)
        if value in self._origins:
            return repr(self._origins[value])
        # Summing all weights takes longer than a pass, and other weights show in the step's values.
        return tuple(value.shape) if isinstance(value, nn.Parameter) else _checksum(value)


def leaves(value: Any) -> list[Any]:
    if isinstance(value, dict | tuple | list):
        return [leaf for each in (value.items() if isinstance(value, dict) else value) for leaf in leaves(each)]
    return [value]


def _checksum(tensor: Tensor) -> str | None:
    with suppress(RuntimeError):  # Under vmap a tensor has no value to read.
        values = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
        return repr(float(values.detach().nan_to_num(1, 2, 3).sum(dtype=torch.float64)))
    return None
