"""Signs that the inputs taken from a file are no random sample, so that they say nothing of unseen data.

No check can show that a sample is fair. Each of these stops a fair one about once in 100,000 times, or less.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from smoothcert.datasets.dataset import Dataset

TAKE_AT_RANDOM = (
    'Take the whole file, or a random part of it: select {"random": true, "count": N}, which is --random --count N.'
)

_TRAINING_PART = (
    "The inputs are the part that their file calls train, so they say nothing of unseen data. Read its test part, with "
    "split=test. If these played no part in training, save them under another name."
)
_WHOLE_DATASET = (
    'Pass the whole Dataset, with select {"random": true, "count": N} for fewer inputs, or a part from '
    "random_split. If this part is itself all the data that you care about, pass list(subset)."
)

_FALSE_ALARM = 1e-6
_MOST_EXTRA_COPIES = 0.05
"""Of an input, on average. It is also the share by which copies raise the variance of an accuracy."""
_COMPARED_INPUTS, _COMPARED_VALUES = 200, 256
_HASHED_VALUES, _HASHED_FILES, _BLOCK_VALUES = 2**26, 512, 2**22


def selection_doubts(dataset: Dataset, pool: range, taken: Sequence[int], *, independent: bool) -> list[str]:
    """Each with its way out. `taken` is all of `pool`, or a random part of it.

    `independent` is the user's word that equal inputs are separate observations.
    """
    part = _TRAINING_PART if dataset.info.split == "train" else None
    cut = dataset.info.unfair_subset
    subset = cut and f"The inputs are a Subset that is no fair sample of its Dataset: {cut}. {_WHOLE_DATASET}"
    repeats = None if independent else _repeats_doubt(dataset, taken)
    return list(filter(None, [part, subset, _order_doubt(dataset, pool), repeats]))


def subset_sign(count: int, chosen: NDArray[np.int64], labels: Sequence[Any] | None, *, believed: bool) -> str | None:
    """What shows that these are no random part of `count` examples, of which only the listed `labels` are known.

    They are `believed` if they agree with the examples that were read.
    """
    chosen = np.unique(chosen)
    if len(chosen) in (0, count):
        return None
    like = _like_a_selection(count, chosen)
    if labels is None or not believed:
        if like:
            return "it was not taken at random, and the Dataset does not list its labels as `targets`"
        if labels is None:
            return None
    names, classes = np.unique(list(map(repr, labels)), return_inverse=True)
    sign = _class_share(classes, chosen, names.tolist(), "the Dataset")
    return sign or (_class_pattern(classes, like) if like else None)


def _like_a_selection(count: int, chosen: NDArray[np.int64]) -> range | None:
    """One of the same kind, if these rising positions are more regular, or more bunched, than random ones would be."""
    fewer = min(chosen, np.delete(np.arange(count), chosen), key=len)
    size, steps = len(fewer), np.unique(np.diff(chosen))
    log_choices = math.lgamma(count + 1) - math.lgamma(size + 1) - math.lgamma(count - size + 1)
    if len(steps) == 1 and log_choices > math.log(count**2 / _FALSE_ALARM):
        return range(0, size * int(steps[0]), int(steps[0]))
    gap = np.abs((fewer + 0.5) / count - (np.arange(size) + 0.5) / size).max()
    return range(size) if 2 * math.exp(-2 * size * gap**2) < _FALSE_ALARM else None  # Dvoretzky–Kiefer–Wolfowitz


def _order_doubt(dataset: Dataset, taken: range) -> str | None:
    """Why the file's order makes this part of it unlike the whole, if it is seen to."""
    if len(taken) == len(dataset):
        return None
    if not dataset.all_labels_known:
        cause = "The Dataset does not list its labels as `targets`, so nothing shows that this part is a fair sample."
        return f"{cause} {TAKE_AT_RANDOM}"
    labels = dataset.labels
    sign = None
    if labels is not None:
        numbers, classes = np.unique(labels, return_inverse=True)
        named = dataset.info.class_names
        names = [repr(named[number] if named else number) for number in numbers.tolist()]
        positions = np.arange(taken.start, taken.stop, taken.step)
        sign = _class_share(classes, positions, names, "the file") or _class_pattern(classes, taken)
    sign = sign or _trend(dataset, taken)
    return sign and f"The inputs are no fair sample of their file: {sign}. {TAKE_AT_RANDOM}"


