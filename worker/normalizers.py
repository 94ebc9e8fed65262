"""Notice that a model's assumed normalisation is wrong, because another preset does clearly better."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

from smoothcert.errors import InputError
from smoothcert.measure.votes import classes_of
from smoothcert.models.engine.graphs import private_copy
from smoothcert.models.engine.tuned import in_company
from smoothcert.models.network import Normalization
from smoothcert.models.normalization import PRESETS
from smoothcert.theory.confidence import lead_p_value
from smoothcert.worker.smoothed import Smoothed

_FIRST_LOOK = 48
_LEAST_GAIN = 0.05
_MOST_P_VALUE = 0.005

Hits = NDArray[np.bool_]


def check_normalizer(
    smoothed: Smoothed, inputs: tuple[torch.Tensor, torch.Tensor], hits: tuple[Hits, Hits], labels: NDArray[np.int64]
) -> None:
    """`inputs` are the clean and the noisy batch, and `hits` says which of each the model gets right now.

    Each preset is judged on the better of the two: a model trained with much noise is poor on clean images.
    """
    network, shape = smoothed.pipeline.classifier, smoothed.dataset.shape
    image = next((each for each in (shape, network.input_shape or ()) if len(each) == 3), None)
    if network.normalization.source != "assumed" or image is None:
        return
    batch = min(smoothed.plan.batch, _FIRST_LOOK // 2)

    def hits_with(preset: Normalization, to_beat: Hits | None = None) -> Hits:
        function = replace(network, normalization=preset).function(shape)
        function = function if inputs[0].is_cpu else private_copy(function).to(inputs[0].device)

        def right(x: torch.Tensor, part: slice) -> Hits:
            return np.equal(classes_of(partial(in_company, function), x[part].contiguous(), batch), labels[part])

        first, rest = slice(_FIRST_LOOK), slice(_FIRST_LOOK, None)
        early, x = max(((right(x, first), x) for x in inputs), key=lambda pair: pair[0].sum())
        if to_beat is not None and early.sum() <= to_beat[first].sum():
            return to_beat
        return np.concatenate([early, right(x, rest)])

    # The rivals run without a denoiser or a projection, so the assumed preset must too.
    alone = smoothed.pipeline.denoiser is None and smoothed.pipeline.generator is None
    current = max(hits, key=np.count_nonzero) if alone else hits_with(network.normalization)
    if current.mean() > 1 - _LEAST_GAIN:
        return
    rivals = {
        name: hits_with(preset, current)
        for name, preset in PRESETS.items()
        if name != network.normalization.name and (name == "none" or len(preset.mean) == image[0])
    }
    if not rivals:
        return
    name, best = max(rivals.items(), key=lambda item: item[1].sum())
    gained, lost = int((best & ~current).sum()), int((current & ~best).sum())
    if gained - lost >= _LEAST_GAIN * len(labels) and lead_p_value(top=gained, runner_up=lost) < _MOST_P_VALUE:
        raise InputError(
            f"The file does not record its normalisation, and the assumed one, {network.normalization.name}, looks "
            f"wrong: it gets {current.mean():.0%} of {len(labels)} inputs right, and {name} gets {best.mean():.0%}. "
            f"Upload the model with normalize={name}, or with the mean and std that it was trained with. "
            "An explicit choice is never questioned.",
            field="model",
        )
