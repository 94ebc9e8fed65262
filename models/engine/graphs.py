"""Turn modules into graphs that can be rewritten."""

import copy
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

from torch import fx, nn

Layer = TypeVar("Layer", bound=nn.Module)


def is_opaque(module: nn.Module) -> bool:
    """Whether a module computes outside torch, or in a way that tracing would freeze."""
    return getattr(module, "opaque", False) is True


def private_copy(module: nn.Module) -> nn.Module:
    """A copy that can be moved and changed. Opaque parts that hold no weights are shared."""
    shared = {id(part): part for part in module.modules() if is_opaque(part) and not part.state_dict()}
    return copy.deepcopy(module, shared)


class _Tracer(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return is_opaque(m) or _hooked(m) or super().is_leaf_module(m, module_qualified_name)


def _hooked(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def trace(module: nn.Module) -> fx.GraphModule | None:
    """The module's graph, which shares its layers, or None if what it does depends on its input."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return fx.GraphModule(module, _Tracer().trace(module))
    except Exception:  # Tracing runs the user's own `forward`, which may raise anything.
        return None


def rewrite(module: nn.Module, change: Callable[[fx.GraphModule, bool], None], *, whole: bool = True) -> nn.Module:
    """Apply `change(graph, whole)` to the module's graph or, if it branches on its input, to its parts' graphs.

    The module is changed in place, so pass a private copy.
    """
    if _Tracer().is_leaf_module(module, "") and not isinstance(module, nn.ModuleList | nn.ModuleDict):
        return module
    if (traced := trace(module)) is None:
        for name, child in module.named_children():
            # Only a Sequential can be swapped for a graph: a parent may read any other child's attributes.
            if (part := rewrite(child, change, whole=False)) is not child and type(child) is nn.Sequential:
                setattr(module, name, part)
        return module
    change(traced, whole)
    traced.delete_all_unused_submodules()
    traced.recompile()
    return traced.eval()


def layer_of(node: Any, kind: type[Layer]) -> Layer | None:
    """The module that a node calls, if it is exactly a `kind` with no hooks."""
    if not isinstance(node, fx.Node) or node.op != "call_module" or node.kwargs or node.graph.owning_module is None:
        return None
    layer = node.graph.owning_module.get_submodule(str(node.target))
    return layer if type(layer) is kind and not _hooked(layer) else None


def only_user(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def replace(traced: fx.GraphModule, nodes: list[fx.Node], layer: nn.Module, *inputs: Any) -> fx.Node:
    """Put one call of `layer` where a chain of nodes ended. It gets a new name, as a layer may be called twice."""
    name = f"{nodes[-1].name}_tuned"
    traced.add_submodule(name, layer)
    with traced.graph.inserting_before(nodes[-1]):
        new = traced.graph.call_module(name, inputs)
    nodes[-1].replace_all_uses_with(new)
    for node in reversed(nodes):
        traced.graph.erase_node(node)
    return new
