"""The image processors of Transformers that are reproduced, and a repository's settings for one, made complete.

The values are those of Transformers 5's Pillow processors. A test compares each with the installed library's own.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from smoothcert.errors import InputError

HubSettings = Mapping[str, Any]

_BILINEAR, _BICUBIC = 2, 3


@dataclass(frozen=True)
class Processor:
    """Settings under the library's own names. One that is None here does not exist for this kind of processor."""

    kind: str
    size: Any = (224, 224)
    default_to_square: bool = True
    """Whether a `size` that is one number stands for both sides, and not for the shorter."""
    resample: int = _BICUBIC
    do_resize: bool = True
    crop_pct: float | None = None
    do_center_crop: bool | None = False
    crop_size: Any = 224
    do_rescale: bool = True
    rescale_factor: float = 1 / 255
    rescale_offset: bool | None = None
    do_normalize: bool | None = True
    image_mean: Any = 0.5
    image_std: Any = 0.5
    include_top: bool | None = None
    do_flip_channel_order: bool | None = None


_IMAGENET: HubSettings = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_OPENAI: HubSettings = {
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}
_CROPS: HubSettings = {"default_to_square": False, "do_center_crop": True}
_224, _256, _384 = ({"shortest_edge": side} for side in (224, 256, 384))

PROCESSORS = {
    processor.kind: processor
    for processor in (
        Processor("Beit"),
        Processor("Bit", _224, **_CROPS, **_OPENAI),
        Processor("CLIP", _224, **_CROPS, **_OPENAI),
        Processor("ConvNext", _384, default_to_square=False, crop_pct=224 / 256),
        Processor("DeiT", (256, 256), do_center_crop=True),
        Processor("EfficientNet", (346, 346), crop_size=289, rescale_offset=False, include_top=True),
        Processor("Levit", _224, **_CROPS, **_IMAGENET),
        Processor("MobileNetV1", _256, resample=_BILINEAR, **_CROPS),
        Processor("MobileNetV2", _256, resample=_BILINEAR, **_CROPS),
        Processor("MobileViT", _224, crop_size=256, do_normalize=None, do_flip_channel_order=True, **_CROPS),
        Processor("PoolFormer", _224, crop_pct=0.9, **_CROPS, **_IMAGENET),
        Processor("Pvt", **_IMAGENET),
        Processor("Segformer", (512, 512), resample=_BILINEAR, do_center_crop=None, **_IMAGENET),
        Processor("Siglip", default_to_square=False),
        Processor("ViT", resample=_BILINEAR),
    )
}

_MODEL_TYPES = {
    "Beit": "beit data2vec-vision",
    "Bit": "bit dinov2 focalnet hiera",
    "CLIP": "clip metaclip_2",
    "ConvNext": "convnext convnextv2 cvt regnet resnet",
    "MobileNetV1": "mobilenet_v1",
    "MobileNetV2": "mobilenet_v2",
    "MobileViT": "mobilevit mobilevitv2",
    "Pvt": "pvt pvt_v2",
    "ViT": "dinat ijepa swiftformer swin swinv2 vit vit_msn",
} | {kind: kind.lower() for kind in ("DeiT", "EfficientNet", "Levit", "PoolFormer", "Segformer", "Siglip")}
KIND_BY_MODEL_TYPE = {name: kind for kind, names in _MODEL_TYPES.items() for name in names.split()}
"""The processor that the library takes where a repository names none."""

_SETTINGS = {field.name for field in fields(Processor)} - {"kind"}
_SWITCHES = {
    **dict.fromkeys(("size", "resample", "crop_pct"), "do_resize"),
    **dict.fromkeys(("image_mean", "image_std"), "do_normalize"),
    "crop_size": "do_center_crop",
    "rescale_factor": "do_rescale",
}
"""The switch under which each value is used."""
_WITHOUT_EFFECT = {
    *("image_processor_type", "feature_extractor_type", "processor_class", "transformers_version"),
    *("_processor_class", "_valid_processor_keys", "data_format", "input_data_format", "return_tensors", "device"),
    *("disable_grouping", "do_convert_rgb", "do_reduce_labels", "reduce_labels", "image_seq_length"),
}


def unreproduced(cause: str) -> InputError:
    return InputError(
        f"{cause}, so images cannot be prepared as the model's library prepares them. Export the model as a .pt2, "
        "scale and crop the images with its own processor, and give its constants as `mean` and `std`."
    )


def processor_for(stated: HubSettings, config: HubSettings) -> Processor:
    """`stated` is the processor's JSON, and `config` the model's."""
    named = stated.get("image_processor_type") or stated.get("feature_extractor_type")
    named = str(named or config.get("image_processor_type") or "")
    kind = named.removesuffix("Fast").removesuffix("Pil").removesuffix("ImageProcessor")
    kind = kind.removesuffix("FeatureExtractor") or KIND_BY_MODEL_TYPE.get(config["model_type"], "")
    if kind not in PROCESSORS:
        which = named or f"of the model type {config['model_type']}"
        raise unreproduced(f"The image processor {which[:100]} is not one that smoothcert reproduces")
    defaults = PROCESSORS[kind]
    given = {name: value for name, value in stated.items() if name not in _WITHOUT_EFFECT}
    chosen = {name: given[name] for name in given.keys() & _SETTINGS if getattr(defaults, name) is not None}
    processor = replace(defaults, **chosen)  # To the library a null switch is off, whatever its default.
    for name, switch in _SWITCHES.items():
        if name in chosen and chosen[name] is None:
            if getattr(processor, switch):
                raise unreproduced(f"The image processor's {name} is null, and its {switch} is on")
            processor = replace(processor, **{name: getattr(defaults, name)})
    # An unknown switch that is off changes nothing. The name that MobileViT's flip once had must not contradict it.
    for name in sorted(given.keys() - _SETTINGS):
        if bool(given[name]) != (name == "do_flip_channels" and bool(processor.do_flip_channel_order)):
            raise unreproduced(f"The image processor's setting {name[:100]!r} is not one that smoothcert reproduces")
    return processor
