"""One image file as pixels, and its fitting to a model's size."""

import contextlib
import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from smoothcert.datasets.entry import parsing
from smoothcert.errors import InputError, LimitError

Interpolation = Literal["nearest", "bilinear", "bicubic"]

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm")

# Pillow knows more formats, and hands some of them to other programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
_DEEP_MODES = {"I", "F", "I;16", "I;16L", "I;16B"}
_GREY_MODES = {"1", "L", "LA", *_DEEP_MODES}
_LARGEST_SCALED_PIXELS = 2**24


@dataclass(frozen=True)
class Header:
    size: tuple[int, int]
    """(height, width), upright."""
    colour: bool
    deep: bool
    """Whether it has more than 8 bits to a pixel's channel."""
    turned: bool
    alpha: bool


@contextlib.contextmanager
def opened(data: bytes, title: str) -> Iterator[Image.Image]:
    """The image, of which no pixel is unpacked yet."""
    with parsing(title):
        try:
            with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
                yield image
        except UnidentifiedImageError as error:
            raise InputError(f"Cannot read {title}: it is damaged, or is none of {', '.join(_FORMATS)}.") from error
        except Image.DecompressionBombError as error:
            raise LimitError(f"The image {title} has more pixels than the limit image_pixels allows.") from error


def header_of(image: Image.Image, title: str) -> Header:
    if image.format != "MPO" and getattr(image, "is_animated", False):  # a camera's MPO is a JPEG with previews
        raise InputError(f"Cannot read {title}: it has several frames. Save each input as an image of its own.")
    # Asking a PNG for EXIF that it did not show in its header would unpack it.
    orientation = image.getexif().get(ExifTags.Base.Orientation) if "exif" in image.info else None
    turned = orientation in range(2, 9)
    width, height = image.size[::-1] if orientation in range(5, 9) else image.size
    palette = image.getpalette() if image.mode in ("P", "PA") else None
    grey = image.mode in _GREY_MODES or (palette is not None and palette[::3] == palette[1::3] == palette[2::3])
    return Header((height, width), not grey, image.mode in _DEEP_MODES, turned, image.has_transparency_data)


def pixels_of(image: Image.Image, channels: int) -> NDArray[Any]:
    """(height, width, channels), upright and without alpha: bytes, or float32 where the file has more bits."""
    if "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in range(2, 9):
        image = ImageOps.exif_transpose(image)
    if image.mode in _DEEP_MODES:
        values = np.asarray(image).astype(np.float32) / np.float32(1 if image.mode == "F" else 65535)
        return np.repeat(values[..., None], channels, axis=2)
    mode = "L" if channels == 1 else "RGB"
    return np.asarray(image if image.mode == mode else image.convert(mode)).reshape(image.height, image.width, channels)


def fit(
    pixels: NDArray[Any], size: tuple[int, int], shortest_edge: int | None, interpolation: Interpolation, channels: int
) -> NDArray[Any]:
    """What torchvision's Resize and CenterCrop make of an image. None for `shortest_edge` scales straight to `size`."""
    deep = pixels.dtype != np.uint8
    image = Image.fromarray(pixels[..., 0] if deep or pixels.shape[2] == 1 else pixels)
    if channels == 1 and not deep:
        image = image.convert("L")
    resample = Image.Resampling[interpolation.upper()]
    height, width = size
    if shortest_edge is None:
        image = image.resize((width, height), resample)
    else:
        across, down = (int(shortest_edge * side / min(image.size)) for side in image.size)
        left, top = round((across - width) / 2), round((down - height) / 2)
        if across * down <= _LARGEST_SCALED_PIXELS or min(left, top) < 0:
            image = image.resize((across, down), resample).crop((left, top, left + width, top + height))
        else:  # a thin strip would be huge when scaled, so scale only what the crop keeps
            x, y = image.width / across, image.height / down
            box = (left * x, top * y, min((left + width) * x, image.width), min((top + height) * y, image.height))
            image = image.resize((width, height), resample, box)
    fitted = np.asarray(image).reshape(height, width, -1)
    if deep:
        fitted = np.clip(fitted, pixels.min(), pixels.max())
    return np.broadcast_to(fitted, (height, width, channels))
