"""Which of a module's several outputs is its answer, as in `(logits, features)`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import get_gradient_edge

from smoothcert.errors import InputError

Key = int | str

_LAYER = re.compile(r"(mm|mv|linear|convolution)backward", re.IGNORECASE)
"""Autograd's names for the products with a layer's weights."""


def answer_key(outputs: Any, module: nn.Module, x: Tensor, *, scores: bool) -> Key:
    """The place of the answer in `outputs`, which `module` gave for `x`. With `scores`, it is a classifier's.

    It is the one called logits, or the only one that could be it. Failing that it is the first, but only if it is
    computed from all the others: a place alone does not tell `(logits, features)` from `(features, logits)`.
    Scores must come from the others through a layer, since `(confidence, logits)` is computed in that order too.
    """
    entries = _entries(outputs)
    names = dict(zip(getattr(outputs, "_fields", entries), entries, strict=True))
    if "logits" in names or len(entries) == 1:
        return names.get("logits", next(iter(entries)))
    possible = [key for key, entry in entries.items() if any(_answers(entry, len(x), scores=scores))]
    if possible and not (scores and _contradicted(entries[possible[0]], outputs)):
        first = possible[0]
        if not possible[1:] or (
            isinstance(entries[first], Tensor) and _first_is_last(module, x, possible, scores=scores)
        ):
            return first
    listed = ", ".join(f"[{key!r}] is {_described(entry)}" for key, entry in list(entries.items())[:8])
    example = repr(possible[0] if possible else 0)[:50]
    raise InputError(
        f"The model has {len(entries)} outputs ({listed[:400]}), and none is called logits. Say which one is meant: "
        f"pass `lambda x: model(x)[{example}]` as the model in Python, with that one's place, or name a subclass "
        "whose forward returns only that."
    )


def _entries(outputs: Any) -> dict[Key, Any]:
    if isinstance(outputs, Mapping):
        return dict(outputs)
    if isinstance(outputs, tuple | list):
        return dict(enumerate(outputs))
    raise InputError(f"The model returns a {type(outputs).__name__}, where it must return a tensor.")


def _described(entry: Any) -> str:
    return str(tuple(entry.shape)) if isinstance(entry, Tensor) else f"a {type(entry).__name__}"


def _tensors(entry: Any) -> Iterator[Tensor]:
    if isinstance(entry, Tensor):
        yield entry
    elif isinstance(entry, Mapping | tuple | list):
        for item in _entries(entry).values():
            yield from _tensors(item)


def _answers(entry: Any, rows: int, *, scores: bool) -> Iterator[bool]:
    """For each tensor in the entry, whether it has the form of an answer."""
    for tensor in _tensors(entry):
        is_row = sum(size != 1 for size in tensor.shape[1:]) <= 1
        yield tensor.is_floating_point() and tensor.shape[:1] == (rows,) and (is_row or not scores)


def _first_is_last(module: nn.Module, x: Tensor, keys: list[Key], *, scores: bool) -> bool:
    """Whether the first of these outputs is computed from each of the others, or gives them by a softmax."""
    try:
        with torch.inference_mode(False), torch.enable_grad():
            outputs = module(x.clone().requires_grad_())
            first, *others = (tensor for key in keys for tensor in _tensors(outputs[key]))
            others = [each for each in others if any(_answers(each, len(x), scores=scores))]
            others = [each for each in others if not (scores and _same_scores(first, each))]
            if scores and any(each.numel() < first.numel() for each in others):
                return False  # It may be an image or an embedding that is made from the scores.
            if scores and others and _without_a_layer(first, others):
                return False
            slopes = torch.autograd.grad(first.sum(), others, allow_unused=True) if others else ()
    except RuntimeError:  # No gradient passes, so nothing is known.
        return False
    return all(slope is not None for slope in slopes)


def _without_a_layer(made: Tensor, sources: Sequence[Tensor]) -> bool:
    """Whether any of the sources reaches `made` on a path with no linear or convolutional layer."""
    ends = {get_gradient_edge(source).node for source in sources}
    waiting, seen = [get_gradient_edge(made).node], set()
    while waiting:
        if (node := waiting.pop()) in ends:
            return True
        if node not in seen and not _LAYER.search(node.name()):
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions if earlier is not None]
    return False


def _contradicted(entry: Any, outputs: Any) -> bool:
    """Whether the model also gives class numbers, and they are not the ones that these scores would give."""
    if not isinstance(entry, Tensor) or entry[0].numel() < 2:
        return False
    chosen = entry.flatten(1).argmax(1)
    numbers = [each for each in _tensors(outputs) if each.dtype == chosen.dtype and each.numel() == len(chosen)]
    return bool(numbers) and not any(torch.equal(each.flatten(), chosen) for each in numbers)


def _same_scores(one: Tensor, other: Tensor) -> bool:
    if one.shape != other.shape or one.dim() != 2 or one.shape[1] < 2:
        return False
    pairs = ((one.softmax(1), other), (one, other.softmax(1)), (one.softmax(1), other.softmax(1)))
    return any(torch.allclose(*pair, rtol=1e-5, atol=0) for pair in pairs)
