"""The figures of a certification, from its rows."""

import math
from collections.abc import Sequence

import numpy as np

from smoothcert.jobs.certify.schema import (
    AccuracyPoint,
    Certification,
    CertifyOptions,
    CertifyRequest,
    CertifyRow,
    StoppingSchedule,
    counts_as_certified,
)
from smoothcert.schemas.preflight import Preflight
from smoothcert.theory.confidence import accuracy_lower_bound
from smoothcert.theory.stopping import largest_radius


def table_radii(largest: float) -> list[float]:
    """Round radii from 0 up to `largest`, with the multiples of 0.25 that papers print wherever that is sensible."""
    if largest <= 0:
        return [0.0]
    decade = 10.0 ** math.floor(math.log10(largest / 4))
    step = max(size * decade for size in (0.5, 1.25, 2.5, 5) if size * decade <= largest / 4)
    step = min(step, 0.25) if largest <= 4 else step
    return [float(f"{number * step:.10g}") for number in range(int(largest / step) + 1)]


def accuracy_points(
    rows: Sequence[CertifyRow], radii: Sequence[float], options: CertifyOptions, *, largest: float, fair: bool
) -> list[AccuracyPoint]:
    """Certified accuracy at each radius up to `largest`: a share of all rows, abstentions included.

    Only a `fair` sample gives bounds on unseen data.
    """
    reached = np.sort([row.radius for row in rows if row.certified_at(0)])
    counts = len(reached) - np.searchsorted(reached, radii)
    bounds = accuracy_lower_bound(
        certified=counts, inputs=len(rows), alpha=options.alpha, confidence=options.confidence
    )
    return [
        AccuracyPoint(radius=radius, accuracy=count / len(rows), lower_bound=bound if fair else None)
        if radius <= largest
        else AccuracyPoint(radius=radius, accuracy=None, lower_bound=None)
        for radius, count, bound in zip(radii, counts.tolist(), bounds.tolist(), strict=True)
    ]


def certification(
    options: CertifyRequest,
    preflight: Preflight,
    rows: Sequence[CertifyRow],
    radii: Sequence[float] | None = None,
    stopping: StoppingSchedule | None = None,
) -> Certification:
    """The table is at `radii`; else at 0 and the request's radii; else at round radii that n can reach.

    `stopping` is the schedule that the rows were drawn under, if it is not that of the request's rule today.
    """
    sigma, dimension = options.sigma, preflight.dimension
    stopping = stopping or StoppingSchedule.of(options.rule_at(sigma, dimension))
    noise = options.noise_at(sigma, dimension)
    largest = largest_radius(noise, norm=options.norm, n=options.n, alpha=options.alpha, allowance=stopping.allowance)
    radii = radii or (sorted({0.0, *options.radii}) if options.radii else table_radii(largest))
    reach = max(stopping.decided(options.radii, largest) or [largest])
    labelled = rows[0].label is not None
    abstained = sum(row.abstained for row in rows)
    draws = sum(row.total_draws for row in rows)
    average = math.fsum(row.radius for row in rows if counts_as_certified(row.label, row.prediction)) / len(rows)
    return Certification(
        inputs=len(rows),
        dimension=dimension,
        certified_accuracy=accuracy_points(rows, radii, options, largest=reach, fair=preflight.fair)
        if labelled
        else None,
        average_radius=average,
        abstained=abstained,
        misclassified=sum(not row.abstained and row.wrong for row in rows),
        draws=draws,
        draws_saved=len(rows) * (options.n0 + options.n) - draws,
        largest_radius=largest,
        stopping=stopping,
        features=preflight.scales.changes(list(radii), average) if preflight.scales else None,
    )
