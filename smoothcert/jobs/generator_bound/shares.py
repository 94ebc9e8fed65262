"""The class shares from which the bounds follow.

For a generator G(z, y), isoperimetry holds in z with y fixed, so the shares must be those given y: a row for each y
where it is drawn. Pooled over y, a perfect classifier would have equal shares, and the bound would be false.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray

from smoothcert.errors import InputError
from smoothcert.jobs.cache import kept_with
from smoothcert.jobs.context import Context
from smoothcert.jobs.generator_bound.schema import GeneratorBoundRequest
from smoothcert.jobs.generators import require_units
from smoothcert.jobs.searching import forms_of, function_on, own_copy
from smoothcert.measure.checkpoint import SearchCheckpoint
from smoothcert.measure.generated import CENSUS, PILOT, Generator
from smoothcert.measure.gradients import Batches, TensorFunction, batch_for
from smoothcert.models.network import Network
from smoothcert.theory.generator import Inapplicable
from smoothcert.theory.generator_quantiles import latent_grid, share_upper_bounds

Shares = NDArray[np.float64]

_PILOT_BATCHES, _FEWEST_PILOT_DRAWS = 32, 128
_FEWEST_FOR_A_CLASS = 50


def _classifier(
    request: GeneratorBoundRequest, generator: Generator, context: Context
) -> tuple[TensorFunction, int, Batches]:
    """A function to (rows, 1, classes) logits, the number of classes, and the batches that suit it."""
    network = context.resources.model(str(request.model))
    require_units(context.resources.model(request.generator), generator, network)
    function = function_on(network, generator, "model")
    latents = generator.latents(0, range(2))
    probe = generator.images(latents, Batches())
    key = ("census", generator.shape, context.device)
    tuned = kept_with([network], key, lambda: forms_of(function, probe, "model")).tuned

    def classify(images: torch.Tensor) -> torch.Tensor:
        return tuned(own_copy(images))[:, None]

    size = batch_for(lambda rows: classify(generator.forms.tuned(rows)), latents, math.prod(generator.shape))
    return classify, classify(probe).shape[2], Batches(size)


def count_classes(
    request: GeneratorBoundRequest, generator: Generator, context: Context, checkpoint: SearchCheckpoint
) -> NDArray[np.int64]:
    classify, classes, batches = _classifier(request, generator, context)
    seed, draws = request.fixed_seed, request.class_samples
    census = generator.census(
        classify, classes, seed=seed, use=CENSUS, draws=draws, batches=batches, checkpoint=checkpoint
    )
    return census.counts.cpu().numpy()


def expected_shares(request: GeneratorBoundRequest, generator: Generator, context: Context) -> Shares:
    """The shares that the bounds will use, near enough to choose the latent radii."""
    network = context.resources.model(request.generator)
    _require_shares_given_the_class(request, network)
    if request.model is None:
        return np.array(request.given_shares())
    classify, classes, batches = _classifier(request, generator, context)
    context.limits.enforce("tensor_bytes", 8 * classes * (generator.classes or 1), "The size of the table of shares")
    draws = max(_PILOT_BATCHES * batches.size, _FEWEST_PILOT_DRAWS, _FEWEST_FOR_A_CLASS * (generator.classes or 0))
    while True:
        draws = min(draws, request.class_samples)
        census = generator.census(
            classify,
            classes,
            seed=request.fixed_seed,
            use=PILOT,
            draws=draws,
            batches=batches,
            checkpoint=SearchCheckpoint(),
        )
        counts = census.counts.cpu().numpy()
        shares = share_upper_bounds(counts * request.class_samples / draws, alpha=request.share_alpha)
        if not (counts.max(-1) == counts.sum(-1)).any() or (counts.ndim > 1 and _limits_quantile(request, shares)):
            return shares
        if network.condition is None:
            raise InputError(
                f"The model put all of {draws} generated inputs in class {counts.argmax()}, and nothing limits the "
                "robustness of a constant classifier. Check that it belongs with this generator, and its "
                "normalisation.",
                field="model",
            )
        if draws == request.class_samples:
            raise _never_wrong(counts)
        draws *= 10  # A good classifier seldom strays from the generator's class.


def _limits_quantile(request: GeneratorBoundRequest, shares: Shares) -> bool:
    try:
        latent_grid(shares=shares, quantiles=[request.quantile], samples=request.samples, alpha=request.radius_alpha)
    except Inapplicable:
        return False
    return True


def _never_wrong(counts: NDArray[np.int64]) -> InputError:
    constant = int((counts.max(-1) == counts.sum(-1)).sum())
    which = f"{constant:,} of the generator's {len(counts):,} classes" if counts.ndim > 1 else "the generator's class"
    return InputError(
        f"In {counts.sum():,} generated inputs, the model never changed its answer within {which}, and nothing limits "
        "the robustness of a classifier there. To find its rare other answers, raise class_samples.",
        field="class_samples",
    )


def _require_shares_given_the_class(request: GeneratorBoundRequest, network: Network) -> None:
    drawn = network.drawn_classes
    if network.condition is not None and request.model is None and (drawn or request.classes):
        stated = "" if drawn else ", or class_probabilities: its shares among the images of this one class"
        raise InputError(
            "For a conditional generator, the bound rests on the classifier's shares within each of the generator's "
            f"classes. Shares over all classes would give a false one. Give the model{stated}.",
            field="classes" if request.classes else "class_probabilities",
        )
    if drawn and request.class_samples < _FEWEST_FOR_A_CLASS * drawn:
        raise InputError(
            f"The shares are measured within each of the generator's {drawn:,} classes, so class_samples must be at "
            f"least {_FEWEST_FOR_A_CLASS * drawn:,}.",
            field="class_samples",
        )
