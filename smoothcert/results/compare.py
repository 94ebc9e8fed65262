"""A paired comparison of two certifications of the same inputs."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from smoothcert.errors import InputError
from smoothcert.jobs.certify.schema import CertifyRow, counts_as_certified
from smoothcert.results.accuracy import table_radii
from smoothcert.results.certificates import Certificates, only_certificates
from smoothcert.results.saved import SavedJob
from smoothcert.schemas.gate import AccuracyDifference, CompareQuery, Difference, PairedComparison
from smoothcert.schemas.scales import same_scales
from smoothcert.theory.paired import adjusted_p_values, mean_difference, share_difference

Pairs = Sequence[tuple[CertifyRow, CertifyRow]]


def compare(first: SavedJob, second: SavedJob, query: CompareQuery) -> PairedComparison:
    """Raises InputError unless both jobs certified inputs of one dataset, in one norm."""
    a, b = only_certificates(first), only_certificates(second)
    if a.request.norm != b.request.norm:
        raise InputError(f"The first job's radii are in {a.request.norm}, and the second's in {b.request.norm}.")
    if not same_scales(a.preflight.scales, b.preflight.scales):
        raise InputError("The two jobs differ in feature_scale, so their radii are in different units.")
    if a.preflight.fingerprint != b.preflight.fingerprint:
        raise InputError("The two jobs read different datasets, so their inputs cannot be paired.")
    pairs = _pairs(a, b)

    notes = []
    if len(pairs) < max(len(a.rows), len(b.rows)):
        notes.append(f"The jobs took {len(a.rows):,} and {len(b.rows):,} inputs; only those in both are compared.")
    for name in ("n", "alpha", "stopping", "tolerance"):
        if (one := getattr(a.request, name)) != (other := getattr(b.request, name)):
            notes.append(f"The jobs differ in {name} ({one} and {other}), which by itself changes their radii.")
    doubts = list(dict.fromkeys([*a.doubts, *b.doubts]))
    points = _accuracy(pairs, _radii(a, b, query.radii), (a, b), query.confidence) if a.labelled else None
    average = _average_radius(pairs, query.confidence) if _steps(a) == _steps(b) else None
    if doubts:  # The shares of these inputs stand, but nothing follows for others.
        unknown = dict.fromkeys(("low", "high"))
        points = points and [point.model_copy(update=unknown | {"p_value": None, "better": None}) for point in points]
        average = average and average.model_copy(update=unknown)
    return PairedComparison(
        first_function=first.result.function,
        second_function=second.result.function,
        inputs=len(pairs),
        norm=a.request.norm,
        confidence=query.confidence,
        certified_accuracy=points,
        average_radius=average,
        notes=[*doubts, *notes],
    )


def _pairs(a: Certificates, b: Certificates) -> Pairs:
    others = {row.index: row for row in b.rows}
    pairs = [(row, others[row.index]) for row in a.rows if row.index in others]
    if not pairs:
        raise InputError("The two jobs have no input in common. Give both the same selection.")
    for one, other in pairs:
        if one.label != other.label:
            raise InputError(
                f"Input {one.index} has label {one.label} in the first job and {other.label} in the second, "
                "so the jobs did not read the dataset in the same way."
            )
    return pairs


def _radii(a: Certificates, b: Certificates, asked: Sequence[float] | None) -> list[float]:
    limited = [set(each.decided) for each in (a, b) if each.decided]
    if not limited:
        return sorted(set(asked or table_radii(max(a.figures.largest_radius, b.figures.largest_radius))))
    shared = set.intersection(*limited)
    if missing := set(asked or ()) - shared:
        raise InputError(
            f"Radius {min(missing)} was not decided by both jobs; they share {', '.join(map(str, sorted(shared)))}.",
            field="radii",
        )
    return sorted(set(asked or shared))


def _steps(found: Certificates) -> list[float] | None:
    """The values to which the rows' radii are rounded down, if they are."""
    return found.decided if found.request.stops_at_radii else None


def _accuracy(
    pairs: Pairs, radii: Sequence[float], jobs: Sequence[Certificates], confidence: float
) -> list[AccuracyDifference]:
    reached = np.array([[row.radius if row.certified_at(0) else -1 for row in pair] for pair in pairs])
    shared = [radius for radius in radii if all(job.speaks_of(radius) for job in jobs)]
    points = dict(zip(shared, _tested(reached, shared, confidence), strict=True))
    for radius in set(radii) - set(shared):
        first, second = (
            (own >= radius).mean() if job.speaks_of(radius) else None for job, own in zip(jobs, reached.T, strict=True)
        )
        blank = dict.fromkeys(AccuracyDifference.model_fields)
        points[radius] = AccuracyDifference(**blank | {"radius": radius, "first": first, "second": second})
    return [points[radius] for radius in radii]


def _tested(reached: NDArray[np.float64], radii: Sequence[float], confidence: float) -> list[AccuracyDifference]:
    """`reached` has each input's radius in the two jobs, or -1."""
    passed = [(reached[:, 0] >= radius, reached[:, 1] >= radius) for radius in radii]
    disagreements = [(int(np.sum(one & ~other)), int(np.sum(other & ~one))) for one, other in passed]
    points = []
    for radius, (one, other), (only_first, only_second), p_value in zip(
        radii, passed, disagreements, adjusted_p_values(disagreements), strict=True
    ):
        low, high = share_difference(
            only_first=only_first, only_second=only_second, inputs=len(reached), confidence=confidence
        )
        points.append(
            AccuracyDifference(
                radius=radius,
                first=one.mean(),
                second=other.mean(),
                difference=(only_second - only_first) / len(reached),
                low=low,
                high=high,
                only_first=only_first,
                only_second=only_second,
                p_value=p_value,
                better=None if p_value > 1 - confidence else "first" if only_first > only_second else "second",
            )
        )
    return points


def _average_radius(pairs: Pairs, confidence: float) -> Difference:
    radii = np.array(
        [[row.radius if counts_as_certified(row.label, row.prediction) else 0 for row in pair] for pair in pairs]
    )
    first, second = radii.mean(axis=0)
    low, high = mean_difference(radii[:, 1] - radii[:, 0], confidence=confidence) or (None, None)
    return Difference(first=first, second=second, difference=second - first, low=low, high=high)
