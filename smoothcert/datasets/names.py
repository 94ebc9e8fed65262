"""What the names of files, arrays and columns say about them."""

import re
from collections.abc import Iterable, Sequence

from smoothcert.datasets.entry import some
from smoothcert.errors import InputError

SPLITS = {
    **dict.fromkeys(("train", "training", "trn"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "tst", "t10k"), "test"),
    "extra": "extra",
}
_SPLIT_NOTE = "The {} part was read. The option split chooses another."
_WORD = re.compile(
    r"t10k|[xyXY](?=train|test|val)|(?:train|test|val)(?=[xy]\b|data|label|set)|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+"
)


def words(name: str) -> list[str]:
    """
    >>> words("X_test"), words("testLabels"), words("ytrain")
    (['x', 'test'], ['test', 'labels'], ['y', 'train'])
    """
    return [word.lower() for word in _WORD.findall(name)]


def split_of(name: str) -> str | None:
    """The part of a dataset that a path names. The last mention counts: "test_run/train/x.npy" is training data."""
    found = [SPLITS[word] for word in words(name.replace("data_batch", "train")) if word in SPLITS]
    return found[-1] if found else None


def choose_split(splits: Iterable[str | None], asked: str | None, notes: list[str]) -> str | None:
    """Which of the parts at hand to read: the one asked for, or else the one that is meant for evaluation."""
    present = set(splits)
    named = sorted(split for split in present if split)
    if not named:
        return None
    if asked is not None:
        if asked == "train" and asked not in present and None in present:
            return None
        if asked not in present:
            raise InputError(f"There is no {asked} part, only {some(named)}.", field="split")
        return asked
    chosen = next(split for split in ("test", "validation", None, "train", "extra") if split in present)
    if len(present) > 1:
        notes.append(_SPLIT_NOTE.format(chosen or "unnamed"))
    return chosen


def guessed_split(notes: Sequence[str]) -> str | None:
    """The part that `choose_split` took unasked, if it took one."""
    return next((split for split in SPLITS.values() if _SPLIT_NOTE.format(split) in notes), None)


def is_named(name: str, wanted: str) -> bool:
    """Whether `wanted` is this path, or the end of it, with or without the suffix."""
    return any(f"/{form}".endswith(f"/{wanted}") for form in (name, name.rpartition(".")[0]))


def natural_order(name: str) -> tuple[list[tuple[int, str]], str]:
    """A sort key under which "9.png" comes before "10.png"."""
    parts = re.split(r"([0-9]+)", name)
    return [
        (len(part.lstrip("0")), part.lstrip("0")) if index % 2 else (0, part) for index, part in enumerate(parts)
    ], name
