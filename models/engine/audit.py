"""While a job runs, check the engine's scores on real draws against those of the model as the user gave it."""

import torch
from torch import Tensor

from smoothcert.models.engine.checks import Forward, errors, tolerance_for

# A job meets far more inputs than the check at its start, and so the rarer roundings too.
_SLACK = {torch.float32: 10, torch.float16: 3, torch.bfloat16: 2}
_NUDGES = 16


class Audit:
    """`plain` is the float32 model, and `typical` the usual spread of its scores."""

    def __init__(self, plain: Forward, dtype: torch.dtype, typical: float) -> None:
        self._plain, self._dtype, self._typical = plain, dtype, typical

    def __call__(self, x: Tensor, scores: Tensor) -> int | None:
        """The first row of the batch `x` whose `scores` rounding does not explain, if there is one."""
        tolerance = _SLACK[self._dtype] * tolerance_for(self._dtype, x.device)
        with torch.inference_mode():
            due = self._plain(x.clone())
            for row in (~(errors(scores, due, self._dtype, self._typical) <= tolerance)).nonzero()[:, 0].tolist():
                if not self._within_rounding(x[row], scores[row], tolerance):
                    return int(row)
        return None

    def _within_rounding(self, x: Tensor, scores: Tensor, tolerance: float) -> bool:
        """Whether the plain model itself moves that far when its input is nudged in the last digits.

        It does where it is very steep, or has a step, as a network with binary activations has.
        """
        size = tolerance_for(self._dtype, x.device) / 10 * x.abs().max()
        nudges = torch.randn(_NUDGES, *x.shape, generator=torch.Generator().manual_seed(0)).to(x.device)
        nudges[0] = 0
        low, high = self._plain(x + size * nudges).float().aminmax(dim=0)
        nearest = scores.float().clamp(low - (high - low), high + (high - low))
        return bool(errors(scores[None], nearest[None], self._dtype, self._typical) <= tolerance)
