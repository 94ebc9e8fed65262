"""Whether an operator that copies only when it must gave a view, when the model was recorded.

It decides who sees a later write in place. It depends on strides and types, which differ in our graph: writes
have become new values, and every float is float32. So it is worked out from those that the file records.
"""

import torch
from torch import Tensor
from torch._ops import OpOverload

from smoothcert.models.graphs.values import aten, shares_memory
from smoothcert.models.pt2.archive import Json, dtype_of, example_sizes

_VIEWS = (aten.view, aten.view_as, aten._unsafe_view)
_RESHAPES = (aten.reshape, aten.reshape_as, aten.flatten)
_CONVERSIONS = (aten.to, aten.type_as, aten.contiguous)


def was_view(operator: OpOverload, node: Json, layouts: Json) -> bool | None:
    """None for other operators. `layouts` describes each tensor of the node's graph, by its name."""
    kind = operator.overloadpacket
    if kind in _VIEWS:
        return True
    if kind not in (*_RESHAPES, *_CONVERSIONS, aten.ravel):
        return None
    arguments = {named["name"]: named["arg"] for named in node["inputs"]}
    before, after = (_outline(layouts[each["as_tensor"]["name"]]) for each in (arguments["self"], node["outputs"][0]))
    if kind is aten.ravel:
        return before.is_contiguous()
    if kind in _RESHAPES:
        return shares_memory(before.reshape(after.shape), before)
    unchanged = before.dtype == after.dtype and before.stride() == after.stride()
    return unchanged and not arguments.get("copy", {}).get("as_bool")


def _outline(layout: Json) -> Tensor:
    sizes, strides = example_sizes(layout["sizes"]), example_sizes(layout["strides"])
    return torch.empty_strided(sizes, strides, dtype=dtype_of(layout["dtype"]), device="meta")
