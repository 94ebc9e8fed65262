"""Hold a converted model against its original."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from smoothcert.errors import InputError
from smoothcert.models.checks import Forward, varied
from smoothcert.models.export import alike
from smoothcert.models.probing import trial_inputs
from smoothcert.models.refusals import first_line
from smoothcert.models.shapes import Shape

_BATCH_VALUES = 2**19
_HALVINGS = 6
_ROUNDING = 1e-3
"""How far rounding may move a boundary, as a share of the step from an input to its noisy copy."""


@dataclass(frozen=True)
class Reference:
    """The model as the user gave it."""

    name: str
    forward: Forward
    """Takes what the converted module takes."""
    way_out: str
    classes_only: bool = False
    """Whether its scores say no more than which class is on top."""

    def require_same(self, converted: Forward, clean: Tensor, noisy: Tensor, data: str) -> None:
        """Row i of `noisy` is a noisy copy of row i of `clean`. `data` says what they are."""
        size = max(math.ceil(_BATCH_VALUES / clean[0].numel()), 2)
        compare = self._same_classes if self.classes_only else self._same_scores
        with torch.no_grad():
            batches = zip(torch.split(clean, size), torch.split(noisy, size), strict=True)
            same = all(compare(converted, *pair) for pair in batches)
        if not same:
            raise InputError(
                f"Converted, {self.name} gives other answers than it does itself, on {data}. The conversion is another "
                f"function, so it is not used. {self.way_out}",
                field="model",
            )

    def require_same_on_trials(self, converted: Forward, shape: Shape) -> None:
        """For want of data."""
        x = varied(trial_inputs(shape, 2))
        self.require_same(converted, x, 2 * x.roll(1, 0), "trial inputs")

    def _own(self, x: Tensor) -> Tensor:
        try:
            return self.forward(x.clone())
        except InputError:
            raise
        except Exception as error:  # The user's own code may raise anything.
            raise InputError(
                f"{self.name} itself fails on the inputs or on noisy copies of them: {first_line(error)}", field="model"
            ) from error

    def _same_scores(self, converted: Forward, clean: Tensor, noisy: Tensor) -> bool:
        return all(alike(converted(x.clone()), self._own(x)) for x in (clean, noisy))

    def _same_classes(self, converted: Forward, clean: Tensor, noisy: Tensor) -> bool:
        """At both ends of each step, and then ever closer to the boundary between, where a small error shows."""
        rows = torch.arange(len(clean))

        def along(rows: Tensor, shares: Tensor) -> Tensor:
            return torch.lerp(clean[rows], noisy[rows], shares.view(-1, *[1] * (clean.ndim - 1)))

        same = True

        def classes(rows: Tensor, shares: Tensor) -> Tensor:
            nonlocal same
            x = along(rows, shares)
            due, found = self._own(x).argmax(1), converted(x).argmax(1)
            if (other := due != found).any():
                beside = (self._own(along(rows[other], shares[other] + side)) for side in (-_ROUNDING, _ROUNDING))
                same &= bool(torch.stack([each.argmax(1) == found[other] for each in beside]).any(0).all())
            return due

        first = classes(rows, torch.zeros(len(rows)))
        crossing = first != classes(rows, torch.ones(len(rows)))
        rows, first = rows[crossing], first[crossing]
        shares = torch.full((len(rows),), 0.5)
        for halving in range(_HALVINGS if len(rows) else 0):
            shares = shares + torch.where(classes(rows, shares) == first, 1, -1) / 2 ** (halving + 2)
        return same
