"""A TorchScript module as an ordinary one."""

import warnings
from typing import Any, Self

import torch
from torch import Tensor, fx, nn

from smoothcert.models.copying import deep_copy

_CONVOLUTION_ARGUMENTS = 9
_QUESTIONS = (torch.ops.aten.size, torch.ops.aten.dim, torch.ops.aten.numel)
"""A script's questions about a tensor are recorded, though their answers are already constants of the graph."""


class Script(nn.Module):
    """TorchScript's own modules lack some of a module's methods, and torch.export does not take them."""

    def __init__(self, script: torch.jit.ScriptModule) -> None:
        super().__init__()
        self.script = script

    def forward(self, *inputs: Tensor) -> Any:
        return self.script(*inputs)

    def train(self, mode: bool = True) -> Self:
        """A script from torch 1.2 or older keeps its mode as a tensor, which torch's own method cannot set."""
        self.training = mode
        for part in self.script.modules():
            was: Any = getattr(part, "training", None)
            part.training = torch.full_like(was, mode) if isinstance(was, Tensor) else mode  # type: ignore[assignment]
        return self


def exportable(module: nn.Module) -> nn.Module:
    """With the weights of each script made constants of its code, which torch.export can then follow."""
    if not any(isinstance(part, Script) for part in module.modules()):
        return module
    module = deep_copy(module)
    for part in list(module.modules()):
        if isinstance(part, Script):
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                part.script = torch.jit.freeze(part.eval().script, optimize_numerics=False)
    return module


def tidy(graph: fx.Graph) -> None:
    """Take out of an exported graph what only TorchScript leaves there."""
    for node in list(graph.nodes):
        operator = getattr(node.target, "overloadpacket", None)
        if operator is torch.ops.aten._convolution:  # The plain one, followed by hints for cuDNN.
            node.target, node.args = torch.ops.aten.convolution.default, node.args[:_CONVOLUTION_ARGUMENTS]
        elif operator in _QUESTIONS and not node.users:
            graph.erase_node(node)
