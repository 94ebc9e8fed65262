"""What is known about a dataset without reading its rows."""

from dataclasses import dataclass
from typing import Literal

Storage = Literal["uint8", "float32", "grey_files", "colour_files"]


@dataclass(frozen=True)
class DatasetFacts:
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
    given_shape: tuple[int, ...] | None = None
    """One input as the user gave it. None for image files, and for arrays stored in format 1."""
    given_type: str | None = None
    """NumPy's name for the type of the array that the user gave, where it is known."""
    channels_last: bool = False
    """Whether `shape` is `given_shape` with its last axis, the channels, moved to the front."""
    single: bool = False
    """Whether an (A, B, 3) array without labels was taken for one image. It may be A series of three channels."""
    divided_by: float = 1.0
    """What the given values were divided by. 1 also for image files of mixed depths, which each have their own."""
    units_stated: bool = False
    """Whether the user chose `divided_by`."""
    resize: str | None = None
    """How image files were brought to a model's size, in a dataset that was fitted to one."""
    columns: tuple[str, ...] | None = None
    """The name of each feature, where a table gives them."""
    split: str | None = None
    """The part that was read, where the names inside the upload say which it is."""
    first_label: int = 0
    """What was subtracted from the numbers that the file has as labels."""
    unfair_subset: str | None = None
    """What shows that the inputs, which were given as a torch Subset, are no random part of its Dataset."""

    @property
    def shape_recorded(self) -> bool:
        """False for an array of which only `shape` is known, so that it may have been given in several forms."""
        return self.given_shape is not None or self.format == "images"
