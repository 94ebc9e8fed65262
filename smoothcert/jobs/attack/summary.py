"""An attack's figures, from its rows. An input with no witness stays in them, as infinitely far."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from smoothcert.jobs.attack.schema import AttackRow, Distance, Transfer, TransferPoint, WitnessQuantile, WitnessSummary
from smoothcert.jobs.modulus.schema import QUARTILES
from smoothcert.theory.confidence import upper_bound
from smoothcert.theory.generator import Inapplicable, both_fooled_within
from smoothcert.theory.generator_quantiles import (
    empirical_quantile,
    finite,
    normalized,
    quantile_upper_bound,
    share_upper_bounds,
)

_TRANSFER_RADII = (0.1, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0)


def distances_of(rows: Sequence[AttackRow], name: Distance) -> NDArray[np.float64]:
    return np.array([witness.distance if (witness := row.witnesses[name]) else math.inf for row in rows])


def witness_summary(
    distances: NDArray[np.float64], mean_norm: float, confidence: float, *, fair: bool
) -> WitnessSummary:
    quantiles = {level: finite(empirical_quantile(distances, quantile=level)) for level in QUARTILES}
    return WitnessSummary(
        found=int(np.isfinite(distances).sum()),
        not_found=int(np.isinf(distances).sum()),
        quantiles=[
            WitnessQuantile(
                quantile=level,
                witness=value,
                witness_normalized=normalized(value, mean_norm),
                upper_bound=finite(quantile_upper_bound(distances, quantile=level, alpha=1 - confidence))
                if fair
                else None,
            )
            for level, value in quantiles.items()
        ],
        mean_witness=finite(float(distances.mean())),
        mean_norm=mean_norm,
    )


def transfer_summary(
    counts: Sequence[int], disagreements: int, latent: NDArray[np.float64] | None, confidence: float
) -> Transfer:
    """Theorem 3 beside the measured rate. `counts` are the first model's classes, and `latent` the witnesses."""
    draws, alpha = sum(counts), (1 - confidence) / 2
    most = float(upper_bound(votes=disagreements, draws=draws, alpha=alpha))
    shares = share_upper_bounds(counts, alpha=alpha)
    curve, reason = [], "Theorem 3 is about generated inputs: give a generator, and measure latent distances."
    if latent is not None:
        for radius in _TRANSFER_RADII:
            try:
                bound, reason = both_fooled_within(shares=shares, disagreement=most, latent_radius=radius), ""
            except Inapplicable as unmet:
                bound, reason = None, str(unmet)
            curve.append(TransferPoint(latent_radius=radius, witnessed=(latent <= radius).mean(), estimate=bound))
    return Transfer(
        disagreement=disagreements / draws,
        disagreement_upper_bound=most,
        disagreement_samples=draws,
        curve=curve,
        reason=reason or None,
    )
