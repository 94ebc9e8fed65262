"""What torch.utils.data says of a source of examples, without reading one. It never imports torch itself."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from smoothcert.datasets.names import SPLITS
from smoothcert.errors import InputError

_LABEL_LISTS = ("targets", "labels", "_labels", "y")
_FILE_LISTS = ("samples", "_samples", "imgs")


def holds_examples(x: Any) -> bool:
    """Whether `x` gives one example at a time: a Dataset, a DataLoader, or a list of (input, label) pairs."""
    if isinstance(x, list | tuple):
        return bool(x) and _is_pair(x[0])
    if _is(x, "Dataset") or _is(x, "DataLoader"):
        return True
    array_like = hasattr(x, "__array__") or isinstance(x, str | bytes | range | memoryview | Mapping)
    return not array_like and hasattr(x, "__getitem__") and hasattr(x, "__len__")


def examples_of(x: Any) -> Any:
    """What can be indexed. A DataLoader gives its dataset, if it would yield just those examples in some order."""
    examples = x.dataset if _is(x, "DataLoader") else x
    if _is(examples, "IterableDataset") or not hasattr(examples, "__len__"):
        raise InputError(
            f"{type(examples).__name__} has no numbered examples, which rows and select need. Pass list(dataset).",
            field="dataset",
        )
    if examples is not x and (difference := _difference(x)):
        raise InputError(
            f"The DataLoader {difference}, so it may not give its dataset's examples as they are. Pass loader.dataset "
            "for all of them, Subset(loader.dataset, indices) for some, or the loader's own output as arrays x and y.",
            field="dataset",
        )
    return examples


def listed_labels(examples: Any) -> list[Any] | None:
    """The labels that a source keeps beside its examples. A transform may change them, so they are only a claim."""
    found: Any = None
    if isinstance(examples, list | tuple):
        found = [example[1] for example in examples if isinstance(example, list | tuple) and len(example) == 2]
    elif _is(examples, "Subset"):
        if (whole := listed_labels(examples.dataset)) is not None:
            found = [whole[index] for index in examples.indices]
    elif _is(examples, "ConcatDataset"):
        found = [label for part in examples.datasets for label in listed_labels(part) or ()]
    elif _is(examples, "TensorDataset"):
        found = examples.tensors[1] if len(examples.tensors) == 2 else None
    else:
        kept = {name: getattr(examples, name, None) for name in (*_LABEL_LISTS, *_FILE_LISTS)}
        name = next((name for name, value in kept.items() if _length(value) == len(examples)), None)
        found = listed_labels(kept[name]) if name in _FILE_LISTS else name and kept[name]
    if _length(found) != len(examples):
        return None
    return found.tolist() if hasattr(found, "tolist") else list(map(plain_label, found))


def plain_label(label: Any) -> Any:
    return label.tolist() if hasattr(label, "tolist") else label


def parents_of(examples: Any) -> Iterator[tuple[Any, NDArray[np.int64]]]:
    """Each Dataset that these examples come from, through any Subsets, and their positions in it."""
    cuts: dict[int, tuple[Any, list[NDArray[np.int64]]]] = {}
    for part in examples.datasets if _is(examples, "ConcatDataset") else [examples]:
        whole, positions = part, np.arange(len(part))
        while _is(whole, "Subset"):
            whole, positions = whole.dataset, np.asarray(whole.indices, np.int64)[positions]
        cuts.setdefault(id(whole), (whole, []))[1].append(positions % max(len(whole), 1))
    for whole, parts in cuts.values():
        if whole is not examples:
            yield whole, np.concatenate(parts)
        if _is(whole, "ConcatDataset"):
            yield from parents_of(whole)


def stated_split(examples: Any) -> str | None:
    """As torchvision's datasets record it. A Subset of a training set may have been held out, so it says nothing."""
    if isinstance(split := getattr(examples, "split", None), str) and split in SPLITS:
        return SPLITS[split]
    train = getattr(examples, "train", None)
    return ("train" if train else "test") if isinstance(train, bool) else None


def _length(value: Any) -> int | None:
    return len(value) if isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0 else None


def _difference(loader: Any) -> str | None:
    data, sampler, batches = sys.modules["torch.utils.data"], loader.sampler, loader.batch_sampler
    count = len(loader.dataset)
    if type(loader).__iter__ is not data.DataLoader.__iter__:
        return f"is a {type(loader).__name__}, with an __iter__ of its own"
    if batches is None:
        return "has batch_size=None"
    if type(batches) is not data.BatchSampler or batches.sampler is not sampler:
        return f"has a batch_sampler ({type(batches).__name__})"
    each_once = type(sampler) is data.SequentialSampler or (
        type(sampler) is data.RandomSampler and not sampler.replacement
    )
    if not each_once or not len(sampler) == len(sampler.data_source) == count:
        return f"has a sampler ({type(sampler).__name__})"
    if loader.collate_fn is not data.default_collate:
        return "has a collate_fn"
    if batches.drop_last and count % batches.batch_size:
        return f"has drop_last, which leaves out {count % batches.batch_size} examples"
    return None


def _is(value: object, torch_class: str) -> bool:
    data = sys.modules.get("torch.utils.data")
    return data is not None and isinstance(value, getattr(data, torch_class))


def _is_pair(item: Any) -> bool:
    """An input and its label, and not two rows of one input."""
    if not isinstance(item, list | tuple) or len(item) != 2:
        return False
    return isinstance(item[0], Image.Image) or _shape(item[0]) not in ((), _shape(item[1]))


def _shape(value: Any) -> tuple[int, ...]:
    if isinstance(value, list | tuple):
        return (len(value), *(_shape(value[0]) if value else ()))
    return tuple(np.shape(value))
