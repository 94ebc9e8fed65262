"""The checks that a model is a function of one input, and that a rewrite left that function alone."""

from collections.abc import Callable

import torch
from torch import Tensor

from smoothcert.errors import InputError

Forward = Callable[[Tensor], Tensor]

# Shares of the spread of one input's scores. Rounding stays some ten times below each; a wrong rewrite lands far above.
_TOLERANCE = {torch.float32: 1e-4, torch.float16: 0.03, torch.bfloat16: 0.15}
_TF32_TOLERANCE = 0.02
# An offset that all scores share tells no classes apart, so it counts only for the rounding that it brings.
_OFFSET_WEIGHT = 1 / 30

# How `varied` scales and disturbs its inputs. The lengths share no factor, so each row gets another pair.
_SCALES = (1.0, 0.5, 2.0, 0.1, -0.5, 1.0, 0.02)
_DISTURBANCES = (0.3, 1.0, 0.05, 2.0, 0.6)
_LARGE_INPUT = 2**14


def uses_tf32(device: torch.device) -> bool:
    """Whether float32 products are rounded to TensorFloat-32, as torch's convolutions are by default on CUDA."""
    settings = (torch.backends.cudnn.conv.fp32_precision, torch.backends.cuda.matmul.fp32_precision)  # type: ignore[attr-defined]
    return device.type == "cuda" and "tf32" in settings


def tolerance_for(dtype: torch.dtype, device: torch.device) -> float:
    return max(_TOLERANCE[dtype], _TF32_TOLERANCE * uses_tf32(device))


def is_large(values: int) -> bool:
    """Whether checks take fewer inputs of this size."""
    return values >= _LARGE_INPUT


def varied(x: Tensor, *, few: bool = False) -> Tensor:
    """Distinct inputs around those of the batch `x`, at several scales: 24, or 4 with `few` or if an input is large.

    They differ from each other even where the rows of `x` are all alike, and the small ones reach scores that a
    confident model's last layer does not flatten. They are the same every time.
    """
    number = torch.arange(4 if few or is_large(x[0].numel()) else 24)
    scale, disturbance = (
        torch.tensor(values)[number % len(values)].view(-1, *[1] * (x.ndim - 1)) for values in (_SCALES, _DISTURBANCES)
    )
    chosen = x.cpu()[number % len(x)]
    size = float(chosen.square().mean().sqrt()) or 1.0
    pattern = torch.randn(chosen.shape, generator=torch.Generator().manual_seed(0))
    return (scale * (chosen + disturbance * size / 2 * pattern)).to(x.device, x.dtype)


def are_probabilities(outputs: Tensor) -> bool:
    """Whether these look like what a softmax or a sigmoid gives."""
    if outputs.squeeze().ndim > 2 or not bool(((outputs >= 0) & (outputs <= 1)).all()):
        return False
    return bool((outputs > 0).all() or ((outputs.reshape(len(outputs), -1).sum(1) - 1).abs() < 0.01).all())


def _spreads(rows: Tensor) -> Tensor:
    largest = rows.abs().amax(1)
    return largest if rows.shape[1] == 1 else rows.amax(1) - rows.amin(1) + _OFFSET_WEIGHT * largest


def typical_spread(outputs: Tensor) -> float:
    """How far one input's scores usually lie apart."""
    return float(_spreads(outputs.reshape(len(outputs), -1).float()).median())


def errors(outputs: Tensor, reference: Tensor, dtype: torch.dtype = torch.float32, typical: float = 0) -> Tensor:
    """How far each row of `outputs` is from that of `reference`, as a share of the spread of that row's scores.

    Scores that nearly tie carry as much rounding as any others, so no spread counts as less than the batch's
    usual one, or than `typical`. Probabilities are also compared by their logarithms, since a softmax turns any
    two confident answers into nearly the same numbers. NaN gives NaN.
    """
    found, due = (each.reshape(len(each), -1).double() for each in (outputs, reference))
    spreads = _spreads(due).clamp_min(max(typical, typical_spread(due), 1e-300))
    shares = (found - due).abs().amax(1) / spreads
    if not are_probabilities(reference):
        return shares
    floor = 2**10 * torch.finfo(dtype).tiny
    log_found, log_due = ((each.clamp_min(0) + floor).log() for each in (found, due))
    # A probability that was computed as 1 - p is a multiple of the rounding step near 1, and has no more digits.
    step = torch.finfo(dtype).eps / 4
    apart = (log_found - log_due).abs().masked_fill((found % step == 0) & ((due % step == 0) | (due < step)), 0)
    return torch.maximum(shares, apart.amax(1) / _spreads(log_due).clamp_min(max(typical_spread(log_due), 1.0)))


def agrees(outputs: Tensor, reference: Tensor, dtype: torch.dtype = torch.float32, slack: float = 1) -> bool:
    """Whether every row of two batches differs by no more than rounding in `dtype` explains. NaN never agrees."""
    tolerance = max(slack * _TOLERANCE[dtype], _TF32_TOLERANCE * uses_tf32(reference.device))
    return outputs.shape == reference.shape and bool((errors(outputs, reference, dtype) <= tolerance).all())


def not_finite(where: str) -> InputError:
    return InputError(
        f"The model gave NaN or infinite logits on {where}, so its class there is undefined. "
        "Noise is not clipped: the model must take values outside the data's range.",
        field="model",
    )


def checked_logits(plain: Forward, probe: Tensor) -> Tensor:
    """The model's logits on three or more noisy inputs, once it is seen to be a function of each one alone."""
    logits = plain(probe.clone()).float().clone()
    if not logits.isfinite().all():
        raise not_finite("a noisy input")
    if not agrees(plain(probe.clone()), logits):
        raise InputError(
            "The model gave two answers for one input, so it cannot be certified. Take out its random steps, "
            "such as dropout that stays on in evaluation mode, and whatever it keeps from one call for the next.",
            field="model",
        )
    half = len(probe) // 2
    mates = torch.cat([probe[:half], 3 * probe[half:]]), probe[[-1, -1]], probe[[0, 0]]
    among_others, last, first = (plain(batch).clone() for batch in mates)
    again = torch.cat([among_others[:half], last[:1], first[:1], logits])
    if not agrees(again, torch.cat([logits[:half], logits[[-1, 0]], logits]), slack=10):
        raise InputError(
            "The model's answer for one input depends on the others in its batch, so it cannot be certified. "
            "Look for batch norm without running statistics, or a reduction over the batch axis.",
            field="model",
        )
    return logits


def takes_one_input(plain: Forward, probe: Tensor, logits: Tensor) -> bool:
    """Whether a batch of one input works too. A `squeeze()` in the model often takes its batch axis away."""
    try:
        return agrees(torch.cat([plain(probe[:1].clone()), logits[1:]]), logits, slack=10)
    except (RuntimeError, ValueError, IndexError):
        return False
