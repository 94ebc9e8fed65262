"""Quantise a classifier, and run it so that an input's scores never depend on its batch or on the threads."""

import hashlib
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.overrides import wrap_torch_function

from smoothcert.engine.int8.conversion import as_graph, layer_by_layer
from smoothcert.engine.int8.grids import ByteGrid, Extent
from smoothcert.engine.int8.layers import IntegerLayer
from smoothcert.engine.int8.steps import IntegerStep, NotFiniteError, ToBytes, steps_of, with_steps
from smoothcert.engine.rewrites.graphs import light_copy, private_copy
from smoothcert.engine.rewrites.patches import patch_under
from smoothcert.engine.rewrites.preconditions import may_be_rewritten
from smoothcert.engine.rewrites.tracing import call_quietly
from smoothcert.engine.rewrites.unfolding import in_plain_layers
from smoothcert.engine.thread_copies import OneAtATime, PerThread, copies_interfere
from smoothcert.engine.threads import on_one_thread, run_on_threads
from smoothcert.errors import InputError
from smoothcert.models.checks import Forward, agrees, checked_logits, is_large
from smoothcert.models.refusals import first_line

logger = logging.getLogger(__name__)

_CPU = torch.device("cpu")
_CHECKED_ROWS = 4
_VECTOR_ROWS = 32
"""With so many rows, no tensor leaves a remainder that torch's vector loops would hand to another formula."""
_SCALAR_ROWS = 7
"""With so few, a tensor of one or two values a row is all remainder."""

Extents = list[Extent | None]


@dataclass(frozen=True)
class IntegerForm:
    """A model with integer layers, whose grids have yet to get their extents."""

    module: nn.Module
    traced: bool
    inputs: Tensor
    """Noisy ones, to check it on."""
    classes: int

    @property
    def probe(self) -> Tensor:
        return self.inputs[:_CHECKED_ROWS]

    @property
    def grids(self) -> list[ByteGrid]:
        return list(dict.fromkeys(grid for step in steps_of(self.module) for grid in step.grids))

    def arranged(self, x: Tensor) -> Tensor:
        """A copy in one order in memory, whatever order it came in."""
        images = self.traced and x.ndim == 4
        return torch.empty_permuted(x.shape, (0, 2, 3, 1) if images else tuple(range(x.ndim))).copy_(x)

    def observe(self, x: Tensor) -> Tensor:
        """The float32 model's scores. The grids' extents become those of these inputs."""
        for grid in self.grids:
            grid.extent = None
        observing = with_steps(self.module, lambda step: step.observe)
        with torch.inference_mode():
            rows = 2 if is_large(x[0].numel()) else 8
            return torch.cat([call_quietly(observing, self.arranged(part)).clone() for part in torch.split(x, rows)])

    def calibrate(self, x: Tensor) -> Extents:
        self.observe(x)
        return [grid.extent for grid in self.grids]


def convert(function: nn.Module, inputs: Tensor) -> IntegerForm:
    """The fastest form that gives the float32 model's scores on some of these noisy `inputs`, before any rounding."""
    if patch := patch_under(function):
        raise _refusal(patch)
    function, inputs = private_copy(function).cpu(), inputs.contiguous()
    plain, probe = light_copy(function), inputs[:_CHECKED_ROWS]
    with torch.inference_mode():
        due = checked_logits(lambda x: call_quietly(plain, x.reshape(-1).view(x.shape)), probe)
    cause = "It has no 2-D convolution or linear layer to round, as with trees, a slow path or hooks on every layer."
    for traced, make in ((True, partial(as_graph, function, probe[:2])), (False, partial(layer_by_layer, function))):
        if traced and not may_be_rewritten(in_plain_layers(function), probe[:2], with_casts=True):
            continue
        try:
            converted = IntegerForm(make(), traced, inputs, due.shape[1])
            if not agrees(converted.observe(probe), due, slack=10):
                raise ValueError("its scores changed before anything was rounded")
            if any(grid.extent for grid in converted.grids):
                return converted
        except (InputError, MemoryError):
            raise
        except Exception as error:  # It runs the user's own `forward`, which may raise anything.
            logger.info("A form of the model in int8 was left out, since it failed: %r", error)
            cause = f"Replacing its layers failed ({first_line(error)})."
    raise _refusal(cause)


def _refusal(cause: str) -> InputError:
    return InputError(f"This model cannot run in int8. {cause} Use float32.", field="precision")


@dataclass(frozen=True)
class _Runner:
    converted: IntegerForm
    forward: Forward
    group: int | None
    """The rows in each pass, where a step in float32 rounds differently in batches of other sizes."""

    def __call__(self, x: Tensor) -> Tensor:
        return torch.cat([self._scores(part) for part in torch.split(x, self.group or len(x))])

    def _scores(self, x: Tensor) -> Tensor:
        full = x if self.group in (None, len(x)) else x[torch.arange(self.group or 0) % len(x)]
        try:
            return self.forward(self.converted.arranged(full))[: len(x)]
        except NotFiniteError:
            if len(x) == 1:
                return torch.full((1, self.converted.classes), torch.nan)
            return torch.cat([self._scores(half) for half in x.tensor_split(2)])


