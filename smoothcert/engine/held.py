"""Hold a share of the counted draws, and fail the job if the plain model scores them otherwise."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from smoothcert.engine.threads import run_on_threads
from smoothcert.errors import InputError

Auditor = Callable[[Tensor, Tensor], int | None]
"""Of noisy inputs and the scores that were counted for them: the first row that the plain model disagrees with."""

AUDIT_EVERY = 256
"""Each stream's first draw is audited, and every one this far after it."""
_MOST_VALUES = 2**22


class HeldDraws:
    """Draws wait here until there are enough for the plain model to run at a fair speed, or until `check`."""

    def __init__(self, audit: Auditor | None, batch: int) -> None:
        self._audit, self._batch = audit, batch
        self._inputs: list[int] = []
        self._parts: list[tuple[Tensor, Tensor]] = []

    def add(self, inputs: list[int], x: Tensor, scores: Tensor) -> None:
        """`inputs` has the index of the input that each row of `x` is a noisy copy of."""
        self._inputs += inputs
        self._parts.append((x, scores))
        if len(self._inputs) * x[0].numel() > _MOST_VALUES or len(self._inputs) >= 4 * self._batch:
            self.check()

    def check(self) -> None:
        """Raises InputError if the audit finds a difference."""
        if (audit := self._audit) is None or not self._parts:
            return
        inputs, (x, scores) = self._inputs, map(torch.cat, zip(*self._parts, strict=True))
        self._inputs, self._parts = [], []
        # The plain model needs more memory for each row than the engine's forms do.
        size, wrong = max(min(self._batch // 2, math.ceil(len(x) / 2)), 2), []

        def run(first: int) -> None:
            if (row := audit(x[first : first + size], scores[first : first + size])) is not None:
                wrong.append(inputs[first + row])

        while True:
            try:
                run_on_threads(run, range(0, len(x), size), x.device)
                break
            except torch.OutOfMemoryError as error:
                if size <= 2:  # Not an OutOfMemoryError, which the voter would answer by going on without these draws.
                    raise MemoryError("The device has no room to run the plain model on two inputs.") from error
            size = self._batch = max(size // 2, 2)
        if wrong:
            raise InputError(
                f"On a noisy copy of input {min(wrong)}, the scores that were counted differ from those of the model "
                "as it was given, by more than rounding explains, so nothing is certified. Look for what makes its "
                "answer depend on earlier calls or on the other inputs in a batch. In half precision, try float32. "
                "If the model is a plain function of its input, the fault is smoothcert's.",
                field="model",
            )
