"""How a job's stopping rule spent alpha, as its result records it."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Self

from smoothcert.schemas.base import Record

if TYPE_CHECKING:
    from smoothcert.theory.stopping import Rule


class RateBand(Record):
    """Vote rates from `low` up to `high` are tested at `alpha` after `draws`, and at `alpha_elsewhere` otherwise."""

    low: float
    high: float
    draws: int
    alpha: float
    alpha_elsewhere: float


class StoppingSchedule(Record):
    """All that a reader needs to check a row's radius from its counts. It is fixed before the first draw."""

    looks: list[int]
    """The totals of draws at which a radius can be certified."""
    wrong_class_draws: int | None
    """The one look of an input whose chosen class is not its label."""
    radii: list[float] | None
    """The radii that an adaptive job decided. It says nothing of those between or above them."""
    vote_rates: list[float] | None
    """What each of `radii` needs. The tests are of these plus the allowance."""
    most_misses: list[list[int]] | None
    """For each of `radii` and each look: the most votes for other classes with which it passes, or -1."""
    tolerance: float | None
    """Without radii: the share of its radius that an input may give up, on average."""
    bands: list[RateBand] | None
    allowance: float = 0
    """For floating point: what is taken off a bound from the counts to give `p_lower`. 0 if there was no grid."""

    @classmethod
    def of(cls, rule: "Rule") -> Self:
        return cls.model_validate(asdict(rule.schedule))
