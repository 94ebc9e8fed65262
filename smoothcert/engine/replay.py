"""Launch a whole forward pass as one CUDA graph."""

from functools import cache
from weakref import WeakSet

import torch

from smoothcert.models.checks import Forward

_SMALLEST = 16
_replays: WeakSet["Replay"] = WeakSet()


class Replay:
    """Batches are padded to a power of two, with a graph for each size. The next call overwrites the logits."""

    def __init__(self, forward: Forward) -> None:
        self._forward = forward
        self.forget()
        _replays.add(self)

    def forget(self) -> None:
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, torch.Tensor, torch.Tensor]] = {}
        self._pool = torch.cuda.graph_pool_handle()

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        size = padded_size(len(x))
        with torch.cuda.device(x.device):
            if size not in self._graphs:
                self._graphs[size] = self._capture(x, size)
            graph, inputs, logits = self._graphs[size]
            inputs[: len(x)] = x
            graph.replay()
        return logits[: len(x)]

    def _capture(self, x: torch.Tensor, size: int) -> tuple[torch.cuda.CUDAGraph, torch.Tensor, torch.Tensor]:
        layout = torch.channels_last if x.ndim == 4 else torch.contiguous_format
        inputs = torch.empty(size, *x.shape[1:], device=x.device, memory_format=layout).copy_(x[:1])
        self._forward(inputs)  # Kernels are chosen and loaded on the first call, which a capture does not allow.
        graph = torch.cuda.CUDAGraph()
        # torch's default stream for captures stays on the first GPU that it was used on, and records nothing elsewhere.
        with torch.cuda.graph(graph, pool=self._pool, stream=_capture_stream(x.device)):
            logits = self._forward(inputs)
        return graph, inputs, logits


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]


def release_memory() -> None:
    """Give back what every warm model's graphs hold. They are captured again when next needed."""
    for replay in _replays:
        replay.forget()
    torch.cuda.empty_cache()


def padded_size(rows: int) -> int:
    return max(_SMALLEST, 1 << (rows - 1).bit_length())
