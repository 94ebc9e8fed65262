"""Check that the inputs and σ are in the same units."""

from collections.abc import Sequence

import numpy as np

from smoothcert.datasets.dataset import Dataset
from smoothcert.errors import InputError
from smoothcert.models.network import Network

_LARGEST_SIGMA = 4.0


def unit_images(dataset: Dataset, value_range: Sequence[float] | None, network: Network | None = None) -> bool:
    """Whether the inputs are images, perhaps flattened, whose range the user has not stated."""
    shapes = (dataset.shape, (network and network.input_shape) or ())
    return value_range is None and any(len(shape) == 3 for shape in shapes)


def check_units(
    dataset: Dataset, sigma: float | None, value_range: Sequence[float] | None, network: Network | None = None
) -> None:
    low, high = dataset.value_range
    found = f"The inputs run from {low:.4g} to {high:.4g}"
    if value_range is not None:
        least, most = value_range
        slack = 1e-3 * (most - least)
        if not least - slack <= low <= high <= most + slack:
            raise InputError(f"{found}, outside value_range, [{least:g}, {most:g}].", field="value_range")
    if unit_images(dataset, value_range, network):
        if low < -1e-3 or high > 1 + 1e-3:
            cause = (
                "They look like floats in 0–255: divide them by 255."
                if low >= 0 and high > 16
                else "They look already normalised: upload them in [0, 1], and give the model its normalize."
            )
            raise InputError(
                f"{found}, but images must be in [0, 1], the units of sigma and of radii. {cause} "
                "If the model does take this range, state it with value_range.",
                field="dataset",
            )
        if sigma is not None and sigma > _LARGEST_SIGMA:
            raise wrong_units(sigma)
    # Rounding would swallow the noise, every vote would agree, and each input would get the top radius.
    if sigma is not None and sigma < 16 * (gap := float(np.spacing(np.float32(max(-low, high))))):
        raise InputError(
            f"{found}, where float32 numbers lie {gap:.3g} apart, so noise of sigma = {sigma:g} would be "
            f"rounded away. Centre or scale the features, or use a sigma of at least {16 * gap:.3g}.",
            field="sigma",
        )


def wrong_units(sigma: float) -> InputError:
    return InputError(
        f"sigma = {sigma:g} drowns images that are in [0, 1]. If it is in 0–255 units, "
        f"use sigma = {sigma / 255:.4g}. To run it as it is, state value_range as [0, 1].",
        field="sigma",
    )
