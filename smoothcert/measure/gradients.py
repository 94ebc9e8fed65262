"""What the gradient searches share: batches spread over the cores, norms, and repeatable arithmetic."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from smoothcert.engine.threads import run_on_threads

TensorFunction = Callable[[Tensor], Tensor]

ORDERS = {"l1": 1.0, "l2": 2.0, "linf": math.inf}
TINY = 1e-30

# For one batch's forward pass: floating-point operations, rows, and values in the data.
_BUDGETS = {"cpu": (4e9, 32, 2**20), "cuda": (2e11, 1024, 2**24)}
# A batch of fewer operations than this is all overhead, and may have more rows.
_CHEAP, _MOST_ROWS = 1e8, 128
_WORTH_SPLITTING = 8


@dataclass(frozen=True)
class Forms:
    """One model in two forms."""

    plain: TensorFunction
    """As it was given. Witnesses are checked on this."""
    tuned: TensorFunction
    """The same function up to rounding, and faster. Searches use this."""


def lengths(rows: Tensor, norm: str = "l2") -> Tensor:
    """The norm of each item in a batch."""
    length: Tensor = torch.linalg.vector_norm(rows.flatten(1), ORDERS[norm], dim=1)
    return length


def dot(a: Tensor, b: Tensor) -> Tensor:
    """Along the last axis, which stays with size 1."""
    return (a * b).sum(-1, keepdim=True)


def unit(rows: Tensor) -> Tensor:
    """Each row at ℓ2 length 1. A row of zeros stays."""
    return torch.nn.functional.normalize(rows, dim=-1, eps=TINY)


def gradient(values: Tensor, at: Tensor, *, again: bool = False) -> Tensor:
    """Of each row's value by that row of `at`; 0 where it is not finite. `again` keeps the graph."""
    (slope,) = torch.autograd.grad(values.sum(), at, retain_graph=again, materialize_grads=True)
    return slope.nan_to_num(0.0, 0.0, 0.0)


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """No TF32 and no racing kernels on a GPU: a witness lies within rounding of the boundary."""
    if device.type != "cuda":
        yield
        return
    cudnn: Any = torch.backends.cudnn
    matmul = torch.backends.cuda.matmul
    before = matmul.fp32_precision, cudnn.conv.fp32_precision, cudnn.deterministic, cudnn.benchmark
    matmul.fp32_precision, cudnn.conv.fp32_precision, cudnn.deterministic, cudnn.benchmark = "ieee", "ieee", True, False
    try:
        yield
    finally:
        matmul.fp32_precision, cudnn.conv.fp32_precision, cudnn.deterministic, cudnn.benchmark = before


class _Operations(TorchFunctionMode):
    """Counts the products of convolutions and matrices. torch's own counter takes seconds to import."""

    total = 0.0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        out, name = func(*args, **kwargs or {}), getattr(func, "__name__", "").split(".")[0].strip("_")
        if len(args) > 1 and name.startswith("conv") and isinstance(args[1], Tensor) and args[1].ndim > 2:
            self.total += 2 * out.numel() * args[1].numel() / out.shape[1]
        elif len(args) > 1 and name in ("linear", "matmul", "mm", "bmm", "addmm"):
            self.total += 2 * out.numel() * args[name == "addmm"].shape[-1]
        return out


def operations(function: TensorFunction, example: Tensor) -> float:
    """About the floating-point operations of one row's forward pass."""
    counter = _Operations()
    with torch.no_grad(), counter:
        function(example)
    return max(counter.total / len(example), 1.0)


def batch_for(function: TensorFunction, example: Tensor, values: int, copies: int = 1) -> int:
    """The rows that make a batch of a fraction of a second, for data of this many `values` each.

    A row stands for `copies` calls. The cost is counted, not timed, so that one seed gives the same batches on a
    busy machine.
    """
    most, rows, room = _BUDGETS[example.device.type]
    cost = copies * operations(function, example)
    wanted = max(rows // copies, min(int(_CHEAP / cost), _MOST_ROWS))
    return max(1, min(wanted, int(most / cost), room // (copies * values)))


@dataclass(frozen=True)
class Batches:
    """Runs a function of rows in batches of at most `size`, one to a core. The cuts depend on the row count alone."""

    size: int = 32

    def map(self, function: Callable[..., tuple[Tensor, ...]], *tensors: Tensor) -> list[Tensor]:
        """The function's outputs for all rows, detached. It may take gradients."""
        device, rows = tensors[0].device, len(tensors[0])
        count = math.ceil(rows / self.size)
        if device.type == "cpu" and rows >= min(self.size, _WORTH_SPLITTING):
            count = min(count + count % 2, rows)
        pieces = list(zip(*(tensor.tensor_split(count) for tensor in tensors), strict=True))
        outputs: dict[int, list[Tensor]] = {}

        def run(number: int) -> None:
            with torch.inference_mode(False), torch.enable_grad():
                outputs[number] = [output.detach() for output in function(*pieces[number])]

        with full_precision(device):
            run_on_threads(run, range(count), device)
        return [torch.cat(parts) for parts in zip(*(outputs[number] for number in range(count)), strict=True)]

    def forward(self, function: TensorFunction, rows: Tensor) -> Tensor:
        return self.map(lambda batch: (function(batch),), rows)[0]
