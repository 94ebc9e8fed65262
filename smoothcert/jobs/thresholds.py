"""Settle where a classifier's lone score is cut: by the user, by the model itself, or by labels that leave no doubt."""

import math
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from smoothcert.datasets.dataset import Dataset
from smoothcert.jobs.preflight.sample import outputs_of, sample_of
from smoothcert.models.network import Network
from smoothcert.theory.confidence import lead_p_value

_MOST_INPUTS = 4096
_MOST_P_VALUE = 0.001
_NEARLY_ALL = 0.9
_USUAL_MISS = 0.4


def with_cut(network: Network, dataset: Dataset) -> Network:
    """The classifier with its `threshold`, if it has a lone score. Raises UnstatedError if nothing settles it."""
    score, lone = network.uncut(dataset.shape)
    if not lone or (network := network.with_threshold(dataset.shape)).threshold is not None:
        return network
    dataset = dataset.for_classes(2, network.class_names)
    if dataset.labels is not None:
        indices = sample_of(dataset, [network], most=min(_MOST_INPUTS, math.ceil(2**24 / math.prod(dataset.shape))))
        scores = outputs_of(score, torch.from_numpy(dataset.take(indices)))[:, 0].numpy()
        if (level := _favoured(scores, dataset.labels[indices])) is not None:
            return replace(network, threshold=level, threshold_source="labels")
    raise network.unknown_threshold()


def _favoured(scores: NDArray[np.float32], labels: NDArray[np.int64]) -> float | None:
    """0 or ½, if nearly all of the inputs on which the two cuts differ side with it, and it is nearly always right."""
    between = labels[(scores > 0) & (scores <= 0.5)]
    zeros, ones = int((between == 0).sum()), int((between == 1).sum())
    top, level = max(zeros, ones), 0.0 if ones > zeros else 0.5
    if top < _NEARLY_ALL * len(between) or lead_p_value(top=top, runner_up=len(between) - top) > _MOST_P_VALUE:
        return None
    # A logit that is biased towards class 1 favours ½ too, but its scores do not gather near 0 and 1.
    # Nor do those of a tanh or of a hinge loss, whose class 0 lies near -1.
    misses = [np.abs(scores[labels == label] - label) for label in np.unique(labels)]
    fitted_to_labels = all((miss < 1).mean() >= _NEARLY_ALL and np.median(miss) < _USUAL_MISS for miss in misses)
    right = ((scores > level) == labels).mean() >= _NEARLY_ALL
    return level if right and (level == 0 or fitted_to_labels) else None
