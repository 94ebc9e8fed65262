"""A model that was recorded at one batch size, made to run at any, and checked against the recording."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from smoothcert.errors import InputError
from smoothcert.models.checks import agrees, varied
from smoothcert.models.originals import Original
from smoothcert.models.probing import trial_inputs
from smoothcert.models.refusals import mixes_batch
from smoothcert.models.shapes import Shape

_SCALES_AND_SLACKS = ((1, 1), (100, 10))
"""A model may take pixels in [0, 1] or up to 255. The large inputs magnify rounding in a model made for small ones."""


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

    @property
    def slow_path(self) -> str:
        how = "under torch.vmap" if self.at_once else "in a loop"
        return f"The graph keeps its batch size of {self.batch}, so it runs {how}. Export it with a dynamic batch axis."

    def forward(self, x: Tensor) -> Tensor:
        rows = len(x)
        if spare := -rows % self.batch:
            x = torch.cat([x, x[:1].expand(spare, *x.shape[1:])])
        groups = x.contiguous().reshape(-1, self.batch, *x.shape[1:])
        outputs = torch.vmap(self.model)(groups) if self.at_once else torch.stack([self.model(one) for one in groups])
        return outputs.flatten(0, 1)[:rows]


class Rewritten(nn.Module):
    """A faster form of a recorded graph, with the recording beside it for jobs to keep checking against."""

    def __init__(self, model: nn.Module, original: Original) -> None:
        super().__init__()
        self.model = model
        self.original = original

    def forward(self, x: Tensor) -> Tensor:
        outputs: Tensor = self.model(x)
        return outputs


def at_any_batch(
    recorded: nn.Module, shape: Shape, faster: Iterable[Callable[[], nn.Module]], *, free: bool = False
) -> nn.Module:
    """The first of the `faster` forms that gives what `recorded` gives for inputs of `shape`, batch included.

    Failing those, the recording itself is run: on whole batches if its batch size is `free`, or else group by group.
    A model that fails even that is no function of one input alone, and is refused.
    """
    plain = Regrouped(recorded, shape[0]).eval()
    with torch.no_grad():
        if (given := tuple(recorded(trial_inputs(shape[1:], shape[0])).shape))[:1] != shape[:1]:
            raise InputError(
                f"The model takes shape {shape} and gives {given}. The first axis of both must "
                "be the batch: export it with an example of shape (2, ...)."
            )
        x = varied(trial_inputs(shape[1:], 3))
        trials = [_Trial(scale * x, plain(scale * x).float(), slack) for scale, slack in _SCALES_AND_SLACKS]
        for make in faster if any(trial.tells_rows_apart() for trial in trials) else ():
            with suppress(Exception):  # A wrong guess may raise anything.
                candidate = make()
                if all(trial.passes(candidate) for trial in trials):
                    return Rewritten(candidate, Original(plain)).eval()
        with suppress(InputError):  # The graph may hold a fixed size all the same.
            if free and all(trial.passes(recorded) for trial in trials):
                return recorded
        if all(replace(trial, slack=10).passes(plain) for trial in trials):
            return plain
    raise mixes_batch("gave one input different scores in different batches")


@dataclass(frozen=True)
class _Trial:
    x: Tensor
    expected: Tensor
    slack: float

    def tells_rows_apart(self) -> bool:
        """Whether an error that mixed up the rows would stand out from rounding."""
        scores = self.expected[_finite_rows(self.expected)]
        return len(scores) > 1 and not agrees(scores.roll(1, 0), scores, slack=10 * self.slack)

    def passes(self, candidate: nn.Module) -> bool:
        """In another order, and one alone: so each input also has other batch mates than it had."""
        rows = [*reversed(range(len(self.x) - 1)), len(self.x) - 1]
        found = torch.cat([candidate(self.x[rows[:-1]]), candidate(self.x[rows[-1:]])]).float()
        expected = self.expected[rows]
        finite = _finite_rows(expected)
        if found.shape != expected.shape or not torch.equal(_finite_rows(found), finite):
            return False
        return not finite.any() or agrees(found[finite], expected[finite], slack=self.slack)


def _finite_rows(outputs: Tensor) -> Tensor:
    return outputs.reshape(len(outputs), -1).isfinite().all(1)
