"""What a file is, from its first bytes."""

import re
from typing import Literal

from smoothcert.datasets.entry import Entry
from smoothcert.datasets.formats import cifar, idx
from smoothcert.errors import InputError

FileKind = Literal[
    "zip",
    "tar",
    "gzip",
    "bzip2",
    "xz",
    "npy",
    "safetensors",
    "pt",
    "pickle",
    "mat",
    "idx",
    "cifar",
    "hdf5",
    "parquet",
    "xlsx",
    "wav",
    "image",
    "text",
    "other",
]

_HEAD_BYTES = 2**16
_SIGNATURES: dict[FileKind, bytes] = {
    "zip": rb"PK(\x03\x04|\x05\x06)",
    "gzip": rb"\x1f\x8b\x08",
    "bzip2": rb"BZh[1-9](1AY&SY|\x17rE8P)",
    "xz": rb"\xfd7zXZ\x00",
    "npy": rb"\x93NUMPY",
    "safetensors": rb".{4}\x00{4}\{\s*[\"}]",
    "pt": rb"\x80.(\x95.{8})?\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19",
    "pickle": rb"\x80[\x02-\x05]",
    "mat": rb"MATLAB 5.{116}(\x00\x01IM|\x01\x00MI)",
    "hdf5": rb"\x89HDF\r\n\x1a\n|MATLAB 7\.3",
    "parquet": rb"PAR1[\x15\x16]",
    "wav": rb"(RIFF|RF64).{4}WAVE",
    "image": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|BM.{4}\x00{4}|II[*+]\x00|MM\x00[*+]"
    rb"|RIFF.{4}WEBP|.{4}ftypavif|P[1-6]\n[#\d]",
    "tar": rb".{257}ustar[\x00 ]",
}
_SAVE = "np.savez('data.npz', x=x, y=y)"
_OTHER_FORMATS = {
    rb"MATLAB \d": "a MATLAB file that is cut short. Save or copy it again",
    rb"ARROW1": "an Arrow file. Convert it with pandas.read_feather(path).to_parquet('data.parquet')",
    rb"\xd0\xcf\x11\xe0": "an old or encrypted Excel workbook. Save the sheet as CSV UTF-8, or as a plain .xlsx",
    rb"7z\xbc\xaf|Rar!\x1a|\x28\xb5\x2f\xfd": "a 7z, RAR or Zstandard archive. Pack its files as zip or tar.gz",
    rb".{4}ftyp(hei|mif)": "a HEIC image. Export it as JPEG or PNG",
    rb"version https://git-lfs": "a Git LFS pointer, not the data. Fetch the data with git lfs pull",
    rb"\s*<(!DOCTYPE|!doctype|html|\?xml)": "a web page or XML, as a failed download leaves. Download the data again",
    rb"\s*(\{\s*\"|\[\s*[\[{])": f"JSON. Load it, then {_SAVE}",
}
_CONTROL = re.compile(rb"\x00+|[\x01-\x08\x0e-\x19\x1c-\x1f]")
_BYTES_PER_STRAY = 20
"""Random bytes have a control byte in every ten."""


def kind_of(entry: Entry) -> FileKind:
    head = _head(entry)
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return kind
    is_text = head.startswith((b"\xff\xfe", b"\xfe\xff")) or not _CONTROL.search(head)
    idx_size = idx.declared_size(head)
    if not is_text and idx_size != entry.size and cifar.label_bytes(head, entry.size):
        return "cifar"
    if idx_size is not None:
        return "idx"
    return "text" if head and is_text and not _other_format(head) else "other"


def unreadable(entry: Entry) -> InputError:
    """The refusal of a file whose kind is "other"."""
    head = _head(entry)
    cause = (
        _other_format(head)
        or _spoilt_text(head)
        or (
            "in no format that smoothcert knows, or it is cut short. The formats are .npz, .npy, safetensors, .pt, "
            ".mat, HDF5, IDX, CIFAR's batches, CSV, Parquet, .xlsx, images, WAV, and zip or tar archives of these. "
            f"From Python, use {_SAVE}"
        )
    )
    return InputError(f"Cannot read {entry.title}: it is {cause if head else 'empty'}.")


def _spoilt_text(head: bytes) -> str | None:
    """For what is lines of text but for a few bytes, or for a run of NULs such as a crash leaves."""
    found = _CONTROL.search(head)
    if not found or b"\n" not in head or _BYTES_PER_STRAY * len(_CONTROL.findall(head)) > len(head.replace(b"\0", b"")):
        return None
    line, byte = head.count(b"\n", 0, found.start()) + 1, found[0][0]
    what = f"the control byte {byte:#04x}" if byte else "a NUL byte"
    return f"text with {what} in line {line:,}. Remove it, or export the table again as CSV UTF-8"


def _other_format(head: bytes) -> str | None:
    return next((cause for signature, cause in _OTHER_FORMATS.items() if re.match(signature, head, re.DOTALL)), None)


def _head(entry: Entry) -> bytes:
    with entry.open() as file:
        return file.read(_HEAD_BYTES)
