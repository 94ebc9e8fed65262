"""A model that was recorded at one batch size, made to run at any, and checked against the recording."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress

import torch
from torch import Tensor, nn

from smoothcert.errors import InputError
from smoothcert.models.probing import trial_inputs
from smoothcert.models.refusals import mixes_batch
from smoothcert.models.shapes import Shape

_ROWS = 3
_ROUNDING = 2e-5
"""The most that float32 kernels differ by, as a share of the largest output."""


class Regrouped(nn.Module):
    """Runs a model on groups of exactly `batch` inputs: one group after another, or all at once by `torch.vmap`."""

    opaque = True

    def __init__(self, model: nn.Module, batch: int, *, at_once: bool = False) -> None:
        super().__init__()
        self.model = model
        self.batch = batch
        self.at_once = at_once
        if at_once:  # Else torch logs a line each time that vmap loops over an operator, such as attention.
            torch._C._functorch._set_vmap_fallback_warning_enabled(False)  # type: ignore[attr-defined]

    def forward(self, x: Tensor) -> Tensor:
        rows = len(x)
        if spare := -rows % self.batch:
            x = torch.cat([x, x[:1].expand(spare, *x.shape[1:])])
        groups = x.contiguous().reshape(-1, self.batch, *x.shape[1:])
        outputs = torch.vmap(self.model)(groups) if self.at_once else torch.stack([self.model(one) for one in groups])
        return outputs.flatten(0, 1)[:rows]


def at_any_batch(recorded: nn.Module, shape: Shape, faster: Iterable[Callable[[], nn.Module]]) -> nn.Module:
    """The first of the `faster` forms that gives what `recorded` gives for inputs of `shape`, batch included.

    Failing those, the recording itself is run group by group. A model that fails even that is no function of
    one input alone, and is refused.
    """
    batch = shape[0]
    with torch.no_grad():
        for scale in (1, 100):
            x = scale * _distinct_inputs(shape[1:], math.ceil(_ROWS / batch) * batch)
            outputs = [recorded(group) for group in torch.split(x, batch)]
            if outputs[0].shape[:1] != (batch,):
                raise InputError(
                    f"The model takes shape {shape} and gives {tuple(outputs[0].shape)}. The first axis of both must "
                    "be the batch: export it with an example of shape (2, ...)."
                )
            x, expected = x[:_ROWS], torch.cat(outputs)[:_ROWS].float()
            if not _tells_rows_apart(expected):
                continue
            for make in faster:
                with suppress(Exception):  # A wrong guess may raise anything.
                    if _agrees(candidate := make(), x, expected):
                        return candidate
            break
        if _agrees(plain := Regrouped(recorded, batch), x, expected):
            return plain
    raise mixes_batch("gave one input different scores in different batches")


def _distinct_inputs(shape: Shape, rows: int) -> Tensor:
    """Rows that differ in contrast and brightness too, as a deep model may see all plain noise alike."""
    level = torch.arange(rows).remainder(5).reshape(-1, *[1] * len(shape))
    return trial_inputs(shape, rows) * (1 + level) - level / 3


def _spread(outputs: Tensor) -> float:
    return float((outputs - outputs.roll(1, 0)).abs().reshape(len(outputs), -1).amax(1).min())


def _tells_rows_apart(outputs: Tensor) -> bool:
    """Whether an error that mixed up the rows would stand out from rounding."""
    return bool(outputs.isfinite().all()) and _spread(outputs) > 50 * _ROUNDING * float(outputs.abs().max())


def _agrees(candidate: nn.Module, x: Tensor, expected: Tensor) -> bool:
    """In another order, and alone: so each input also has other batch mates than it had."""
    largest = float(expected.nan_to_num(0, 0, 0).abs().max())
    for rows in ([2, 1, 0], [1]):
        found = candidate(x[rows]).float()
        if found.shape != expected[rows].shape:
            return False
        if not torch.allclose(found, expected[rows], rtol=0, atol=5 * _ROUNDING * largest, equal_nan=True):
            return False
    return True
