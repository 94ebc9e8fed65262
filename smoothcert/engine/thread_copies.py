"""Run one model on several threads at once, when a forward pass may write to the module."""

import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from smoothcert.engine.rewrites.graphs import light_copy, runs_foreign_code
from smoothcert.engine.rewrites.patches import patch_under
from smoothcert.engine.rewrites.tracing import call_quietly
from smoothcert.models.checks import agrees

_LONGEST_STEP_SECONDS = 20


class PerThread:
    """Calls a copy of the module that belongs to the calling thread. The module itself is never run."""

    def __init__(self, module: nn.Module) -> None:
        self.module, self._local = module, threading.local()

    def own(self) -> nn.Module:
        if not hasattr(self._local, "module"):
            self._local.module = light_copy(self.module)
        module: nn.Module = self._local.module
        return module

    def __call__(self, x: Tensor) -> Tensor:
        return own_output(self.own(), x)


def own_output(module: nn.Module, x: Tensor) -> Tensor:
    """The output in memory of its own, since a module may write its next one to the same place."""
    return call_quietly(module, x).clone()


class OneAtATime(PerThread):
    """For a model whose copies share state, such as a global variable that a hook writes to."""

    _lock = threading.RLock()

    def __call__(self, x: Tensor) -> Tensor:
        with self._lock:
            return super().__call__(x)


class _InStep(TorchFunctionMode):
    """Makes each thread wait for the other before every torch operation."""

    def __init__(self, barrier: threading.Barrier, ended: threading.Event) -> None:
        super().__init__()
        self._barrier, self._ended = barrier, ended

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            self._barrier.wait(_LONGEST_STEP_SECONDS)
        except threading.BrokenBarrierError:
            if not self._ended.is_set():  # The other thread waits for something that this one holds.
                raise
        return func(*args, **kwargs or {})


def copies_interfere(module: nn.Module, x: Tensor) -> bool:
    """Whether two copies of the module change each other's outputs, on the two halves of the batch `x`.

    They run in step, so whatever one leaves in a shared place between two operations, the other overwrites.
    """
    if any(getattr(part, "one_at_a_time", False) for part in module.modules()):
        return True  # It holds a lock of its own, and would keep the other copy from the barrier.
    if not (runs_foreign_code(module) or patch_under(module)):
        return False
    barrier, ended, half = threading.Barrier(2), threading.Event(), len(x) // 2
    copies, batches = [light_copy(module), light_copy(module)], [x[:half], x[half : 2 * half]]

    def in_step(copy: nn.Module, batch: Tensor) -> Tensor:
        try:
            with torch.inference_mode(), _InStep(barrier, ended):
                return own_output(copy, batch.clone(memory_format=torch.contiguous_format))
        finally:
            ended.set()
            barrier.abort()

    with torch.inference_mode():
        alone = [
            own_output(copy, batch.clone(memory_format=torch.contiguous_format))
            for copy, batch in zip(copies, batches, strict=True)
        ]
    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(in_step, *pair) for pair in zip(copies, batches, strict=True)]
    if any(future.exception() for future in futures):
        return True
    return not agrees(torch.cat([future.result() for future in futures]), torch.cat(alone))
