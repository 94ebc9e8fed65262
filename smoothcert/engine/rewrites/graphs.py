"""Copy modules, and rewrite them as graphs."""

import threading
from collections.abc import Callable
from inspect import isbuiltin
from typing import Any, TypeVar

import torch
from torch import fx, nn

from smoothcert.engine.rewrites.patches import is_from_torch
from smoothcert.engine.rewrites.tracing import ModuleTracer, is_hooked, is_opaque, trace
from smoothcert.models.copying import Memo, deep_copy
from smoothcert.models.originals import Original

Layer = TypeVar("Layer", bound=nn.Module)

_sharing = threading.Lock()


def _shared_parts(module: nn.Module) -> Memo:
    return {id(part): part for part in module.modules() if is_opaque(part) and not part.state_dict()}


def private_copy(module: nn.Module) -> nn.Module:
    """A copy that can be moved and changed. Opaque parts that hold no weights are shared."""
    return deep_copy(module, _shared_parts(module))


def light_copy(module: nn.Module) -> nn.Module:
    """Like `private_copy`, for a module that `private_copy` made. A weight on the CPU is copied on write."""
    with _sharing, torch.inference_mode(False), torch.no_grad():
        plain = (weight for weight in module.parameters() if type(weight) is nn.Parameter and not vars(weight))
        weights = {
            id(weight): nn.Parameter(torch._lazy_clone(weight), weight.requires_grad)
            for weight in plain
            if weight.is_cpu
        }
        return deep_copy(module, weights | _shared_parts(module))


def rewrite(module: nn.Module, change: Callable[[fx.GraphModule, bool], None], *, whole: bool = True) -> nn.Module:
    """Apply `change(graph, whole)` to the module's graph or, if it branches on its input, to its parts' graphs.

    The module is changed in place, so pass a private copy.
    """
    if ModuleTracer().is_leaf_module(module, "") and not isinstance(module, nn.ModuleList | nn.ModuleDict):
        return module
    if (traced := trace(light_copy(module))) is None:
        for name, child in module.named_children():
            # Only a Sequential can be swapped for a graph: a parent may read any other child's attributes.
            part = rewrite(child, change, whole=whole and getattr(module, "side_by_side", False))
            if part is not child and type(child) is nn.Sequential:
                setattr(module, name, part)
        return module
    change(traced, whole)
    traced.delete_all_unused_submodules()
    traced.recompile()
    return traced.eval()


def runs_foreign_code(module: nn.Module) -> bool:
    """Whether a forward pass runs any Python other than torch's layers and smoothcert's own."""
    return any(
        not type(part).__module__.startswith(("torch.nn.", "torch.fx.", "smoothcert."))
        or is_hooked(part)
        or any(not (isinstance(each, Original) or is_from_torch(each)) for each in _functions_of(part))
        for part in module.modules()
    )


def _functions_of(part: nn.Module) -> list[Any]:
    """Those that it holds and, for a graph, those that it calls, less built-in ones, torch's operators and our own."""
    held = [value for name, value in vars(part).items() if callable(value) and name != "_tracer_cls"]
    steps = part.graph.nodes if isinstance(part, fx.GraphModule) else ()
    called = {step.target for step in steps if step.op == "call_function" and not isbuiltin(step.target)}
    known = ("torch._ops", "smoothcert.")
    return held + [each for each in called if not str(getattr(each, "__module__", "")).startswith(known)]


def is_plain(layer: nn.Module) -> bool:
    """Whether it is one of torch's own layers, with no hooks."""
    return type(layer).__module__.startswith("torch.nn.modules.") and not is_hooked(layer)


def layer_of(node: Any, kind: type[Layer]) -> Layer | None:
    """The module that a node calls, if it is exactly a `kind` with no hooks."""
    if not isinstance(node, fx.Node) or node.op != "call_module" or node.kwargs or node.graph.owning_module is None:
        return None
    layer = node.graph.owning_module.get_submodule(str(node.target))
    return layer if type(layer) is kind and not is_hooked(layer) else None


def only_user(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def drop_identities(traced: fx.GraphModule) -> None:
    """Take out the layers that hand on their input, and would stand between steps that can be fused."""
    for node in list(traced.graph.nodes):
        dropout = layer_of(node, nn.Dropout)
        if (layer_of(node, nn.Identity) or (dropout and not dropout.training)) and isinstance(node.args[0], fx.Node):
            node.replace_all_uses_with(node.args[0])
            traced.graph.erase_node(node)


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
