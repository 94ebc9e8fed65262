"""Bounds that need no model: certificates and ceilings at a vote rate, and the limits for any classifier."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import TypeVar

from smoothcert.errors import InputError
from smoothcert.jobs.certify.schema import CertifyRow, counts_as_certified
from smoothcert.jobs.smoothing_bound.schema import MeanGap
from smoothcert.results.wording import DOWN, UP, number
from smoothcert.schemas.generator_query import GeneratorLimits, GeneratorQuery
from smoothcert.schemas.smoothing_query import (
    Ceilings,
    CeilingsAt,
    Comparison,
    Requirement,
    SmoothingAnswer,
    SmoothingQuery,
)
from smoothcert.theory import generator as theory
from smoothcert.theory.ceilings import CEILINGS, evaluate, hayes_divergence
from smoothcert.theory.confidence import draws_needed, lower_bound
from smoothcert.theory.generator_moduli import Modulus
from smoothcert.theory.noise import Noise, make_noise
from smoothcert.theory.noise.grid import rounding_allowance

_FORMULAS = CEILINGS | {"hayes_divergence": hayes_divergence}
_NO_MAJORITY = "This vote rate is not above 1/2, so by itself it certifies nothing."
_UNBOUNDED = "Every vote agreed, so nothing bounds the vote rate below 1."
ONLY_RADII = (
    "Only the requested radii were decided, so p_lower is the rate that a radius needs and not all that the votes "
    'show. For ceilings, leave out radii or use stopping "fixed".'
)
_DEFAULT_DRAWS, _MOST_DRAWS = 100_000, 10**8


def answer(query: SmoothingQuery) -> SmoothingAnswer:
    """Raises InputError for noise that does not exist."""
    noise = make_noise(query.noise, sigma=query.sigma, dimension=query.dimension, exponent=query.exponent)
    if query.p is None:
        at = no_ceilings("It needs a vote rate, p.", "radius")
    else:
        (at,) = ceilings_at([query.p], noise, query.order)
    return SmoothingAnswer(
        **dict(at),
        query=query,
        radius=None if query.p is None else float(noise.radii(query.p, query.order)),
        wanted=None if query.radius is None else _requirement(query, query.radius, noise),
    )


def no_ceilings(reason: str, *others: str) -> CeilingsAt:
    """`others` are further figures that are null for the same reason."""
    reasons = dict.fromkeys([*others, *_FORMULAS], reason)
    return CeilingsAt(ceilings=Ceilings(), comparison=Comparison(), reasons=reasons)


def ceilings_at(rates: Sequence[float], noise: Noise, order: float) -> list[CeilingsAt]:
    """Every ceiling at each vote rate, in the norm ℓ`order`. Many rates cost little more than one."""
    distinct = list(set(rates))
    figures = {name: evaluate(formula, p=distinct, noise=noise, order=order) for name, formula in _FORMULAS.items()}
    columns = {name: figure.values.tolist() for name, figure in figures.items()}
    records = {}
    for place, p in enumerate(distinct):
        values = {name: column[place] for name, column in columns.items() if not math.isnan(column[place])}
        general = _NO_MAJORITY if p <= 0.5 else _UNBOUNDED if p >= 1 else None
        reasons = {name: general or figure.reason for name, figure in figures.items() if name not in values}
        comparison = Comparison(hayes_divergence=values.pop("hayes_divergence", None))
        records[p] = CeilingsAt(ceilings=Ceilings(**values), comparison=comparison, reasons=reasons)
    return [records[p] for p in rates]


def mean_gap(rows: Sequence[CertifyRow], at_p_lower: Sequence[CeilingsAt]) -> MeanGap:
    """How far each ceiling lies above the certificate, on average (Figure 6 of Wu et al.'s supplement)."""
    counted = [
        (row.radius, at)
        for row, at in zip(rows, at_p_lower, strict=True)
        if counts_as_certified(row.label, row.prediction) and row.p_lower > 0.5
    ]
    if not counted:
        reasons = dict.fromkeys(["certificate", *CEILINGS], "No input has a certificate.")
        return MeanGap(inputs=0, certificate=None, gap=Ceilings(), reasons=reasons)
    reasons = {name: reason for _, at in counted for name, reason in at.reasons.items() if name in CEILINGS}
    gaps = {
        name: fmean(getattr(at.ceilings, name) - radius for radius, at in counted)
        for name in CEILINGS
        if name not in reasons
    }
    certificate = fmean(radius for radius, _ in counted)
    return MeanGap(inputs=len(counted), certificate=certificate, gap=Ceilings(**gaps), reasons=reasons)


def _requirement(query: SmoothingQuery, radius: float, noise: Noise) -> Requirement:
    needed = noise.rate_for(radius, query.order)
    shown = needed + rounding_allowance(noise)  # What a job's counts must show.
    draws = draws_needed(p=shown, alpha=query.alpha) if shown < 1 else None
    draws_at_p = _draws_at(query.p, shown, query.alpha) if query.p is not None and query.p > shown else None
    reach = float(noise.radii(query.alpha ** (1 / _DEFAULT_DRAWS) - rounding_allowance(noise), query.order))
    way_out = f"With n = {_DEFAULT_DRAWS:,} it needs a σ above {number(query.sigma * radius / reach, UP)}."
    needs = (
        f"a vote rate of {number(needed, UP)}" if needed < 0.999 else f"a miss rate under {number(1 - needed, DOWN)}"
    )
    reachable = False
    if draws is None:
        most = float(noise.radii(1 - rounding_allowance(noise), query.order))
        words = f"Out of reach: no vote rate that draws can show certifies more than {number(most, UP)} here. {way_out}"
    elif draws > _MOST_DRAWS:
        words = f"Out of reach: it needs {needs} and {draws:,} draws, past the largest n, {_MOST_DRAWS:,}. {way_out}"
    elif query.p is not None and (draws_at_p is None or draws_at_p > _MOST_DRAWS):
        words = (
            f"Out of reach at a vote rate of {query.p}: it needs {needs}, with room for sampling error. "
            "That takes a model that is more accurate under noise, not more draws."
        )
    else:
        reachable = True
        words = f"It needs {needs}, and n = {draws:,} if every vote agrees."
        if draws_at_p is not None:
            words += f" At a vote rate of {query.p}, n = {draws_at_p:,} succeeds about half of the time."
    return Requirement(
        radius=radius,
        reachable=reachable,
        p_needed=needed if needed < 1 else None,
        draws_needed=draws,
        draws_at_p=draws_at_p,
        explanation=words,
    )


def _draws_at(p: float, needed: float, alpha: float) -> int | None:
    """The fewest draws whose expected count has a lower bound of `needed`."""
    counts = range(1, 10**12)
    place = bisect_left(counts, True, key=lambda n: bool(lower_bound(votes=p * n, draws=n, alpha=alpha) >= needed))
    return counts[place] if place < len(counts) else None


T = TypeVar("T")


def generator_bounds(query: GeneratorQuery) -> GeneratorLimits:
    """Every limit whose conditions the query meets, and the reason for each that it does not."""
    shares, modulus = query.given_shares(), query.given_modulus()
    if shares is None:
        raise InputError("Give class_probabilities, or a number of equal classes.", field="class_probabilities")
    latent_radius = _latent_radius(query, modulus)

    def radius() -> float:
        return _given(latent_radius, "latent_radius or radius")

    def omega() -> Modulus:
        return _given(modulus, "lipschitz or modulus")

    def dimension() -> int:
        return _given(query.latent_dimension, "latent_dimension")

    def quantile() -> float:
        return theory.latent_quantile(shares=shares, quantile=query.quantile)

    formulas: dict[str, Callable[[], float]] = {
        "latent_radius": radius,
        "radius": lambda: omega().radius(radius()) if query.radius is None else query.radius,
        "fooled_within": lambda: theory.fooled_within(shares=shares, latent_radius=radius()),
        "fooled_within_balanced": lambda: theory.fooled_within_balanced(shares=shares, latent_radius=radius()),
        "fooled_within_equal_classes": lambda: theory.fooled_within_equal_classes(
            shares=shares, latent_radius=radius()
        ),
        "both_fooled_within": lambda: theory.both_fooled_within(
            shares=shares, disagreement=_given(query.disagreement, "disagreement"), latent_radius=radius()
        ),
        "checkerboard_fooled_within": lambda: theory.checkerboard_fooled_within(
            dimension=dimension(), latent_radius=radius()
        ),
        "latent_quantile": quantile,
        "latent_quantile_normalized": lambda: quantile() / theory.mean_latent_norm(dimension()),
        "latent_mean": lambda: theory.latent_mean(shares=shares),
        "latent_mean_normalized": lambda: theory.latent_mean(shares=shares) / theory.mean_latent_norm(dimension()),
        "latent_mean_equal_classes": lambda: theory.latent_mean_equal_classes(shares=shares),
        "image_quantile": lambda: omega().radius(quantile()),
        "image_mean": lambda: omega().mean(shares) + query.wasserstein,
    }
    figures: dict[str, float | None] = {}
    reasons = {}
    for name, formula in formulas.items():
        try:
            figures[name] = formula()
        except theory.Inapplicable as unmet:
            figures[name], reasons[name] = None, str(unmet)
    return GeneratorLimits(quantile=query.quantile, reasons=reasons, **figures)


def _latent_radius(query: GeneratorQuery, modulus: Modulus | None) -> float | None:
    if query.radius is None:
        return query.latent_radius
    if query.latent_radius is not None:
        raise InputError("Give either latent_radius or radius, and not both.", field="radius")
    if modulus is None:
        raise InputError(
            "A radius between images needs lipschitz or modulus. Without one, give latent_radius.", field="radius"
        )
    return modulus.latent_radius(query.radius)


def _given(value: T | None, name: str) -> T:
    if value is None:
        raise theory.Inapplicable(f"It needs {name}.")
    return value
