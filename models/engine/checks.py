"""The checks that a model is a function of one input, and that a rewrite left that function alone."""

from collections.abc import Callable

import torch

from smoothcert.errors import InputError

Forward = Callable[[torch.Tensor], torch.Tensor]

# Shares of the largest logit. Rounding stays some ten times below each; a wrong rewrite lands far above.
_TOLERANCE = {torch.float32: 1e-4, torch.float16: 0.03, torch.bfloat16: 0.15}
_TF32_TOLERANCE = 0.02


def uses_tf32(device: torch.device) -> bool:
    """Whether float32 products are rounded to TensorFloat-32, as torch's convolutions are by default on CUDA."""
    settings = (torch.backends.cudnn.conv.fp32_precision, torch.backends.cuda.matmul.fp32_precision)  # type: ignore[attr-defined]
    return device.type == "cuda" and "tf32" in settings


def agrees(logits: torch.Tensor, reference: torch.Tensor, dtype: torch.dtype = torch.float32, slack: float = 1) -> bool:
    """Whether two sets of logits differ by no more than rounding in `dtype` explains. NaN never agrees."""
    tolerance = max(slack * _TOLERANCE[dtype], _TF32_TOLERANCE * uses_tf32(reference.device))
    return logits.shape == reference.shape and bool(
        (logits.float() - reference).abs().max() <= tolerance * reference.abs().max()
    )


def checked_logits(plain: Forward, probe: torch.Tensor) -> torch.Tensor:
    """The model's logits on three or more noisy inputs, once it is seen to be a function of each one alone."""
    logits = plain(probe.clone()).float()
    if not logits.isfinite().all():
        raise InputError(
            "The model gave NaN or infinite logits on a noisy input, so its class there is undefined. "
            "Noise is not clipped: the model must take values outside the data's range.",
            field="model",
        )
    if not agrees(plain(probe.clone()), logits):
        raise InputError(
            "The model gave two answers for one input, so it cannot be certified. "
            "Take its random steps out, such as dropout that stays on in evaluation mode.",
            field="model",
        )
    among_others = plain(torch.cat([probe[:1], 3 * probe[1:]]))[:1]
    alone = torch.cat([plain(probe[[row, row]])[:1] for row in (0, -1)])
    if not (agrees(among_others, logits[:1], slack=10) and agrees(alone, logits[[0, -1]], slack=10)):
        raise InputError(
            "The model's answer for one input depends on the others in its batch, so it cannot be certified. "
            "Look for batch norm without running statistics, or a reduction over the batch axis.",
            field="model",
        )
    return logits


def takes_one_input(plain: Forward, probe: torch.Tensor, logits: torch.Tensor) -> bool:
    """Whether a batch of one input works too. A `squeeze()` in the model often takes its batch axis away."""
    try:
        return agrees(plain(probe[:1].clone()), logits[:1], slack=10)
    except (RuntimeError, ValueError, IndexError):
        return False
