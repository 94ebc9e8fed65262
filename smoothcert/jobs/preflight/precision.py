"""Tell the user of a long job when half precision would be much faster on this device."""

import torch

from smoothcert.errors import InputError
from smoothcert.jobs.smoothed import Smoothed
from smoothcert.vocabulary import Precision

_LONG_SECONDS = 60
_MUCH_FASTER = 1.3


def native_half(device: torch.device) -> Precision | None:
    """A half precision that the device has instructions for."""
    if device.type == "cuda":
        return "float16" if torch.cuda.get_device_capability(device) >= (7, 0) else None
    capabilities = torch.cpu._is_amx_tile_supported() or torch.cpu._is_avx512_bf16_supported()
    return "bfloat16" if capabilities else None


def precision_notes(smoothed: Smoothed, seconds: float) -> list[str]:
    model = smoothed.engine.model
    if seconds < _LONG_SECONDS or model.precision != "float32" or (half := native_half(model.device)) is None:
        return []
    try:
        plan = smoothed.remember(half, lambda: smoothed.engine.at(half).measure())
    except InputError:
        return []
    if (gain := plan.draws_per_second / smoothed.plan.draws_per_second) < _MUCH_FASTER:
        return []
    return [
        f"In {half} this model runs {gain:.1f} times as fast on this device. Upload it with precision={half} to "
        f"certify that; the certificates then hold for the {half} model, which is the one to serve."
    ]
