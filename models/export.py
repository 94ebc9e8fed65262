"""A caller's own module as a .pt2 file, which a service can read without the module's code."""

import io
import warnings
from typing import Protocol

import torch
from torch import nn

from smoothcert.errors import InputError
from smoothcert.models.load import from_module
from smoothcert.models.network import Role
from smoothcert.models.options import LoadOptions
from smoothcert.models.probing import trial_inputs
from smoothcert.models.refusals import first_line


class Batch(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...


def export_module(module: nn.Module, example: Batch, role: Role = "classifier") -> bytes:
    """The module in evaluation mode, for inputs like those in the batch `example`, a tensor or an array.

    Only the example's shape is used. The file holds none of its values, and no line or path of the module's source.
    """
    shape = tuple(example.shape[1:])
    if not shape:
        raise InputError(f"The example must be a batch of inputs, (N, ...), and has shape {tuple(example.shape)}.")
    options = LoadOptions(role=role, normalize="none")
    function = from_module(module, options, shape if role == "generator" else None).function(shape)
    file = io.BytesIO()
    try:
        with warnings.catch_warnings(action="ignore"):
            batch = ({0: torch.export.Dim.AUTO},)
            program = torch.export.export(function, (trial_inputs(shape, 2),), dynamic_shapes=batch)
            for part in program.graph_module.modules():
                for node in part.graph.nodes if isinstance(part, torch.fx.GraphModule) else ():
                    node.meta.pop("stack_trace", None)
                    node.meta.pop("from_node", None)
            torch.export.save(program, file)
    except Exception as error:  # Exporting runs the caller's own `forward`, which may raise anything.
        raise InputError(
            f"torch.export cannot record this {type(module).__name__}: {first_line(error)} "
            "Run it in this process instead, with smoothcert.certify(model, x, y, sigma=...)."
        ) from error
    return file.getvalue()
