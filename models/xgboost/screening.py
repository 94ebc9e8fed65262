"""What a model's JSON must pass before XGBoost sees it.

XGBoost trusts a file's node, feature and class numbers, and reads or writes wherever they point.
"""

import json
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothcert.errors import InputError
from smoothcert.limits import Limits

_NODE_LISTS = (
    *("base_weights", "default_left", "left_children", "loss_changes", "parents", "right_children"),
    *("split_conditions", "split_indices", "sum_hessian"),
)
_CATEGORY_LISTS = ("categories", "categories_nodes", "categories_segments", "categories_sizes")
_LONG_LIST = re.compile(rf'("(?:{"|".join(_NODE_LISTS)}|split_type)"\s*:\s*)(\[?)([^]]*+)\]?'.encode())
"""Such a key, its opening bracket, and all that follows up to the first closing one."""
_ESCAPED_ASCII = re.compile(rb"\\u00[2-7]")
_LEAF = -1
_DEEPEST = 1000
"""XGBoost measures a tree by recursion."""
_BLOCK_BYTES = 4 * 64
"""For each feature or class: XGBoost predicts 64 rows at a time."""


def screen(text: bytes, limits: Limits) -> None:
    """Raises ValueError for numbers that do not fit together, and InputError for a kind of model that is not read."""
    learner, lists = _parsed(text)
    features, classes = checked_sizes(learner, limits)
    softmax = learner["objective"].get("softmax_multiclass_param")
    _require(softmax is None or _count(softmax["num_class"]) == classes, "its numbers of classes differ")
    _require(len(learner.get("feature_names", ())) in (0, features), "it names another number of features")
    booster = learner["gradient_booster"]
    forest = (booster["gbtree"] if booster["name"] == "dart" else booster)["model"]
    trees, count = forest["trees"], len(forest["trees"])
    limits.enforce("graph_nodes", count, "The number of trees in the model")
    if any(forest.get("cats", {}).values()) or any(any(tree.get(key, ())) for tree in trees for key in _CATEGORY_LISTS):
        raise has_categories()
    if any(lists[tree["split_type"]].translate(None, b"0, \t\r\n") for tree in trees if "split_type" in tree):
        raise has_categories()
    if any(_count(tree["tree_param"]["size_leaf_vector"]) > 1 for tree in trees):
        raise InputError(
            'The XGBoost model has trees with several outputs. Fit it with multi_strategy="one_output_per_tree".'
        )
    settings = forest["gbtree_model_param"]
    counts = {_count(settings["num_trees"]), len(forest["tree_info"]), len(booster.get("weight_drop", trees))}
    _require(counts == {count} and [tree["id"] for tree in trees] == list(range(count)), "its trees are miscounted")
    _require(0 < _count(settings.get("num_parallel_tree", "1")) <= max(count, 1), "its rounds have no trees")
    rounds = forest.get("iteration_indptr", [0, count])
    _require(rounds == sorted(rounds) and (rounds[0], rounds[-1]) == (0, count), "its rounds do not hold its trees")
    _require(all(0 <= group < classes for group in forest["tree_info"]), "a tree belongs to no class")
    _screen_nodes(trees, lists, features)


def checked_sizes(learner: dict[str, Any], limits: Limits) -> tuple[int, int]:
    """The numbers of features and of scores, from the `learner` of a file or of a booster's configuration."""
    if learner["gradient_booster"]["name"] not in ("gbtree", "dart"):
        raise InputError('The XGBoost model is not made of trees. Fit it with booster="gbtree".')
    sizes = learner["learner_model_param"]
    if _count(sizes.get("num_target", "1")) != 1:
        raise InputError("The XGBoost model gives several labels for each input. Fit one model for each label.")
    features, classes = _count(sizes["num_feature"]), max(_count(sizes["num_class"]), 1)
    _require(features > 0, "it has no features")
    limits.enforce("tensor_bytes", _BLOCK_BYTES * max(features, classes), "The memory that the model's rows take")
    return features, classes


def has_categories() -> InputError:
    return InputError(
        "The XGBoost model has categorical features, to which noise cannot be added. Turn them into numbers, and fit "
        'it on those:\n    frame = pandas.get_dummies(frame).astype("float32")'
    )


def _parsed(text: bytes) -> tuple[dict[str, Any], list[bytes]]:
    """The learner, with a number in place of each list that runs over a tree's nodes, and by it the list's text.

    Those lists are nearly all of a file, and of most only the length matters.
    """
    # XGBoost leaves such an escape as it is, so it would not find a key that the check has read.
    _require(not _ESCAPED_ASCII.search(text), "a plain character is written as an escape")
    parts = _LONG_LIST.split(text)
    brackets, lists = parts[2::4], parts[3::4]
    numbers = b"".join(lists)
    _require(all(brackets) and b"[" not in numbers and b'"' not in numbers, "a tree's lists are not lists of numbers")
    parts[3::4] = [b"%d " % number for number in range(len(lists))]
    del parts[2::4]
    return json.loads(b"".join(parts), object_pairs_hook=_without_repeats)["learner"], lists


def _length(numbers: bytes) -> int:
    return numbers.count(b",") + 1 if numbers.strip() else 0


def _integers(lists: list[bytes]) -> NDArray[np.int64]:
    """End to end. Anything but a whole number is a ValueError."""
    line = b",".join(lists).replace(b"\n", b" ").replace(b"\r", b" ").decode("ascii")
    return np.loadtxt([line], np.int64, comments=None, delimiter=",", ndmin=1) if lists else np.zeros(0, np.int64)


def _screen_nodes(trees: list[dict[str, Any]], lists: list[bytes], features: int) -> None:
    """All trees at once, with their nodes end to end."""
    sizes = np.array([_count(tree["tree_param"]["num_nodes"]) for tree in trees], np.int64)
    for tree, size in zip(trees, sizes.tolist(), strict=True):
        lengths = {_length(lists[tree[key]]) for key in _NODE_LISTS}
        types = _length(lists[tree["split_type"]]) if "split_type" in tree else 0
        _require(size > 0 and lengths == {size} and types in (0, size), "a tree's lists differ in length")
    left, right, parent, feature = (
        _integers([lists[tree[key]] for tree in trees])
        for key in ("left_children", "right_children", "parents", "split_indices")
    )
    roots = sizes.cumsum() - sizes
    root, size = np.repeat(roots, sizes), np.repeat(sizes, sizes)
    number, splits = np.arange(len(root)) - root, left != _LEAF
    _require(((number == 0) | ((parent >= 0) & (parent < size))).all(), "a node's parent is outside its tree")
    inside = (left > number) & (right == left + 1) & (right < size)
    _require(np.where(splits, inside, right == _LEAF).all(), "a node's children are outside its tree")
    for child in (left, right):
        _require((parent[(root + child)[splits]] == number[splits]).all(), "a node has two parents")
    _require((~splits | ((feature >= 0) & (feature < features))).all(), "a node splits on no feature")
    level = roots
    for _ in range(_DEEPEST):
        if not len(level := level[splits[level]]):
            return
        level = np.concatenate([root[level] + left[level], root[level] + right[level]])
    raise ValueError(f"a tree is over {_DEEPEST} levels deep")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Of two values for one key, XGBoost might take the one that was not checked."""
    found = dict(pairs)
    _require(len(found) == len(pairs), "a key is repeated")
    return found


def _count(text: str) -> int:
    _require(text.isascii() and text.isdecimal() and len(text) < 10, "a count is not a whole number")
    return int(text)


def _require(condition: object, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)
