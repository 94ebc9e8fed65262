"""Put integer layers into a model, with bytes between them wherever the steps on the way only move values."""

import operator
from collections.abc import Iterator

import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from smoothcert.engine.int8.grids import ByteGrid
from smoothcert.engine.int8.layers import Bend, IntegerConv, IntegerLayer, IntegerLinear
from smoothcert.engine.int8.steps import IntegerStep, PadBytes, PoolBytes, ToBytes, ToFloats
from smoothcert.engine.rewrites.activations import activation_of
from smoothcert.engine.rewrites.fusing import window_max as window_max
from smoothcert.engine.rewrites.graphs import is_plain, layer_of, only_user, private_copy, replace, rewrite
from smoothcert.engine.rewrites.passes import simplify_graph
from smoothcert.engine.rewrites.tracing import is_opaque, reads_size
from smoothcert.engine.rewrites.unfolding import in_plain_layers
from smoothcert.models.graphs.values import aten

_REARRANGING = (torch.flatten, operator.getitem, "flatten", "reshape", "permute", "transpose", "contiguous")
_SIXES = (functional.hardtanh, aten.hardtanh.default, aten.clamp.default, torch.clamp, "clamp")


def as_graph(module: nn.Module, example: Tensor) -> nn.Module:
    """A copy with bytes from layer to layer, as far as it can be traced. The caller must check it."""

    def change(traced: fx.GraphModule, whole: bool) -> None:
        simplify_graph(traced, example if whole else None, on_cpu=True)
        _Converter(traced).run()

    return _swap_layers(rewrite(private_copy(in_plain_layers(module)), change))


def layer_by_layer(module: nn.Module) -> nn.Module:
    """A copy whose layers take and give floats, so that its own `forward` runs as it was written."""
    return _swap_layers(private_copy(module))


def _integer_layer(layer: nn.Module | None) -> IntegerLayer | None:
    if layer is None or not is_plain(layer):
        return None
    if type(layer) is nn.Linear:
        return IntegerLinear(layer.weight, layer.bias)
    return IntegerConv.of(layer) if type(layer) is nn.Conv2d else None


def _is_depthwise(layer: IntegerLayer) -> bool:
    """Such a layer has so few products that it gains less than a cast to bytes costs."""
    return isinstance(layer, IntegerConv) and layer.is_depthwise


