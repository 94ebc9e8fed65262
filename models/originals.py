"""A graph as the user gave it, kept beside the faster module that was made of it."""

import threading
from collections.abc import Callable
from typing import Any, Self

from torch import Tensor, nn


class Original:
    """Runs the untouched graph on a float32 CPU batch of any size. Set it as the module's attribute `original`."""

    def __init__(self, forward: Callable[[Tensor], Tensor]) -> None:
        self._forward, self._lock = forward, threading.Lock()

    def __call__(self, x: Tensor) -> Tensor:
        with self._lock:
            return self._forward(x.cpu().contiguous()).to(x.device)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


def restore_originals(module: nn.Module) -> nn.Module:
    """Make each part that has an `Original` run that. The module is changed in place, so pass a private copy."""
    for part in module.modules():
        if isinstance(original := vars(part).get("original"), Original):
            part.forward = original
    return module
