"""The form of a model that gradient searches use."""

import torch
from torch import fx, nn

from smoothcert.engine.rewrites.folding import fold_graph
from smoothcert.engine.rewrites.graphs import private_copy, rewrite
from smoothcert.engine.rewrites.upsampling import speed_up_graph


def for_gradients(function: nn.Module, device: torch.device) -> nn.Module:
    """A copy on `device` that computes the same function faster. Gradients reach its input and nothing else."""

    def change(traced: fx.GraphModule, _: bool) -> None:
        fold_graph(traced)
        if device.type == "cpu":
            speed_up_graph(traced)

    tuned = rewrite(private_copy(function), change).requires_grad_(False).to(device)
    for layer in tuned.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
    return tuned
