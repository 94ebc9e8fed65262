"""A set of image files, written in the stored form."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from smoothcert.datasets import stored
from smoothcert.datasets.entry import Entry, damaged
from smoothcert.datasets.formats.image import Header, header_of, opened, pixels_of
from smoothcert.datasets.info import DatasetFacts, Storage
from smoothcert.datasets.labels import Labels
from smoothcert.datasets.survey import Survey
from smoothcert.errors import InputError
from smoothcert.limits import Limits

LARGEST_UNPACKED_PIXELS = 128 * 128
"""Larger images are kept as their own files, which take a tenth of the space if they are JPEGs."""


@dataclass(frozen=True)
class ImageSet:
    files: Sequence[Entry]
    labels: Labels | None
    notes: tuple[str, ...]
    split: str | None = None


def write_images(found: ImageSet, folder: Path, limits: Limits) -> DatasetFacts:
    images = found.files
    headers = [_checked_header(entry, limits) for entry in images]
    channels = 3 if any(header.colour for header in headers) else 1
    height, width = size = headers[0].size
    one_size = all(header.size == size for header in headers)
    unpacked = one_size and height * width <= LARGEST_UNPACKED_PIXELS and not any(header.deep for header in headers)
    if unpacked:
        limits.enforce("unpacked_bytes", len(images) * height * width * channels, "The images' size in bytes")
    survey, offsets = Survey(), [0]
    with stored.row_writer(folder) as append:
        for entry, header in zip(images, headers, strict=True):
            data = entry.read(limits)
            with opened(data, entry.title) as image:
                pixels = pixels_of(image, channels)
            if pixels.shape[:2] != header.size or (pixels.dtype != np.uint8) != header.deep:
                raise damaged(entry.title, "its pixels are not as its header says")
            try:
                survey.add(pixels[None])
            except InputError as error:
                raise InputError(f"In {entry.title}: {error}") from error
            offsets.append(append(pixels.data if unpacked else data))
    if not unpacked:
        (folder / stored.OFFSETS).write_bytes(np.array(offsets, "<i8").tobytes())
    shape = (channels, height, width) if one_size else None
    storage: Storage = "uint8" if unpacked else "colour_files" if channels == 3 else "grey_files"
    info = survey.describe("images", shape, storage, found.labels, (*found.notes, *_notes(headers, channels)))
    divisors = {header.divisor for header in headers}
    return replace(info, divided_by=float(divisors.pop() if len(divisors) == 1 else 1))


def _checked_header(entry: Entry, limits: Limits) -> Header:
    with opened(data := entry.read(limits), entry.title) as image:
        limits.enforce("image_pixels", image.width * image.height, f"The number of pixels in {entry.title}")
        return header_of(image, data, entry.title)


def _notes(headers: Sequence[Header], channels: int) -> list[str]:
    counts = {
        "Turned upright, as their EXIF says": sum(header.turned for header in headers),
        "Read without their alpha channel, as torchvision does": sum(header.alpha for header in headers),
        "Read at 8 bits to a channel, where they have 16": sum(header.shortened for header in headers),
        "CMYK, and made RGB without a colour profile, as torchvision does": sum(header.inks for header in headers),
        "Grey, and repeated in three channels": sum(channels == 3 and not header.colour for header in headers),
    }
    return [f"{what}: {count:,} of the {len(headers):,} images." for what, count in counts.items() if count]
