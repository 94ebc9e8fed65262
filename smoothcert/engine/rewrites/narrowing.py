"""Find models that see their input only through a narrower linear layer, as most MLPs do.

If the first steps are x -> Wx + b, and Q has orthonormal columns that span W's rows, then Wx = (WQ)(Qᵀx). The model
is a function of the few coordinates Qᵀx.
"""

import operator

import torch
from torch import fx, nn

from smoothcert.engine.rewrites.graphs import layer_of, light_copy, private_copy
from smoothcert.engine.rewrites.tracing import trace

_MOST_WEIGHTS = 2**22
_MOST_FEATURES = 2**20  # The bound on the rounding of a projection holds up to here.
# Q's columns are orthonormal only to rounding. A little shorter, Q cannot lengthen a perturbation.
_SHORTER = 1 - 1e-11
_REARRANGING = {torch.flatten, "flatten", "reshape", "view", "permute", "contiguous", "clone"}
_SCALING = {operator.add, operator.sub, operator.mul, operator.truediv}


def narrow(function: nn.Module, probe: torch.Tensor) -> tuple[torch.Tensor, nn.Module] | None:
    """Q, in float64 and for inputs flattened channels last, and the model of the coordinates; or None."""
    first = next((part for part in function.modules() if any(True for _ in part.parameters(recurse=False))), None)
    if type(first) is not nn.Linear or first.weight.numel() > _MOST_WEIGHTS or first.in_features > _MOST_FEATURES:
        return None
    if first.in_features != probe[0].numel() or 3 * first.out_features > 2 * first.in_features:
        return None
    if (traced := trace(light_copy(function))) is None or (chain := _affine_start(traced)) is None:
        return None
    start = private_copy(_between(traced, chain[0], chain[-1])).double()
    with torch.inference_mode(False), torch.enable_grad():
        origin = probe.new_zeros(first.out_features, *probe.shape[1:], dtype=torch.float64).requires_grad_()
        offsets = start(origin)
        if offsets.shape != (first.out_features, first.out_features):
            return None
        (weight,) = torch.autograd.grad(offsets.diagonal().sum(), origin)
    basis, triangle = torch.linalg.qr(weight.movedim(1, -1).flatten(1).T)
    layer = nn.Linear(first.out_features, first.out_features, device="meta")
    layer.weight = nn.Parameter(triangle.T.float().contiguous(), requires_grad=False)
    layer.bias = nn.Parameter(offsets[0].detach().float(), requires_grad=False)
    output = next(iter(reversed(traced.graph.nodes)))
    return basis * _SHORTER, nn.Sequential(layer, _between(traced, chain[-1], output.args[0])).eval()


def _affine_start(traced: fx.GraphModule) -> list[fx.Node] | None:
    """The steps from the input to the first linear layer, if each is affine and nothing else reads them."""
    chain = [next(iter(traced.graph.nodes))]
    while len(users := [user for user in chain[-1].users if not _is_shape(user)]) == 1:
        node = users[0]
        constants = [other for other in node.all_input_nodes if other is not chain[-1]]
        if node.args[:1] != (chain[-1],) or node.args.count(chain[-1]) > 1:
            return None
        if any(other.op != "get_attr" and not _is_shape(other) for other in constants):
            return None
        chain.append(node)
        if layer_of(node, nn.Linear) is not None:
            later = [source for step in traced.graph.nodes if step > node for source in step.all_input_nodes]
            return chain if all(source >= node or source.op == "get_attr" for source in later) else None
        if layer_of(node, nn.Flatten) is None and node.target not in _REARRANGING | _SCALING:
            return None
    return None


def _is_shape(node: fx.Node) -> bool:
    if node.target is operator.getitem:
        return _is_shape(node.all_input_nodes[0])
    return node.target in ("size", torch.ops.aten.sym_size.int) or (node.target is getattr and node.args[1] == "shape")


def _between(traced: fx.GraphModule, first: fx.Node, last: fx.Node) -> fx.GraphModule:
    """The part of the graph that takes the value of `first` and gives that of `last`."""
    graph = fx.Graph()
    copies = {first: graph.placeholder("x")}
    for node in traced.graph.nodes:
        if node.op == "get_attr" or first < node <= last:
            copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(copies[last])
    return fx.GraphModule(traced, graph)