class _InOrder(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.contiguous()


def _open_parts(module: nn.Module) -> Iterator[nn.Module]:
    if not is_opaque(module):
        yield module
        for child in module.children():
            yield from _open_parts(child)


def _swap_layers(module: nn.Module) -> nn.Module:
    """Each keeps its place and its attributes, which its parent may read, and gets another `forward`."""
    for part in list(_open_parts(module)):
        if (layer := _integer_layer(part)) and not _is_depthwise(layer):
            layer.connect(grid := ByteGrid(), None, None)
            part.add_module("steps", steps := nn.Sequential(ToBytes(grid), layer, _InOrder()))
            vars(part)["forward"] = steps
    return module


class _Converter:
    def __init__(self, traced: fx.GraphModule) -> None:
        self.traced = traced
        self.layers: dict[fx.Node, IntegerLayer] = {}
        self.moves: dict[fx.Node, list[fx.Node]] = {}
        """The steps that only move values which integer layers made, each with the nodes that it takes them from."""

    @property
    def nodes(self) -> list[fx.Node]:
        return list(self.traced.graph.nodes)

    def run(self) -> None:
        for node in self.nodes:
            if node.op == "call_method" and node.target == "view":
                node.target = "reshape"  # A channels-last tensor cannot be viewed as flat.
            if not (self._begin_layer(node) or self._join_sum(node) or self._join_bend(node)):
                self._note_move(node)
        in_bytes = self._in_bytes()
        self._connect(in_bytes, self._grids(in_bytes))

    def _may_be_bytes(self, node: object) -> bool:
        return isinstance(node, fx.Node) and (node in self.layers or node in self.moves)

    def _begin_layer(self, node: fx.Node) -> bool:
        norm = layer_of(node, nn.BatchNorm2d)
        layer = _integer_layer(layer_of(node, nn.Conv2d) or layer_of(node, nn.Linear))
        layer = IntegerConv.of_norm(norm) if norm else layer
        if layer is None or (_is_depthwise(layer) and not self._may_be_bytes(node.args[0])):
            return False
        self.layers[replace(self.traced, [node], layer, node.args[0])] = layer
        return True

    def _open_layer(self, node: fx.Node, user: fx.Node) -> IntegerLayer | None:
        """The layer at `node`, if it can also do the step `user`."""
        layer = self.layers.get(node)
        return layer if layer and layer.bend == "none" and only_user(node) is user else None

    def _join_sum(self, node: fx.Node) -> bool:
        terms = node.all_input_nodes
        is_sum = node.target in (operator.add, torch.add) and not node.kwargs and len(terms) == 2
        if not is_sum or not all(map(self._may_be_bytes, terms)):
            return False
        for term, other in (terms, terms[::-1]):
            layer = self._open_layer(term, node)
            if isinstance(layer, IntegerConv) and len(term.args) == 1 and not layer.is_depthwise:
                self.layers[replace(self.traced, [term, node], self.layers.pop(term), term.args[0], other)] = layer
                return True
        return False

    def _join_bend(self, node: fx.Node) -> bool:
        bend = _bend_of(node)
        if bend is None or not (layer := self._open_layer(source := node.all_input_nodes[0], node)):
            return False
        # What oneDNN offers.
        if (len(source.args) > 1 and bend != "relu") or (isinstance(layer, IntegerConv) and "gelu" in bend):
            return False
        layer.bend = bend
        node.replace_all_uses_with(source)
        self.traced.graph.erase_node(node)
        return True

    def _note_move(self, node: fx.Node) -> None:
        first = node.args[0] if node.args else None
        if node.target is torch.cat and isinstance(first, list | tuple):
            sources = [each for each in first if isinstance(each, fx.Node)]
        elif isinstance(first, fx.Node) and (
            node.target in _REARRANGING or layer_of(node, nn.Flatten) or window_max(node) or _zero_margins(node)
        ):
            sources = [first]
        else:
            return
        if node.op != "output" and any(map(self._may_be_bytes, sources)):
            self.moves[node] = sources

    def _in_bytes(self) -> set[fx.Node]:
        """Those that an integer layer takes in the end. A residual sum's result has the type of its residual."""
        found: set[fx.Node] = set()
        for node in filter(self._may_be_bytes, reversed(self.nodes)):
            summed = node in self.layers and len(node.args) > 1
            if summed or any(user in self.layers or user in found for user in node.users):
                found.add(node)
        return found

    def _taken(self, node: fx.Node, in_bytes: set[fx.Node]) -> list[fx.Node]:
        """The nodes whose values this one takes as bytes."""
        if node in self.layers:
            return [each for each in node.args if isinstance(each, fx.Node)]
        return self.moves[node] if node in in_bytes else []

    def _grids(self, in_bytes: set[fx.Node]) -> dict[fx.Node, ByteGrid]:
        """For each node that is or becomes bytes. A move has the grid of what it moves."""
        grids: dict[fx.Node, ByteGrid] = {}
        for node in self.nodes:
            taken = [grids.setdefault(each, ByteGrid()) for each in self._taken(node, in_bytes)]
            if node in in_bytes:
                own = grids[node] = ByteGrid()
                if node in self.moves:
                    grids = {each: own if grid in taken else grid for each, grid in grids.items()}
        return grids

    def _connect(self, in_bytes: set[fx.Node], grids: dict[fx.Node, ByteGrid]) -> None:
        taken = {node: self._taken(node, in_bytes) for node in self.nodes}
        for node, layer in self.layers.items():
            source, residual, *_ = *(grids[each] for each in taken[node]), None
            assert source is not None
            layer.connect(source, residual, grids[node] if node in in_bytes else None)
        for node, grid in grids.items():
            is_bytes = node in in_bytes
            others = [user for user in node.users if (node in taken[user]) != is_bytes and not reads_size(user)]
            if others:
                self._cast(node, ToFloats(grid) if is_bytes else ToBytes(grid), others)
        for node in (node for node in self.moves if node in in_bytes):
            if pool := window_max(node):
                replace(self.traced, [node], PoolBytes(grids[node], pool), node.args[0])
            elif margins := _zero_margins(node):
                replace(self.traced, [node], PadBytes(grids[node], margins), node.args[0])

    def _cast(self, node: fx.Node, cast: IntegerStep, users: list[fx.Node]) -> None:
        self.traced.add_submodule(name := f"{node.name}_cast", cast)
        with self.traced.graph.inserting_before(min(users)):
            made = self.traced.graph.call_module(name, (node,))
        for user in users:
            user.replace_input_with(node, made)


def _bend_of(node: fx.Node) -> Bend | None:
    called = node.op in ("call_function", "call_method")
    if layer_of(node, nn.ReLU6) or (called and node.target in (functional.relu6, aten.relu6.default)):
        return "relu6"
    if called and node.target in _SIXES and (*node.args[1:], *node.kwargs.values())[:2] == (0, 6):
        return "relu6"
    found = activation_of(node)
    return "relu" if found == "careful_relu" else found


def _zero_margins(node: fx.Node) -> list[int] | None:
    if node.target is not functional.pad or len(node.all_input_nodes) != 1:
        return None
    given = dict(zip(("input", "pad", "mode", "value"), node.args, strict=False)) | node.kwargs
    zeros = given.get("mode", "constant") == "constant" and not given.get("value")
    return list(given["pad"]) if zeros else None  # type: ignore[arg-type]
