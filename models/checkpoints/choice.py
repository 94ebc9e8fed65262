"""The choice among a checkpoint's sets of weights, such as `model` and `model_ema`."""

import re
from collections import defaultdict
from collections.abc import Sequence

from torch import Tensor

from smoothcert.errors import InputError, Reading, UnstatedError
from smoothcert.models.checkpoints.keys import UNREAD, Weights, listed, normaliser_keys, unwrapped

SECOND_COPY = re.compile(r"(?<![a-z])(ema|swa|avg|averaged?|shadow|teacher)(?![a-z])", re.IGNORECASE)
"""The names under which training keeps another copy of the same network."""
_DEEPEST_PREFIX = 4
_MOST_READINGS = 8


def several_sets(names: Sequence[str]) -> UnstatedError:
    return UnstatedError(
        f"The checkpoint holds several sets of weights ({listed(names)}). Choose one with `weights`, as in "
        f"weights={names[0][:200]}.",
        field="model",
        readings=[Reading(f"the weights under {name[:200]}", {"weights": name}) for name in names[:_MOST_READINGS]],
    )


def require_one_copy(weights: Weights, place: str) -> None:
    """Ask, if one state dict holds the network twice under two prefixes. `place` is the key that chose the dict."""
    if prefixes := _copies(weights):
        raise several_sets([f"{place}.{prefix}".lstrip(".") for prefix in prefixes])


def under_prefix(weights: Weights, prefix: str, places: Sequence[str] = ()) -> dict[str, Tensor]:
    """The weights whose keys start so, with what they share with any other copy. `places` are the file's dicts."""
    start, copies = f"{unwrapped(prefix)}.", _copies(weights)
    chosen = {key for key in weights if unwrapped(key).startswith(start)}
    if not chosen:
        known = [*filter(None, places), *copies]
        way = f"It has {listed(known)}." if known else "It holds only one set: leave `weights` out."
        raise InputError(f"The checkpoint has no weights under {prefix[:200]!r}. {way}", field="weights")
    apart = (start, *(f"{copy}." for copy in copies))
    shared = {key: value for key, value in weights.items() if not unwrapped(key).startswith(apart)}
    chosen |= set(normaliser_keys(shared) or ())
    if start[:-1] in copies:  # A layer beside the copies may serve them all, and must not vanish in silence.
        chosen |= {key for key in shared if key.endswith(("weight", "bias"))}
    return {key: value for key, value in weights.items() if key in chosen}


def _copies(weights: Weights) -> list[str]:
    """The prefixes under which the same keys and shapes stand, if one of them is named as a second copy."""
    contents: dict[str, set[tuple[str, tuple[int, ...]]]] = defaultdict(set)
    for key, value in weights.items():
        parts = unwrapped(key).split(".")
        for depth in range(1, min(len(parts), _DEEPEST_PREFIX + 1)) if not UNREAD.search(key) else ():
            contents[".".join(parts[:depth])].add((".".join(parts[depth:]), tuple(value.shape)))
    alike = defaultdict(list)
    for prefix, content in contents.items():
        alike[frozenset(content)].append(prefix)
    for same, prefixes in sorted(alike.items(), key=lambda item: -len(item[0])):
        whole = 2 * len(same) * len(prefixes) > len(weights)
        if len(prefixes) > 1 and whole and any(map(SECOND_COPY.search, prefixes)):
            return prefixes
    return []
