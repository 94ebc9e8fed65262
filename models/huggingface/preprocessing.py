"""How a repository says that images are sized and normalised."""

from collections.abc import Mapping
from typing import Any

from smoothcert.models import normalization
from smoothcert.models.network import Normalization, Resize

Settings = Mapping[str, Any]

_PILLOW_FILTERS = {0: "nearest", 2: "bilinear", 3: "bicubic"}
_CONVNEXT_WARPS_FROM = 384


def timm_resize(settings: Settings) -> Resize:
    _, height, width = settings.get("input_size", (3, 224, 224))
    edge = int(min(height, width) / settings.get("crop_pct", 0.875))
    return Resize((height, width), edge, settings.get("interpolation", "bilinear"))


def timm_normalization(settings: Settings) -> Normalization:
    if "mean" not in settings:
        return normalization.PRESETS["imagenet"]
    return normalization.constants(settings["mean"], settings["std"], "file")


def _sides(size: Any) -> tuple[int, int]:
    if isinstance(size, Mapping):
        size = size.get("shortest_edge") or (size["height"], size["width"])
    height, width = (size, size) if isinstance(size, int) else size
    return height, width


def transformers_resize(settings: Settings, image_size: Any) -> Resize:
    """`image_size` is the one in the model's own configuration."""
    size = settings.get("size") or image_size or 224
    sides = _sides(size)
    interpolation: Any = _PILLOW_FILTERS.get(settings.get("resample", 2), "bicubic")
    if settings.get("crop_pct"):
        edge = int(min(sides) / settings["crop_pct"]) if min(sides) < _CONVNEXT_WARPS_FROM else None
        return Resize(sides, edge, interpolation)
    if settings.get("do_center_crop") and settings.get("crop_size"):
        crop = _sides(settings["crop_size"])
        return Resize(crop, max(min(sides), *crop), interpolation)
    keeps_aspect = isinstance(size, Mapping) and "shortest_edge" in size
    return Resize(sides, min(sides) if keeps_aspect else None, interpolation)


def transformers_normalization(settings: Settings) -> Normalization:
    """The processor's rescaling of bytes and its normalisation, as one step from [0, 1]."""
    if not settings:
        return normalization.PRESETS["imagenet"]
    normalises = settings.get("do_normalize", not settings.get("do_flip_channel_order"))
    mean, std = (_per_channel(settings.get(f"image_{name}", 0.5)) for name in ("mean", "std"))
    divisor = [value**2 for value in std] if settings.get("include_top") else std  # EfficientNet divides twice.
    if not normalises:
        mean, divisor = [0.0], std if settings.get("include_top") else [1.0]
    scale = 255 * settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 255
    offset = 1 if settings.get("rescale_offset") else 0
    return normalization.constants(
        [(value + offset) / scale for value in mean],
        [value / scale for value in divisor],
        "assumed" if normalises and "image_mean" not in settings else "file",
    )


def _per_channel(values: Any) -> list[float]:
    return [float(value) for value in (values if isinstance(values, list) else [values])]
