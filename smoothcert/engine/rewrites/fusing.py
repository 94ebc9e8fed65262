"""Find convolutions, linear layers, residual sums, activations and pools in a graph, and swap in the fused layers."""

import operator
from functools import cache
from typing import Any

import torch
from torch import fx, nn
from torch.nn import functional

from smoothcert.engine.rewrites.activations import activation_of
from smoothcert.engine.rewrites.effects import can_be_joined, may_write, tame_nodes
from smoothcert.engine.rewrites.graphs import is_plain, layer_of, only_user, replace
from smoothcert.engine.rewrites.kernels import FusedConv, FusedLinear, Packer, WindowMax, packed_weight

_SOFTMAXES = {functional.log_softmax, functional.softmax, torch.softmax, "softmax", "log_softmax"}
_FEWEST_WEIGHTS = 2**12
"""Of a linear layer that is fused. For a smaller one, oneDNN takes longer to start than torch to finish."""


def fuse_graph(traced: fx.GraphModule, whole: bool, *, dtype: torch.dtype, on_cpu: bool) -> None:
    """Fuse what can be, and leave the graph in `dtype`. `whole` says that its input is the noisy data itself."""
    tame, pack = tame_nodes(traced, whole), cache(packed_weight)  # A loop may call one layer hundreds of times.
    for node in list(traced.graph.nodes):
        conv, linear = layer_of(node, nn.Conv2d), layer_of(node, nn.Linear)
        if conv is not None and FusedConv.takes(conv):
            _fuse(traced, node, conv, tame, dtype, on_cpu, pack)
        elif on_cpu and linear is not None and _worth_packing(linear, dtype):
            _fuse(traced, node, linear, tame, dtype, on_cpu, pack)
        elif on_cpu and (pool := window_max(node)):
            pooled = replace(traced, [node], pool, node.args[0])
            if node in tame:
                tame.add(pooled)
        elif node.target == "view" and _only_reshapes(node):
            node.target = "reshape"  # A channels-last tensor cannot be viewed as flat.


def pack_remaining_linears(module: nn.Module, dtype: torch.dtype) -> None:
    """For parts on the CPU that could not be traced. A layer keeps its class and weights, which a parent may read."""
    for layer in list(module.modules()):
        if type(layer) is nn.Linear and is_plain(layer) and _worth_packing(layer, dtype):
            layer.packed = FusedLinear(layer, activation=None)
            layer.forward = layer.packed.forward  # type: ignore[method-assign]


def _worth_packing(linear: nn.Linear, dtype: torch.dtype) -> bool:
    return dtype == linear.weight.dtype == torch.float32 and linear.weight.numel() >= _FEWEST_WEIGHTS


def _fuse(
    traced: fx.GraphModule,
    node: fx.Node,
    given: nn.Conv2d | nn.Linear,
    tame: set[fx.Node],
    dtype: torch.dtype,
    on_cpu: bool,
    pack: Packer,
) -> None:
    chain, inputs = [node], [node.all_input_nodes[0]]
    if (total := only_user(node)) and (residual := _other_term(total, node)):
        chain.append(total)
        inputs.append(residual)
    last = only_user(chain[-1])
    activation = activation_of(last) if last else None
    if activation != "relu":
        activation = activation if on_cpu and len(inputs) == 1 else None
    elif last not in tame or (len(inputs) == 2 and isinstance(given, nn.Linear)):
        activation = "careful_relu"  # A NaN that became 0 would hide a broken model.
    if last and activation:
        chain.append(last)
    if not can_be_joined(chain):
        return
    layer: nn.Module
    if isinstance(given, nn.Linear):
        layer = FusedLinear(given, activation=activation, pack=pack)
    else:
        overwrite = len(inputs) == 2 and inputs[1] is not inputs[0] and _is_spent(inputs[1], chain[1])
        layer = FusedConv(given, activation=activation, overwrite=overwrite, dtype=dtype)
        shortcut = layer_of(inputs[-1], FusedConv)
        if len(inputs) == 2 and shortcut and not shortcut.activation and only_user(inputs[1]) is chain[1]:
            layer.take_bias_of(shortcut)
    fused = replace(traced, chain, layer, *inputs)
    if chain[-1] in tame:
        tame.add(fused)


def _only_reshapes(view: fx.Node) -> bool:
    """Whether a copy would do for this view, since no later step can write to either."""
    sizes = all(not isinstance(argument, torch.dtype) for argument in view.args) and not view.kwargs
    later = [step for step in view.graph.nodes if step > view and step.op != "output"]
    return sizes and not any(may_write(step) for step in later if not _is_softmax(step))


def _is_softmax(node: fx.Node) -> bool:
    return any(layer_of(node, kind) for kind in (nn.Softmax, nn.LogSoftmax)) or node.target in _SOFTMAXES


def _other_term(total: fx.Node, term: fx.Node) -> fx.Node | None:
    """The tensor that `total` adds to `term`, unless it is a constant or a layer still to be fused."""
    others = [other for other in total.args if other is not term]
    if total.target not in (operator.add, torch.add) or total.kwargs or len(others) != 1:
        return None
    other = others[0]
    if not isinstance(other, fx.Node) or other.op == "get_attr" or layer_of(other, nn.Conv2d) is not None:
        return None
    return other


def _is_spent(source: Any, total: fx.Node) -> bool:
    """Whether nothing can see this tensor after `total`: it is a fused layer's own, and only such have read it."""
    return layer_of(source, FusedConv) is not None and all(
        user is total or (user < total and layer_of(user, FusedConv) is not None) for user in source.users
    )


def window_max(node: fx.Node) -> WindowMax | None:
    """For a max-pool with small, square windows."""
    pool = layer_of(node, nn.MaxPool2d)
    if node.target is functional.max_pool2d and not any(isinstance(value, fx.Node) for value in node.args[1:]):
        pool = nn.MaxPool2d(*node.args[1:], **node.kwargs)  # type: ignore[arg-type]
    if pool is None or pool.return_indices:
        return None
    kernel, stride, padding, dilation = (
        {value} if isinstance(value, int) else set(value)
        for value in (pool.kernel_size, pool.stride or pool.kernel_size, pool.padding, pool.dilation)
    )
    square = len(kernel) == len(stride) == len(padding) == 1 and dilation == {1} and kernel <= {2, 3, 4}
    if not square or 2 * min(padding) >= min(kernel) or (pool.ceil_mode and padding != {0}):
        return None
    return WindowMax(*kernel, *stride, *padding, ceil_mode=pool.ceil_mode)
