"""Find code that was put into torch itself. A rewrite would compute what torch's own layer does, and leave it out."""

from collections.abc import Iterator
from itertools import chain
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, MethodType, WrapperDescriptorType
from typing import Any

import torch
from torch import Tensor, nn

_NOT_IN_A_PASS = ("__init__", "__new__", "__init_subclass__", "reset_parameters", "cls_to_become")
_CALLING = ("__call__", "_wrapped_call_impl", "_call_impl")


def has_global_hooks() -> bool:
    return bool(nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks)


def patch_under(module: nn.Module) -> str | None:
    """A sentence that names something which may change what torch's layers compute in this module, if there is any."""
    if has_global_hooks():
        return "A global forward hook is registered."
    for name, weight in chain(module.named_parameters(), module.named_buffers()):
        if type(weight) not in (Tensor, nn.Parameter):
            return f"Its tensor {name} is a {type(weight).__name__}, which may change the steps that use it."
    for owner, name in chain(_operations(), _methods(module)):
        if not _is_torchs_own(owner, name):
            return f"{owner.__name__}.{name} was replaced."
    return None


def _operations() -> Iterator[tuple[Any, str]]:
    yield from ((nn, name) for name in nn.modules.__all__)
    yield from ((nn.functional, name) for name in vars(nn.functional) if name[0].islower())
    yield from ((torch, name) for name in dir(torch._C._VariableFunctions) if name[0].islower())
    yield from ((Tensor, name) for name in vars(torch._C.TensorBase))


def _methods(module: nn.Module) -> Iterator[tuple[Any, str]]:
    for kind in {base for part in module.modules() for base in type(part).__mro__}:
        if kind.__module__.startswith("torch.nn.modules."):
            names = _CALLING if kind is nn.Module else vars(kind)
            yield from ((kind, name) for name in names if name not in _NOT_IN_A_PASS)


def _is_torchs_own(owner: Any, name: str) -> bool:
    found = getattr(owner, name) if name in vars(owner) else None
    if not callable(found):
        return True
    # Torch's own code under another name is a patch too, as after `nn.ReLU = nn.ReLU6`.
    spellings = (name.replace("_", ""), "wrappedcallimpl" if name == "__call__" else None)
    return is_from_torch(found) and found.__name__.replace("_", "") in spellings


def is_from_torch(code: Any) -> bool:
    """Whether a function or class is torch's, and so is all that it wraps or is bound to."""
    if hasattr(code, "__wrapped__") and not is_from_torch(code.__wrapped__):
        return False  # Such as a user's function under `torch.no_grad()`.
    kind, home = type(code), ""  # A proxy can pass `isinstance` for what it wraps.
    if kind is MethodType:
        return is_from_torch(code.__self__) and is_from_torch(code.__func__)
    if kind is FunctionType:  # `functools.wraps` copies a function's `__module__`, but not its globals.
        home = code.__globals__.get("__name__", "")
    elif kind in (BuiltinFunctionType, MethodDescriptorType, WrapperDescriptorType) or issubclass(kind, type):
        home = getattr(code, "__objclass__", code).__module__
    return str(home).partition(".")[0] == "torch"
