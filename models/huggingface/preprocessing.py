"""How a repository says that images are sized and normalised."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, get_args

from smoothcert.models import normalization
from smoothcert.models.huggingface.processors import HubSettings, Processor, unreproduced
from smoothcert.models.network import Normalization
from smoothcert.resize import Interpolation, Resize

Sides = tuple[int, int]

_PILLOW_FILTERS: dict[Any, Interpolation] = dict(enumerate(get_args(Interpolation)))
_CONVNEXT_WARPS_FROM = 384


def timm_resize(settings: HubSettings) -> Resize:
    """What `timm.data.create_transform` does for evaluation, at the size of training."""
    _, height, width = settings.get("input_size") or (3, 224, 224)
    share, mode = settings.get("crop_pct") or 0.875, settings.get("crop_mode") or "center"
    scaled = int(height / share), int(width / share)
    resize = Resize((height, width), interpolation=settings.get("interpolation") or "bicubic", library="timm")
    if mode == "squash":
        return replace(resize, scaled=scaled)
    if mode == "center" and scaled[0] == scaled[1]:
        return replace(resize, shortest_edge=scaled[0])
    return replace(resize, unavailable=f"timm's crop mode {str(mode)[:100]!r} is not reproduced at this size")


def timm_normalization(settings: HubSettings) -> Normalization:
    usual = normalization.PRESETS["imagenet"]
    return normalization.constants(settings.get("mean") or usual.mean, settings.get("std") or usual.std, "file")


def unstated_resize(image_size: Any) -> Resize:
    """For a repository without a processor. `image_size` is the one in the model's own configuration."""
    why = "its folder has no preprocessor_config.json, which the processor's save_pretrained writes"
    return Resize(_sides(image_size or 224), library="transformers", unavailable=why)


def transformers_resize(processor: Processor) -> Resize:
    if processor.resample not in _PILLOW_FILTERS:
        raise unreproduced(f"The image processor's resample, {str(processor.resample)[:100]}, is no filter of Pillow's")
    size = _size(processor.size, processor.default_to_square)
    crop = _sides(processor.crop_size) if processor.do_center_crop else None
    resize = Resize(crop or _sides(size), interpolation=_PILLOW_FILTERS[processor.resample], library="transformers")
    if not processor.do_resize:
        return replace(resize, unavailable="its processor scales no image")
    if processor.kind == "ConvNext":
        if not isinstance(size, int) or (size < _CONVNEXT_WARPS_FROM and resize.size != (size, size)):
            raise unreproduced("The ConvNext image processor has a size other than one shortest edge, or crops twice")
        size, crop = (_enlarged(size, processor), resize.size) if size < _CONVNEXT_WARPS_FROM else (_sides(size), crop)
    elif processor.kind == "PoolFormer":
        height, width = (_enlarged(side, processor) for side in _sides(size))
        size = height if len(set(_sides(size))) == 1 else (height, width)
    elif processor.kind == "Levit" and isinstance(size, int):
        size = int(256 / 224 * size)
    if crop is None:
        why = "its processor keeps each image's proportions and does not crop" if isinstance(size, int) else None
        return replace(resize, size=_sides(size), unavailable=why)
    if isinstance(size, int):
        return replace(resize, shortest_edge=size)
    return replace(resize, scaled=None if size == crop else size)


def _enlarged(side: int, processor: Processor) -> int:
    assert processor.crop_pct is not None
    return int(side / processor.crop_pct)


def _size(size: Any, square: bool) -> int | Sides:
    """The length of the shorter side, or (height, width)."""
    if isinstance(size, Mapping):
        given = {name: side for name, side in size.items() if side is not None}
        if given.keys() == {"shortest_edge"}:
            return int(given["shortest_edge"])
        if given.keys() != {"height", "width"}:
            raise unreproduced(f"The image processor gives a size by {', '.join(sorted(given))[:100]}")
        size = given["height"], given["width"]
    if isinstance(size, int):
        return (size, size) if square else size
    height, width = size
    return height, width


def _sides(size: Any) -> Sides:
    found = _size(size, square=True)
    return (found, found) if isinstance(found, int) else found


def transformers_normalization(processor: Processor) -> Normalization:
    """The processor's rescaling of bytes and its normalisation, as one step from [0, 1]."""
    mean, std = _per_channel(processor.image_mean), _per_channel(processor.image_std)
    divisions = bool(processor.do_normalize) + bool(processor.include_top)  # EfficientNet divides twice.
    scale = 255 * processor.rescale_factor if processor.do_rescale else 255
    offset = 1 if processor.do_rescale and processor.rescale_offset else 0
    return normalization.constants(
        [(value + offset) / scale for value in (mean if processor.do_normalize else [0.0])],
        [value**divisions / scale for value in (std if divisions else [1.0])],
        "file",
    )


def _per_channel(values: Any) -> list[float]:
    return [float(value) for value in (values if isinstance(values, list) else [values])]
