"""Certificates and ceilings at a vote rate, which need no model."""

import math
import re
from typing import Self

from pydantic import Field, field_validator, model_validator

from smoothcert.schemas.base import NoiseName, Record, Request, Sigma
from smoothcert.schemas.figures import (
    AtLeast,
    AtMost,
    Exactly,
)
from smoothcert.schemas.smoothing import Alpha


class SmoothingQuery(Request):
    """What a vote rate certifies and the most that it ever could; or what a wanted radius needs."""

    p: float | None = None
    """The top class's vote rate, or a lower bound on it: above 0.5 and below 1."""
    sigma: Sigma
    """The noise's standard deviation for each coordinate."""
    dimension: int = Field(le=10**9)
    """The numbers in one input: 784 for MNIST, 3072 for CIFAR-10, 150528 for ImageNet."""
    noise: NoiseName = "gaussian"
    exponent: float | None = None
    """For spherical noise: k in the density exp(-(|z| / λ)^k)."""
    norm: str = Field("l2", max_length=16)
    """l1, l2, linf, or any order from 1 up, such as l3 or l1.5."""
    radius: float | None = Field(None, gt=0)
    """A wanted radius: the answer gives the vote rate and the draws that it needs."""
    alpha: Alpha = 0.001
    """The most probability of a false certificate, for the draws that a wanted radius needs."""

    @field_validator("p")
    @classmethod
    def _a_majority(cls, p: float | None) -> float | None:
        if p is not None and not 0.5 < p < 1:
            raise ValueError(
                f"The vote rate is {p:g}, and must be above 0.5 and below 1, such as 0.999. Half of the votes certify "
                "nothing, and no number of draws shows a rate of 1: use a certify row's p_lower."
            )
        return p

    @field_validator("dimension")
    @classmethod
    def _room_for_a_sector(cls, dimension: int) -> int:
        if dimension < 2:
            raise ValueError("Wu's ceilings need a dimension of at least 2. Give the count of numbers in one input.")
        return dimension

    @field_validator("norm")
    @classmethod
    def _has_a_certificate(cls, norm: str) -> str:
        if not re.fullmatch(r"l(inf|[0-9]+(\.[0-9]+)?)", norm) or float(norm[1:]) < 1:
            raise ValueError(
                "No noise here has a certificate in that norm. Use l1, l2, linf, or any order from 1 up, such as l3."
            )
        return norm

    @model_validator(mode="after")
    def _asks_something(self) -> Self:
        if self.p is None and self.radius is None:
            raise ValueError("Give a vote rate as p, a wanted radius as radius, or both.")
        return self

    @property
    def order(self) -> float:
        return math.inf if self.norm == "linf" else float(self.norm[1:])


class Ceilings(Record):
    """Ceilings: no certificate that knows only the top class's vote rate can exceed these.

    They bound neither true robustness nor, among three or more classes, a certificate that counts the runner-up.
    """

    halfspace: AtMost | None = None
    """The distance to a half-space's edge. The lowest of these."""
    wu: AtMost | None = None
    """Wu et al.'s ball less a sector, at its best radius."""
    wu_simple: AtMost | None = None
    """Its closed form, 5/√d times a quantile of the noise's length."""
    kumar_iid: AtMost | None = None
    """Kumar et al.'s, for independent coordinates."""
    kumar_generalized_gaussian: AtMost | None = None
    """Kumar et al.'s, for Gaussian and Laplace noise."""


class Comparison(Record):
    """Curves that the literature plots beside ceilings, and that are not ceilings."""

    hayes_divergence: AtMost | None = None
    """The most that a divergence-based certificate gives. It lies below Cohen's radius."""


class CeilingsAt(Record):
    """The ceilings at one vote rate."""

    ceilings: Ceilings
    comparison: Comparison
    reasons: dict[str, str]
    """Why each null figure is null, by its name."""


class Requirement(Record):
    """What it takes to certify a wanted radius."""

    radius: Exactly
    reachable: bool
    """Whether a job can certify it: at this σ, within the largest n, and at the vote rate p if one was given."""
    p_needed: AtMost | None
    """The vote rate that p_lower must reach. Null where none is enough."""
    draws_needed: int | None
    """The least n that can reach it, which is when every vote agrees."""
    draws_at_p: int | None
    """Estimate: the n that certifies it about half of the time, if the true vote rate is p."""
    explanation: str


class SmoothingAnswer(CeilingsAt):
    query: SmoothingQuery
    radius: AtLeast | None
    """Certificate: a class whose vote rate is at least p wins within this distance. Null without p."""
    wanted: Requirement | None
    """Null without a wanted radius."""
