"""The answer to a generator query: the limits that follow from class shares and a modulus alone."""

from collections.abc import Callable
from typing import TypeVar

from smoothcert.errors import InputError
from smoothcert.schemas.generator_query import GeneratorLimits, GeneratorQuery
from smoothcert.theory import generator as theory
from smoothcert.theory.generator_moduli import Modulus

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
