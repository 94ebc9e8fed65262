"""Any function from a batch to scores, as a module."""

import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map

from smoothcert.errors import InputError
from smoothcert.models.copying import deep_copy, modules_reached
from smoothcert.models.export import alike
from smoothcert.models.refusals import first_line
from smoothcert.models.shapes import Shape

_ONE_CALL = threading.RLock()
"""What a function keeps between its steps can be neither seen nor copied, and two functions may share it."""
_MODAL = (nn.modules.batchnorm._NormBase, nn.modules.dropout._DropoutNd)


@dataclass(frozen=True)
class _Way:
    """How the function is called."""

    tensors: bool
    """Otherwise it gets NumPy arrays."""
    gradients: bool = False


class FunctionModule(nn.Module):
    """Calls a function of tensors or of NumPy arrays, whichever it takes, from one thread at a time.

    The modules that the function names are copied and put in evaluation mode. They stay on their device.
    """

    opaque = True
    one_at_a_time = True

    def __init__(self, function: Callable[[Any], Any]) -> None:
        super().__init__()
        self._function, modules = _private(function)
        self._device = next((weight.device for each in modules for weight in each.parameters()), torch.device("cpu"))
        self._ways: dict[Shape, _Way] = {}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    @property
    def differentiable(self) -> bool:
        return all(way.gradients for way in self._ways.values())

    def forward(self, x: Tensor) -> Any:
        with _ONE_CALL:
            if (shape := tuple(x.shape[1:])) not in self._ways:
                self._ways[shape] = self._way_for(x.detach())
            return self._call(x, tensors=self._ways[shape].tensors)

    def _call(self, x: Tensor, *, tensors: bool) -> Any:
        """The function gets memory of its own, and keeps none of the result's."""

        def own(output: Any) -> Any:
            if not isinstance(output, Tensor):
                if not (hasattr(output, "__array__") or _is_table(output)):
                    return output
                output = torch.from_numpy(np.array(np.asarray(output), order="C"))
            if output.dtype == torch.float64 and output.ndim:
                output = _rounded(output)
            return output.to(x.device, torch.float32 if output.is_floating_point() else output.dtype, copy=True)

        if tensors:
            batch: Any = x.to(self._device, copy=True, memory_format=torch.contiguous_format)
        else:
            batch = np.array(x.detach().float().cpu().numpy(), order="C")
        return tree_map(own, self._function[0](batch), is_leaf=_is_table)

    def _way_for(self, x: Tensor) -> _Way:
        """Much code runs on both, and some of it means something else by each: `x.std()` and `x.transpose(1, 2)` do."""
        outputs, errors = {}, {}
        with warnings.catch_warnings(action="ignore"):
            for tensors in (True, False):
                try:
                    outputs[tensors] = self._call(x, tensors=tensors)
                except InputError:
                    raise
                except Exception as error:  # The user's own code may raise anything.
                    errors[tensors] = first_line(error)
            if not outputs:
                raise ValueError(f"on a tensor: {errors[True][:130]}; on an array: {errors[False][:130]}")
            differ = len(outputs) == 2 and not _same(outputs[True], outputs[False])
            # One that is random is refused later, as any random model is.
            if differ and _same(outputs[True], self._call(x, tensors=True)):
                raise InputError(
                    "The function gives other scores for a tensor than for the same numbers in a NumPy "
                    "array. Say which it takes: pass `lambda x: f(x.numpy())` for arrays, or "
                    "`lambda x: f(torch.as_tensor(x))` for tensors.",
                    field="model",
                )
            if True in outputs and self._has_gradients(x):
                return _Way(tensors=True, gradients=True)
        return _Way(tensors=False not in outputs)

    def _has_gradients(self, x: Tensor) -> bool:
        with suppress(Exception), torch.inference_mode(False), torch.enable_grad():
            outputs = self._call(x.clone().requires_grad_(), tensors=True)
            return any(getattr(output, "requires_grad", False) for output in tree_leaves(outputs))
        return False


def _is_table(output: Any) -> bool:
    """Whether these are rows of Python's floats, as `tolist` gives."""
    return type(output) is list and all(type(row) is list and row and type(row[0]) is float for row in output[:1])


def _rounded(scores: Tensor) -> Tensor:
    """In float32, with each sign and each row's top class as they were.

    Plain rounding makes likelihoods of 1e-60 all 0. Class 0 would then win every vote, and get the largest radius.
    """
    rows, tiny = scores.reshape(scores.shape[0], -1), torch.finfo(torch.float32).tiny
    single = torch.where((rows != 0) & (rows.abs() < tiny), rows.sign() * tiny, rows).float()
    top = rows.argmax(1, keepdim=True)
    lost = (torch.arange(rows.shape[1], device=rows.device) == top) & (single.argmax(1, keepdim=True) != top)
    step = (single.abs() * torch.finfo(torch.float32).eps).clamp_min(tiny)
    return torch.where(lost, single + step, single).reshape(scores.shape)


def _same(one: Any, other: Any) -> bool:
    ones, others = (
        [leaf.float() for leaf in tree_leaves(each) if isinstance(leaf, Tensor) and leaf.ndim] for each in (one, other)
    )
    return len(ones) == len(others) and all(map(alike, ones, others))


def _private(function: Callable[[Any], Any]) -> tuple[tuple[Callable[[Any], Any]], list[nn.Module]]:
    """A copy of the function, in a tuple so that a module does not adopt it, and the modules that it reaches."""
    holder, originals = nn.Module(), modules_reached(function)
    vars(holder).update(function=function, reached=originals)
    try:
        copied = deep_copy(holder)
    except (TypeError, RuntimeError) as error:
        raise InputError(
            f"The callable cannot be copied: {first_line(error)}. Pass `lambda x: model(x)` in its place.",
            field="model",
        ) from error
    made: Any = copied.function
    modules = modules_reached(made)
    for module in modules:
        if not any(module is original for original in originals):
            nn.Sequential(module).eval().requires_grad_(False)
        elif any(part.training and isinstance(part, _MODAL) for part in module.modules()):
            raise InputError(
                f"The function reaches a {type(module).__name__} that is in training mode. Call its eval() first.",
                field="model",
            )
    return (made,), modules
