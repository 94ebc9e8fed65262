"""What the samples of a TIFF mean, where Pillow hands them over without saying or unpacks them wrongly."""

from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import TiffImageFile

_WHITE_IS_ZERO, _YCBCR = 0, 6
_SIGNED = 2
_UNCOMPRESSED = 1


def bits_of(image: TiffImageFile) -> int:
    return int(max(image.tag_v2.get(Tag.BitsPerSample, (1,))))


def levels(image: TiffImageFile) -> tuple[int, int]:
    """The samples that stand for black and for white. Pillow applies them itself only up to 8 bits."""
    largest = 2 ** bits_of(image) - 1
    return (largest, 0) if image.tag_v2.get(Tag.PhotometricInterpretation) == _WHITE_IS_ZERO else (0, largest)


def doubt(image: TiffImageFile) -> str | None:
    """Why the image's pixels would be a guess, if they would."""
    tags, bits = image.tag_v2, bits_of(image)
    meaning = tags.get(Tag.PhotometricInterpretation)
    raw = tags.get(Tag.Compression, _UNCOMPRESSED) == _UNCOMPRESSED
    if meaning is None and bits > 1:
        return "it does not say whether 0 is black or white"
    if _SIGNED in tags.get(Tag.SampleFormat, ()) or (bits == 32 and image.mode != "F"):
        return "its samples are signed or 32-bit integers, which do not say what black and white are"
    if image.mode == "F" and meaning == _WHITE_IS_ZERO:
        return "its samples are floats in which 0 is white, and it does not say what black is"
    if image.mode == "F" and not raw and tags.prefix == b"MM":
        return "its samples are compressed big-endian floats, which Pillow unpacks wrongly"
    if image.mode in ("P", "PA") and 0 < max(tags[Tag.ColorMap]) < 256:
        return "its palette is either almost black, or written in 8 bits where TIFF has 16"
    if tags.get(Tag.InkSet, 1) != 1:
        return "its inks are not CMYK"
    if raw and meaning == _YCBCR and image.mode != "L" and tags.get(Tag.YCbCrSubSampling) != (1, 1):
        return "it is uncompressed YCbCr with subsampled colours, which Pillow unpacks wrongly"
    plain_bytes = bits == 8 and meaning != _WHITE_IS_ZERO and tags.get(Tag.FillOrder, 1) == 1
    if raw and tags.get(Tag.PlanarConfiguration, 1) != 1 and not plain_bytes:
        return "it keeps each channel in a plane of its own, which Pillow unpacks rightly only for plain bytes"
    return None