def _class_share(classes: NDArray[np.intp], taken: NDArray[np.int64], names: Sequence[str], source: str) -> str | None:
    """A class that is far more or less common among the inputs taken, or among those left, than chance allows."""
    whole, inside = np.bincount(classes), np.bincount(classes[taken], minlength=len(names))
    shares, tails = whole / len(classes), []
    for counts in (inside, whole - inside):  # Binomial tails are heavier than those of draws without replacement.
        size = counts.sum()
        tails += [special.bdtr(counts, size, shares), special.bdtr(size - counts, size, 1 - shares)]
    least = np.min(tails, axis=0)
    if least.min() * len(tails) * len(whole) > _FALSE_ALARM:
        return None
    worst = int(least.argmin())
    return f"class {names[worst]} is {inside[worst] / len(taken):.0%} of them, and {shares[worst]:.0%} of {source}"


def _class_pattern(classes: NDArray[np.intp], taken: range) -> str | None:
    """Cut the file into selections like this one. Their classes must not differ more than random ones' would."""
    step = taken.step
    size = min(len(taken), len(classes) // step)
    if size < 2:
        return None
    blocks = len(classes) // (size * step)
    parts = classes[: blocks * size * step].reshape(blocks, size, step).transpose(0, 2, 1).reshape(-1, size)
    totals = np.bincount(parts.ravel())
    cells, counts = np.unique(parts + len(totals) * np.arange(len(parts))[:, None], return_counts=True)
    chi_square = parts.size * ((counts**2 / (size * totals[cells % len(totals)])).sum() - 1)
    freedom = (len(parts) - 1) * (np.count_nonzero(totals) - 1)
    if not freedom or chi_square < 2 * freedom or special.chdtrc(freedom, chi_square) > _FALSE_ALARM:
        return None
    return "it is sorted by class" if step == 1 else f"its classes follow a pattern that a step of {step:,} picks out"


def _trend(dataset: Dataset, taken: range) -> str | None:
    """A rank test of some of the inputs' values against those of the inputs that were left out."""
    left = np.delete(np.arange(len(dataset)), slice(taken.start, taken.stop, taken.step))
    if not len(left := left if dataset.sample is None else np.intersect1d(left, dataset.sample)):
        return None
    ours, theirs = (_some(np.asarray(part), _COMPARED_INPUTS) for part in (taken, left))
    values = np.array([_summary(row) for row in _rows(dataset, np.concatenate([ours, theirs]))])
    count, surest = len(values), 0.0
    for column, ordered in zip(values.T, np.sort(values.T), strict=True):
        ranks = (ordered.searchsorted(column, "left") + ordered.searchsorted(column, "right") - count) / 2
        # Sums over a few far-out ranks, as where most values are 0, have heavier tails than the normal law.
        if ranks.any() and np.abs(ranks).max() < 4 * ranks.std():
            variance = ranks.var() * len(ours) * len(theirs) / (count - 1)
            surest = max(surest, abs(ranks[: len(ours)].sum()) / math.sqrt(variance))
    if 2 * values.shape[1] * special.ndtr(-surest) > _FALSE_ALARM:
        return None
    return "their values differ from those of the inputs left out, so the file is in some order"


def _summary(row: np.ndarray) -> NDArray[np.float64]:
    """Of an image, which may have any size: its brightness and contrast. Of other inputs, some of their values too."""
    values = row[:: math.ceil(len(row) / _COMPARED_VALUES)] if row.ndim == 1 else ()
    return np.array([row.mean(dtype=np.float64), row.std(dtype=np.float64), *values])


def _repeats_doubt(dataset: Dataset, taken: Sequence[int]) -> str | None:
    """Why these inputs count for fewer than they are, if many are copies. Of very many, a random part is read."""
    info = dataset.info
    affordable = _HASHED_FILES if info.format == "images" else _HASHED_VALUES // math.prod(dataset.shape)
    # Enough that 25 pairs would be met if every input were there twice.
    read = _some(np.asarray(taken), max(affordable, math.ceil(math.sqrt(50 * len(taken)))))
    copies = Counter(hash(row.tobytes()) for row in _rows(dataset, read))
    pairs = sum(count * (count - 1) for count in copies.values())
    if pairs * (len(taken) - 1) <= _MOST_EXTRA_COPIES * len(read) * (len(read) - 1):
        return None
    return (
        f"The inputs repeat: {len(read):,} of them are {len(copies):,} different ones, and a copy is no new evidence. "
        "Remove the copies. If equal inputs are separate observations, as in a table of a few categories, state that: "
        'select {"independent_repeats": true}, which is --independent-repeats.'
    )


def _some(indices: NDArray[np.int64], most: int) -> NDArray[np.int64]:
    """The same ones every time, in rising order."""
    return np.sort(indices if len(indices) <= most else np.random.default_rng(0).choice(indices, most, replace=False))


def _rows(dataset: Dataset, indices: NDArray[np.int64]) -> Iterator[np.ndarray]:
    """As they are stored, with little memory."""
    block = max(_BLOCK_VALUES // math.prod(dataset.info.shape or (1,)), 1)
    for first in range(0, len(indices), block):
        yield from dataset.read_rows(indices[first : first + block])
