"""Record a forward pass as a graph."""

import operator
import warnings
from typing import Any

import numpy as np
from torch import Tensor, fx, nn

from smoothcert.engine.rewrites.patches import has_global_hooks

_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor")
_NEW_TENSOR = (nn.Conv2d, nn.ConvTranspose2d, nn.Linear, nn.BatchNorm2d)


def is_opaque(module: nn.Module) -> bool:
    """Whether a module computes outside torch, or in a way that tracing would freeze."""
    return getattr(module, "opaque", False) is True


def is_hooked(module: nn.Module) -> bool:
    """Whether a call runs code that was attached to it: a hook, or on one of torch's layers a method of its own."""
    if has_global_hooks() or module._forward_hooks or module._forward_pre_hooks:
        return True
    own = (name for name, value in vars(module).items() if callable(value))
    return type(module).__module__.startswith("torch.nn.") and any(hasattr(type(module), name) for name in own)


def reads_size(node: fx.Node) -> bool:
    return node.target in ("size", "dim") or (node.target is getattr and node.args[1] in ("shape", "ndim"))


def call_quietly(module: nn.Module, x: Tensor) -> Tensor:
    """Called as a module, a graph prints a traceback when it fails, even if it is only on trial."""
    output: Tensor = module.forward(x) if isinstance(module, fx.GraphModule) and not is_hooked(module) else module(x)
    return output


def update(target: Any, value: Any, name: str) -> Any:
    """`target += value` and its like: a tensor changes in place, so every other name for it sees the change."""
    return getattr(operator, f"i{name}")(target, value)


class _Proxy(fx.Proxy):
    """fx's own proxies record `a += b` as `a = a + b`, which is another function if `a` has a second name.

    They do not record `a.data = b` at all.
    """

    def __getattr__(self, name: str) -> "_Attribute":
        return _Attribute(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(Tensor, name):
            raise fx.proxy.TraceError(f"A trace cannot set a tensor's {name}.")
        super().__setattr__(name, value)


class _Attribute(fx.proxy.Attribute, _Proxy):
    """Such as `a.T`, through which `a` can be changed too."""


for _name in _OPERATORS:
    setattr(
        _Proxy,
        f"__i{_name}__",
        lambda self, value, name=_name: self.tracer.create_proxy("call_function", update, (self, value, name), {}),
    )


class ModuleTracer(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return is_opaque(m) or is_hooked(m) or super().is_leaf_module(m, module_qualified_name)

    def create_arg(self, a: Any) -> Any:
        """The graph's code could not name a NumPy number, such as the root in `scores / np.sqrt(width)`."""
        return super().create_arg(a.item() if isinstance(a, np.number) else a)

    def proxy(self, node: fx.Node) -> fx.Proxy:
        return _Proxy(node, self)


def trace(module: nn.Module) -> fx.GraphModule | None:
    """The module's graph, or None if what it does depends on its input. Tracing may change the module."""
    try:
        with warnings.catch_warnings(action="ignore"):
            traced = fx.GraphModule(module, ModuleTracer().trace(module))
    except Exception:  # Tracing runs the user's own `forward`, which may raise anything.
        return None
    for node in traced.graph.nodes:
        if node.target is update and node.args[2] == "add" and _is_unshared(traced, node.args[0]):
            node.target, node.args = operator.add, node.args[:2]  # The usual residual sum, which can be fused.
    traced.recompile()
    return traced


def _is_unshared(traced: fx.GraphModule, node: Any) -> bool:
    """Whether this is a new tensor that one step alone reads."""
    if not isinstance(node, fx.Node) or node.op != "call_module" or len(node.users) != 1:
        return False
    layer = traced.get_submodule(str(node.target))
    return type(layer) in _NEW_TENSOR and not is_hooked(layer)
