"""Spell out torch's own transformer layers, which a trace leaves closed, so that their linear layers can be fused.

Only self-attention without a mask is opened.
"""

import inspect
import operator
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from smoothcert.engine.rewrites.graphs import is_plain


class Attend(nn.Module):
    """From each token's query, key and value, side by side, to the values that it gathers."""

    def __init__(self, heads: int, *, batch_first: bool) -> None:
        super().__init__()
        self.heads, self.batch_first = heads, batch_first

    def forward(self, joined: Tensor) -> Tensor:
        joined = joined if self.batch_first else joined.transpose(0, 1)
        query, key, value = torch.unflatten(joined, 2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(query, key, value)
        return (mixed.transpose(1, 2) if self.batch_first else mixed.permute(2, 0, 1, 3)).flatten(2)


def open_attention(traced: fx.GraphModule) -> None:
    for node in [node for node in traced.graph.nodes if node.op == "call_module"]:
        layer = traced.get_submodule(str(node.target))
        if type(layer) not in _OPENERS or not _is_plain_inside(layer):
            continue
        given = inspect.signature(layer.forward).bind(*node.args, **node.kwargs).arguments
        options = [value for name, value in given.items() if "mask" in name or name == "is_causal"]
        if len(node.all_input_nodes) != 1 or any(value not in (None, False) for value in options):
            continue
        results = [node]
        if type(layer) is nn.MultiheadAttention:  # It also gives its weights, which nothing may read.
            results = [user for user in node.users if user.users or user.op == "output"]
            if any(user.target is not operator.getitem or user.args[1] != 0 for user in results):
                continue
        with traced.graph.inserting_before(node):
            opened = _OPENERS[type(layer)](_Writer(traced, node.name), layer, node.all_input_nodes[0])
        for result in results:
            result.replace_all_uses_with(opened)
        for spent in [*node.users, node]:
            traced.graph.erase_node(spent)


def _is_plain_inside(layer: nn.Module) -> bool:
    """Whether every part is torch's own, in evaluation mode, and with none of the rarer options."""
    for part in layer.modules():
        if part.training or not is_plain(part):
            return False
        if isinstance(part, nn.MultiheadAttention) and (
            part.in_proj_weight is None or part.bias_k is not None or part.add_zero_attn
        ):
            return False
        if isinstance(part, nn.TransformerEncoder) and {*map(type, part.layers)} != {nn.TransformerEncoderLayer}:
            return False
        if isinstance(part, nn.TransformerEncoderLayer) and (
            type(part.self_attn) is not nn.MultiheadAttention
            or part.activation_relu_or_gelu != _activation_number(part.activation)
        ):
            return False
    return True


def _activation_number(activation: Any) -> int | None:
    """torch's fast path goes by this number and its slow path by the activation, so the two must agree."""
    if activation is functional.relu or type(activation) is nn.ReLU:
        return 1
    exact = activation is functional.gelu or (type(activation) is nn.GELU and activation.approximate == "none")
    return 2 if exact else None


class _Writer:
    """Adds calls of layers to a graph."""

    def __init__(self, traced: fx.GraphModule, prefix: str) -> None:
        self.traced, self.prefix = traced, prefix

    def __call__(self, x: fx.Node, *layers: nn.Module) -> fx.Node:
        for layer in layers:
            name = f"{self.prefix}_part{len(self.traced.graph.nodes)}"
            self.traced.add_submodule(name, layer)
            x = self.traced.graph.call_module(name, (x,))
        return x

    def add(self, first: fx.Node, second: fx.Node) -> fx.Node:
        return self.traced.graph.call_function(operator.add, (first, second))


def _linear(weight: nn.Parameter, bias: nn.Parameter | None) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], len(weight), device="meta")
    layer.weight = weight
    layer.register_parameter("bias", bias)
    return layer


def _attention(write: _Writer, layer: Any, x: fx.Node) -> fx.Node:
    attend = Attend(layer.num_heads, batch_first=layer.batch_first)
    out = _linear(layer.out_proj.weight, layer.out_proj.bias)
    return write(x, _linear(layer.in_proj_weight, layer.in_proj_bias), attend, out)


def _block(write: _Writer, layer: Any, x: fx.Node) -> fx.Node:
    mix = layer.linear1, nn.ReLU() if layer.activation_relu_or_gelu == 1 else nn.GELU(), layer.linear2
    if layer.norm_first:
        x = write.add(x, _attention(write, layer.self_attn, write(x, layer.norm1)))
        return write.add(x, write(x, layer.norm2, *mix))
    x = write(write.add(x, _attention(write, layer.self_attn, x)), layer.norm1)
    return write(write.add(x, write(x, *mix)), layer.norm2)


def _encoder(write: _Writer, encoder: Any, x: fx.Node) -> fx.Node:
    for layer in encoder.layers:
        x = _block(write, layer, x)
    return x if encoder.norm is None else write(x, encoder.norm)


_OPENERS = {nn.MultiheadAttention: _attention, nn.TransformerEncoderLayer: _block, nn.TransformerEncoder: _encoder}
