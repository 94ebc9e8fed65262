"""What is known about a dataset without reading its rows."""

from dataclasses import dataclass
from typing import Literal

Storage = Literal["uint8", "float32", "grey_files", "colour_files"]


@dataclass(frozen=True)
class DatasetInfo:
    format: str
    """What the user brought: "npz", "images", "csv" and so on."""
    count: int
    shape: tuple[int, ...] | None
    """(channels, height, width) or (features,); None for images of mixed sizes."""
    storage: Storage
    value_range: tuple[float, float]
    classes: int | None
    """One more than the greatest label; None without labels."""
    class_names: tuple[str, ...] | None
    """The name of each label, where the file gave names."""
    numbered: bool
    """Whether the user's file fixes each label's number. False if we numbered the names ourselves, by sorting."""
    fingerprint: str
    """SHA-256 of the inputs in order, without the labels. Equal inputs give the same one in every format."""
    notes: tuple[str, ...] = ()
    """Each choice that was made in reading, as a sentence for the user."""
    guessed_split: str | None = None
    """The part that was read, where the upload holds several and the user named none."""