class Int8Model(nn.Module):
    """A float32 batch's scores, computed on the CPU. A row is NaN if any value on the way was NaN or infinite."""

    opaque = True
    differentiable = False

    def __init__(self, converted: IntegerForm, extents: Sequence[Extent | None]) -> None:
        super().__init__()
        for grid, extent in zip(converted.grids, extents, strict=True):
            grid.extent = extent
        self.converted, self.extents = converted, list(extents)
        self.layers = [
            step for step in steps_of(converted.module) if isinstance(step, IntegerLayer) and step.source.extent
        ]
        self._runner = on_one_thread(partial(_steady_runner, converted), _CPU)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    @property
    def sha256(self) -> str:
        """Of all the numbers that rounding chose."""
        digest = hashlib.sha256(repr(self.extents).encode())
        for layer in self.layers:
            for numbers in vars(layer.arithmetic.weights).values():
                digest.update(numbers.contiguous().numpy())
        return digest.hexdigest()

    # A check that watches torch's operations sees this as one. `copies_interfere` pauses a thread before each, and
    # would otherwise pause it while it holds a lock that the other thread needs.
    @wrap_torch_function(lambda self, x: (x,))
    def forward(self, x: Tensor) -> Tensor:
        """Each row stays on one thread: torch would split a tensor between any two of its values."""
        parts = list(x.detach().cpu().tensor_split(min(torch.get_num_threads(), len(x))))

        def run(number: int) -> None:
            parts[number] = self._runner(parts[number])

        run_on_threads(run, range(len(parts)), _CPU)
        return torch.cat(parts).to(x.device)


def _steady_runner(converted: IntegerForm) -> _Runner:
    """The first that rounds the very same floats to bytes in every batch."""
    module, probe = converted.module, converted.probe
    verifying = with_steps(module, lambda step: step.verify if isinstance(step, IntegerLayer) else step)
    call_quietly(verifying, converted.arranged(probe[:2]))
    shares_state = copies_interfere(module, probe)
    forward = OneAtATime(module) if shares_state else PerThread(module)
    for group in (None, 2 if is_large(probe[0].numel()) else _VECTOR_ROWS, 1):
        try:
            if _is_steady(converted, group):
                return _Runner(converted, forward, group)
        except (RuntimeError, ValueError, IndexError):  # A `squeeze()` in the model often takes away a batch of one.
            continue
    raise InputError(
        "In int8 this model's scores would depend on the other inputs in a batch. Use float32.", field="precision"
    )


def _is_steady(converted: IntegerForm, group: int | None) -> bool:
    """Whether the floats before each cast, and the scores, have the same bits in several batchings.

    One last bit can move a value to the next byte. That is too rare for the scores alone to show it.
    """
    sums: list[int] = []

    def noting(step: IntegerStep) -> Callable[..., Tensor]:
        return (lambda x: step(noted(x))) if isinstance(step, ToBytes) else step

    def noted(x: Tensor) -> Tensor:
        sums.append(int(x.float().view(torch.int32).sum()))
        return x

    module = with_steps(converted.module, noting)
    trial = _distinct_rows(converted.inputs, max(group, 2) if group else _free_rows(converted.inputs))

    def total(batches: list[list[int]]) -> tuple[int, list[list[float]]]:
        sums.clear()
        scores = torch.cat([call_quietly(module, converted.arranged(trial[rows])).clone() for rows in batches])
        order = torch.tensor([row for rows in batches for row in rows]).argsort()
        return sum(sums), scores[order].tolist()

    rows = list(range(len(trial)))
    if group is None:
        return total([rows]) == total([rows[:1], rows[1:3], *_batches(rows[3:], _SCALAR_ROWS)])
    return total(_batches(rows, group)) == total(_batches(rows[1:] + rows[:1], group))


def _batches(rows: list[int], size: int) -> list[list[int]]:
    return [rows[at : at + size] for at in range(0, len(rows), size)]


def _free_rows(inputs: Tensor) -> int:
    """Two formulas give the same bits for most values, so a narrow tensor needs many. Dear models have few inputs."""
    return 6 if is_large(inputs[0].numel()) else _VECTOR_ROWS * math.ceil(2 * len(inputs) / _VECTOR_ROWS)


def _distinct_rows(inputs: Tensor, count: int) -> Tensor:
    """The inputs, and then mixtures of neighbours."""
    rounds = math.ceil(count / len(inputs))
    return torch.cat([inputs.lerp(inputs.roll(1, 0), turn / rounds) for turn in range(rounds)])[:count]
