"""What training tools add to a state dict: wrappers' names, a shared prefix, and entries that are not weights."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

import torch
from torch import Tensor

from smoothcert.models import normalization
from smoothcert.models.network import ClampedNormalization, Normalization
from smoothcert.models.weights import checked

Weights = Mapping[str, Tensor]

COUNTER = "num_batches_tracked"
UNREAD = re.compile(
    rf"{COUNTER}$|^(criterion|loss|loss_fn)\.(pos_)?weight$|(^|\.)(n_averaged|total_ops|total_params)$",
)
"""What a forward pass never reads: the counters of batch norm, weight averaging and thop, and a loss's weights."""
_WRAPPERS = ("module", "_orig_mod")
"""What DataParallel and torch.compile put into keys."""
_NORMALISER_KEYS = (("mean", "std"), ("means", "sds"), ("means", "stds"), ("mu", "sigma"), ("new_mean", "new_std"))
_AUXILIARY = re.compile(r"\.aux_bn\.\d+\.")
"""timm's split batch norm runs these layers in training only."""
_ATTACKERS_COPIES = {"attacker.model.": "model.", "attacker.normalize.": "normalizer."}
"""In Madry's `robustness` library, the attacker holds the model and the normaliser a second time."""


def unwrapped(key: str) -> str:
    return ".".join(part for part in key.split(".") if part not in _WRAPPERS)


def unprefixed(keys: Iterable[str]) -> Iterator[dict[str, str]]:
    """The keys without their wrappers' names, then with one more shared part removed each time."""
    parts = {key: unwrapped(key).split(".") for key in keys}
    for depth in range(8):
        yield {key: ".".join(path[depth:]) for key, path in parts.items()}
        if len({tuple(path[: depth + 1]) for path in parts.values()}) != 1:
            return


def mostly_unprefixed(keys: Iterable[str]) -> Iterator[dict[str, str]]:
    """Like `unprefixed`, but a part goes if most keys have it. The other keys then match nothing."""
    names = {key: unwrapped(key) for key in keys}
    prefix = ""
    for _ in range(8):
        yield {key: name.removeprefix(prefix) if name.startswith(prefix) else f".{name}" for key, name in names.items()}
        parts = Counter(name[len(prefix) :].partition(".")[0] for name in names.values() if name.startswith(prefix))
        if 2 * max(parts.values(), default=0) <= len(names):
            return
        prefix += f"{parts.most_common(1)[0][0]}."


def without_training_layers(weights: Weights) -> Weights:
    """Without timm's auxiliary batch norms, and without an attacker's exact copies."""
    by_name = {unwrapped(key): value for key, value in weights.items()}

    def is_copy(name: str) -> bool:
        originals = (name.replace(copy, own, 1) for copy, own in _ATTACKERS_COPIES.items() if copy in name)
        return any(each in by_name and torch.equal(by_name[each], by_name[name]) for each in originals)

    return {key: value for key, value in weights.items() if not (_AUXILIARY.search(key) or is_copy(unwrapped(key)))}


def normaliser_keys(weights: Weights) -> tuple[str, str] | None:
    """Some models keep their normaliser's mean and standard deviation as buffers."""
    for mean_name, std_name in _NORMALISER_KEYS:
        for key, mean in weights.items():
            std_key = key.removesuffix(mean_name) + std_name
            if key.rpartition(".")[2] == mean_name and std_key in weights and mean.numel() <= 4:
                return key, std_key
    return None


def without_normaliser(weights: Weights) -> tuple[Weights, Normalization | None]:
    if (keys := normaliser_keys(weights)) is None:
        return weights, None
    mean, std = (checked(key, weights[key]).flatten()[:5].tolist() for key in keys)
    rest = {key: value for key, value in weights.items() if key not in keys}
    found = normalization.constants(mean, std, "file")
    return rest, ClampedNormalization.of(found) if keys[0].endswith("new_mean") else found


def listed(keys: Iterable[str]) -> str:
    """The first few, for a message."""
    names = [key[:200] for key in keys]
    return ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")
